//! The hyperbolic functions and their inverses.

use std::f64::consts::LN_2;

use crate::coefficients::SINH;
use crate::exp::{half_exp, rough_expm1};
use crate::log::log1p;
use crate::vector::Vector;

/// From here on, `x^2 + 1` and `x + 1` have the logarithms of `x^2` and `x`, even in f64.
const LARGE: f64 = (1u64 << 56) as f64;

/// Within 2.5 ULP.
pub fn sinh(x: Vector<'_>) -> Vector<'_> {
    let (a, square) = (x.abs(), x * x);
    let half = half_exp(a);
    a.lt(1.0).select((a * square).mul_add(SINH.tail(1, square), a), half - 0.25 / half) | x.sign()
}

/// Within 2 ULP.
pub fn cosh(x: Vector<'_>) -> Vector<'_> {
    let half = half_exp(x.abs());
    half + 0.25 / half
}

/// Within 3 ULP, and never beyond 1.
pub fn tanh(x: Vector<'_>) -> Vector<'_> {
    let rise = rough_expm1(x.abs().at_most(20.0), 2.0);
    (rise / (rise + 1.0)) | x.sign()
}

/// Within 2.5 ULP.
pub fn asinh(x: Vector<'_>) -> Vector<'_> {
    let a = x.abs();
    log_of_sum(a, a * a / (a.mul_add(a, 1.0).sqrt() + 1.0)) | x.sign()
}

/// Within 3 ULP.
pub fn acosh(x: Vector<'_>) -> Vector<'_> {
    let t = x - 1.0;
    log_of_sum(t, t.mul_add(t, t + t).sqrt()).unless(x.lt(1.0), f64::NAN)
}

/// Within 2.5 ULP.
pub fn atanh(x: Vector<'_>) -> Vector<'_> {
    let a = x.abs();
    let twice = a + a;
    (log1p(twice.mul_add(a / (1.0 - a), twice)) * 0.5).unless(a.gt(1.0), f64::NAN) | x.sign()
}

/// `log1p(a + b)`, for a `b` that tends to `a` but may overflow on the way.
fn log_of_sum<'a>(a: Vector<'a>, b: Vector<'a>) -> Vector<'a> {
    let is_large = a.gt(LARGE);
    log1p(a + b.unless(is_large, 0.0)) + is_large.select(a.constant(LN_2), 0.0)
}
