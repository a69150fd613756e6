//! Wrong results end in status 1, with a report that says where.

use crate::Folder;

#[test]
fn expected_outputs_have_tolerances() {
    let folder = Folder::new();
    let cases = [
        ("2x2xf32=1,2,3,nan", 0, "[SUCCESS]"),
        ("2x2xf32=1,2,3.0001,nan", 0, "[SUCCESS]"),
        ("'(ignored)'", 0, "[SUCCESS]"),
        ("2x2xf32=1,2,3.001,nan", 1, "[FAILED] result[0]: wrong at index [1, 0]: expected 3.001, got 3.0"),
        ("2x2xf32=1,2,3.001,nan --expected_f32_threshold=0.01", 0, "[SUCCESS]"),
        ("2x2xf32=1,2,3.0001,nan --equality_mode=exact", 1, "the same bits"),
        ("2x2xf32=1,inf,3,nan", 1, "index [0, 1]"),
        ("2x2xf32=1,2,3,4", 1, "got NaN"),
        ("4xf32=1,2,3,nan", 1, "expected a 4xf32, got a 2x2xf32"),
    ];
    for (expected, status, text) in cases {
        folder.expect(
            &format!("run f.mlir --function=same --input=2x2xf32=1,2,3,nan --expected_output={expected}"),
            status,
            text,
        );
    }
}

#[test]
fn another_compilers_sum_may_be_in_any_order() {
    let folder = Folder::new();
    let in_order = (0..40_000).fold(0.0f32, |sum, _| sum + 0.1);
    assert!((in_order - 4000.0).abs() > 1.0);
    let cases = [
        ("40000xf32=0.1", in_order.to_string(), 0, "PASSED"),
        ("40000xf32=0.1", "4000".into(), 0, "PASSED"),
        ("40000xf32=0.1", "3900".into(), 1, "got 3900"),
        ("100xf32=1", "99".into(), 1, "expected 100"),
        ("4xf32=3e38", "inf".into(), 1, "invalid"),
    ];
    for (input, actual, status, text) in cases {
        folder.expect(&format!("check f.mlir --function=sum --input={input} --actual=f32={actual}"), status, text);
    }
}

#[test]
fn a_failed_expectation_is_located_repeatable_and_never_timed() {
    let folder = Folder::new();
    let function = |name, expected| {
        format!(
            "func.func @{name}() {{
              %0 = util.unfoldable_constant dense<[1.0, 0.0]> : tensor<2xf32>
              %1 = arith.negf %0 : tensor<2xf32>
              check.expect_eq_const(%1, dense<[-1.0, {expected}]> : tensor<2xf32>) : tensor<2xf32>
              return
            }}\n"
        )
    };
    folder.write("a test.mlir", function("wrong$", "0.0") + &function("right", "-0.0"));
    let out = folder.expect("check 'a test.mlir'", 1, "1 passed, 1 failed").out;
    assert!(out.contains("a test.mlir:4:15") && out.contains("index [1]: expected 0.0, got -0.0"), "{out}");
    let repeat = out.lines().find_map(|line| line.strip_prefix("to repeat: lanefold ")).unwrap();
    folder.expect(repeat, 1, "0 passed, 1 failed");

    assert_eq!(folder.json("check 'a test.mlir' missing.mlir", 2)["functions"][1]["status"], "passed");
    assert_eq!(folder.json("bench 'a test.mlir' '--function=wrong$'", 1)["results"], serde_json::json!([]));
    folder.expect("run 'a test.mlir' '--function=wrong$'", 1, "check.expect_eq_const");
}

#[test]
fn sums_that_agree_only_as_infinities_do_not_pass() {
    let folder = Folder::new();
    for (value, status, text) in [("1.0", 0, "PASSED"), ("3.0e38", 1, "finite values overflow")] {
        let function = format!(
            "func.func @f() {{
              %a = util.unfoldable_constant dense<{value}> : tensor<4xf32>
              %b = util.unfoldable_constant dense<{value}> : tensor<4xf32>
              %zero = arith.constant dense<0.0> : tensor<f32>
              %0 = linalg.reduce {{ arith.addf }} ins(%a : tensor<4xf32>) outs(%zero : tensor<f32>) dimensions = [0]
              %1 = linalg.reduce {{ arith.addf }} ins(%b : tensor<4xf32>) outs(%zero : tensor<f32>) dimensions = [0]
              check.expect_almost_eq(%0, %1) : tensor<f32>
              return
            }}"
        );
        folder.write("sums.mlir", function);
        folder.expect("check sums.mlir", status, text);
    }
}
