//! Chooses the values that one pass keeps for a later one, and where.

use super::Stager;
use crate::cpu::MAX_SCRATCH_BYTES;
use crate::cpu::streaming::outgrows_cache;
use crate::{Access, AxisSet, ExprId, Kind, Store};

/// A value that costs more than this is kept for later stages, and a cheaper one is computed again.
const KEEP_COST: usize = 5;

impl Stager<'_> {
    /// Stores for the costly values over `axes` that both this pass and `later` ones need, if the cache has room.
    pub(super) fn keeps(
        &mut self,
        now: &[ExprId],
        later: &[ExprId],
        axes: AxisSet,
        over: AxisSet,
        is_split: bool,
    ) -> Vec<Store> {
        let exprs = &self.group.exprs;
        let is_known = |id| self.known.contains_key(&id);
        let is_cut = |id: ExprId| matches!(exprs[id].kind, Kind::Cut { .. });
        let computed = exprs.needed(now.iter().copied(), |id| is_known(id) || is_cut(id));
        let mut shared = self.frontier(later, |id| computed.binary_search(&id).is_ok() && exprs.axes(id).meets(over));
        let bytes = self.positions(axes).saturating_mul(4 * shared.len());
        let least_cost = if bytes <= self.cpu.l2_bytes / 2 && !is_split { KEEP_COST } else { 2 * KEEP_COST };
        shared.retain(|&id| {
            let steps = exprs.needed([id], is_known).into_iter().filter(|&step| exprs.axes(step).meets(over));
            steps.map(|step| if is_known(step) { 1 } else { exprs[step].kind.cost() }).sum::<usize>() > least_cost
        });
        if is_split {
            let [value] = shared[..] else { return Vec::new() };
            return self.unused_result(value, axes).map(|access| Store { access, value }).into_iter().collect();
        }
        if bytes > (self.cpu.l3_bytes / 8).min(MAX_SCRATCH_BYTES / 8) {
            return Vec::new();
        }
        let in_scratch = |value| Store { access: self.scratch(axes, self.group.lossless_dtype(value)), value };
        shared.into_iter().map(in_scratch).collect()
    }

    /// The group's one result, if it can hold `value` from one launch until the last overwrites it.
    fn unused_result(&self, value: ExprId, axes: AxisSet) -> Option<Access> {
        let [Store { access, .. }] = &self.group.stores[..] else { return None };
        let fits = access.dtype == self.group.lossless_dtype(value)
            && AxisSet::in_affine(&access.address) == axes
            && access.contiguous_axis() == self.vector.axis
            && !self.vector.is_paired
            && !outgrows_cache(self.moved, self.cpu)
            && self.group.loads().all(|load| load.memory != access.memory);
        fits.then(|| access.clone())
    }
}
