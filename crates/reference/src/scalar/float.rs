//! Float operations whose results are fixed to the bit, and the functions of two arguments.

use lanefold_graph::{DType, ScalarOp};

use super::function::with_function_error;
use crate::format::{Format, power_of_two};
use crate::real::Real;

const ZEROS: [f64; 2] = [-0.0, 0.0];

/// The image of `x` under a function that is monotone between `turns`.
#[inline]
pub(super) fn image(x: Real, turns: &[f64], f: impl Fn(f64) -> f64) -> Real {
    let mut result = Real::exact(f(x.value));
    if !x.is_exact() {
        x.for_extremes(turns, |x| result.include(f(x)));
    }
    result
}

/// The image of `a` and `b` under a function that is monotone in each between `turns`.
#[inline]
fn image_of_pair(a: Real, b: Real, turns: &[f64], f: impl Fn(f64, f64) -> f64) -> Real {
    let mut result = Real::exact(f(a.value, b.value));
    if !(a.is_exact() && b.is_exact()) {
        a.for_extremes(turns, |a| b.for_extremes(turns, |b| result.include(f(a, b))));
    }
    result
}

/// One of `+ - * /`. Doing it in `f64` first changes no `f32` result, since `f64` is over twice as precise.
#[inline]
pub(crate) fn arithmetic(a: Real, b: Real, format: Format, f: impl Fn(f64, f64) -> f64) -> Real {
    if a.is_exact() && b.is_exact() {
        return Real::exact(format.round(f(a.value, b.value)));
    }
    image_of_pair(a, b, &ZEROS, f).rounded(format)
}

/// `op` on `a`, and on `b` if it takes two operands; `twice` says that the two are one value.
#[inline]
pub(super) fn apply(op: ScalarOp, a: Real, b: Real, twice: bool, dtype: DType) -> Real {
    use ScalarOp::*;
    let format = Format::of(dtype.compute());
    match op {
        Mul if twice => image(a, &ZEROS, |x| x * x).rounded(format),
        Add => arithmetic(a, b, format, |a, b| a + b),
        Sub => arithmetic(a, b, format, |a, b| a - b),
        Mul => arithmetic(a, b, format, |a, b| a * b),
        Div => arithmetic(a, b, format, |a, b| a / b),
        Max => a.max(b),
        Min => a.min(b),
        Neg => a.negated(),
        Abs => image(a, &ZEROS, f64::abs),
        _ => apply_rarer(op, a, b, dtype),
    }
}

fn apply_rarer(op: ScalarOp, a: Real, b: Real, dtype: DType) -> Real {
    use ScalarOp::*;
    let format = Format::of(dtype.compute());
    match op {
        Sqrt => image(a, &ZEROS, f64::sqrt).rounded(format),
        Sign => image(a, &[], |x| if x == 0.0 { 0.0 } else { x.signum() }),
        Floor => image(a, &[], f64::floor),
        Ceil => image(a, &[], f64::ceil),
        Trunc => image(a, &[], f64::trunc),
        Round => image(a, &[], f64::round_ties_even),
        CopySign => {
            let result = image_of_pair(a, b, &ZEROS, f64::copysign);
            if b.may_be_nan() { result.or(result.negated()) } else { result }
        }
        NextAfter => next_after(a, b, Format::of(dtype)),
        FloorDiv => floor_divide(a, b, format),
        Rem => remainder(a, b, |a, b| format.round(floored_remainder(a, b))),
        Fmod => remainder(a, b, |a, b| a % b),
        Pow => power(a, b, format),
        Hypot => with_function_error(image_of_pair(a, b, &ZEROS, f64::hypot), format),
        Atan2 => with_function_error(image_of_pair(a, b, &ZEROS, f64::atan2), format),
        LogAddExp => log_add_exp(a, b, format),
        _ => unreachable!("{op:?} is not defined on {dtype}"),
    }
}

fn next_after(a: Real, b: Real, format: Format) -> Real {
    let step = |a: f64, b: f64| match a.partial_cmp(&b) {
        Some(std::cmp::Ordering::Less) => format.next_up(a),
        Some(std::cmp::Ordering::Greater) => -format.next_up(-a),
        Some(std::cmp::Ordering::Equal) => b,
        None => f64::NAN,
    };
    let (a, b) = (a.rounded(format), b.rounded(format));
    let result = image_of_pair(a, b, &[], step);
    // Where the operands overlap, the step may be in either direction from any value.
    let overlap = a.low <= b.high && b.low <= a.high && !(a.is_exact() && b.is_exact());
    if overlap { result.or(a).with_either_zero() } else { result }
}

/// The remainder with the divisor's sign.
fn floored_remainder(a: f64, b: f64) -> f64 {
    match a % b {
        0.0 => 0f64.copysign(b),
        rest if (rest < 0.0) != (b < 0.0) => rest + b,
        rest => rest,
    }
}

fn floor_divide(a: Real, b: Real, format: Format) -> Real {
    let result = image_of_pair(a, b, &ZEROS, |a, b| {
        let rest = a % b;
        let whole = ((a - rest) / b).round() - if rest != 0.0 && (rest < 0.0) != (b < 0.0) { 1.0 } else { 0.0 };
        if b == 0.0 { a / b } else { whole.copysign(a / b) }
    });
    // An infinite dividend gives NaN, which hides the huge quotients just inside it.
    let unbounded = !a.is_exact() && a.magnitude().is_infinite();
    // NumPy divides in the operands' own type, which is inexact once the quotient fills the significand.
    match result.magnitude() > power_of_two(format.precision - 3) {
        _ if unbounded => Real::anything(format.round(result.value)),
        true => with_function_error(result, format),
        false => result,
    }
}

fn remainder(a: Real, b: Real, f: impl Fn(f64, f64) -> f64) -> Real {
    let result = image_of_pair(a, b, &ZEROS, f);
    if (a.is_exact() && b.is_exact()) || result.is_nan() && (a.is_nan() || b.is_nan()) {
        return result;
    }
    // The remainder is monotone only while the quotient stays between two neighbouring integers.
    let quotient = image_of_pair(a, b, &ZEROS, |a, b| a / b);
    if quotient.is_finite() && quotient.low.next_down().floor() == quotient.high.next_up().floor() {
        return result;
    }
    result.or(Real::exact(0.0).widened(b.magnitude()).with_either_zero())
}

fn power(base: Real, exponent: Real, format: Format) -> Real {
    let result = image_of_pair(base, exponent, &[-1.0, -0.0, 0.0, 1.0], f64::powf);
    // A negative base has a real power only at whole exponents, whose signs alternate.
    if base.low.is_sign_negative() && !exponent.is_exact() {
        return Real::anything(format.round(result.value));
    }
    let mut result = with_function_error(result, format);
    if base.low < 0.0 && !base.is_exact() && exponent.value.fract() != 0.0 {
        result.include(f64::NAN);
    }
    // As in NumPy, a constant exponent of one half is a square root, which differs at `-0` and minus infinity.
    if exponent.contains(0.5) { result.or(image(base, &ZEROS, f64::sqrt).rounded(format)) } else { result }
}

fn log_add_exp(a: Real, b: Real, format: Format) -> Real {
    let excess = |a: f64, b: f64| if a == b { std::f64::consts::LN_2 } else { (-(a - b).abs()).exp().ln_1p() };
    let result = image_of_pair(a, b, &[], |a, b| a.max(b) + excess(a, b));
    // In `f64` the two terms may cancel, so the error is that of the larger term, and of the rounded difference in the smaller.
    let gap = (a.value - b.value).abs();
    let slack = if gap.is_finite() { (8.0 + gap) * f64::EPSILON * excess(a.value, b.value) } else { 0.0 };
    with_function_error(result.widened(slack), format)
}
