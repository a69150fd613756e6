//! Takes a split variance in one pass over memory, on any machine.
//!
//! Each part is passed over twice while it is near at hand, and finds its sums of `d` and `d * d` for `d = x - p`,
//! where `p` is the part's own mean. Then for any centre `c`, with `e = p - c` and `n` elements in the part, its share
//! of the sum of `(x - c)^2` is `sum(d * d) + e * (2 * sum(d) + n * e)`, in which nothing cancels.

use lanefold_graph::{Reducer, ScalarOp};

use crate::{AxisSet, Combine, ExprId, Exprs, Kind, Reduction};

/// `(x, c)` if `id` is the sum of `(x - c)^2` for an `x` that needs no reduction and a `c` that is fixed along the row.
pub(crate) fn squared_deviation(exprs: &Exprs, id: ExprId) -> Option<(ExprId, ExprId)> {
    let reduction = exprs.reduction(id).filter(|it| it.combine == Combine::Merge(Reducer::Sum))?;
    let square = &exprs[exprs[id].operands[0]];
    let (Kind::Map(ScalarOp::Mul), &[left, right]) = (&square.kind, &square.operands[..]) else { return None };
    let (Kind::Map(ScalarOp::Sub), &[x, centre]) = (&exprs[left].kind, &exprs[left].operands[..]) else { return None };
    let is_direct = exprs.is_direct(x);
    (left == right && square.dtype.is_float() && is_direct && !exprs.axes(centre).meets(reduction.axes))
        .then_some((x, centre))
}

/// The sum of `x` over a part of `row` that has `count` elements, and the part's `p`, `sum(d)` and `sum(d * d)`.
pub(crate) fn moments(exprs: &mut Exprs, x: ExprId, count: ExprId, row: AxisSet) -> (ExprId, [ExprId; 3]) {
    let (dtype, total) = (exprs[count].dtype, sum(exprs, x, row));
    let pivot = exprs.map(ScalarOp::Div, &[total, count], dtype);
    let deviation = exprs.map(ScalarOp::Sub, &[x, pivot], dtype);
    let square = exprs.map(ScalarOp::Mul, &[deviation, deviation], dtype);
    (total, [pivot, sum(exprs, deviation, row), sum(exprs, square, row)])
}

/// The sum of `(x - centre)^2`, from the `count` and the [`moments`] of each of the `parts`.
pub(crate) fn from_moments(
    exprs: &mut Exprs,
    count: ExprId,
    moments: [ExprId; 3],
    centre: ExprId,
    parts: AxisSet,
) -> ExprId {
    let ([pivot, linear, quadratic], dtype) = (moments, exprs[count].dtype);
    let mut apply = |op, a, b| exprs.map(op, &[a, b], dtype);
    let offset = apply(ScalarOp::Sub, pivot, centre);
    let (twice, spread) = (apply(ScalarOp::Add, linear, linear), apply(ScalarOp::Mul, count, offset));
    let slope = apply(ScalarOp::Add, twice, spread);
    let correction = apply(ScalarOp::Mul, offset, slope);
    let share = apply(ScalarOp::Add, quadratic, correction);
    sum(exprs, share, parts)
}

/// The sum of `term` over `axes`.
pub(crate) fn sum(exprs: &mut Exprs, term: ExprId, axes: AxisSet) -> ExprId {
    let reduction = Reduction { combine: Combine::Merge(Reducer::Sum), axes };
    exprs.add(Kind::Reduce { reduction, component: 0 }, &[term], exprs[term].dtype)
}
