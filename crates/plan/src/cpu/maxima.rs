//! The maximum of a long row of 16-bit floats in two instructions for each vector, not three.
//!
//! A processor's maximum drops NaN. A sum of squares is NaN exactly if an element is, and takes one multiply-add.
//! Wider floats gain nothing, since they wait for the cache.

use lanefold_graph::{DType, Reducer, ScalarOp};
use rustc_hash::FxHashMap;

use crate::{Access, Anchor, Combine, Expr, ExprId, Group, Kind, Reduction, Role};

/// Shorter rows spend more on merging a second accumulator than they save.
const LEAST_ROW: usize = 128;

/// Rewrites each such maximum of `group`, if its operands lie along the rows.
pub(super) fn split_off_nans(group: &mut Group) {
    let row = group.axes_of(Role::Row);
    let is_long = |axis: usize| row.contains(axis) && group.axes[axis].extent >= LEAST_ROW;
    let suits = |load: &Access| load.contiguous_axis().is_none_or(|axis| is_long(axis) && load.dtype.is_half());
    if group.anchor != Anchor::Rows || !group.loads().all(suits) {
        return;
    }
    let of = |combine| Kind::Reduce { reduction: Reduction { combine, axes: row }, component: 0 };
    let exprs = &mut group.exprs;
    let is_maximum =
        |(_, expr): &(ExprId, &Expr)| expr.kind == of(Combine::Merge(Reducer::Max)) && expr.dtype.is_float();
    let maxima: Vec<_> = exprs.iter().filter(is_maximum).map(|(id, expr)| (id, expr.operands[0], expr.dtype)).collect();
    let rewritten = maxima.into_iter().filter_map(|(id, x, dtype)| {
        exprs.is_direct(x).then_some(())?;
        let square = exprs.map(ScalarOp::Mul, &[x, x], dtype);
        let witness = exprs.add(of(Combine::Merge(Reducer::Sum)), &[square], dtype);
        let most = exprs.add(of(Combine::MaxOfNumbers), &[x], dtype);
        let is_nan = exprs.map(ScalarOp::Ne, &[witness, witness], DType::Bool);
        Some((id, exprs.map(ScalarOp::Select, &[is_nan, witness, most], dtype)))
    });
    let replacements: FxHashMap<ExprId, ExprId> = rewritten.collect();
    group.replace(&replacements);
}
