// Shapes, slices, globals and calls.

!row = tensor<4xi32>
util.global private mutable @total = dense<[1, 2, 3, 4]> : !row

func.func private @counting(%rows: index, %columns: index) -> tensor<?x?xi32> {
  %0 = tensor.generate %rows, %columns {
  ^bb0(%i: index, %j: index):
    %flat = affine.apply affine_map<(i, j)[n] -> (i * n + j)>(%i, %j)[%columns]
    %1 = arith.index_cast %flat : index to i32
    tensor.yield %1 : i32
  } : tensor<?x?xi32>
  return %0 : tensor<?x?xi32>
}

func.func @computed_shapes() {
  %c1 = arith.constant 1 : index
  %c7 = util.unfoldable_constant 7 : index
  %c4 = affine.apply affine_map<(n) -> (n ceildiv 2)>(%c7)
  %c3 = affine.min affine_map<(n) -> (n mod 4, n - 1)>(%c7)
  %0 = call @counting(%c3, %c4) : (index, index) -> tensor<?x?xi32>
  %width = tensor.dim %0, %c1 : tensor<?x?xi32>
  %1 = tensor.extract_slice %0[%c1, 0] [1, %width] [1, 1] : tensor<?x?xi32> to tensor<?xi32>
  %2 = tensor.cast %1 : tensor<?xi32> to !row
  check.expect_eq_const(%2, dense<[4, 5, 6, 7]> : !row) : !row
  %3 = tensor.collapse_shape %0 [[0, 1]] : tensor<?x?xi32> into tensor<?xi32>
  %4 = tensor.expand_shape %3 [[0, 1]] output_shape [%c4, 3] : tensor<?xi32> into tensor<?x3xi32>
  %5 = tensor.extract_slice %4[0, 2] [4, 1] [1, 1] : tensor<?x3xi32> to !row
  check.expect_eq_const(%5, dense<[2, 5, 8, 11]> : !row) : !row
  return
}

func.func @offsets_from_data() {
  %c0 = arith.constant 0 : index
  %offsets = util.unfoldable_constant dense<[1, 0]> : tensor<2xi32>
  %offset = tensor.extract %offsets[%c0] : tensor<2xi32>
  %at = arith.index_cast %offset : i32 to index
  %a = util.unfoldable_constant dense<[10, 20, 30, 40]> : !row
  %0 = tensor.extract_slice %a[%at] [2] [2] : !row to tensor<2xi32>
  check.expect_eq_const(%0, dense<[20, 40]> : tensor<2xi32>) : tensor<2xi32>
  %1 = tensor.insert_slice %offsets into %a[%at] [2] [2] : tensor<2xi32> into !row
  check.expect_eq_const(%1, dense<[10, 1, 30, 0]> : !row) : !row
  %2 = tensor.insert %offset into %a[%at] : !row
  check.expect_eq_const(%2, dense<[10, 1, 30, 40]> : !row) : !row
  return
}

func.func @assembled_from_slices() {
  %a = util.unfoldable_constant dense<[[1], [2]]> : tensor<2x1xi32>
  %b = util.unfoldable_constant dense<[[3, 4], [5, 6]]> : tensor<2x2xi32>
  %nines = arith.constant dense<9> : tensor<2x5xi32>
  %0 = tensor.insert_slice %b into %nines[0, 3] [2, 2] [1, 1] : tensor<2x2xi32> into tensor<2x5xi32>
  %1 = tensor.insert_slice %a into %0[0, 1] [2, 1] [1, 1] : tensor<2x1xi32> into tensor<2x5xi32>
  %2 = tensor.insert_slice %a into %1[0, 3] [2, 1] [1, 1] : tensor<2x1xi32> into tensor<2x5xi32>
  check.expect_eq_const(%1, dense<[[9, 1, 9, 3, 4], [9, 2, 9, 5, 6]]> : tensor<2x5xi32>) : tensor<2x5xi32>
  check.expect_eq_const(%2, dense<[[9, 1, 9, 1, 4], [9, 2, 9, 2, 6]]> : tensor<2x5xi32>) : tensor<2x5xi32>
  return
}

func.func @padding_and_packing() {
  %a = util.unfoldable_constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %c-1 = arith.constant -1 : i32
  %tiles = tensor.empty() : tensor<2x2x2xi32>
  %0 = linalg.pack %a padding_value(%c-1 : i32) outer_dims_perm = [1, 0] inner_dims_pos = [1] inner_tiles = [2]
      into %tiles : tensor<2x3xi32> -> tensor<2x2x2xi32>
  check.expect_eq_const(%0, dense<[[[1, 2], [4, 5]], [[3, -1], [6, -1]]]> : tensor<2x2x2xi32>) : tensor<2x2x2xi32>
  %plain = tensor.empty() : tensor<2x3xi32>
  %1 = linalg.unpack %0 outer_dims_perm = [1, 0] inner_dims_pos = [1] inner_tiles = [2]
      into %plain : tensor<2x2x2xi32> -> tensor<2x3xi32>
  check.expect_eq(%1, %a) : tensor<2x3xi32>
  %pair = util.unfoldable_constant dense<[7, 8]> : tensor<2xi32>
  %2 = tensor.pad %pair low[1] high[1] {
  ^bb0(%i: index):
    %position = arith.index_cast %i : index to i32
    tensor.yield %position : i32
  } : tensor<2xi32> to !row
  check.expect_eq_const(%2, dense<[0, 7, 8, 3]> : !row) : !row
  return
}

func.func @bitcasts() {
  %words = util.unfoldable_constant dense<[0x04030201, -2]> : tensor<2xi32>
  %bytes = flow.tensor.bitcast %words : tensor<2xi32> -> tensor<8xi8>
  check.expect_eq_const(%bytes, dense<[1, 2, 3, 4, -2, -1, -1, -1]> : tensor<8xi8>) : tensor<8xi8>
  %halves = flow.tensor.bitcast %bytes : tensor<8xi8> -> tensor<4xi16>
  check.expect_eq_const(%halves, dense<[513, 1027, -2, -1]> : tensor<4xi16>) : tensor<4xi16>
  return
}

func.func @globals() {
  %0 = util.global.load @total : !row
  %1 = arith.muli %0, %0 : !row
  util.global.store %1, @total : !row
  %address = util.global.address @total : !util.ptr<!row>
  %2 = util.global.load.indirect %address : !util.ptr<!row> -> !row
  check.expect_eq_const(%2, dense<[1, 4, 9, 16]> : !row) : !row
  return
}
