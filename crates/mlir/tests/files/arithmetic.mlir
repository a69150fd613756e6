// Scalar operations whose meaning differs from the graph's.

func.func @signless_integers() {
  %a = util.unfoldable_constant dense<[-7, 7, 200, -128]> : tensor<4xi8>
  %b = util.unfoldable_constant dense<[2, -2, 3, 5]> : tensor<4xi8>
  %one = util.unfoldable_constant dense<1> : tensor<4xi8>
  %0 = arith.divsi %a, %b : tensor<4xi8>
  check.expect_eq_const(%0, dense<[-3, -3, -18, -25]> : tensor<4xi8>) : tensor<4xi8>
  %1 = arith.divui %a, %b : tensor<4xi8>
  check.expect_eq_const(%1, dense<[124, 0, 66, 25]> : tensor<4xi8>) : tensor<4xi8>
  %2 = arith.floordivsi %a, %b : tensor<4xi8>
  check.expect_eq_const(%2, dense<[-4, -4, -19, -26]> : tensor<4xi8>) : tensor<4xi8>
  %3 = arith.ceildivui %a, %b : tensor<4xi8>
  check.expect_eq_const(%3, dense<[125, 1, 67, 26]> : tensor<4xi8>) : tensor<4xi8>
  %4 = arith.remsi %a, %b : tensor<4xi8>
  check.expect_eq_const(%4, dense<[-1, 1, -2, -3]> : tensor<4xi8>) : tensor<4xi8>
  %5 = arith.shrui %a, %one : tensor<4xi8>
  check.expect_eq_const(%5, dense<[124, 3, 100, 64]> : tensor<4xi8>) : tensor<4xi8>
  %6 = arith.maxui %a, %b : tensor<4xi8>
  check.expect_eq_const(%6, dense<[-7, -2, 200, 128]> : tensor<4xi8>) : tensor<4xi8>
  %7 = arith.extui %a : tensor<4xi8> to tensor<4xi32>
  check.expect_eq_const(%7, dense<[249, 7, 200, 128]> : tensor<4xi32>) : tensor<4xi32>
  %8 = arith.uitofp %a : tensor<4xi8> to tensor<4xf32>
  check.expect_eq_const(%8, dense<[249., 7., 200., 128.]> : tensor<4xf32>) : tensor<4xf32>
  %9 = arith.fptoui %8 : tensor<4xf32> to tensor<4xi8>
  check.expect_eq(%9, %a) : tensor<4xi8>
  %10 = arith.addi %a, %a overflow<none> : tensor<4xi8>
  check.expect_eq_const(%10, dense<[-14, 14, -112, 0]> : tensor<4xi8>) : tensor<4xi8>
  %11 = arith.ceildivsi %a, %b : tensor<4xi8>
  check.expect_eq_const(%11, dense<[-3, -3, -18, -25]> : tensor<4xi8>) : tensor<4xi8>
  return
}

func.func @one_bit_integers() {
  %a = util.unfoldable_constant dense<[0, 1, 2, 3]> : tensor<4xi32>
  %low = arith.trunci %a : tensor<4xi32> to tensor<4xi1>
  %signed = arith.extsi %low : tensor<4xi1> to tensor<4xi32>
  check.expect_eq_const(%signed, dense<[0, -1, 0, -1]> : tensor<4xi32>) : tensor<4xi32>
  %mask = arith.constant dense<[true, true, false, false]> : tensor<4xi1>
  %sum = arith.addi %low, %mask : tensor<4xi1>
  %wide = arith.extui %sum : tensor<4xi1> to tensor<4xi32>
  check.expect_eq_const(%wide, dense<[1, 0, 0, 1]> : tensor<4xi32>) : tensor<4xi32>
  return
}

func.func @nan_rules() {
  %a = util.unfoldable_constant dense<[1.0, 0x7FC00000, 3.0, 2.0]> : tensor<4xf32>
  %b = util.unfoldable_constant dense<[2.0, 5.0, 0x7FC00000, 2.0]> : tensor<4xf32>
  %0 = arith.maximumf %a, %b : tensor<4xf32>
  check.expect_almost_eq_const(%0, dense<[2.0, 0x7FC00000, 0x7FC00000, 2.0]> : tensor<4xf32>) : tensor<4xf32>
  %1 = arith.minnumf %a, %b : tensor<4xf32>
  check.expect_eq_const(%1, dense<[1.0, 5.0, 3.0, 2.0]> : tensor<4xf32>) : tensor<4xf32>
  %uge = arith.cmpf uge, %a, %b : tensor<4xf32>
  %2 = arith.extui %uge : tensor<4xi1> to tensor<4xi8>
  check.expect_eq_const(%2, dense<[0, 1, 1, 1]> : tensor<4xi8>) : tensor<4xi8>
  %one = arith.cmpf one, %a, %b : tensor<4xf32>
  %3 = arith.extui %one : tensor<4xi1> to tensor<4xi8>
  check.expect_eq_const(%3, dense<[1, 0, 0, 0]> : tensor<4xi8>) : tensor<4xi8>
  %ord = arith.cmpf ord, %a, %b : tensor<4xf32>
  %4 = arith.select %ord, %a, %1 : tensor<4xi1>, tensor<4xf32>
  check.expect_eq_const(%4, dense<[1.0, 5.0, 3.0, 2.0]> : tensor<4xf32>) : tensor<4xf32>
  return
}

func.func @rounding() {
  %a = util.unfoldable_constant dense<[0.5, -2.5, 0.49999997, -0.25, 8388609.0, 0xFF800000]> : tensor<6xf32>
  %0 = math.round %a : tensor<6xf32>
  check.expect_eq_const(%0, dense<[1.0, -3.0, 0.0, -0.0, 8388609.0, 0xFF800000]> : tensor<6xf32>) : tensor<6xf32>
  %1 = math.roundeven %a : tensor<6xf32>
  check.expect_eq_const(%1, dense<[0.0, -2.0, 0.0, -0.0, 8388609.0, 0xFF800000]> : tensor<6xf32>) : tensor<6xf32>
  %x = util.unfoldable_constant dense<4097.0> : tensor<f32>
  %y = util.unfoldable_constant dense<-16785408.0> : tensor<f32>
  %2 = math.fma %x, %x, %y : tensor<f32>
  check.expect_eq_const(%2, dense<1.0> : tensor<f32>) : tensor<f32>
  return
}

func.func @constants() {
  %blob = util.unfoldable_constant dense<"0x0000803F000000C0"> : tensor<2xf32>
  check.expect_eq_const(%blob, dense<[1.0, -2.0]> : tensor<2xf32>) : tensor<2xf32>
  %splat = util.unfoldable_constant dense<"0x0201"> : tensor<3xi16>
  check.expect_eq_const(%splat, dense<258> : tensor<3xi16>) : tensor<3xi16>
  %halves = util.unfoldable_constant dense<[0.1, 6.5504E+4]> : tensor<2xf16>
  check.expect_eq_const(%halves, dense<[0x2E66, 0x7BFF]> : tensor<2xf16>) : tensor<2xf16>
  %ends = util.unfoldable_constant dense<[-9223372036854775808, 18446744073709551615]> : tensor<2xi64>
  check.expect_eq_const(%ends, dense<[0x8000000000000000, -1]> : tensor<2xi64>) : tensor<2xi64>
  %weights = arith.constant dense_resource<weights> : tensor<2xi32>
  check.expect_eq_const(%weights, dense<[3, 4]> : tensor<2xi32>) : tensor<2xi32>
  return
}

{-#
  dialect_resources: {
    builtin: {
      weights: "0x040000000300000004000000"
    }
  }
#-}
