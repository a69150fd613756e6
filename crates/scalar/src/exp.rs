//! Exponentials. Each writes its result as `2^n * e^r`, with a whole `n` and `|r| <= ln(2)/2`.

use std::f64::consts::{LN_2, LOG2_E};

use lanefold_kernel::Binary;

use crate::coefficients::{EXP, EXP_SHORT, EXP2};
use crate::pair::Pair;
use crate::polynomial::Polynomial;
use crate::vector::{Operand, Vector};

/// `ln(2) - LN_2`.
const LN_2_ERROR: f64 = 2.3190468138462996e-17;

/// `ln(2)` as a sum, whose first part is short enough for an exact product with any exponent.
pub fn ln_2_parts(like: Vector<'_>) -> (f64, f64) {
    let high = f64::from_bits(LN_2.to_bits() & (u64::MAX << like.by_width(38, 12)));
    (high, (LN_2 - high) + LN_2_ERROR)
}

/// A whole number `n`, in the form that rounding by addition leaves: `n + bias` is in the low bits of a float.
#[derive(Clone, Copy)]
pub struct Exponent<'a> {
    sum: Vector<'a>,
    addend: f64,
}

impl<'a> Exponent<'a> {
    /// The whole number nearest to `x * factor`.
    pub fn nearest(x: Vector<'a>, factor: impl Operand<'a>, bias: i64) -> Self {
        let addend = ((3i64 << (x.fraction_bits() - 1)) + bias) as f64;
        Self { sum: x.mul_add(factor, addend), addend }
    }

    /// Like [`Self::nearest`], with the bias that [`Self::scale`] needs.
    pub fn nearest_wide(x: Vector<'a>, factor: impl Operand<'a>) -> Self {
        Self::nearest(x, factor, 2 * x.bias())
    }

    /// `n`.
    pub fn float(self) -> Vector<'a> {
        self.sum - self.addend
    }

    /// `-n`.
    pub fn negated(self) -> Vector<'a> {
        self.addend - self.sum
    }

    /// An integer whose low bits are those of `n + bias`.
    pub fn low_bits(self) -> Vector<'a> {
        self.sum.to_bits()
    }

    /// The float whose exponent field is `n + bias`: a power of two, or zero or infinity at the ends of the range.
    pub fn power(self) -> Vector<'a> {
        (self.low_bits() << self.sum.fraction_bits()).as_float()
    }

    /// `x * 2^(n + bias)` by an integer sum, which is right only if `x` and the result are normal.
    pub fn scale_normal(self, x: Vector<'a>) -> Vector<'a> {
        (x.to_bits() + (self.low_bits() << x.fraction_bits())).as_float()
    }

    /// `x * 2^n`, rounded once, for `|n|` up to twice the largest exponent.
    pub fn scale(self, x: Vector<'a>) -> Vector<'a> {
        if x.features().scale {
            return x.binary(Binary::Scale, self.float());
        }
        let half = (self.low_bits() >> 1) << x.fraction_bits();
        x * half.as_float() * (self.power().to_bits() - half).as_float()
    }

    /// `x - n ln(2) / rate`, where `rate` is a signed power of two.
    pub fn remainder(self, x: Vector<'a>, rate: f64) -> Vector<'a> {
        let ((high, low), n) = (ln_2_parts(x), self.float());
        n.mul_add(-low / rate, n.mul_add(-high / rate, x))
    }
}

/// `(e^(rate * r) - 1) / rate` for a remainder `r`.
fn small_expm1(r: Vector<'_>, rate: f64) -> Vector<'_> {
    (r * r).mul_add(EXP.scaled(2, r, rate, rate.recip()), r)
}

/// `(e^(rate * x) - 1) / rate` for `|rate * x| < 64`, where `rate` is a signed power of two. The error grows in
/// proportion to `x`, so this suits functions that flatten out.
pub fn rough_expm1(x: Vector<'_>, rate: f64) -> Vector<'_> {
    let n = Exponent::nearest(x, rate * LOG2_E, x.bias());
    let r = n.float().mul_add(-LN_2 / rate, x);
    small_expm1(r, rate).mul_add(n.power(), n.power().mul_add(rate.recip(), -rate.recip()))
}

/// `(n, e^r)`, for a caller that must round only once. The error is under a third of an ULP.
pub fn exp_of_pair(x: Pair<'_>) -> (Exponent<'_>, Pair<'_>) {
    let clamped = clamp_wide(x.high, LN_2);
    let n = Exponent::nearest_wide(clamped, LOG2_E);
    let (high, low) = ln_2_parts(clamped);
    let r = Pair::sum(n.float().mul_add(-high, clamped), n.float().mul_add(-low, x.low));
    let rest = (r.high * r.high).mul_add(EXP.tail(2, r.high), r.low.mul_add(r.high, r.low));
    (n, Pair::sum(1.0, r.high).plus_low(rest))
}

/// Clamps `x`, in units of `unit` to a binade, to the range of [`Exponent::scale`]. At its low end a factor is exactly
/// zero, which some processors handle far faster than an underflow.
fn clamp_wide(x: Vector<'_>, unit: f64) -> Vector<'_> {
    x.at_least(-2.0 * x.bias() as f64 * unit).at_most((x.bias() + 3) as f64 * unit)
}

/// The shortest polynomial that keeps `exp` within its bound.
fn shortest(x: Vector<'_>) -> &'static Polynomial {
    if x.features().fma { &EXP_SHORT } else { &EXP }
}

/// Within 3 ULP.
pub fn exp(x: Vector<'_>) -> Vector<'_> {
    let x = clamp_wide(x, LN_2);
    let n = Exponent::nearest_wide(x, LOG2_E);
    n.scale(shortest(x).at(n.remainder(x, 1.0)))
}

/// The bits of [`exp`], for `x <= 0`.
pub fn exp_nonpositive(x: Vector<'_>) -> Vector<'_> {
    exp_without_overflow(x, shortest(x))
}

/// `e^x` for `x` up to 64. A shifted power of two covers the subnormal results, and the polynomial undoes the shift.
/// Where the result is zero, so is that power: nothing underflows.
pub fn exp_without_overflow<'a>(x: Vector<'a>, polynomial: &Polynomial) -> Vector<'a> {
    // An even bias rounds ties as `exp` does.
    let shift = x.by_width(25, 53);
    let bias = x.bias() + shift;
    let x = x.at_least(-bias as f64 * LN_2);
    let n = Exponent::nearest(x, LOG2_E, bias);
    polynomial.scaled(0, n.remainder(x, 1.0), 1.0, 0.5f64.powi(shift as i32)) * n.power()
}

/// `e^x / 2` for `x >= 0`, which is finite a little further than `e^x` is.
pub fn half_exp(x: Vector<'_>) -> Vector<'_> {
    let x = x.at_most((x.bias() + 3) as f64 * LN_2);
    let n = Exponent::nearest_wide(x, LOG2_E);
    n.scale(EXP.scaled(0, n.remainder(x, 1.0), 1.0, 0.5))
}

/// Within 1.5 ULP, and exact for whole numbers.
pub fn exp2(x: Vector<'_>) -> Vector<'_> {
    let x = clamp_wide(x, 1.0);
    let n = Exponent::nearest_wide(x, 1.0);
    n.scale(EXP2.at(x - n.float()))
}

/// Within 2.5 ULP.
pub fn expm1(x: Vector<'_>) -> Vector<'_> {
    let clamped = x.at_least(-64.0).at_most((x.bias() + 1) as f64 * LN_2 + 0.25);
    // The largest results have n one past the largest exponent, so the sum is formed at half size.
    let n = Exponent::nearest(clamped, LOG2_E, x.bias() - 1);
    let r = n.remainder(clamped, 1.0);
    let half = small_expm1(r, 1.0).mul_add(n.power(), n.power() - 0.5);
    (half + half).unless(x.abs().lt(2f64.powi(-60)), x)
}
