//! Unrolls the loops of a stage, so that it has independent work and few short loops.

use super::Stager;
use crate::cpu::vector::{ACCUMULATORS, STATE_REGISTERS, registers_in_trip};
use crate::cpu::{Loop, Nest};
use crate::{ExprId, Kind};

/// Rows of at most this many vectors spend much of their time on reducing lanes.
const SHORT_ROW_VECTORS: usize = 32;
/// The most trips of a loop that is written out in full.
const STRAIGHT_TRIPS: usize = 16;
/// The same for the vectors of a row, since each length of row then needs code of its own.
const STRAIGHT_VECTORS: usize = 8;
/// The most instructions that doing so may give.
const STRAIGHT_COST: usize = 256;
/// The instructions that two rows must have in common to be mapped together.
const SHARED_COST: usize = 2;

/// What one copy of a stage's body takes.
#[derive(Clone, Copy)]
struct Body {
    cost: usize,
    /// The registers of its reductions' states.
    states: usize,
    has_cut: bool,
}

impl Body {
    /// The copies whose states fit in registers.
    fn most_copies(self) -> usize {
        (STATE_REGISTERS / self.states.max(1)).max(1)
    }

    /// Whether a loop of `trips` is written out in full, when each has this many `copies` already.
    fn is_straight(self, trips: usize, copies: usize) -> bool {
        !self.has_cut && trips <= STRAIGHT_TRIPS && trips * copies * self.cost <= STRAIGHT_COST
    }
}

impl Stager<'_> {
    /// Sets the unrolling of `nest`, which computes `values` over the whole tile.
    pub(super) fn unroll(&self, nest: &mut Nest, values: &[ExprId]) {
        let along = |it: &Loop| matches!(*it, Loop::Each { axis, .. } if Some(axis) == self.vector.axis);
        let Some(vector) = nest.loops.iter().position(along) else { return };
        let (body, axis) = (self.body(nest, values), nest.loops[vector].axis());
        let Loop::Each { lanes, unroll, .. } = &mut nest.loops[vector] else { return };
        let vectors = self.tile[axis].div_ceil(*lanes);
        let registers = registers_in_trip(body.cost).min(1 << body.most_copies().ilog2());
        *unroll = registers.min(vectors.next_power_of_two()).max(*unroll);
        match nest.loops.len() - vector {
            _ if nest.reduced_loops == 0 => self.share_operands(nest, values),
            1 if vectors <= if nest.reduced_loops == 1 { SHORT_ROW_VECTORS } else { ACCUMULATORS } => {
                self.side_by_side(nest, body, vectors)
            }
            1 => {}
            _ => self.down_columns(nest, body, vector, vectors),
        }
    }

    fn body(&self, nest: &Nest, values: &[ExprId]) -> Body {
        let exprs = &self.group.exprs;
        let is_settled = |id: ExprId| self.known.contains_key(&id) && !exprs.axes(id).meets(self.row | self.inner);
        let needed = exprs.needed(values.iter().copied(), |id| {
            is_settled(id) || exprs.reduction(id).is_some() && !values.contains(&id)
        });
        let varies = |id: ExprId| self.vector.axis.is_some_and(|axis| exprs.axes(id).contains(axis));
        let is_step = |&&id: &&ExprId| varies(id) && exprs.reduction(id).is_none() && !is_settled(id);
        let steps: usize = needed.iter().filter(is_step).map(|&id| exprs[id].kind.cost()).sum();
        let merges: usize =
            nest.results.iter().map(|it| exprs[it.value].kind.cost().div_ceil(exprs[it.value].operands.len())).sum();
        let has_cut = needed.iter().any(|&id| matches!(exprs[id].kind, Kind::Cut { .. }));
        let pieces = 1 + self.vector.axis.map_or(0, |axis| self.group.cuts(axis).len());
        Body { cost: (steps + merges.max(values.len())) * pieces, states: nest.results.len(), has_cut }
    }

    /// Maps two rows at once if they have enough in common, as a norm's weights are.
    fn share_operands(&self, nest: &mut Nest, values: &[ExprId]) {
        let [.., Loop::Each { axis: outer, unroll: rows, .. }, Loop::Each { axis, unroll, .. }] = &mut nest.loops[..]
        else {
            return;
        };
        let exprs = &self.group.exprs;
        let is_shared = |&id: &ExprId| exprs.axes(id).contains(*axis) && !exprs.axes(id).contains(*outer);
        let needed = exprs.needed(values.iter().copied(), |_| false);
        let shared: usize = needed.into_iter().filter(is_shared).map(|id| exprs[id].kind.cost()).sum();
        if shared >= SHARED_COST && *unroll == ACCUMULATORS && self.tile[*outer] > 1 {
            (*rows, *unroll) = (2, *unroll / 2);
        }
    }

    /// Reduces several short rows at once, whose lanes then share their shuffles.
    fn side_by_side(&self, nest: &mut Nest, body: Body, vectors: usize) {
        let first_reduced = nest.loops.len() - nest.reduced_loops;
        let (outside, reduced) = nest.loops.split_at_mut(first_reduced);
        let (Some(Loop::Each { unroll: rows, .. }), Some(Loop::Each { lanes, unroll, .. })) =
            (outside.last_mut(), reduced.last_mut())
        else {
            return;
        };
        let together = 1 + usize::from(nest.pairs_vectors);
        let most = (*lanes).min(1 << body.most_copies().ilog2());
        let straight =
            [most, most / 2].into_iter().find(|&rows| vectors <= STRAIGHT_VECTORS && body.is_straight(vectors, rows));
        *rows = straight.unwrap_or(0).max((registers_in_trip(body.cost) / together).max(2)).min(most);
        if *rows > 1 {
            nest.is_serial = vectors <= STRAIGHT_VECTORS && body.is_straight(vectors, *rows);
            *unroll = if nest.is_serial { vectors.next_multiple_of(together) } else { together };
        }
    }

    /// Keeps as many columns in registers as fit, so that few sweeps go down the rows.
    fn down_columns(&self, nest: &mut Nest, body: Body, vector: usize, vectors: usize) {
        let last = nest.loops.len() - 1;
        let rows = match nest.loops[vector.saturating_sub(1)] {
            Loop::Blocks { size, .. } => size,
            _ => self.tile[nest.loops[last].axis()],
        };
        let Ok([Loop::Each { unroll: columns, .. }, Loop::Each { unroll, .. }]) =
            nest.loops.get_disjoint_mut([vector, last])
        else {
            return;
        };
        if vectors <= body.most_copies() && body.is_straight(vectors, 1) {
            *columns = vectors.next_multiple_of(1 + usize::from(nest.pairs_vectors));
        }
        nest.is_serial = nest.reduced_loops == 1 && body.is_straight(rows, vectors.min(*columns));
        // Few columns leave accumulators for several rows.
        *unroll = if nest.is_serial { rows } else { (ACCUMULATORS / vectors).max(1) };
    }
}
