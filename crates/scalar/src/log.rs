//! Logarithms. Each writes its argument as `2^k * (1 + f)`, with a whole `k` and `1 + f` within `sqrt(2)` of 1.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, LOG10_2, LOG10_E};

use lanefold_kernel::{Binary, Convert, Elem};

use crate::coefficients::{EXP, LOG};
use crate::exp::{exp_of_pair, exp_without_overflow};
use crate::float::extreme;
use crate::pair::Pair;
use crate::vector::Vector;

/// `(k, f)`. Where the logarithm is infinite or NaN, so is `k`, and `f` is finite.
pub fn decompose(x: Vector<'_>) -> (Vector<'_>, Vector<'_>) {
    let (shift, smallest) = (x.fraction_bits(), 1 << x.fraction_bits());
    let whole = 2f64.powi(shift as i32);
    let offset = x.constant(whole + x.bias() as f64);
    // The sum is below the limit, read with a sign, unless x is positive, normal and finite.
    let is_special = (x.to_bits() + smallest).lt(2 * smallest);
    let [x, offset] = is_special.rarely([x, offset], || {
        let offset = (offset + shift as f64).unless(x.eq(0.0), f64::INFINITY);
        [x * whole, offset.unless(x.eq(f64::INFINITY), f64::NEG_INFINITY).unless(!x.ge(0.0), f64::NAN)]
    });
    let start = x.by_width((FRAC_1_SQRT_2 as f32).to_bits().into(), FRAC_1_SQRT_2.to_bits() as i64);
    let moved = x.to_bits() + ((x.bias() << shift) - start);
    (((moved >> shift).as_float() | whole) - offset, ((moved & (smallest - 1)) + start).as_float() - 1.0)
}

/// `ln(1 + f) - f` as a product. With `s = f / (2 + f)`, `ln(1 + f) = 2 atanh(s)` and `2s = f - sf`.
fn curvature(f: Vector<'_>) -> (Vector<'_>, Vector<'_>) {
    let minus_s = f / (-2.0 - f);
    let square = minus_s * minus_s;
    (minus_s, square.mul_add(LOG.scaled(1, square, 1.0, -1.0), f))
}

fn small_log1p(f: Vector<'_>) -> Vector<'_> {
    let (a, b) = curvature(f);
    a.mul_add(b, f)
}

/// Within 2 ULP.
pub fn log(x: Vector<'_>) -> Vector<'_> {
    let (k, f) = decompose(x);
    k.mul_add(LN_2, small_log1p(f))
}

/// Within 2.5 ULP, and exact for powers of two.
pub fn log2(x: Vector<'_>) -> Vector<'_> {
    let (k, f) = decompose(x);
    small_log1p(f).mul_add(LOG2_E, k)
}

/// Within 2.5 ULP, and exact for powers of ten.
pub fn log10(x: Vector<'_>) -> Vector<'_> {
    /// `log10(2) - LOG10_2`.
    const ERROR: f64 = -2.8037281277851704e-18;
    let (k, f) = decompose(x);
    let high = f64::from_bits(LOG10_2.to_bits() & (u64::MAX << x.by_width(38, 12)));
    k.mul_add(high, small_log1p(f).mul_add(LOG10_E, k * ((LOG10_2 - high) + ERROR)))
}

/// Within 2 ULP.
pub fn log1p(x: Vector<'_>) -> Vector<'_> {
    let sum = x + 1.0;
    let (k, f) = decompose(sum);
    let (a, b) = curvature(f);
    // The first-order term puts back what the sum lost.
    let lost = k.abs().lt(64.0).select((x - (sum - 1.0)) / sum, 0.0);
    k.mul_add(LN_2, f + a.mul_add(b, lost)).unless(x.abs().lt(2f64.powi(-60)), x)
}

/// Within 3 ULP. In f64, where a negative operand cancels the logarithm added to it, that is 3 ULP of the operand.
pub fn log_add_exp<'a>(x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    // Equal infinities have no difference.
    let gap = |x: Vector<'a>, y: Vector<'a>| x.ne(y).select((x - y) | -0.0, 0.0);
    let plain = |x, y| extreme(Binary::Max, x, y) + log1p(exp_without_overflow(gap(x, y), &EXP));
    if [x, y].iter().any(|it| it.known_float() == Some(0.0)) {
        // This is softplus, in which the gap is exact and nothing cancels.
        return plain(x, y);
    }
    if x.ty().elem == Elem::F32 {
        let widen = |it: Vector<'a>| it.convert(Convert::Float, Elem::F64);
        return x.in_pieces(y, 64, &|x, y| plain(widen(x), widen(y)).convert(Convert::Float, Elem::F32));
    }
    let (large, small) = (x.at_least(y), x.at_most(y));
    let is_far = small.abs().gt(large.abs());
    let exact_gap = Pair::sum(is_far.select(small, -large), is_far.select(-large, small));
    let is_near = exact_gap.high.gt(-1000.0);
    let (n, ratio) = exp_of_pair(Pair { high: gap(x, y), low: is_near.select(exact_gap.low, 0.0) });
    large + log1p(n.scale(ratio.high + ratio.low))
}
