//! The set of floats that an element may be.

use crate::format::Format;

/// A best value, and an interval around it that holds every correct result.
///
/// The interval orders `-0` below `+0`. Its ends are NaN when the element can only be NaN.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Real {
    pub value: f64,
    pub low: f64,
    pub high: f64,
    /// NaN is correct too, besides the interval.
    pub or_nan: bool,
}

/// Whether `a` comes before `b`, where `-0` comes before `+0`.
#[inline]
pub(crate) fn precedes(a: f64, b: f64) -> bool {
    a.total_cmp(&b).is_lt()
}

impl Real {
    #[inline]
    pub fn exact(value: f64) -> Self {
        Self { value, low: value, high: value, or_nan: false }
    }

    /// An element of which nothing is known.
    pub fn anything(value: f64) -> Self {
        Self { value, low: f64::NEG_INFINITY, high: f64::INFINITY, or_nan: true }
    }

    #[inline]
    pub fn is_exact(self) -> bool {
        self.is_nan() || (self.low.to_bits() == self.high.to_bits() && !self.or_nan)
    }

    #[inline]
    pub fn is_nan(self) -> bool {
        self.low.is_nan()
    }

    #[inline]
    pub fn may_be_nan(self) -> bool {
        self.or_nan || self.is_nan()
    }

    #[inline]
    pub fn is_finite(self) -> bool {
        self.low.is_finite() && self.high.is_finite() && !self.or_nan
    }

    /// The greatest absolute value in the interval.
    pub fn magnitude(self) -> f64 {
        self.low.abs().max(self.high.abs())
    }

    #[inline]
    pub fn contains(self, x: f64) -> bool {
        if x.is_nan() { self.may_be_nan() } else { !self.is_nan() && !precedes(x, self.low) && !precedes(self.high, x) }
    }

    /// Grows the set to hold `x`.
    #[inline]
    pub fn include(&mut self, x: f64) {
        if x.is_nan() {
            self.or_nan |= !self.is_nan();
        } else if self.is_nan() {
            (self.low, self.high, self.or_nan) = (x, x, true);
        } else if precedes(x, self.low) {
            self.low = x;
        } else if precedes(self.high, x) {
            self.high = x;
        }
    }

    /// This element, grown to hold whatever `other` may be.
    pub fn or(mut self, other: Self) -> Self {
        self.include(other.low);
        self.include(other.high);
        if other.or_nan {
            self.include(f64::NAN);
        }
        self
    }

    /// Moves the finite ends outwards by `error`.
    pub fn widened(self, error: f64) -> Self {
        let moved = |end: f64, by: f64| if end.is_finite() && by != 0.0 { end + by } else { end };
        Self { low: moved(self.low, -error), high: moved(self.high, error), ..self }
    }

    /// Lets an end that is zero have either sign.
    #[inline]
    pub fn with_either_zero(self) -> Self {
        let low = if self.low == 0.0 { -0.0 } else { self.low };
        let high = if self.high == 0.0 { 0.0 } else { self.high };
        Self { low, high, ..self }
    }

    /// Rounding keeps order, so the ends of the rounded set are the rounded ends.
    #[inline]
    pub fn rounded(self, format: Format) -> Self {
        Self { value: format.round(self.value), low: format.round(self.low), high: format.round(self.high), ..self }
    }

    /// Visits the arguments at which a function that is monotone between `turns` has its extremes over this set.
    #[inline]
    pub fn for_extremes(self, turns: &[f64], mut visit: impl FnMut(f64)) {
        visit(self.low);
        if !self.is_exact() {
            visit(self.high);
            turns
                .iter()
                .filter(|&&turn| self.low <= turn && turn <= self.high && self.contains(turn))
                .for_each(|&turn| visit(turn));
            if self.or_nan {
                visit(f64::NAN);
            }
        }
    }

    /// The greater of two elements. NaN wins, and of two zeros either may.
    #[inline]
    pub fn max(self, other: Self) -> Self {
        if self.is_nan() || other.is_nan() {
            return Self::exact(f64::NAN);
        }
        let either_nan = self.value.is_nan() || other.value.is_nan();
        let low = self.low.max(other.low);
        Self {
            value: if either_nan { f64::NAN } else { self.value.max(other.value) },
            low: if low == 0.0 && (self.contains(-0.0) || other.contains(-0.0)) { -0.0 } else { low },
            high: if precedes(self.high, other.high) { other.high } else { self.high },
            or_nan: self.or_nan || other.or_nan,
        }
    }

    /// The lesser of two elements, by the same rules as [`Real::max`].
    #[inline]
    pub fn min(self, other: Self) -> Self {
        self.negated().max(other.negated()).negated()
    }

    #[inline]
    pub fn negated(self) -> Self {
        Self { value: -self.value, low: -self.high, high: -self.low, or_nan: self.or_nan }
    }
}
