//! The elementwise functions that take more than one scalar operation. Operands have one type and shape.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use crate::ScalarOp::*;
use crate::error::ensure;
use crate::{Builder, DType, NodeId, Op, Result, Scalar, ScalarOp};

pub(super) fn abs(b: &mut Builder, x: &[NodeId]) -> Result<NodeId> {
    let dtype = b[x[0]].dtype;
    if dtype.is_signed() || dtype.is_float() { b.map(Abs, x) } else { Ok(x[0]) }
}

pub(super) fn square(b: &mut Builder, x: &[NodeId]) -> Result<NodeId> {
    b.map(Mul, &[x[0], x[0]])
}

pub(super) fn reciprocal(b: &mut Builder, x: &[NodeId]) -> Result<NodeId> {
    let one = b.constant(x[0], 1.0)?;
    b.map(Div, &[one, x[0]])
}

pub(super) fn relu(b: &mut Builder, x: &[NodeId]) -> Result<NodeId> {
    b.map_constant(Max, x[0], 0.0)
}

pub(super) fn isnan(b: &mut Builder, x: &[NodeId]) -> Result<NodeId> {
    b.map(Ne, &[x[0], x[0]])
}

pub(super) fn isinf(b: &mut Builder, x: &[NodeId]) -> Result<NodeId> {
    compare_with_infinity(b, Eq, x[0])
}

pub(super) fn isfinite(b: &mut Builder, x: &[NodeId]) -> Result<NodeId> {
    compare_with_infinity(b, Lt, x[0])
}

fn compare_with_infinity(b: &mut Builder, op: ScalarOp, x: NodeId) -> Result<NodeId> {
    if !b[x].dtype.is_float() {
        let shape = b[x].shape.clone();
        return b.splat(Scalar::from_i64(DType::Bool, (op == Lt).into()), &shape);
    }
    let magnitude = b.map(Abs, &[x])?;
    b.map_constant(op, magnitude, f64::INFINITY)
}

pub(super) fn fmax(b: &mut Builder, x: &[NodeId]) -> Result<NodeId> {
    passing_over_nan(b, Max, x[0], x[1])
}

pub(super) fn fmin(b: &mut Builder, x: &[NodeId]) -> Result<NodeId> {
    passing_over_nan(b, Min, x[0], x[1])
}

fn passing_over_nan(b: &mut Builder, op: ScalarOp, x: NodeId, y: NodeId) -> Result<NodeId> {
    let operands = [replace_nan(b, x, y)?, replace_nan(b, y, x)?];
    b.map(op, &operands)
}

pub(super) fn replace_nan(b: &mut Builder, x: NodeId, replacement: NodeId) -> Result<NodeId> {
    if !b[x].dtype.is_float() {
        return Ok(x);
    }
    let missing = isnan(b, &[x])?;
    b.map(Select, &[missing, replacement, x])
}

pub(super) fn heaviside(b: &mut Builder, x: &[NodeId]) -> Result<NodeId> {
    let (is_zero, sign) = (b.map_constant(Eq, x[0], 0.0)?, b.map(Sign, &x[..1])?);
    let step = relu(b, &[sign])?;
    b.map(Select, &[is_zero, x[1], step])
}

pub(super) fn deg2rad(b: &mut Builder, x: &[NodeId]) -> Result<NodeId> {
    widened(b, x[0], |b, x| b.map_constant(Mul, x, PI / 180.0))
}

pub(super) fn rad2deg(b: &mut Builder, x: &[NodeId]) -> Result<NodeId> {
    widened(b, x[0], |b, x| b.map_constant(Mul, x, 180.0 / PI))
}

pub(super) fn ndtr(b: &mut Builder, x: &[NodeId]) -> Result<NodeId> {
    widened(b, x[0], |b, x| {
        let scaled = b.map_constant(Mul, x, -FRAC_1_SQRT_2)?;
        let twice = b.map(Erfc, &[scaled])?;
        b.map_constant(Mul, twice, 0.5)
    })
}

/// `formula(x)`, with constants and comparisons at the precision of the arithmetic on `x`.
fn widened(b: &mut Builder, x: NodeId, formula: impl FnOnce(&mut Builder, NodeId) -> Result<NodeId>) -> Result<NodeId> {
    let wide = b.widen(x)?;
    let result = formula(b, wide)?;
    b.relabel(result, b[x].dtype)
}

/// A constant exponent becomes products and roots where that takes three roundings at most.
pub(super) fn pow(b: &mut Builder, x: &[NodeId]) -> Result<NodeId> {
    let (base, Op::Splat(exponent)) = (x[0], &b[x[1]].op) else { return b.map(Pow, x) };
    if let Some(exponent) = exponent.to_i128() {
        ensure!(exponent >= 0, Value, "pow: integers cannot be raised to the negative power {exponent}");
        return repeated_product(b, base, exponent as u64);
    }
    match exponent.to_f64() {
        exponent @ (0.0 | 1.0 | 2.0 | 3.0 | 4.0) => repeated_product(b, base, exponent as u64),
        exponent @ (-1.0 | -2.0) => {
            let inverse = reciprocal(b, &[base])?;
            repeated_product(b, inverse, -exponent as u64)
        }
        0.5 => b.map(Sqrt, &[base]),
        exponent @ (1.5 | -0.5 | -1.5) => widened(b, base, |b, base| half_integer_power(b, base, exponent)),
        _ => b.map(Pow, x),
    }
}

fn repeated_product(b: &mut Builder, base: NodeId, exponent: u64) -> Result<NodeId> {
    let Some(top_bit) = exponent.checked_ilog2() else { return b.constant(base, 1.0) };
    (0..top_bit).rev().try_fold(base, |power, bit| {
        let squared = square(b, &[power])?;
        if exponent >> bit & 1 == 1 { b.map(Mul, &[squared, base]) } else { Ok(squared) }
    })
}

fn half_integer_power(b: &mut Builder, base: NodeId, exponent: f64) -> Result<NodeId> {
    // Unlike a square root, a power treats -0 as 0 and negative infinity as infinity.
    let (magnitude, at_zero) = (b.map(Abs, &[base])?, b.map_constant(Eq, base, 0.0)?);
    let at_infinity = b.map_constant(Eq, base, f64::NEG_INFINITY)?;
    let drops_sign = b.map(Or, &[at_zero, at_infinity])?;
    let base = b.map(Select, &[drops_sign, magnitude, base])?;
    let root = b.map(Sqrt, &[base])?;
    match exponent {
        1.5 => b.map(Mul, &[base, root]),
        -0.5 => reciprocal(b, &[root]),
        _ => {
            let inverse = reciprocal(b, &[base])?;
            b.map(Div, &[inverse, root])
        }
    }
}
