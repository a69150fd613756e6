//! The reader's tests. Values come from the reference evaluator, so no compiler is involved.

mod errors;
mod mutation;
mod recognition;
mod selection;

use std::path::PathBuf;

use lanefold_graph::Layout;
use lanefold_mlir::{Argument, Constant, Expected, Function, Lowered, Module, Result};
use lanefold_reference::{Order, Tensor, evaluate};

/// The files whose functions check themselves.
fn files() -> Vec<(PathBuf, String)> {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/files")).unwrap();
    let mut paths: Vec<PathBuf> = folder.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

/// Lowers `function` with 3 for each `?`.
fn lower(module: &Module, function: &Function) -> Result<Lowered> {
    let argument = |ty: &lanefold_mlir::Type| {
        let shape = ty.extents().iter().map(|extent| extent.unwrap_or(3)).collect::<Vec<_>>();
        Some(Argument::from(Layout::row_major(ty.dtype()?, &shape)))
    };
    module.lower(function, &function.arguments.iter().filter_map(argument).collect::<Vec<_>>())
}

/// Lowers the last function in `text`.
fn lower_text(text: &str) -> Result<Lowered> {
    let module = Module::parse(text)?;
    lower(&module, module.functions().last().expect("the text has a function"))
}

fn tensor(constant: &Constant) -> Tensor {
    let size = constant.shape.iter().product::<usize>() * constant.dtype.bytes();
    let bytes = constant.bytes.iter().copied().cycle().take(size).collect();
    Tensor { dtype: constant.dtype, shape: constant.shape.clone(), bytes }
}

#[test]
fn every_expectation_holds() {
    let mut count = 0;
    for (path, text) in files() {
        let show = |error: lanefold_mlir::Error| error.render(&path.to_string_lossy(), &text);
        let module = Module::parse(&text).unwrap_or_else(|error| panic!("{}", show(error)));
        for function in module.functions().iter().filter(|function| function.is_public) {
            let lowered = lower(&module, function).unwrap_or_else(|error| panic!("{}", show(error)));
            let inputs: Vec<Tensor> = lowered.constants.iter().map(tensor).collect();
            let outputs = evaluate(&lowered.graph, &inputs, Order::Blocked).unwrap().tensors();
            for expectation in &lowered.expectations {
                let (actual, expected) = match &expectation.expected {
                    &Expected::Output(number) => (&outputs[expectation.actual], &outputs[number]),
                    Expected::Constant(constant) => (&outputs[expectation.actual], &tensor(constant)),
                };
                let holds = expectation.tolerance.map_or(actual == expected, |tolerance| {
                    (0..actual.len()).all(|at| tolerance.accepts(actual.float(at), expected.float(at)))
                });
                let line = text[..expectation.span.start].lines().count();
                assert!(holds, "{}:{line}: expected {expected:?}, got {actual:?}", path.display());
            }
            count += lowered.expectations.len();
        }
    }
    let written = files().iter().map(|file| file.1.matches("check.expect").count()).sum();
    assert_eq!(count, written);
}

#[test]
fn line_endings_and_comments_change_nothing() {
    let variants: [fn(&str) -> String; 5] = [
        |text| text.replace('\n', "\r\n"),
        |text| text.replace('\n', "\r"),
        |text| text.replace("  ", "\t"),
        |text| format!("\u{feff}{text}"),
        |text| text.replace("{\n", "{ // größer → 大 \"}\n"),
    ];
    let graphs = |text: &str| {
        let module = Module::parse(text).unwrap();
        module.functions().iter().map(|function| lower(&module, function).ok().map(|it| it.graph)).collect::<Vec<_>>()
    };
    for (path, text) in files() {
        for (number, variant) in variants.iter().enumerate() {
            assert!(graphs(&variant(&text)) == graphs(&text), "variant {number} of {}", path.display());
        }
    }
}
