//! Any text gives valid graphs or an error with a place, and never a panic.

#![no_main]

use lanefold_graph::{Layout, Scalar};
use lanefold_mlir::{Argument, Error, Module, Type};

/// An argument of type `ty`, with 3 for each `?` and for a scalar's value.
fn argument(ty: &Type) -> Option<Argument> {
    let shape = ty.extents().iter().map(|extent| extent.unwrap_or(3)).collect();
    let layout = Layout { dtype: ty.dtype()?, shape, strides: ty.extents().iter().map(|_| 0).collect() };
    Some(Argument { value: matches!(ty, Type::Scalar(_)).then(|| Scalar::from_i64(layout.dtype, 3)), layout })
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let show = |error: Error| {
        assert!(error.span.is_some(), "{error} has no place");
        error.position(text);
        error.render("a.mlir", text);
    };
    let Ok(module) = Module::parse(text).map_err(show) else { return };
    for function in module.functions() {
        let arguments: Vec<Argument> = function.arguments.iter().filter_map(argument).collect();
        module.lower(function, &arguments).map_or_else(show, |lowered| lowered.graph.verify().unwrap());
    }
});
