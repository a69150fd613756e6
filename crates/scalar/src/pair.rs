//! Numbers of about twice a float's precision, as the unevaluated sum of two floats.

use crate::vector::{Operand, Vector};

/// `high + low`, where `low` is far smaller.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub high: Vector<'a>,
    pub low: Vector<'a>,
}

impl<'a> Pair<'a> {
    /// The constant `number + error`, in the type of `like`.
    pub fn constant(like: Vector<'a>, number: f64, error: f64) -> Self {
        Self { high: like.constant(number), low: like.constant((number - like.rounded(number)) + error) }
    }

    /// The exact sum, if `large` is a multiple of the last place of `small`, as it is when it is the larger.
    pub fn sum(large: impl Operand<'a>, small: Vector<'a>) -> Self {
        let large = large.like(small);
        let high = large + small;
        Self { high, low: (large - high) + small }
    }

    /// The exact product, unless it underflows.
    pub fn product(a: Vector<'a>, b: Vector<'a>) -> Self {
        let high = a * b;
        if a.features().fma {
            return Self { high, low: a.mul_add(b, -high) };
        }
        let (a, b) = (Self::halves(a), Self::halves(b));
        Self { high, low: (a.high * b.high - high) + a.high * b.low + a.low * b.high + a.low * b.low }
    }

    /// `x` as the upper and the lower half of its significand.
    pub fn halves(x: Vector<'a>) -> Self {
        let high = x & (-1 << (x.fraction_bits() / 2 + 1));
        Self { high, low: x - high }
    }

    /// The product of two pairs.
    pub fn times(self, other: Self) -> Self {
        let Self { high, low } = Self::product(self.high, other.high);
        Self { high, low: self.high.mul_add(other.low, self.low.mul_add(other.high, low)) }
    }

    /// The product with a float.
    pub fn times_float(self, other: Vector<'a>) -> Self {
        let Self { high, low } = Self::product(self.high, other);
        Self { high, low: self.low.mul_add(other, low) }
    }

    /// `x - self`, where the two are close.
    pub fn short_of(self, x: Vector<'a>) -> Vector<'a> {
        (x - self.high) - self.low
    }

    /// The same number, with `high` as the nearest float.
    pub fn normalised(self) -> Self {
        Self::sum(self.high, self.low)
    }

    /// This number and a little more.
    pub fn plus_low(self, more: Vector<'a>) -> Self {
        Self { low: self.low + more, ..self }
    }
}
