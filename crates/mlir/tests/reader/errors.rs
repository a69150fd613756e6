//! Each fault is reported with its cause and its place.

use lanefold_mlir::Module;

use crate::{lower, lower_text};

/// A function with `statement` on its second line.
fn around(statement: &str) -> String {
    let arguments = "%f: f32, %i: index, %a: tensor<2x3xf32>, %v: tensor<2xf32>, %q: tensor<?xf32>";
    format!("func.func @f({arguments}) {{\n{statement}\nreturn\n}}")
}

#[test]
fn faults_name_their_cause_and_place() {
    let generic = |map: &str, body: &str| {
        format!(
            "%0 = linalg.generic {{indexing_maps = [affine_map<(i) -> ({map})>], iterator_types = [\"parallel\"]}} \
             outs(%v : tensor<2xf32>) {{ ^bb0({body} }} -> tensor<2xf32>"
        )
    };
    // The statement, the text that the caret is under, and a part of the message.
    let cases = [
        ("%0 = arith.addf %f %f : f32", "arith.addf", "takes 2 operands, not 1"),
        ("%0 = arith.addf %f, %g : f32", "%g", "%g is not defined"),
        ("%0 = arith.addf %f, %f f32", "f32", "expected `:`, but found `f32`"),
        ("%0 = arith.addf %f, %i : f32", "f32", "the operands are (f32, i64), not (f32, f32)"),
        ("%0 = arith.addi %f, %f : f32", "arith.addi", "arith.addi: needs an integer type, not f32"),
        ("%f = arith.negf %f : f32", "%f", "%f is defined twice"),
        ("%0:2 = arith.negf %f : f32", "arith.negf", "gives 1 results, but 2 are named"),
        ("%0 = arith.cmpf gt, %f, %f : f32", "arith.cmpf", "must be one of false, oeq"),
        ("%0 = arith.truncf %f upward : f32 to f16", "arith.truncf", "only rounding to nearest even"),
        ("%0 = arith.constant 1 : f32", "1", "a float needs a decimal point"),
        ("%0 = arith.constant 256 : i8", "256", "not a value of type i8"),
        ("%0 = arith.constant dense<[1, 2, 3]> : tensor<2xi8>", "[", "has 3 items, but tensor<2xi8> has 2"),
        ("%0 = arith.constant dense<[[1], [2, 3]]> : tensor<2x1xi8>", "[2", "has 2 items"),
        ("%0 = arith.constant dense<\"0x010203\"> : tensor<2xi8>", "<", "has 3 bytes, but its type needs 2"),
        ("%0 = arith.constant dense<\"0x0g\"> : tensor<1xi8>", "\"", "pairs of hex digits"),
        ("%0 = arith.constant dense<1> : tensor<4xi4>", "arith.constant", "the type i4 is not supported"),
        ("%0 = arith.truncf %f : f32 to f8E4M3FN", "arith.truncf", "the type f8E4M3FN is not supported"),
        ("%0 = tensor.empty() : tensor<99999999999x99999999999xf32>", "tensor.empty", "past the limit of 2^56 bytes"),
        ("%0 = tensor.empty() : tensor<99999999999999999999xf32>", "9", "does not fit 64 bits"),
        ("%0 = tensor.empty() : tensor<?xf32>", "tensor.empty", "needs 1 sizes, not 0"),
        ("%0 = tensor.empty(%i) : tensor<?xf32>", "tensor.empty", "depends on a tensor's values"),
        ("%0 = tensor.cast %q : tensor<?xf32> to tensor<4xf32>", "tensor.cast", "is a tensor<3xf32>, but"),
        ("%0 = tensor.extract_slice %v[1] [2] [1] : tensor<2xf32> to tensor<2xf32>", "tensor.ex", "out of range"),
        ("%0 = scf.for %k = %i to %i step %i {}", "scf.for", "scf.for: this operation is not supported"),
        ("call @g() : () -> ()", "call", "no function @g"),
        (
            "%0 = linalg.matvec ins(%a, %v : tensor<2x3xf32>, tensor<2xf32>) outs(%v : tensor<2xf32>) -> tensor<2xf32>",
            "linalg.matvec",
            "extent 3 in tensor<2x3xf32> but 2 in tensor<2xf32>",
        ),
        (&generic("j", "%x: f32): linalg.yield %x : f32"), "j", "no dimension `j`"),
        (
            &generic("i", "%x: f64): linalg.yield %f : f32"),
            "linalg.generic",
            "takes (f64), but the operands hold (f32)",
        ),
        (
            &generic("i", "%x: f32): linalg.yield %i : index"),
            "linalg.yield",
            "yields (i64), but the outputs hold (f32)",
        ),
        (&generic("i", "%x: f32):"), "} ->", "expected `return` or a `yield`"),
    ];
    for (statement, culprit, message) in cases {
        let text = around(statement);
        let error = lower_text(&text).expect_err(statement);
        assert!(error.message.contains(message), "{statement}: {error}");
        assert_eq!(error.position(&text), (2, statement.find(culprit).unwrap() + 1), "{statement}: {error}");
    }
}

#[test]
fn an_error_shows_its_line_with_a_caret() {
    let text = around("\t/* no */");
    let shown = lower_text(&text).unwrap_err().render("a.mlir", &text);
    assert_eq!(shown, "error: expected an operation, but found `/`\n --> a.mlir:2:2\n  |\n2 |     /* no */\n  |     ^");
}

#[test]
fn an_unsupported_function_spoils_only_itself() {
    let text = "func.func @bad(%a: tensor<2xi4>) { return }\nfunc.func @good() { return }";
    let module = Module::parse(text).unwrap();
    let outcomes: Vec<bool> = module.functions().iter().map(|function| lower(&module, function).is_ok()).collect();
    assert_eq!(outcomes, [false, true]);
}

#[test]
fn deep_nesting_is_refused() {
    let deep = 100_000;
    let chain: String = (0..deep).map(|at| format!("#a{} = [#a{at}]\n", at + 1)).collect();
    let doubling: String = (0..40)
        .map(|at| {
            format!("func.func @f{}() {{ call @f{at}() : () -> ()\ncall @f{at}() : () -> ()\nreturn }}\n", at + 1)
        })
        .collect();
    let cases = [
        "module {".repeat(deep),
        format!("#a = {}", "[".repeat(deep)),
        format!("#a = affine_map<(i) -> ({}", "(-".repeat(deep)),
        format!("!a = {}", "tensor<".repeat(deep)),
        format!("!a = tensor<{}f32>", "1x".repeat(deep)),
        format!("#a0 = 1\n{chain}"),
        around(&"tensor.generate {".repeat(deep)),
        "func.func @f() { call @f() : () -> ()\nreturn }".into(),
        format!("func.func @f0() {{ return }}\n{doubling}"),
    ];
    for text in cases {
        let error = lower_text(&text).unwrap_err();
        assert!(error.message.contains("past the limit"), "{}: {error}", &text[..30]);
    }
}
