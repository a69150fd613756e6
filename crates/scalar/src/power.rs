//! Powers and roots.

use lanefold_kernel::Unary;

use crate::coefficients::LOG_TAIL;
use crate::exp::{exp_of_pair, exp2, ln_2_parts};
use crate::log::{decompose, log2};
use crate::pair::Pair;
use crate::vector::Vector;

/// Within 1.5 ULP, and exact for small whole results, with C's special cases. A few constant exponents take a shorter
/// way, within 2.5 ULP; 2, 1/2 and -1 are NumPy's square, square root and reciprocal.
pub fn pow<'a>(x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    match y.known_float() {
        Some(0.0) => x.constant(1.0),
        Some(1.0) => x,
        Some(2.0) => x * x,
        Some(3.0) => x * x * x,
        Some(4.0) => (x * x) * (x * x),
        Some(0.5) => x.sqrt(),
        Some(-0.5) => 1.0 / (x + 0.0).unless(x.eq(f64::NEG_INFINITY), f64::INFINITY).sqrt(),
        Some(-1.0) => 1.0 / x,
        Some(-2.0) => (1.0 / x) / x,
        _ => general_pow(x, y),
    }
}

fn general_pow<'a>(x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let log = precise_log(x.abs());
    // Far out of range the low parts may be NaN, and do not matter.
    let (estimate, product) = (y * log.high, log.normalised().times_float(y));
    let is_near = estimate.abs().lt(x.bias() as f64);
    let (n, power) =
        exp_of_pair(Pair { high: is_near.select(product.high, estimate), low: is_near.select(product.low, 0.0) });
    let magnitude = n.scale(power.high + power.low).unless(x.abs().eq(1.0) | y.eq(0.0), 1.0);

    let is_fraction = |it: Vector<'a>| it.unary(Unary::Trunc).ne(it);
    let is_odd = is_fraction(y * 0.5) & !is_fraction(y);
    let is_complex = x.lt(0.0) & x.gt(f64::NEG_INFINITY) & is_fraction(y);
    (magnitude | is_odd.select(x.sign(), 0.0)).unless(is_complex, f64::NAN)
}

/// `ln(a)` with enough extra bits to survive a product with any exponent that does not overflow. The series is that of
/// `2 atanh(s)`, with its first two terms as pairs.
fn precise_log(a: Vector<'_>) -> Pair<'_> {
    /// `2/3 - 2.0 / 3.0`.
    const TWO_THIRDS_ERROR: f64 = f64::EPSILON / 6.0;
    let (k, f) = decompose(a);
    let bottom = Pair::sum(2.0, f);
    let s = f / bottom.high;
    let square = Pair::product(s, s);
    let cube = square.times_float(s);
    let cubic = cube.times(Pair::constant(a, 2.0 / 3.0, TWO_THIRDS_ERROR));
    // What the division lost, times the series' slope: 2 / (2 + f) / (1 - s^2) is 1 / (1 + s).
    let lost = bottom.times_float(s).short_of(f) / (s + 1.0);

    let (ln_2_high, ln_2_low) = ln_2_parts(a);
    let series = Pair::sum(s + s, cubic.high);
    let sum = Pair::sum(k * ln_2_high, series.high).plus_low(k.mul_add(ln_2_low, series.low + (cubic.low + lost)));
    Pair { low: (cube.high * square.high).mul_add(LOG_TAIL.at(square.high), sum.low), ..sum }
}

/// Within 1.5 ULP, and exact for small whole results: one step of Newton's method mends `2^(log2(x) / 3)`.
pub fn cbrt(x: Vector<'_>) -> Vector<'_> {
    // Towards the middle of the range, where the cube neither overflows nor underflows.
    let is_small = x.abs().lt(1.0);
    let power = |exponent: i32| is_small.select(x.constant(2f64.powi(exponent)), 2f64.powi(-exponent));
    let a = x.abs() * power(60);
    let root = exp2(log2(a) * (1.0 / 3.0));
    let square = root * root;
    let root = root - square.mul_add(root, -a) / (square * 3.0);
    (a.gt(0.0) & a.lt(f64::INFINITY)).select((root * power(-20)) | x.sign(), x)
}

/// Within 1.5 ULP, with no overflow or underflow on the way.
pub fn hypot<'a>(x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let limit = 2f64.powi(x.bias() as i32 - 1);
    let binade = (x.abs().at_least(y.abs()) & f64::INFINITY).at_least(limit.recip()).at_most(limit);
    let inverse = (binade.to_bits().constant((2 * x.bias()) << x.fraction_bits()) - binade.to_bits()).as_float();
    let (u, v) = (x * inverse, y * inverse);
    (u.mul_add(u, v * v).sqrt() * binade).unless(x.abs().eq(f64::INFINITY) | y.abs().eq(f64::INFINITY), f64::INFINITY)
}
