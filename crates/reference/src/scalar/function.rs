//! The maths functions of one argument, and the error that a kernel's versions may have.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use lanefold_graph::{DType, ScalarOp};

use super::float::image;
use crate::format::Format;
use crate::real::Real;

/// The error allowed in a maths function.
pub(crate) const FUNCTION_ULPS: f64 = 3.0;
/// The error of the `f64` functions that stand for the true ones here.
const OWN_ULPS: f64 = 3.0;
/// Below this argument the error of `gelu` is absolute: half an ULP of 1.
const GELU_TAIL: f64 = -0.5;

/// How a function's extremes over an interval are found.
#[derive(Clone, Copy)]
enum Curve {
    /// Between zero and these points it is monotone, or undefined.
    Monotone(&'static [f64]),
    /// Its slope is at most 1.
    Wave,
    /// It rises between poles that are over 3 apart.
    Tangent,
    /// `x * sigmoid(x)`, which falls to a minimum at this argument and then rises.
    Silu(f64),
    /// The same for either form of `gelu`.
    Gelu(f64),
}

/// A maths function, with what is needed to bound it.
#[derive(Clone, Copy)]
pub(super) struct Function {
    f: fn(f64) -> f64,
    curve: Curve,
    /// No result, however rounded, may be greater than this in absolute value.
    limit: f64,
}

impl Function {
    /// The function that `op` is, if it is one.
    pub fn of(op: ScalarOp) -> Option<Self> {
        use Curve::{Monotone, Tangent, Wave};
        use ScalarOp::*;
        const AT_ZERO: Curve = Monotone(&[-0.0, 0.0]);
        const AT_ONE: Curve = Monotone(&[-1.0, 1.0]);
        const NONE: f64 = f64::INFINITY;
        let (f, curve, limit): (fn(f64) -> f64, _, _) = match op {
            Rsqrt => (|x| 1.0 / x.sqrt(), AT_ZERO, NONE),
            Cbrt => (libm::cbrt, AT_ZERO, NONE),
            Exp => (f64::exp, AT_ZERO, NONE),
            Exp2 => (f64::exp2, AT_ZERO, NONE),
            Expm1 => (f64::exp_m1, AT_ZERO, NONE),
            Log => (f64::ln, AT_ZERO, NONE),
            Log2 => (f64::log2, AT_ZERO, NONE),
            Log10 => (f64::log10, AT_ZERO, NONE),
            Log1p => (f64::ln_1p, AT_ONE, NONE),
            Sin => (f64::sin, Wave, 1.0),
            Cos => (f64::cos, Wave, 1.0),
            Tan => (f64::tan, Tangent, NONE),
            Asin => (f64::asin, AT_ONE, NONE),
            Acos => (f64::acos, AT_ONE, NONE),
            Atan => (f64::atan, AT_ZERO, NONE),
            Sinh => (f64::sinh, AT_ZERO, NONE),
            Cosh => (f64::cosh, AT_ZERO, NONE),
            Tanh => (f64::tanh, AT_ZERO, 1.0),
            Asinh => (libm::asinh, AT_ZERO, NONE),
            // The library's rounding gives some large negative numbers a result.
            Acosh => (|x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, AT_ONE, NONE),
            Atanh => (libm::atanh, AT_ONE, NONE),
            Erf => (libm::erf, AT_ZERO, 1.0),
            Erfc => (libm::erfc, AT_ZERO, 2.0),
            Sigmoid => (sigmoid, AT_ZERO, 1.0),
            Silu => (|x| x * sigmoid(x), Curve::Silu(-1.278_464_542_761_074), NONE),
            Gelu => (|x| 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2), Curve::Gelu(-0.751_791_524_693_564_5), NONE),
            GeluTanh => (gelu_tanh, Curve::Gelu(-0.752_461_422_071_016_3), NONE),
            _ => return None,
        };
        Some(Self { f, curve, limit })
    }

    pub fn apply(&self, x: Real, dtype: DType) -> Real {
        let format = Format::of(dtype.compute());
        let f = self.f;
        let width = if x.is_exact() { 0.0 } else { x.high - x.low };
        let mut result = match self.curve {
            Curve::Monotone(turns) => image(x, turns, f),
            Curve::Wave if width < 2.0 => image(x, &[], f).widened(width * width / 8.0),
            Curve::Wave => image(x, &[], f).or(Real::exact(0.0).widened(1.0)),
            Curve::Tangent if width == 0.0 || (width < 3.0 && f(x.low) <= f(x.high)) => image(x, &[], f),
            Curve::Tangent => Real::anything(f(x.value)),
            // Once `exp(-x)` is about to overflow, the quotient may be zero.
            Curve::Silu(minimum) if x.low < 0.5 - format.max().ln() => gated(x, minimum, f).or(Real::exact(-0.0)),
            Curve::Gelu(minimum) if x.low < GELU_TAIL => {
                let result = gated(x, minimum, f);
                let wide = result.widened(format.unit_roundoff());
                Real { high: if x.high < 0.0 && wide.high > 0.0 { -0.0 } else { wide.high }, ..wide }
            }
            Curve::Silu(minimum) | Curve::Gelu(minimum) => gated(x, minimum, f),
        };
        // Such results as `log(1)`, `sin(-0)` and `exp(-inf)` are zeros to the bit.
        let special_zero =
            result.value == 0.0 && result.is_exact() && [0.0, 1.0, f64::INFINITY].contains(&x.value.abs());
        if !special_zero {
            result = with_function_error(result, format);
        }
        Real {
            low: result.low.clamp(-self.limit, self.limit),
            high: result.high.clamp(-self.limit, self.limit),
            ..result
        }
    }
}

/// The image of `x` under a function that tends to zero far to the left, but is NaN at minus infinity.
fn gated(x: Real, minimum: f64, f: fn(f64) -> f64) -> Real {
    image(x, &[f64::MIN, minimum], f)
}

/// What a kernel may give where the true results are `truth`. The error never changes a result's sign.
pub(super) fn with_function_error(truth: Real, format: Format) -> Real {
    let moved = |end: f64, direction: f64| {
        // Just under a power of two the result may land above it, where an ULP is twice as large.
        let reach = end * (1.0 + 16.0 * format.unit_roundoff());
        let error = FUNCTION_ULPS * format.ulp(reach) + OWN_ULPS * Format::F64.ulp(reach);
        let moved = end + direction * error;
        if moved.is_sign_negative() == end.is_sign_negative() { moved } else { 0f64.copysign(end) }
    };
    Real { low: moved(truth.low, -1.0), high: moved(truth.high, 1.0), ..truth }.rounded(format)
}

fn sigmoid(x: f64) -> f64 {
    let small = (-x.abs()).exp();
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

fn gelu_tanh(x: f64) -> f64 {
    x * sigmoid(2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * x * (1.0 + 0.044715 * x * x))
}
