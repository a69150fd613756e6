//! Sixteen-bit positions for the `argmax` of narrow integers, which double the lanes of a vector.
//!
//! A long row is split into parts that such positions can count, and they are widened when the parts are merged.

use lanefold_graph::{Affine, DType, ScalarOp};
use rustc_hash::FxHashMap;

use crate::{Anchor, ExprId, Exprs, Group, Kind, Role};

/// The most positions in a part.
pub(super) const LONGEST_PART: usize = 1 << 14;

/// Narrows the positions of each such reduction along the group's one row axis.
pub(super) fn narrow(group: &mut Group) {
    let rows: Vec<usize> = group.axes_of(Role::Row).iter().collect();
    let (&[row], Anchor::Rows, true) = (&rows[..], group.anchor, group.axes_of(Role::Inner).is_empty()) else { return };
    let (exprs, along) = (&mut group.exprs, Kind::Index(Affine::stepped(row, 1, 0)));
    let is_narrow = |&(id, expr): &(ExprId, &crate::Expr)| match expr.operands[..] {
        [value, position] => {
            let is_found = exprs.reduction(id).is_some() && exprs[position].kind == along;
            is_found && exprs[value].dtype.compute().bytes() <= 2 && expr.dtype == DType::I32
        }
        _ => false,
    };
    let wide: Vec<_> = exprs.iter().filter(is_narrow).map(|(id, expr)| (id, expr.clone())).collect();
    let narrowed = wide.into_iter().map(|(id, expr)| {
        let position = exprs.add(along.clone(), &[], DType::I16);
        let found = exprs.add(expr.kind, &[expr.operands[0], position], DType::I16);
        (id, exprs.map(ScalarOp::Cast, &[found], expr.dtype))
    });
    let replacements: FxHashMap<ExprId, ExprId> = narrowed.collect();
    group.replace(&replacements);
}

/// The narrow position that the group's reductions take, if they do.
pub(super) fn find(exprs: &Exprs) -> Option<ExprId> {
    exprs.iter().find(|(_, expr)| matches!(expr.kind, Kind::Index(_)) && expr.dtype == DType::I16).map(|it| it.0)
}

/// The position along `axis`, counted from the start of the `part` of `length` positions that holds it.
pub(super) fn within_part(exprs: &mut Exprs, axis: usize, part: usize, length: usize) -> ExprId {
    let mut position = Affine::stepped(axis, 1, 0);
    position.add_term(part, -(length as i64));
    exprs.add(Kind::Index(position), &[], DType::I16)
}

/// The position in the whole row of one that is counted `within` such a part.
pub(super) fn within_row(exprs: &mut Exprs, within: ExprId, part: usize, length: usize) -> ExprId {
    let start = exprs.add(Kind::Index(Affine::stepped(part, length as i64, 0)), &[], DType::I32);
    let within = exprs.map(ScalarOp::Cast, &[within], DType::I32);
    exprs.map(ScalarOp::Add, &[start, within], DType::I32)
}
