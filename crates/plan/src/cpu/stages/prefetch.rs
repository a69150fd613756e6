//! Keeps memory busy while a tile computes.

use super::Stager;
use crate::cpu::{GridAxis, Loop, Nest, Stage};
use crate::{Access, AxisSet};

/// How far ahead of a pass its tensors are fetched.
const AHEAD_BYTES: usize = 4096;
/// The same in rows, where a few columns are read all the way down.
const NARROW_AHEAD_ROWS: usize = 16;

/// A stage that covers the whole tile, and the large tensors that it runs along.
struct Pass {
    stage: usize,
    cost: usize,
    reads: Vec<Access>,
    writes: Vec<Access>,
}

/// One access for each stream: of the neighbours in a stencil, the one furthest ahead.
fn leading<'a>(accesses: impl Iterator<Item = &'a Access>) -> Vec<Access> {
    let mut leaders: Vec<Access> = Vec::new();
    for access in accesses {
        match leaders.iter_mut().find(|it| it.memory == access.memory && it.address.terms() == access.address.terms()) {
            Some(leader) => leader.address.offset = leader.address.offset.max(access.address.offset),
            None => leaders.push(access.clone()),
        }
    }
    leaders
}

impl Stager<'_> {
    /// Gives the stages of the open launch their prefetches.
    pub(super) fn add_prefetches(&mut self, grid: &[GridAxis]) {
        let Some(vector) = self.vector.axis.filter(|_| self.moved > self.cpu.l2_bytes) else { return };
        let passes: Vec<Pass> = (0..self.launch.stages.len()).filter_map(|stage| self.pass(stage, vector)).collect();
        let is_ragged = self.kept.contains(vector) && self.tile[vector] < self.group.axes[vector].extent;
        let wanted: Vec<(usize, Access)> = match grid.last() {
            Some(next) if passes.len() > 1 && (!is_ragged || self.fits_cache()) => self.across_tiles(&passes, next),
            _ => passes.iter().flat_map(|pass| self.within_pass(pass, vector, is_ragged)).collect(),
        };
        for (stage, access) in wanted {
            if let Stage::Nest(nest) = &mut self.launch.stages[stage] {
                nest.prefetches.push(access);
            }
        }
    }

    /// Whether a tile and the next fit the second-level cache together.
    fn fits_cache(&self) -> bool {
        self.positions(self.kept | self.row | self.inner) * 8 < self.cpu.l2_bytes
    }

    fn pass(&self, stage: usize, vector: usize) -> Option<Pass> {
        let Stage::Nest(nest) = &self.launch.stages[stage] else { return None };
        if nest.loops.iter().map(|it| it.axis()).collect::<AxisSet>() != self.kept | self.row | self.inner {
            return None;
        }
        let is_stream = |access: &&Access| {
            access.buffer().is_some()
                && access.contiguous_axis() == Some(vector)
                && self.group.bytes(access) > self.cpu.l2_bytes / 2
        };
        let exprs = &self.group.exprs;
        let roots = nest.writes.iter().map(|write| write.value).chain(nest.results.iter().map(|it| it.value));
        let needed = exprs.needed(roots, |_| false);
        let loads = needed.iter().filter(|&&id| exprs[id].operands.is_empty()).filter_map(|&id| exprs.access(id));
        let stores = nest.writes.iter().filter(|write| !write.streaming).map(|write| &write.access);
        let cost = needed.iter().map(|&id| exprs[id].kind.cost()).sum();
        Some(Pass { stage, cost, reads: leading(loads.filter(is_stream)), writes: leading(stores.filter(is_stream)) })
    }

    /// Of several passes over a tile, the first would wait for its loads and the last for the lines that it writes. So
    /// the longest fetches the next tile's operands, and this tile's results.
    fn across_tiles(&self, passes: &[Pass], next: &GridAxis) -> Vec<(usize, Access)> {
        let longest = |passes: &[Pass]| passes.iter().max_by_key(|pass| pass.cost).map_or(0, |pass| pass.stage);
        let reads = leading(passes.iter().flat_map(|pass| &pass.reads)).into_iter();
        let reads = reads.map(|it| (longest(&passes[1..]), it.moved(it.stride(next.axis) * next.tile as i64)));
        let writes = passes.iter().flat_map(|pass| &pass.writes).filter(|_| self.fits_cache());
        reads.chain(writes.map(|access| (longest(&passes[..passes.len() - 1]), access.clone()))).collect()
    }

    /// A pass fetches ahead of itself where it jumps between runs. The hardware follows a long run by itself, except
    /// when only some of its lines are in the last-level cache.
    fn within_pass(&self, pass: &Pass, vector: usize, is_ragged: bool) -> Vec<(usize, Access)> {
        let Stage::Nest(Nest { loops, .. }) = &self.launch.stages[pass.stage] else { return Vec::new() };
        if loops.iter().any(|it| matches!(it, Loop::Streams { .. })) {
            return Vec::new();
        }
        let is_partly_cached = (self.cpu.l3_bytes / 3..2 * self.cpu.l3_bytes).contains(&self.moved);
        let distance = |access: &Access| {
            let run = self.tile[vector] * access.dtype.bytes();
            let jumps = |it: Loop| self.tile[it.axis()] > 1 && ![0, run as i64].contains(&access.stride(it.axis()));
            let (axis, rows) = match loops[..] {
                [.., Loop::Blocks { axis, size }, _, _] => (axis, if run < AHEAD_BYTES { 2 * size } else { size }),
                [.., last] if last.axis() != vector && jumps(last) => (last.axis(), NARROW_AHEAD_ROWS),
                [.., outer, _] if run < AHEAD_BYTES && jumps(outer) => (outer.axis(), AHEAD_BYTES.div_ceil(run)),
                _ => return is_partly_cached.then_some(2 * AHEAD_BYTES as i64),
            };
            Some(access.stride(axis) * rows as i64)
        };
        let writes =
            pass.writes.iter().filter(|_| is_ragged && self.positions(self.kept | self.row) > self.tile[vector]);
        pass.reads
            .iter()
            .chain(writes)
            .filter_map(|access| Some((pass.stage, access.moved(distance(access)?))))
            .collect()
    }
}
