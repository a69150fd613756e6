// Older spellings, the generic form, and text that has no bearing on the result.

#target = #hal.executable.target<"llvm-cpu", "x", {layout = affine_map<(a) -> (a)>, note = "a > b }"}>
#trait = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>], iterator_types = ["reduction"]}
builtin.module @older attributes {hal.device.targets = [#target]} {
  util.global private @"the scale" {inlining_policy = #util.inline.never} = dense<2.0> : tensor<2x2xf32>

  func.func public @same_name() attributes {iree.reflection = {}} {
    %a = util.unfoldable_constant dense<[[1., 2.], [3., 4.]]> : tensor<2x2xf32> loc(#later)
    %scale = util.global.load @"the scale" : tensor<2x2xf32> loc("model.py":3:4)
    %empty = linalg.init_tensor [2, 2] : tensor<2x2xf32>
    %0 = linalg.mul ins(%a, %scale : tensor<2x2xf32>, tensor<2x2xf32>) outs(%empty : tensor<2x2xf32>) -> tensor<2x2xf32>
    %1 = linalg.elementwise kind=#linalg.elementwise_kind<sub>
        ins(%0, %a : tensor<2x2xf32>, tensor<2x2xf32>) outs(%empty : tensor<2x2xf32>) -> tensor<2x2xf32>
    %2 = linalg.matmul_transpose_b ins(%1, %a : tensor<2x2xf32>, tensor<2x2xf32>) outs(%a : tensor<2x2xf32>) -> tensor<2x2xf32>
    check.expect_almost_eq_const (%2, dense<[[6.1, 13.], [14., 29.]]> : tensor<2x2xf32>, atol 0.2) : tensor<2x2xf32>
    %3 = linalg.map ins(%a : tensor<2x2xf32>) outs(%empty : tensor<2x2xf32>) (%x: f32) {
      %half = arith.constant 2.5: f32
      %y = arith.maxf %x, %half fastmath<nnan,contract> : f32
      linalg.yield %y : f32
    }
    %flat = tensor.collapse_shape %3 [[0, 1]] : tensor<2x2xf32> into tensor<?xf32>
    %4 = tensor.expand_shape %flat [[0, 1]] : tensor<?xf32> into tensor<?x1xf32>
    %column = tensor.cast %4 : tensor<?x1xf32> to tensor<4x1xf32>
    check.expect_almost_eq_const(%column, dense<[[2.5], [2.5], [3.], [4.001]]> : tensor<4x1xf32>, 1.0e-2) : tensor<4x1xf32>
    %zero = arith.constant dense<0.0> : tensor<f32>
    %5 = linalg.generic #trait ins(%flat : tensor<?xf32>) outs(%zero : tensor<f32>) {
    ^bb0(%x : f32, %sum : f32) :
      %5 = arith.addf %x, %sum : f32
      linalg.yield %5 : f32
    } -> (tensor<f32>)
    check.expect_eq_const(%5, dense<12.0> : tensor<f32>) : tensor<f32>
    func.return
  }
}
#later = loc(fused["a.py":1:2, unknown])

// -----

"builtin.module"() ({
  "func.func"() <{function_type = () -> (), sym_name = "same_name"}> ({
    %0 = "util.unfoldable_constant"() <{value = dense<[3, 9, 4]> : tensor<3xi32>}> : () -> tensor<3xi32>
    %1 = "arith.constant"() {value = dense<5> : tensor<i32>} : () -> tensor<i32>
    %2 = "linalg.generic"(%0, %1) <{indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> ()>],
        iterator_types = [#linalg.iterator_type<reduction>], operandSegmentSizes = array<i32: 1, 1>}> ({
    ^bb0(%x: i32, %least: i32):
      %less = "arith.cmpi"(%x, %least) <{predicate = 2 : i64}> : (i32, i32) -> i1
      %next = "arith.select"(%less, %x, %least) : (i1, i32, i32) -> i32
      "linalg.yield"(%next) : (i32) -> ()
    }) : (tensor<3xi32>, tensor<i32>) -> tensor<i32>
    "check.expect_eq_const"(%2) <{value = dense<3> : tensor<i32>}> : (tensor<i32>) -> ()
    %one = "arith.constant"() <{value = 1 : index}> : () -> index
    %3 = "tensor.extract_slice"(%0, %one) <{operandSegmentSizes = array<i32: 1, 1, 0, 0>,
        static_offsets = array<i64: -9223372036854775808>, static_sizes = array<i64: 2>,
        static_strides = array<i64: 1>}> : (tensor<3xi32>, index) -> tensor<2xi32>
    "check.expect_eq_const"(%3) <{value = dense<[9, 4]> : tensor<2xi32>}> : (tensor<2xi32>) -> ()
    "func.return"() : () -> ()
  }) : () -> ()
}) : () -> ()

// -----

func.func @own_resource() {
  %0 = arith.constant dense_resource<shared_name> : tensor<2xi8>
  check.expect_eq_const(%0, dense<[1, 2]> : tensor<2xi8>) : tensor<2xi8>
  return
}
{-# dialect_resources: { builtin: { shared_name: "0x010000000102" } } #-}

// -----

func.func @own_resource() {
  %0 = arith.constant dense_resource<shared_name> : tensor<2xi8>
  check.expect_eq_const(%0, dense<[3, 4]> : tensor<2xi8>) : tensor<2xi8>
  return
}
{-# dialect_resources: { builtin: { shared_name: "0x010000000304" } } #-}
