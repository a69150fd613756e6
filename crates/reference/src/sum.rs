//! The error bound of a float sum.

use lanefold_graph::{MAX_CONTRACTION_BLOCK, MAX_SUM_CHAIN};

use crate::format::{Format, NO_BIT, lowest_bit, power_of_two};
use crate::real::Real;

/// The orders of summation that a result may have come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Lanefold's own: blocked sums, and 16-bit values rounded exactly where the graph says.
    Blocked,
    /// Any order at all, with intermediate values under 64 bits rounded or not: for judging another compiler's kernel.
    Any,
}

impl Order {
    /// The most roundings that one of `count` terms of a reduction passes through.
    pub(crate) fn reduction_depth(self, count: usize) -> usize {
        let (mut depth, mut partials) = (0, count);
        while self == Self::Blocked && partials > MAX_SUM_CHAIN {
            depth += MAX_SUM_CHAIN;
            partials = partials.div_ceil(MAX_SUM_CHAIN);
        }
        // Lanes, accumulators and ragged ends add short levels to the tree; one more chain covers them.
        (depth + partials + MAX_SUM_CHAIN.min(depth)).min(count.saturating_sub(1))
    }

    /// The same for the products of a contraction.
    pub(crate) fn contraction_depth(self, count: usize) -> usize {
        let in_blocks = count.min(MAX_CONTRACTION_BLOCK) + count / MAX_CONTRACTION_BLOCK;
        in_blocks.max(self.reduction_depth(count))
    }
}

/// A sum of exact terms, with what its error depends on.
#[derive(Clone, Copy)]
pub(crate) struct Total {
    sum: f64,
    /// What rounding has dropped from `sum`.
    lost: f64,
    /// The sum of the absolute values of the finite terms.
    magnitude: f64,
    /// Every finite term is a whole multiple of two to this power.
    lowest_bit: i32,
    any_positive: bool,
    any_negative: bool,
    /// Whether there is a term of minus infinity, and of plus infinity.
    infinities: [bool; 2],
}

impl Total {
    const EMPTY: Self = Self {
        sum: 0.0,
        lost: 0.0,
        magnitude: 0.0,
        lowest_bit: NO_BIT,
        any_positive: false,
        any_negative: false,
        infinities: [false; 2],
    };

    /// A total of finite terms that were added elsewhere.
    pub fn of_finite(sum: f64, magnitude: f64, lowest_bit: i32) -> Self {
        Self {
            sum,
            magnitude,
            lowest_bit,
            any_positive: sum > -magnitude,
            any_negative: sum < magnitude,
            ..Self::EMPTY
        }
    }

    #[inline]
    fn add(&mut self, term: f64) {
        if term.is_finite() {
            let sum = self.sum + term;
            let taken = sum - self.sum;
            self.lost += (self.sum - (sum - taken)) + (term - taken);
            self.sum = sum;
            self.magnitude += term.abs();
            self.lowest_bit = self.lowest_bit.min(lowest_bit(term));
            self.any_positive |= term > 0.0;
            self.any_negative |= term < 0.0;
        } else if term.is_infinite() {
            self.infinities[usize::from(term > 0.0)] = true;
        }
    }

    fn value(&self) -> f64 {
        match self.infinities {
            [false, false] if self.sum.is_finite() => self.sum + self.lost,
            [false, false] => self.sum,
            [true, false] => f64::NEG_INFINITY,
            [false, true] => f64::INFINITY,
            [true, true] => f64::NAN,
        }
    }
}

/// How one node adds its terms.
#[derive(Clone, Copy)]
pub(crate) struct Summation {
    format: Format,
    count: usize,
    /// The greatest error of the additions, as a share of the sum of the terms' absolute values.
    by_depth: f64,
    /// The same, as a share of the greatest partial sum that any order can have.
    by_count: f64,
    /// The greatest error of each term itself, as a share of it.
    of_term: f64,
    /// The greatest further error, from terms that underflow.
    absolute: f64,
    /// If every term is a multiple of two to this power, and the total fits the significand, nothing is rounded.
    exact_from_bit: i32,
}

impl Summation {
    /// `count` terms that each pass through at most `depth` additions.
    pub fn new(format: Format, count: usize, depth: usize) -> Self {
        let (by_depth, by_count) = (format.error_of(depth), format.error_of(count.saturating_sub(1)));
        Self { format, count, by_depth, by_count, of_term: 0.0, absolute: 0.0, exact_from_bit: format.least_bit() }
    }

    /// For terms that are each the result of `roundings` more, which may lose the bits under `2^least_bit`.
    pub fn of_rounded_terms(self, roundings: usize, least_bit: i32) -> Self {
        let absolute = (self.count * (roundings + 1)) as f64 * power_of_two(least_bit);
        Self { of_term: self.format.error_of(roundings), absolute, exact_from_bit: least_bit, ..self }
    }

    /// For terms that the kernel may not have rounded as they are given here, so that no sum of them is exact.
    pub fn never_exact(self) -> Self {
        Self { exact_from_bit: i32::MAX, ..self }
    }

    fn error(&self, total: &Total) -> f64 {
        if self.is_exact(total.magnitude, total.lowest_bit) {
            return 0.0;
        }
        // No partial sum is greater than that of all the terms of one sign.
        let greatest_partial = total.magnitude / 2.0 + total.sum.abs() / 2.0;
        let of_additions = (total.magnitude * self.by_depth).min(greatest_partial * self.by_count);
        of_additions * (1.0 + self.of_term) + total.magnitude * self.of_term + self.absolute
    }

    /// Whether no order of adding terms that are multiples of `2^lowest_bit`, and total `magnitude`, rounds at all.
    pub fn is_exact(&self, magnitude: f64, lowest_bit: i32) -> bool {
        let limit = power_of_two(lowest_bit + self.format.precision).min(self.format.max());
        lowest_bit >= self.exact_from_bit && magnitude < limit
    }

    /// The sum of `terms`, which are all exact if `exact` is set. Sets `overflowed` if some order may overflow.
    #[inline]
    pub fn add(&self, terms: impl Iterator<Item = Real>, exact: bool, overflowed: &mut bool) -> Real {
        let [mut best, mut low, mut high] = [Total::EMPTY; 3];
        let (mut is_nan, mut may_be_nan, mut best_is_nan) = (false, false, false);
        for term in terms {
            best.add(term.value);
            is_nan |= term.is_nan();
            if !exact {
                low.add(term.low);
                high.add(term.high);
                may_be_nan |= term.or_nan;
                best_is_nan |= term.value.is_nan();
            }
        }
        if exact {
            (low, high) = (best, best);
        }
        if is_nan || (high.infinities[0] && low.infinities[1]) {
            return Real::exact(f64::NAN);
        }
        let mut sum = self.bound(&best, &low, &high, overflowed);
        sum.or_nan |= may_be_nan || (low.infinities[0] && high.infinities[1]);
        if best_is_nan {
            sum.value = f64::NAN;
        }
        sum
    }

    /// The set of results, given the totals of the terms' best values and of their two ends.
    ///
    /// Rounding keeps order, so no choice of terms sums to less than their low ends can, or more than their high ends.
    pub fn bound(&self, best: &Total, low: &Total, high: &Total, overflowed: &mut bool) -> Real {
        let value = self.format.round(best.value());
        let fits = |total: &Total| total.magnitude + self.error(total) <= self.format.max();
        *overflowed |= !fits(best);
        if !(fits(low) && fits(high)) {
            return Real::anything(value);
        }
        let least = if low.infinities[0] { f64::NEG_INFINITY } else { low.value() - self.error(low) };
        let greatest = if high.infinities[1] { f64::INFINITY } else { high.value() + self.error(high) };
        let low = if low.any_negative || low.infinities[0] { least } else { least.max(0.0) };
        let high = if high.any_positive || high.infinities[1] { greatest } else { greatest.min(0.0) };
        Real { value, low, high, or_nan: false }.rounded(self.format).with_either_zero()
    }
}
