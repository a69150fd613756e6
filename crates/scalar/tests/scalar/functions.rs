//! Each maths function's definition and stated bound.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LN_2};

use lanefold_graph::ScalarOp::{self, *};

use crate::precise::{Precise, pi, precise};

pub struct Function {
    pub op: ScalarOp,
    /// The bound in the function's documentation.
    pub ulps: f64,
    /// The definition in f64: the truth for f32, and for f64 wherever an operand or the result is special.
    pub plain: fn(f64, f64) -> f64,
    /// The truth for f64.
    pub precise: fn(Precise, Precise) -> Precise,
}

const fn function(
    op: ScalarOp,
    ulps: f64,
    plain: fn(f64, f64) -> f64,
    precise: fn(Precise, Precise) -> Precise,
) -> Function {
    Function { op, ulps, plain, precise }
}

pub const FUNCTIONS: &[Function] = &[
    function(Rsqrt, 1.5, |x, _| 1.0 / x.sqrt(), |x, _| precise(1.0) / x.sqrt()),
    function(Cbrt, 1.5, |x, _| x.cbrt(), |x, _| (x.clone().squared().ln() / -3.0).exp() * x),
    function(Hypot, 1.5, f64::hypot, |x, y| (x.squared() + y.squared()).sqrt()),
    function(Pow, 1.5, f64::powf, |x, y| {
        (x.clone().squared().ln() * &y * 0.5).exp() * x.roughly().signum().powf(y.roughly())
    }),
    function(Exp, 3.0, |x, _| x.exp(), |x, _| x.exp()),
    function(Exp2, 1.5, |x, _| x.exp2(), |x, _| (x * precise(2.0).ln()).exp()),
    function(Expm1, 2.5, |x, _| x.exp_m1(), |x, _| x.expm1()),
    function(Log, 2.0, |x, _| x.ln(), |x, _| x.ln()),
    function(Log2, 2.5, |x, _| x.log2(), |x, _| x.ln() / precise(2.0).ln()),
    function(Log10, 2.5, |x, _| x.log10(), |x, _| x.ln() / precise(10.0).ln()),
    function(Log1p, 2.0, |x, _| x.ln_1p(), |x, _| x.log1p()),
    function(LogAddExp, 3.0, log_add_exp, |x, y| {
        let (large, small) = if x.roughly() > y.roughly() { (x, y) } else { (y, x) };
        (small - &large).exp().log1p() + large
    }),
    function(Sin, 2.0, |x, _| x.sin(), |x, _| x.sin()),
    function(Cos, 2.0, |x, _| x.cos(), |x, _| x.cos()),
    function(Tan, 3.0, |x, _| x.tan(), |x, _| x.tan()),
    function(Asin, 2.0, |x, _| x.asin(), |x, _| x.asin()),
    function(Acos, 2.0, |x, _| x.acos(), |x, _| x.acos()),
    function(Atan, 2.5, |x, _| x.atan(), |x, _| x.atan()),
    function(Atan2, 2.5, f64::atan2, |y, x| {
        let turn = if x.roughly() < 0.0 { y.roughly().signum() } else { 0.0 };
        (y / x).atan() + pi() * turn
    }),
    function(Sinh, 2.5, |x, _| x.sinh(), |x, _| x.sinh()),
    function(Cosh, 2.0, |x, _| x.cosh(), |x, _| x.cosh()),
    function(Tanh, 3.0, |x, _| x.tanh(), |x, _| (x.clone() * 2.0).expm1() / ((x * 2.0).exp() + 1.0)),
    function(Asinh, 2.5, |x, _| libm::asinh(x), |x, _| x.asinh()),
    function(Acosh, 3.0, |x, _| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, |x, _| x.acosh()),
    function(Atanh, 2.5, |x, _| libm::atanh(x), |x, _| x.atanh()),
    function(Erf, 3.0, |x, _| libm::erf(x), |x, _| x.erf()),
    function(Erfc, 2.5, |x, _| libm::erfc(x), |x, _| x.erfc()),
    function(Sigmoid, 3.0, |x, _| sigmoid(x), |x, _| x.sigmoid()),
    function(Silu, 3.0, |x, _| x * sigmoid(x), |x, _| x.clone().sigmoid() * x),
    function(
        Gelu,
        3.0,
        |x, _| 0.5 * libm::erfc(-x * FRAC_1_SQRT_2) * x,
        |x, _| (precise(0.5).sqrt() * &x * -1.0).erfc() * x * 0.5,
    ),
    function(
        GeluTanh,
        3.0,
        |x, _| x * sigmoid(2.0 * FRAC_2_PI.sqrt() * x * (1.0 + 0.044715 * x * x)),
        |x, _| ((x.clone().squared() * 44715.0 / 1e6 + 1.0) * &x * (precise(8.0) / pi()).sqrt()).sigmoid() * x,
    ),
];

fn sigmoid(x: f64) -> f64 {
    x.min(0.0).exp() / (1.0 + (-x.abs()).exp())
}

fn log_add_exp(x: f64, y: f64) -> f64 {
    if x == y { x + LN_2 } else { x.max(y) + (-(x - y).abs()).exp().ln_1p() }
}
