//! Cheaper forms of a group's expressions, which give the same results.

use cranelift_entity::SecondaryMap;
use lanefold_graph::{DType, Reducer, ScalarOp};
use rustc_hash::FxHashMap;

use crate::{Combine, ExprId, Exprs, Group, Kind, Reduction};

pub(super) fn rewrite(group: &mut Group) {
    let values: Vec<ExprId> = group.stores.iter().map(|store| store.value).collect();
    let reductions: Vec<ExprId> =
        group.exprs.iter().map(|entry| entry.0).filter(|&id| group.exprs.reduction(id).is_some()).collect();
    let mut replacements = FxHashMap::default();
    for id in reductions {
        let cheaper = narrow_sum(group, id).or_else(|| max_of_numbers(&mut group.exprs, id, &values));
        replacements.extend(cheaper.map(|cheaper| (id, cheaper)));
    }
    group.replace(&replacements);
}

fn is_reduction(exprs: &Exprs, id: ExprId, reducer: Reducer) -> bool {
    exprs.reduction(id).is_some_and(|reduction| reduction.combine == Combine::Merge(reducer))
}

/// A 64-bit sum of narrow integers as a 32-bit one, which has twice the lanes, if that cannot overflow.
fn narrow_sum(group: &mut Group, id: ExprId) -> Option<ExprId> {
    let (sum, length) = (group.exprs[id].clone(), group.volume(group.exprs.reduction(id)?.axes));
    let (exprs, term) = (&mut group.exprs, sum.operands[0]);
    let narrow = *exprs[term].operands.first().filter(|_| exprs[term].kind == Kind::Map(ScalarOp::Cast))?;
    let dtype = exprs[narrow].dtype;
    let bits = if dtype == DType::Bool { 1 } else { 8 * dtype.bytes() };
    let fits = !dtype.is_float() && bits < 31 && length < 1 << (31 - bits);
    let is_wide = matches!(sum.dtype, DType::I64 | DType::U64);
    (fits && is_wide && is_reduction(exprs, id, Reducer::Sum) && exprs.is_direct(narrow)).then(|| {
        let term = exprs.map(ScalarOp::Cast, &[narrow], DType::I32);
        let total = exprs.add(sum.kind, &[term], DType::I32);
        exprs.map(ScalarOp::Cast, &[total], sum.dtype)
    })
}

/// The maximum of a softmax need not look for NaN: one among the `x` makes the sum of `exp(x - max)` NaN anyway. That
/// will do if each of the `stored` values that depends on the maximum is NaN whenever that sum is.
fn max_of_numbers(exprs: &mut Exprs, most: ExprId, stored: &[ExprId]) -> Option<ExprId> {
    use ScalarOp::*;
    let (axes, x) = (exprs.reduction(most)?.axes, exprs[most].operands[0]);
    if !is_reduction(exprs, most, Reducer::Max) || !exprs[x].dtype.is_float() || !exprs.is_direct(x) {
        return None;
    }
    let (mut depends, mut is_nan) = (SecondaryMap::<_, bool>::new(), SecondaryMap::<_, bool>::new());
    for (id, expr) in exprs.iter() {
        depends[id] = id == most || expr.operands.iter().any(|&operand| depends[operand]);
        let spreads_nan = expr.operands.iter().any(|&operand| is_nan[operand]) && expr.dtype.is_float();
        is_nan[id] = match &expr.kind {
            Kind::Reduce { reduction, .. } if is_reduction(exprs, id, Reducer::Sum) => {
                let term = &exprs[expr.operands[0]];
                let is_total = term.kind == Kind::ExpNonPositive && exprs[term.operands[0]].operands[..] == [x, most];
                spreads_nan || is_total && reduction.axes == axes
            }
            Kind::Map(Add | Sub | Mul | Div | Neg | Log | Cast | Relabel) | Kind::Round => spreads_nan,
            Kind::After => is_nan[expr.operands[0]],
            _ => false,
        };
    }
    let kind = Kind::Reduce { reduction: Reduction { combine: Combine::MaxOfNumbers, axes }, component: 0 };
    stored.iter().all(|&id| is_nan[id] || !depends[id]).then(|| exprs.add(kind, &[x], exprs[most].dtype))
}
