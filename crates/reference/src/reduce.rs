//! The reducers, applied to one group of elements at a time.

use lanefold_graph::{DType, Node, Reducer, Result, ScalarOp};

use crate::format::{Format, lowest_bit, power_of_two};
use crate::integer::{Integer, range};
use crate::real::Real;
use crate::scalar::{arithmetic, integer_op};
use crate::sum::Summation;
use crate::values::{Cell, Values};

/// Which of several NaNs a position reducer picks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PickNan {
    First,
    Last,
}

/// A reducer over the elements of one tensor.
pub(crate) struct Reduction<'a> {
    pub reducer: Reducer,
    pub source: &'a Values,
    pub summation: Summation,
    pub pick_nan: PickNan,
}

impl Reduction<'_> {
    /// Reduces the source over `axes`.
    pub fn over_axes(&self, node: &Node, axes: &[usize], overflowed: &mut bool) -> Result<Values> {
        let steps = self.source.steps(axes.iter().copied());
        let cells = self.source.origins(axes).map(|origin| self.group(steps.shifted(origin), 0.., overflowed));
        Values::collect(node.dtype, &node.shape, cells)
    }

    /// Reduces the elements at `places` in the source's column, whose positions are `positions`.
    #[inline]
    pub fn group(
        &self,
        places: impl Iterator<Item = i64> + Clone,
        positions: impl Iterator<Item = i64> + Clone,
        overflowed: &mut bool,
    ) -> Cell {
        let dtype = self.source.dtype;
        let cells = self.source.at(places);
        if dtype.is_float() {
            let reals = cells.map(Cell::real);
            let ranked = |x: Real| Rank { ends: [x.value, x.low, x.high], may_be_nan: x.may_be_nan() };
            return match self.reducer {
                Reducer::Sum => self.summation.add(reals, self.source.is_exact(), overflowed).into(),
                Reducer::Prod => product(reals, Format::of(dtype.compute()), overflowed).into(),
                Reducer::Max => maximum(reals).into(),
                Reducer::Min => maximum(reals.map(Real::negated)).negated().into(),
                Reducer::ArgMax => greatest(positions.zip(reals.map(ranked)), self.pick_nan).into(),
                Reducer::ArgMin => greatest(positions.zip(reals.map(Real::negated).map(ranked)), self.pick_nan).into(),
            };
        }
        let integers = cells.map(move |cell| cell.integer(dtype));
        let (op, identity) = match self.reducer {
            Reducer::Sum => (ScalarOp::Add, 0),
            Reducer::Prod => (ScalarOp::Mul, 1),
            Reducer::Max => (ScalarOp::Max, range(dtype).0),
            Reducer::Min => (ScalarOp::Min, range(dtype).1),
            Reducer::ArgMax | Reducer::ArgMin => {
                let flip = self.reducer == Reducer::ArgMin;
                let ends = move |x: Integer| if flip { [-x.value, -x.high, -x.low] } else { [x.value, x.low, x.high] };
                let ranks = integers.map(move |x| Rank { ends: ends(x), may_be_nan: false });
                return greatest(positions.zip(ranks), self.pick_nan).into();
            }
        };
        integers.fold(Integer::exact(identity), |state, x| integer_op(op, state, x, dtype)).into()
    }
}

#[inline]
fn maximum(elements: impl Iterator<Item = Real>) -> Real {
    // Most elements are wholly below the maximum so far.
    let step = |best: Real, x: Real| if x.high < best.low && !x.or_nan { best } else { best.max(x) };
    elements.fold(Real::exact(f64::NEG_INFINITY), step)
}

/// An element as a position reducer sees it.
#[derive(Clone, Copy)]
struct Rank<T> {
    /// The best value, the low end and the high end.
    ends: [T; 3],
    may_be_nan: bool,
}

/// The first position with the greatest of `values`, where NaN is greatest.
#[inline]
fn winner<T: PartialOrd + Copy>(values: impl Iterator<Item = (i64, T)>, pick_nan: PickNan) -> Option<(i64, T)> {
    values.reduce(|best, next| {
        let nan_wins = is_nan(next.1) && (pick_nan == PickNan::Last || !is_nan(best.1));
        if next.1 > best.1 || nan_wins { next } else { best }
    })
}

#[inline]
fn is_nan<T: PartialOrd>(x: T) -> bool {
    x.partial_cmp(&x).is_none()
}

/// The positions that may hold the greatest element: those that can beat the winner among the low ends.
#[inline]
fn greatest<T: PartialOrd + Copy>(ranks: impl Iterator<Item = (i64, Rank<T>)> + Clone, pick_nan: PickNan) -> Integer {
    let winner_by = |end: usize| winner(ranks.clone().map(|(at, rank)| (at, rank.ends[end])), pick_nan);
    let (Some((best, _)), Some((holder, floor))) = (winner_by(0), winner_by(1)) else {
        return Integer::anything(-1, DType::I64);
    };
    let can_win = |&(at, rank): &(i64, Rank<T>)| {
        let nan_wins = rank.may_be_nan && (!is_nan(floor) || (at < holder) == (pick_nan == PickNan::First));
        at == holder || nan_wins || rank.ends[2] > floor || (at < holder && rank.ends[2] == floor)
    };
    ranks.filter(can_win).fold(Integer::exact(best.into()), |set, (at, _)| set.or(Integer::exact(at.into())))
}

/// The product of `factors` in any order.
fn product(factors: impl Iterator<Item = Real>, format: Format, overflowed: &mut bool) -> Real {
    let mut result = Real::exact(1.0);
    // No partial product is above `growth` or, unless it is zero, below `decay`; none has more bits than `odd_part`.
    let (mut best_growth, mut growth, mut decay, mut odd_part, mut count) = (1f64, 1f64, 1f64, 1f64, 0.0);
    let mut any_infinite = false;
    for factor in factors {
        result = arithmetic(result, factor, Format::F64, |a, b| a * b);
        count += 1.0;
        let size = factor.value.abs();
        any_infinite |= factor.magnitude().is_infinite();
        if factor.magnitude().is_finite() {
            growth *= factor.magnitude().max(1.0);
        }
        if size.is_finite() && size > 0.0 {
            best_growth *= size.max(1.0);
            decay *= size.min(1.0);
            odd_part *= size / power_of_two(lowest_bit(size));
        }
        if !factor.is_exact() {
            odd_part = f64::INFINITY;
        }
    }
    *overflowed |= best_growth > format.max();
    let may_underflow = decay < power_of_two(format.min_exponent() + format.precision);
    if growth * 2.0 > format.max() || (may_underflow && any_infinite) {
        return Real::anything(format.round(result.value));
    }
    if odd_part < power_of_two(format.precision) && !may_underflow {
        return result;
    }
    let relative = (count * (format.unit_roundoff() + Format::F64.unit_roundoff())).exp_m1();
    let absolute = if may_underflow { count * growth * power_of_two(format.least_bit()) } else { 0.0 };
    let around = |end: f64| Real::exact(end).widened(end.abs() * relative + absolute);
    result.or(around(result.low)).or(around(result.high)).rounded(format)
}
