//! Turns `check` operations and assertions into outputs that the caller compares.

use std::ops::Range;

use lanefold_graph::{DType, NodeId, Scalar};

use super::emit::Emit;
use super::{Constant, Lowering, Site};
use crate::error::ensure;
use crate::ir::Attribute;
use crate::ops::CheckOp;
use crate::{Result, Type};

/// A comparison that the file asks for.
#[derive(Clone, Debug)]
pub struct Expectation {
    /// The operation's name.
    pub name: String,
    /// Where it is in the source.
    pub span: Range<usize>,
    /// The number of the graph's output that is under test.
    pub actual: usize,
    /// What that should be.
    pub expected: Expected,
    /// How near it must be; with none, the bytes must be equal.
    pub tolerance: Option<Tolerance>,
}

/// The right side of a comparison.
#[derive(Clone, Debug)]
pub enum Expected {
    /// The graph's output of this number.
    Output(usize),
    /// A value that no kernel computes.
    Constant(Constant),
}

/// How far a float may be from the expected one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    /// The absolute part.
    pub atol: f64,
    /// The part that is relative to the expected value.
    pub rtol: f64,
}

impl Tolerance {
    /// The greatest difference from `expected` that passes.
    pub fn bound(self, expected: f64) -> f64 {
        if expected.is_finite() { self.atol + self.rtol * expected.abs() } else { 0.0 }
    }

    /// Whether the two are equal, both NaN, or near enough.
    pub fn accepts(self, actual: f64, expected: f64) -> bool {
        actual == expected
            || (actual.is_nan() && expected.is_nan())
            || (actual - expected).abs() <= self.bound(expected)
    }
}

impl Lowering<'_> {
    pub(super) fn check(&mut self, site: &Site, check: CheckOp) -> Result<()> {
        let attributes = &site.op.attributes;
        let (almost, constant) = match check {
            CheckOp::Truth(truth) => return self.expect_truth(site, truth),
            CheckOp::Equal { almost, constant } => (almost, constant),
        };
        let ([actual], _) = site.leading()?;
        let (expected, expected_type) = if constant {
            let constant = self.constant(attributes.required("value", Some)?)?;
            let ty = Type::of(constant.dtype, &constant.shape);
            (Expected::Constant(constant), ty)
        } else {
            let [_, expected] = site.exactly()?;
            (Expected::Output(self.compare(expected)), self.builder.type_of(expected))
        };
        let actual_type = self.builder.type_of(actual);
        ensure!(actual_type == expected_type, Value, "cannot compare a {actual_type} with a {expected_type}");
        ensure!(!almost || self.builder[actual].dtype.is_float(), Type, "needs floats, not a {actual_type}");

        // IREE holds both tolerances as `f32`.
        let stated = |name, usual| {
            Result::<f64>::Ok((attributes.optional(name, Attribute::float)?.unwrap_or(usual) as f32).into())
        };
        let tolerance = Tolerance { atol: stated("atol", 1e-4)?, rtol: stated("rtol", 0.0)? };
        self.expect(site, actual, expected, almost.then_some(tolerance));
        Ok(())
    }

    /// An assertion on shapes is settled now, and one on values after the run.
    pub(super) fn assert(&mut self, site: &Site) -> Result<()> {
        let [condition] = site.exactly()?;
        let Some(holds) = self.known.integer(&self.builder, condition) else { return self.expect_truth(site, true) };
        ensure!(holds != 0, Value, "{}", site.op.attributes.required("msg", Attribute::text)?);
        Ok(())
    }

    fn expect_truth(&mut self, site: &Site, truth: bool) -> Result<()> {
        let [operand] = site.exactly()?;
        let flags = self.builder.cast(operand, DType::Bool)?;
        let expected = Constant::splat(Scalar::from_i64(DType::Bool, truth.into()), &self.builder[flags].shape);
        self.expect(site, flags, Expected::Constant(expected), None);
        Ok(())
    }

    fn expect(&mut self, site: &Site, actual: NodeId, expected: Expected, tolerance: Option<Tolerance>) {
        let (name, span, actual) = (site.op.name.clone(), site.op.span.clone(), self.compare(actual));
        self.expectations.push(Expectation { name, span, actual, expected, tolerance });
    }

    /// Makes `node` an output, and returns its number.
    fn compare(&mut self, node: NodeId) -> usize {
        self.compared.push(node);
        self.first_compared + self.compared.len() - 1
    }
}
