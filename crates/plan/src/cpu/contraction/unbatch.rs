//! Factors that lie along the batch. A line of one holds an element of each of many matrices, so a tile takes that
//! many matrices at once, and starts by transposing them into scratch.
//!
//! The layout of the scratch steers the choice of microkernel, so it rests on nominal sizes.

use rustc_hash::FxHashMap;

use super::stages::{dense, scratch, staggered};
use super::tiles::Tiling;
use crate::cpu::{Launch, MAX_SCRATCH_BYTES, MAX_SHUFFLED_STRIDE, Stage, Transpose};
use crate::{Access, AxisSet, Contraction, Cpu, ExprId, Group};

/// A tensor this many times smaller than another is gathered, and does not dictate the tile.
const NEGLIGIBLE_SHARE: usize = 128;
/// The most positions of a factor's own axes in a tile, and the same where they share a copy of the other factor.
const MAX_SIDE: usize = 64;
const MAX_SHARING_SIDE: usize = 256;
/// A tile takes more than a line of matrices, up to this many lines, while its copies and sums fit in this many bytes.
const MAX_LINES: usize = 8;
const NOMINAL_BYTES: usize = 256 << 10;

/// The start of a launch that transposes factors, and the tile that its scratch is laid out for.
pub(super) struct Unbatching {
    pub launch: Launch,
    pub tile: Vec<usize>,
}

/// The batch axis along which `load` is contiguous, if that is too long to read past with shuffles.
pub(super) fn long_batch_axis(group: &Group, contraction: &Contraction, load: &Access) -> Option<usize> {
    let is_long = |&axis: &usize| contraction.batch.contains(axis) && group.axes[axis].extent > MAX_SHUFFLED_STRIDE;
    load.contiguous_axis().filter(is_long)
}

impl Unbatching {
    /// Makes the factors of `group` read from scratch what lies along the batch, if anything does and there is room.
    pub fn new(group: &mut Group, contraction: &Contraction, cpu: &Cpu) -> Option<Self> {
        let least_bytes = group.accesses().map(|access| group.bytes(access)).max()? / NEGLIGIBLE_SHARE;
        let along_batch = |id| {
            let load = group.exprs.access(id).filter(|_| group.exprs.axes(id).meets(contraction.depth))?;
            let axis = long_batch_axis(group, contraction, load)?;
            (group.bytes(load) >= least_bytes).then(|| (id, load.clone(), axis))
        };
        let needed = group.exprs.needed(contraction.factors.map(|factor| factor.value), |_| false);
        let loads: Vec<_> = needed.into_iter().filter_map(along_batch).collect();
        let tile = choose_tile(group, contraction, &loads)?;

        let (mut launch, mut replacements) = (Launch::default(), FxHashMap::default());
        for (id, from, read_axis) in loads {
            let lanes = Transpose::side(cpu, from.dtype);
            // A left factor ends up along the sum and a right one across it, unless that axis is short.
            let mut axes: Vec<usize> = (AxisSet::in_affine(&from.address) - AxisSet::of(read_axis)).iter().collect();
            let is_across = |axis| contraction.factors[1].own.contains(axis);
            axes.sort_by_key(|&axis| (tile[axis].min(lanes), is_across(axis), axis));
            let (mut address, matrix) = dense(axes.iter().rev().map(|&axis| (axis, tile[axis])), from.dtype.bytes());
            address.add_term(read_axis, staggered(matrix) as i64);
            let to = scratch(&mut launch, from.dtype, (address, staggered(matrix) * tile[read_axis]));
            let dtype = group.exprs[id].dtype;
            replacements.insert(id, group.exprs.load(to.clone(), dtype));
            let (write_axis, prefetches) = (axes[axes.len() - 1], group.bytes(&from) > cpu.l2_bytes);
            launch.stages.push(Stage::Transpose(Transpose { from, to, read_axis, write_axis, lanes, prefetches }));
        }
        group.replace(&replacements);
        Some(Self { launch, tile })
    }
}

/// The tile for transposing `loads`, if they lie along the same axis and their copies fit.
fn choose_tile(group: &Group, contraction: &Contraction, loads: &[(ExprId, Access, usize)]) -> Option<Vec<usize>> {
    let &(_, ref first, batch) = loads.first()?;
    let covered = |load: &Access| AxisSet::in_affine(&load.address);
    let own = contraction.factors.map(|factor| factor.own);
    let mut tiling = Tiling::whole(group);
    tiling.fill(group, contraction.batch, 1);
    for own in own {
        let is_sharing = loads.iter().any(|load| !covered(&load.1).meets(own));
        tiling.fill(group, own, if is_sharing { MAX_SHARING_SIDE } else { MAX_SIDE });
    }
    let extent = group.axes[batch].extent;
    let in_line = (Cpu::LINE_BYTES / first.dtype.bytes()).min(extent);
    let sums = tiling.positions(own[0] | own[1]) * group.exprs[contraction.sum].dtype.compute().bytes();
    let copies = loads.iter().map(|(_, load, _)| tiling.positions(covered(load)).saturating_mul(load.dtype.bytes()));
    let line_bytes = copies.fold(sums, usize::saturating_add).saturating_mul(in_line);
    let lines = (NOMINAL_BYTES / line_bytes).min(extent / (MAX_LINES * in_line)).clamp(1, MAX_LINES);
    tiling.tile[batch] = lines * in_line;
    (line_bytes <= MAX_SCRATCH_BYTES / 4 && loads.iter().all(|load| load.2 == batch)).then_some(tiling.tile)
}
