//! Compares results with values that the user or the file states.

use anyhow::Result;
use lanefold::ErrorKind;
use lanefold::check::{Tensor, side_by_side};
use lanefold_mlir::{Error, Expected, Tolerance};

use crate::arrays::{from_constant, type_name};
use crate::call::Call;

/// How a tensor differs from the expected one.
pub struct Difference {
    /// The first bad index, both values and the bound.
    pub summary: String,
    /// Both tensors around that index.
    pub windows: String,
}

/// How `actual` differs from `expected`, if it does. With no tolerance, the bits must be equal.
pub fn difference(expected: &Tensor, actual: &Tensor, tolerance: Option<Tolerance>) -> Option<Difference> {
    if (expected.dtype, &expected.shape) != (actual.dtype, &actual.shape) {
        let [expected, actual] = [expected, actual].map(|tensor| type_name(tensor.dtype, &tensor.shape));
        return Some(Difference { summary: format!("expected a {expected}, got a {actual}"), windows: String::new() });
    }
    let tolerance = tolerance.filter(|_| actual.dtype.is_float());
    let is_bad = |flat: usize| match tolerance {
        Some(tolerance) => !tolerance.accepts(actual.float(flat), expected.float(flat)),
        None => actual.scalar(flat) != expected.scalar(flat),
    };
    let count = if expected.bytes == actual.bytes { 0 } else { actual.len() };
    let mut bad = (0..count).filter(|&flat| is_bad(flat));
    let first = bad.next()?;
    let index = actual.index_of(first);
    let bound = tolerance.map_or("the same bits".into(), |tolerance| {
        let (bound, error) = (tolerance.bound(expected.float(first)), actual.float(first) - expected.float(first));
        format!("within {:e}; it is off by {:e}", bound as f32, error.abs() as f32)
    });
    let (wanted, found, wrong) = (expected.scalar(first), actual.scalar(first), bad.count() + 1);
    let summary = format!(
        "wrong at index {index:?}: expected {wanted}, got {found} (bound: {bound}); {wrong} of {count} elements are wrong"
    );
    Some(Difference { summary, windows: side_by_side(expected, actual, first, is_bad) })
}

/// A report for each of the function's `check` operations that `outputs` fail.
pub fn failed_expectations(call: &Call, outputs: &[Tensor]) -> Result<Vec<String>> {
    let mut reports = Vec::new();
    for expectation in &call.lowered.expectations {
        let expected = match &expectation.expected {
            &Expected::Output(number) => &outputs[number],
            Expected::Constant(constant) => &from_constant(constant)?,
        };
        if let Some(Difference { summary, windows }) =
            difference(expected, &outputs[expectation.actual], expectation.tolerance)
        {
            let (message, span) = (format!("{}: {summary}", expectation.name), Some(expectation.span.clone()));
            reports
                .push(format!("{}\n{windows}", call.source.locate(Error { kind: ErrorKind::Mismatch, message, span })));
        }
    }
    Ok(reports)
}

/// Whether an expectation has computed, and not written down, a value that is not finite. Overflow may be the cause.
pub fn compares_computed_infinities(call: &Call, outputs: &[Tensor]) -> bool {
    let graph = &call.lowered.graph;
    call.lowered.expectations.iter().any(|expectation| {
        let Expected::Output(number) = expectation.expected else { return false };
        let is_computed = |output: usize| !graph[graph.outputs[output].node].operands.is_empty();
        let expected = &outputs[number];
        is_computed(number)
            && is_computed(expectation.actual)
            && (0..expected.len()).any(|at| !expected.float(at).is_finite())
    })
}
