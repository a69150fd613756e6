//! The builder's rules, as tables of small graphs and the values or errors that they give.

mod operations;
mod primitives;
mod promotion;
mod refusals;

use lanefold_graph::*;
use lanefold_reference::{Order, Tensor, evaluate};

/// Builds one value.
type Case = fn(&mut Builder) -> Result<NodeId>;

fn tensor(b: &mut Builder, dtype: DType, shape: &[usize], values: &[f64]) -> NodeId {
    b.literal(dtype, shape, Tensor::from_floats(dtype, shape, values.iter().copied()).bytes).unwrap()
}

fn vector(b: &mut Builder, dtype: DType, values: &[f64]) -> NodeId {
    tensor(b, dtype, &[values.len()], values)
}

/// The numbers from zero, in row-major order.
fn counting(b: &mut Builder, dtype: DType, shape: &[usize]) -> NodeId {
    let values: Vec<f64> = (0..shape.iter().product()).map(|at: usize| at as f64).collect();
    tensor(b, dtype, shape, &values)
}

/// The type, shape and elements of a value, or the kind and text of its error.
fn describe(build: impl FnOnce(&mut Builder) -> Result<NodeId>) -> String {
    let mut b = Builder::new();
    let value = build(&mut b).and_then(|node| {
        b.output(node, Destination::Fresh)?;
        b.graph().verify()?;
        let tensor = evaluate(b.graph(), &[], Order::Blocked)?.tensors().remove(0);
        let elements = (0..tensor.len()).map(|at| format!(" {}", tensor.scalar(at)));
        Ok(b[node].tensor_type() + &elements.collect::<String>())
    });
    value.unwrap_or_else(|error| format!("{:?} {error}", error.kind))
}

/// Fails with every case whose description differs.
fn check(cases: &[(Case, &str)]) {
    let described = cases.iter().map(|&(case, expected)| (describe(case), expected));
    let wrong: Vec<_> = described.filter(|(actual, expected)| actual != expected).collect();
    assert!(wrong.is_empty(), "(actual, expected): {wrong:#?}");
}

/// A table for [`check`]. Each row is `(builder, name = tensor, ...) value => description;`.
macro_rules! cases {
    ($(($b:ident $(, $name:ident = $tensor:expr)*) $value:expr => $expected:expr;)*) => {
        $crate::check(&[$((|$b| { $(let $name = $tensor;)* $value }, $expected)),*])
    };
}
use cases;

fn over(axes: &[i64]) -> ReduceOptions {
    ReduceOptions { axes: Some(axes.into()), ..Default::default() }
}

fn all() -> ReduceOptions {
    ReduceOptions::default()
}

fn slice(start: Option<i64>, stop: Option<i64>, step: i64) -> Index {
    Index::Slice { start, stop, step }
}
