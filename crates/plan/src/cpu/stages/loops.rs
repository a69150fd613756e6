//! Builds one stage: its loops, the transposes round it, and the layout of the buffers that it fills.

use lanefold_graph::{Affine, DType, Scalar};

use super::Stager;
use crate::cpu::tiles::ROW_BLOCK;
use crate::cpu::{Loop, Nest, Stage, Transpose, vector};
use crate::{Access, Anchor, AxisSet, BUFFER_ALIGNMENT, Buffer, Combine, Cpu, ExprId, Kind, Memory, Reduction, Store};

/// Registers that are left for constants and for values that do not change in the innermost loop.
const RESERVED_REGISTERS: usize = 3;

impl Stager<'_> {
    /// Adds the stage that makes `writes` at each position of `outside` and `over`, and `results` at each of `outside`,
    /// with the transposes that it needs.
    pub(super) fn nest(&mut self, outside: AxisSet, over: AxisSet, mut writes: Vec<Store>, mut results: Vec<Store>) {
        let axes = outside | over;
        let as_written: Vec<ExprId> = results.iter().map(|store| store.value).collect();
        let mut values: Vec<ExprId> = writes.iter().chain(&results).map(|store| store.value).collect();
        self.group.exprs.substitute(&mut values, &self.known);
        self.transpose_loads(&mut values, axes);
        writes.iter_mut().chain(&mut results).zip(&values).for_each(|(store, &value)| store.value = value);
        let mut after = Vec::new();
        for store in writes.iter_mut().chain(&mut results).filter(|it| self.vector.staged.contains(&it.access)) {
            let turned = self.scratch(AxisSet::in_affine(&store.access.address), store.access.dtype);
            after.push(self.transpose(turned.clone(), std::mem::replace(&mut store.access, turned)));
        }

        let vector = self.vector_loop(axes, &values, writes.iter().chain(&results));
        let scalar =
            |axes: AxisSet| axes.iter().filter(|&axis| vector.is_none_or(|it| it.axis() != axis)).map(Loop::plain);
        let vector_in = |axes: AxisSet| vector.filter(|it| axes.contains(it.axis()));
        let mut loops: Vec<Loop> =
            scalar(outside).chain(vector_in(outside)).chain(scalar(over)).chain(vector_in(over)).collect();
        let mut reduced_loops = over.iter().count();
        let accumulates = self.tiling.blocks_rows && over == self.row && !results.is_empty();
        if accumulates {
            let (last, columns) = (loops[loops.len() - 1].axis(), loops.len() - reduced_loops - 1);
            loops[columns..columns + reduced_loops].rotate_left(1);
            loops.insert(loops.len() - 2, Loop::Blocks { axis: last, size: ROW_BLOCK });
            reduced_loops = 1;
            after.extend(self.start_accumulators(outside, &mut results));
        }
        let pairs_vectors = self.vector.is_paired && vector.is_some_and(|it| Some(it.axis()) == self.vector.axis);
        let spare_registers = self.cpu.vector_registers - RESERVED_REGISTERS;
        let mut nest =
            Nest { loops, reduced_loops, results, accumulates, pairs_vectors, spare_registers, ..Nest::default() };
        if !self.vector.is_forced && self.group.anchor != Anchor::Fold && axes == self.kept | self.row | self.inner {
            // What is kept depends on the caches, and the order of a sum must not.
            self.unroll(&mut nest, if over.is_empty() { &values } else { &as_written });
            self.read_in_streams(&mut nest);
        }
        self.add_writes(&mut nest, writes);
        self.launch.stages.push(Stage::Nest(nest));
        self.launch.stages.extend(after);
    }

    /// Puts the identities of `results` in scratch, for blocks of rows to be merged into, and returns the stage that
    /// moves them on if they were bound elsewhere.
    fn start_accumulators(&mut self, axes: AxisSet, results: &mut [Store]) -> Option<Stage> {
        let (mut identities, mut moves) = (Vec::new(), Vec::new());
        for result in results {
            let dtype = result.access.dtype;
            if result.access.memory != Memory::Scratch {
                let held = self.scratch(axes, dtype);
                let value = self.group.exprs.load(held.clone(), dtype);
                moves.push(Store { access: std::mem::replace(&mut result.access, held), value });
            }
            let identity = match &self.group.exprs[result.value].kind {
                Kind::Reduce { reduction: Reduction { combine: Combine::Merge(reducer), .. }, component: 0 } => {
                    reducer.identity(dtype)
                }
                Kind::Reduce { reduction: Reduction { combine: Combine::MaxOfNumbers, .. }, .. } => {
                    Scalar::lowest(dtype)
                }
                _ => Scalar::zero(dtype),
            };
            identities.push(Store { access: result.access.clone(), value: self.group.exprs.constant(identity) });
        }
        self.nest(axes, AxisSet::default(), identities, Vec::new());
        if moves.is_empty() {
            return None;
        }
        self.nest(axes, AxisSet::default(), moves, Vec::new());
        self.launch.stages.pop()
    }

    /// The axis that vectors run along in a stage over `axes`.
    fn vector_axis(&self, axes: AxisSet) -> Option<usize> {
        let allowed = if self.group.anchor == Anchor::Fold { axes & self.kept } else { axes };
        let widest_tile = allowed.iter().max_by_key(|&axis| self.tile[axis].min(16));
        self.vector.axis.filter(|&axis| axes.contains(axis)).or(widest_tile)
    }

    fn vector_loop<'s>(
        &self,
        axes: AxisSet,
        values: &[ExprId],
        stores: impl Iterator<Item = &'s Store>,
    ) -> Option<Loop> {
        let axis = self.vector_axis(axes)?;
        let needed = self.group.exprs.needed(values.iter().copied(), |_| false);
        let fits = vector::lanes(&self.group, self.cpu, needed.into_iter(), stores.map(|store| &store.access), axis);
        let (tile, is_whole) = (self.tile[axis], self.tile[axis] == self.group.axes[axis].extent);
        let within_tile = if is_whole { tile.next_power_of_two() } else { 1 << tile.ilog2() };
        let is_main = Some(axis) == self.vector.axis;
        let lanes = fits.min(within_tile).min(if is_main { self.vector.lanes } else { usize::MAX });
        let is_full = axes == self.kept | self.row | self.inner;
        Some(Loop::Each { axis, lanes, unroll: if is_main && is_full { self.vector.unroll } else { 1 } })
    }

    /// Adds stages for the staged loads that `values` need, and makes `values` read their copies.
    fn transpose_loads(&mut self, values: &mut [ExprId], axes: AxisSet) {
        if self.vector.staged.is_empty() || !self.vector.axis.is_some_and(|axis| axes.contains(axis)) {
            return;
        }
        for id in self.group.exprs.needed(values.iter().copied(), |_| false) {
            let exprs = &self.group.exprs;
            let is_new = exprs[id].operands.is_empty() && !self.transposed.contains_key(&id);
            let Some(access) = exprs.access(id).filter(|&it| is_new && self.vector.staged.contains(it)).cloned() else {
                continue;
            };
            let dtype = exprs[id].dtype;
            let turned = self.scratch(AxisSet::in_affine(&access.address), access.dtype);
            self.transposed.insert(id, self.group.exprs.load(turned.clone(), dtype));
            let stage = self.transpose(access, turned);
            self.launch.stages.push(stage);
        }
        self.group.exprs.substitute(values, &self.transposed);
    }

    fn transpose(&self, from: Access, to: Access) -> Stage {
        let axis = |access: &Access| {
            let contiguous = if access.memory == Memory::Scratch { self.vector.axis } else { access.contiguous_axis() };
            contiguous.expect("a staged access is contiguous along some axis")
        };
        let lanes = Transpose::side(self.cpu, from.dtype);
        let tensor = if from.memory == Memory::Scratch { &to } else { &from };
        let is_far_apart =
            self.vector.axis.is_some_and(|axis| tensor.stride(axis).unsigned_abs() as usize > Cpu::LINE_BYTES);
        let prefetches = is_far_apart && self.moved > self.cpu.l2_bytes;
        Stage::Transpose(Transpose { read_axis: axis(&from), write_axis: axis(&to), from, to, lanes, prefetches })
    }

    pub(super) fn positions(&self, axes: AxisSet) -> usize {
        axes.iter().fold(1, |positions, axis| positions.saturating_mul(self.tile[axis]))
    }

    /// A dense layout of `axes` with the vector axis innermost, and its size.
    fn dense(&self, axes: AxisSet, dtype: DType, extent: impl Fn(usize) -> usize) -> (Affine, usize) {
        let vector = self.vector_axis(axes);
        let (mut address, mut bytes) = (Affine::default(), dtype.bytes());
        for axis in vector.into_iter().chain(axes.iter().rev().filter(|&axis| Some(axis) != vector)) {
            address.add_term(axis, bytes as i64);
            bytes = bytes.saturating_mul(extent(axis));
            if Some(axis) == vector && bytes > Cpu::LINE_BYTES {
                // Rows start on cache lines, an odd number apart so that they spread over the cache's sets.
                bytes = (bytes.div_ceil(Cpu::LINE_BYTES) | 1) * Cpu::LINE_BYTES;
            }
        }
        (address, bytes)
    }

    pub(super) fn scratch(&mut self, axes: AxisSet, dtype: DType) -> Access {
        let (mut address, bytes) = self.dense(axes, dtype, |axis| self.tile[axis]);
        address.offset = self.launch.scratch_bytes as i64;
        self.launch.scratch_bytes += bytes.next_multiple_of(BUFFER_ALIGNMENT);
        Access { memory: Memory::Scratch, dtype, address }
    }

    pub(super) fn temporary(&mut self, axes: AxisSet, dtype: DType) -> Access {
        let (address, bytes) = self.dense(axes, dtype, |axis| self.group.axes[axis].extent);
        Access { memory: Memory::Global(self.buffers.push(Buffer::Temporary(bytes))), dtype, address }
    }
}
