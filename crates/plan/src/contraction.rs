//! Sees a group as a batch of matrix products, for any machine.

use lanefold_graph::ScalarOp;

use crate::{Anchor, AxisSet, ExprId, Exprs, Group, Kind, Overrides, Role};

/// The parts of a group that is built round `sum(left * right)`. Each set may have any number of axes, or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contraction {
    /// The sum, which the group's stores are functions of.
    pub sum: ExprId,
    /// The left factor, whose own axes are M, and the right one, whose own axes are N.
    pub factors: [Factor; 2],
    /// The kept axes along which both factors vary, or neither.
    pub batch: AxisSet,
    /// The summed axes, K.
    pub depth: AxisSet,
}

/// One side of a [`Contraction`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Factor {
    /// What is multiplied, in the type that the sum is computed in.
    pub value: ExprId,
    /// The same number before it was widened: a narrower integer or float, or else `value`. A 16-bit float here is
    /// exact in its type.
    pub narrow: ExprId,
    /// The kept axes along which only this factor varies.
    pub own: AxisSet,
}

impl Contraction {
    /// The parts of `group`, if its anchor is a contraction of numbers.
    pub fn of(group: &Group) -> Option<Self> {
        if group.anchor != Anchor::Contraction {
            return None;
        }
        let (exprs, kept) = (&group.exprs, group.axes_of(Role::Kept));
        let (sum, reduction) = exprs.iter().find(|&(id, _)| exprs.reduction(id).is_some())?;
        let product = &exprs[reduction.operands[0]];
        let (Kind::Map(ScalarOp::Mul), &[left, right]) = (&product.kind, &product.operands[..]) else { return None };
        let factors = [(left, right), (right, left)].map(|(value, other)| Factor {
            value,
            narrow: before_widening(exprs, value),
            own: (exprs.axes(value) - exprs.axes(other)) & kept,
        });
        Some(Self { sum, factors, batch: kept - factors[0].own - factors[1].own, depth: group.axes_of(Role::Row) })
    }

    /// `forced`, with a tile that was given as M, N and K restated over the axes of a group that has more or fewer
    /// than three. Each of the three applies to the innermost axis of its kind, and the other axes get one position.
    pub fn restate(&self, group: &Group, forced: &Overrides) -> Overrides {
        let mut restated = forced.clone();
        if let Some(given) = forced.tile.as_ref().filter(|tile| tile.len() == 3 && group.axes.len() != 3) {
            let mut tile = vec![1; group.axes.len()];
            for (axes, &extent) in [self.factors[0].own, self.factors[1].own, self.depth].into_iter().zip(given) {
                let covered = if extent == 0 { usize::MAX } else { 1 };
                axes.iter().rev().take(covered).for_each(|axis| tile[axis] = extent);
            }
            restated.tile = Some(tile);
        }
        restated
    }
}

/// The operand of the conversions above `id` that change no value.
fn before_widening(exprs: &Exprs, mut id: ExprId) -> ExprId {
    while let Kind::Map(ScalarOp::Cast | ScalarOp::Relabel) = exprs[id].kind {
        let (source, to) = (exprs[id].operands[0], exprs[id].dtype);
        let from = exprs[source].dtype;
        let is_exact = match (from.range(), to.range()) {
            (Some(from), Some(to)) => to.start() <= from.start() && from.end() <= to.end(),
            _ if from.is_half() => matches!(exprs[source].kind, Kind::Load(_) | Kind::Const(_) | Kind::Round),
            _ => from.is_float(),
        };
        if !is_exact || from.is_float() != to.is_float() || from.bytes() >= to.bytes() {
            break;
        }
        id = source;
    }
    id
}
