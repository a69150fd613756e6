//! Keeps memory busy while a tile computes.

use super::Stager;
use crate::cpu::{GridAxis, Loop, Stage};
use crate::{Access, AxisSet};

/// How far ahead of a single pass its tensors are fetched.
const STREAM_AHEAD_BYTES: i64 = 4096;

impl Stager<'_> {
    /// Gives the stages of the open launch their prefetches.
    ///
    /// Where a tile is passed over several times, the first pass would wait for its loads and the last for the lines
    /// that it writes. So the longest pass fetches the next tile's operands, and this tile's results.
    pub(super) fn add_prefetches(&mut self, grid: &[GridAxis]) {
        let Some(vector) = self.vector.axis.filter(|_| self.moved > self.cpu.l2_bytes) else { return };
        let (exprs, everything) = (&self.group.exprs, self.kept | self.row | self.inner);
        let is_stream = |access: &&Access| {
            access.buffer().is_some()
                && access.contiguous_axis() == Some(vector)
                && self.group.bytes(access) > self.cpu.l2_bytes / 2
        };
        let (mut reads, mut writes, mut passes): (Vec<&Access>, Vec<Access>, _) = (Vec::new(), Vec::new(), Vec::new());
        for (at, stage) in self.launch.stages.iter().enumerate() {
            let Stage::Nest(nest) = stage else { continue };
            if nest.loops.iter().map(|it| it.axis()).collect::<AxisSet>() != everything {
                continue;
            }
            let roots = nest.writes.iter().map(|write| write.value).chain(nest.results.iter().map(|it| it.value));
            let needed = exprs.needed(roots, |_| false);
            let direct = needed.iter().filter(|&&id| exprs[id].operands.is_empty());
            for access in direct.filter_map(|&id| exprs.access(id)).filter(is_stream) {
                // The neighbours in a stencil are one stream, of which the one furthest ahead is fetched.
                match reads
                    .iter_mut()
                    .find(|it| it.memory == access.memory && it.address.terms() == access.address.terms())
                {
                    Some(known) if known.address.offset < access.address.offset => *known = access,
                    Some(_) => {}
                    None => reads.push(access),
                }
            }
            writes
                .extend(nest.writes.iter().filter(|it| !it.streaming).map(|it| &it.access).filter(is_stream).cloned());
            passes.push((needed.iter().map(|&id| exprs[id].kind.cost()).sum::<usize>(), at));
        }

        let ahead = |access: &Access, bytes: i64| {
            let mut access = access.clone();
            access.address.offset += bytes;
            access
        };
        let mut wanted: Vec<(usize, Access)> = Vec::new();
        match (&passes[..], grid.last()) {
            (&[(_, only)], _) if self.moved > self.cpu.l3_bytes / 2 => {
                let Stage::Nest(nest) = &self.launch.stages[only] else { return };
                let distance = |access: &Access| match nest.loops.iter().find(|it| matches!(it, Loop::Blocks { .. })) {
                    Some(&Loop::Blocks { axis, size }) => access.stride(axis) * size as i64,
                    _ => STREAM_AHEAD_BYTES,
                };
                wanted.extend(reads.iter().map(|access| (only, ahead(access, distance(access)))));
            }
            ([_, later @ ..], Some(next)) if !later.is_empty() => {
                let longest = |passes: &[(usize, usize)]| passes.iter().max().map_or(0, |pass| pass.1);
                let reads = reads.iter().map(|access| ahead(access, access.stride(next.axis) * next.tile as i64));
                wanted.extend(reads.map(|access| (longest(later), access)));
                if self.positions(everything) * 8 < self.cpu.l2_bytes {
                    wanted.extend(writes.into_iter().map(|access| (longest(&passes[..later.len()]), access)));
                }
            }
            _ => {}
        }
        for (at, access) in wanted {
            if let Stage::Nest(nest) = &mut self.launch.stages[at] {
                nest.prefetches.push(access);
            }
        }
    }
}
