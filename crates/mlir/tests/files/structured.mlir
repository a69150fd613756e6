// The linalg operations. Each `outs` is an initial value that must count exactly once.

#all = affine_map<(i, j) -> (i, j)>
#rows = affine_map<(i, j) -> (i)>
!matrix = tensor<2x3xi32>
!pair = tensor<2xi32>

func.func @short_forms() {
  %a = util.unfoldable_constant dense<[[1, 2, 3], [4, 5, 6]]> : !matrix
  %initial = util.unfoldable_constant dense<[100, 200]> : !pair
  %sum = linalg.reduce { arith.addi } ins(%a : !matrix) outs(%initial : !pair) dimensions = [1]
  check.expect_eq_const(%sum, dense<[106, 215]> : !pair) : !pair
  %rest = linalg.reduce { arith.subi } ins(%a : !matrix) outs(%initial : !pair) dimensions = [1]
  check.expect_eq_const(%rest, dense<[94, 185]> : !pair) : !pair
  %empty = tensor.empty() : !matrix
  %wide = linalg.broadcast ins(%initial : !pair) outs(%empty : !matrix) dimensions = [1]
  %less = linalg.map { arith.subi } ins(%wide, %a : !matrix, !matrix) outs(%empty : !matrix)
  check.expect_eq_const(%less, dense<[[99, 98, 97], [196, 195, 194]]> : !matrix) : !matrix
  %same = linalg.elementwise <sub> indexing_maps = [#rows, #all, #all]
      ins(%initial, %a : !pair, !matrix) outs(%empty : !matrix) -> !matrix
  check.expect_eq(%same, %less) : !matrix
  return
}

func.func @written_order() {
  %a = util.unfoldable_constant dense<[[1, 2, 3], [4, 5, 6]]> : !matrix
  %initial = util.unfoldable_constant dense<[7, 8]> : !pair
  %ten = arith.constant 10 : i32
  %0:2 = linalg.generic {indexing_maps = [#all, #rows, #rows], iterator_types = ["parallel", "reduction"]}
      ins(%a : !matrix) outs(%initial, %initial : !pair, !pair) {
  ^bb0(%digit: i32, %number: i32, %product: i32):
    %shifted = arith.muli %number, %ten : i32
    %longer = arith.addi %shifted, %digit : i32
    %larger = arith.muli %digit, %product : i32
    linalg.yield %longer, %larger : i32, i32
  } -> (!pair, !pair)
  check.expect_eq_const(%0#0, dense<[7123, 8456]> : !pair) : !pair
  check.expect_eq_const(%0#1, dense<[42, 960]> : !pair) : !pair
  return
}

func.func @unusual_maps() {
  %a = util.unfoldable_constant dense<[1, 2]> : !pair
  %base = util.unfoldable_constant dense<[10, 20, 30, 40]> : tensor<4xi32>
  %repeated = linalg.generic {indexing_maps = [affine_map<(i) -> (i floordiv 2)>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]} ins(%a : !pair) outs(%base : tensor<4xi32>) {
  ^bb0(%in: i32, %out: i32):
    %0 = arith.addi %in, %out : i32
    linalg.yield %0 : i32
  } -> tensor<4xi32>
  check.expect_eq_const(%repeated, dense<[11, 21, 32, 42]> : tensor<4xi32>) : tensor<4xi32>
  %cube = util.unfoldable_constant dense<[[[1, 2, 3], [4, 5, 6]]]> : tensor<1x2x3xi32>
  %empty = tensor.empty() : tensor<3x1x2xi32>
  %turned = linalg.transpose ins(%cube : tensor<1x2x3xi32>) outs(%empty : tensor<3x1x2xi32>) permutation = [2, 0, 1]
  check.expect_eq_const(%turned, dense<[[[1, 4]], [[2, 5]], [[3, 6]]]> : tensor<3x1x2xi32>) : tensor<3x1x2xi32>
  return
}

func.func @contractions() {
  %a = util.unfoldable_constant dense<[[1, -1, 2], [3, 0, 1]]> : tensor<2x3xi8>
  %c = util.unfoldable_constant dense<1000> : tensor<2x2xi32>
  %0 = linalg.matmul
      indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
      ins(%a, %a : tensor<2x3xi8>, tensor<2x3xi8>) outs(%c : tensor<2x2xi32>) -> tensor<2x2xi32>
  check.expect_eq_const(%0, dense<[[1006, 1005], [1005, 1010]]> : tensor<2x2xi32>) : tensor<2x2xi32>
  %1 = linalg.contract
      indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
      {cast = #linalg.type_fn<cast_unsigned>}
      ins(%a, %a : tensor<2x3xi8>, tensor<2x3xi8>) outs(%c : tensor<2x2xi32>) -> tensor<2x2xi32>
  check.expect_eq_const(%1, dense<[[66030, 1005], [1005, 1010]]> : tensor<2x2xi32>) : tensor<2x2xi32>
  %left = util.unfoldable_constant dense<[[[[1, 2]], [[3, 4]]]]> : tensor<1x2x1x2xi32>
  %right = util.unfoldable_constant dense<[[[[1, 0], [0, 1]], [[10, 0], [0, 10]]]]> : tensor<1x2x2x2xi32>
  %zero = arith.constant dense<0> : tensor<1x1x1x2xi32>
  %2 = linalg.mmt4d ins(%left, %right : tensor<1x2x1x2xi32>, tensor<1x2x2x2xi32>)
      outs(%zero : tensor<1x1x1x2xi32>) -> tensor<1x1x1x2xi32>
  check.expect_eq_const(%2, dense<[[[[31, 42]]]]> : tensor<1x1x1x2xi32>) : tensor<1x1x1x2xi32>
  return
}

func.func @empty_loops() {
  %none = tensor.empty() : tensor<2x0xi32>
  %initial = util.unfoldable_constant dense<[5, -5]> : !pair
  %0 = linalg.reduce { arith.maxsi } ins(%none : tensor<2x0xi32>) outs(%initial : !pair) dimensions = [1]
  check.expect_eq(%0, %initial) : !pair
  %nothing = tensor.empty() : tensor<0xi32>
  %1 = linalg.matvec ins(%none, %nothing : tensor<2x0xi32>, tensor<0xi32>) outs(%initial : !pair) -> !pair
  check.expect_eq(%1, %initial) : !pair
  return
}

func.func @pooling() {
  %a = util.unfoldable_constant dense<[[[-5, -3, -8, -1, -9]]]> : tensor<1x1x5xi32>
  %zero = arith.constant 0 : i32
  %padded = tensor.pad %a low[0, 0, 1] high[0, 0, 2] {
  ^bb0(%n: index, %c: index, %w: index):
    tensor.yield %zero : i32
  } : tensor<1x1x5xi32> to tensor<1x1x8xi32>
  %window = tensor.empty() : tensor<2xi32>
  %initial = util.unfoldable_constant dense<-2> : tensor<1x1x3xi32>
  %0 = linalg.pooling_ncw_max {strides = dense<2> : tensor<1xi64>, dilations = dense<2> : tensor<1xi64>}
      ins(%padded, %window : tensor<1x1x8xi32>, tensor<2xi32>) outs(%initial : tensor<1x1x3xi32>) -> tensor<1x1x3xi32>
  check.expect_eq_const(%0, dense<[[[0, -1, 0]]]> : tensor<1x1x3xi32>) : tensor<1x1x3xi32>
  %1 = linalg.pooling_ncw_sum {strides = dense<2> : tensor<1xi64>, dilations = dense<1> : tensor<1xi64>}
      ins(%padded, %window : tensor<1x1x8xi32>, tensor<2xi32>) outs(%initial : tensor<1x1x3xi32>) -> tensor<1x1x3xi32>
  check.expect_eq_const(%1, dense<[[[-7, -13, -12]]]> : tensor<1x1x3xi32>) : tensor<1x1x3xi32>
  %bytes = util.unfoldable_constant dense<[[[1], [200], [3], [4]]]> : tensor<1x4x1xi8>
  %least = arith.constant dense<0> : tensor<1x3x1xi8>
  %2 = linalg.pooling_nwc_max_unsigned ins(%bytes, %window : tensor<1x4x1xi8>, tensor<2xi32>)
      outs(%least : tensor<1x3x1xi8>) -> tensor<1x3x1xi8>
  check.expect_eq_const(%2, dense<[[[200], [200], [4]]]> : tensor<1x3x1xi8>) : tensor<1x3x1xi8>
  return
}

func.func @named_operations_add_truth_values_with_or() {
  %a = util.unfoldable_constant dense<[[true, true], [false, true]]> : tensor<2x2xi1>
  %none = arith.constant dense<false> : tensor<2x2xi1>
  %0 = linalg.add ins(%a, %a : tensor<2x2xi1>, tensor<2x2xi1>) outs(%none : tensor<2x2xi1>) -> tensor<2x2xi1>
  check.expect_eq(%0, %a) : tensor<2x2xi1>
  %1 = linalg.matmul ins(%a, %a : tensor<2x2xi1>, tensor<2x2xi1>) outs(%none : tensor<2x2xi1>) -> tensor<2x2xi1>
  check.expect_eq(%1, %a) : tensor<2x2xi1>
  return
}
