//! The activation functions of neural networks. At minus infinity the gated ones give NaN, as PyTorch's do.

use std::f64::consts::{LN_2, LOG2_E};

use crate::coefficients::{EXP, EXP2, GELU};
use crate::exp::{Exponent, exp_without_overflow};
use crate::vector::Vector;

/// Within 3 ULP, subnormal results included, and never outside 0 to 1.
pub fn sigmoid(x: Vector<'_>) -> Vector<'_> {
    let odds = exp_without_overflow(x.at_most(40.0), &EXP);
    odds / (odds + 1.0)
}

/// Within 3 ULP until `e^-x` overflows. From there on it is zero, an error below 1e-36 in f32 and 1e-305 in f64.
pub fn silu(x: Vector<'_>) -> Vector<'_> {
    let clamped = x.at_least(-(x.bias() + 1) as f64 * LN_2).at_most(x.bias() as f64 * LN_2);
    let n = Exponent::nearest(clamped, -LOG2_E, x.bias());
    x / EXP.scaled(0, n.remainder(clamped, -1.0), -1.0, 1.0).mul_add(n.power(), 1.0)
}

/// Within 3 ULP from -1/2 up. Below, the error is under half the type's epsilon, and the result is never positive.
///
/// It is `max(x, 0) - |x| Phi(-|x|)`, where `Phi` is two to the power of a polynomial.
pub fn gelu(x: Vector<'_>) -> Vector<'_> {
    let end = x.by_width(5.7, 8.5);
    let minus_a = x.at_most(end) | -0.0;
    let (n, fraction) = exp2_of_product(minus_a, GELU.scaled(0, minus_a, -1.0, -1.0), -1);
    minus_a.mul_add(minus_a.gt(-end).select(n.scale_normal(fraction), 0.0), x.at_least(-0.0))
}

/// As accurate as [`gelu`]. It is `x / (1 + 2^z)` for a cubic `z`, which has no infinity to divide by another.
pub fn gelu_tanh(x: Vector<'_>) -> Vector<'_> {
    // -2 sqrt(2/pi) log2(e), and that times 0.044715, each rounded once.
    let (linear, cubic) = (-2.3022081981443248, -0.1029432395800235);
    let newton = |z: f64| (0..8).fold(-z.cbrt(), |x, _| (z + 2.0 * cubic * x.powi(3)) / (linear + 3.0 * cubic * x * x));
    let clamped = x.at_least(newton(x.bias() as f64 + 1.0)).at_most(newton(-x.bias() as f64));
    let (n, fraction) = exp2_of_product(clamped, (clamped * clamped).mul_add(cubic, linear), x.bias());
    x / fraction.mul_add(n.power(), 1.0)
}

/// `2^(a * b)` as `(n, 2^(a * b - n))`.
fn exp2_of_product<'a>(a: Vector<'a>, b: Vector<'a>, bias: i64) -> (Exponent<'a>, Vector<'a>) {
    let n = Exponent::nearest(a, b, bias);
    (n, EXP2.at(a.mul_add(b, n.negated())))
}
