//! Cuts a group into stages, and gives a buffer to each value that passes from one stage to another.

use std::mem::take;

use cranelift_entity::SecondaryMap;
use lanefold_graph::{Affine, DType, Scalar};
use rustc_hash::FxHashMap;

use super::tiles::{ROW_BLOCK, Tiling};
use super::vector::{self, Vector};
use super::{GridAxis, Kernel, Launch, Loop, Nest, Stage, TASK_WORK, Transpose, Write};
use crate::{
    Access, AxisSet, BUFFER_ALIGNMENT, Buffer, Buffers, Choices, Combine, Cpu, ExprId, Exprs, Group, Kind, Memory,
    Operands, Reduction, Role, Store,
};

/// A value that costs more than this is kept for later stages, and a cheaper one is computed again.
const KEEP_COST: usize = 5;

/// For each expression, the reductions that must run one after another before it is known.
pub(super) fn depths(exprs: &Exprs) -> SecondaryMap<ExprId, usize> {
    let mut depths = SecondaryMap::new();
    for (id, expr) in exprs.iter() {
        let deepest = expr.operands.iter().map(|&operand| depths[operand]).max().unwrap_or(0);
        depths[id] = deepest + usize::from(exprs.reduction(id).is_some());
    }
    depths
}

pub(super) fn build(
    group: Group,
    cpu: &Cpu,
    buffers: &mut Buffers,
    vector: &Vector,
    tiling: &Tiling,
    choices: Choices,
) -> Kernel {
    let moved = group.accesses().fold(0, |bytes: usize, access| bytes.saturating_add(group.bytes(access)));
    let mut stager = Stager {
        depths: depths(&group.exprs),
        work: group.work(),
        tile: tiling.tile.clone(),
        kept: group.axes_of(Role::Kept),
        row: group.axes_of(Role::Row),
        inner: group.axes_of(Role::Inner),
        group,
        cpu,
        buffers,
        vector,
        blocks_rows: tiling.blocks_rows,
        moved,
        parts: Vec::new(),
        known: FxHashMap::default(),
        transposed: FxHashMap::default(),
        launch: Launch::default(),
        launches: Vec::new(),
    };
    stager.run();
    Kernel { group: stager.group, choices, launches: stager.launches }
}

struct Stager<'a> {
    group: Group,
    cpu: &'a Cpu,
    buffers: &'a mut Buffers,
    vector: &'a Vector,
    tile: Vec<usize>,
    blocks_rows: bool,
    kept: AxisSet,
    row: AxisSet,
    inner: AxisSet,
    depths: SecondaryMap<ExprId, usize>,
    work: usize,
    /// The bytes that the group reads and writes.
    moved: usize,
    /// Each split row axis, and the axis of its parts.
    parts: Vec<(usize, usize)>,
    /// The load that stands for each value which a stage has stored.
    known: FxHashMap<ExprId, ExprId>,
    /// The same for loads that this launch has transposed into scratch.
    transposed: FxHashMap<ExprId, ExprId>,
    launch: Launch,
    launches: Vec<Launch>,
}

impl Stager<'_> {
    fn run(&mut self) {
        for axis in self.row.iter() {
            let parts = self.group.axes[axis].extent.div_ceil(self.tile[axis]);
            if parts > 1 {
                self.parts.push((axis, self.group.add_axis(parts, Role::Part)));
                self.tile.push(parts);
            }
        }
        let stores = self.group.stores.clone();
        let is_row_store = |store: &Store| AxisSet::in_affine(&store.access.address).meets(self.row);
        let (row_stores, mut kept_stores): (Vec<Store>, Vec<Store>) = stores.iter().cloned().partition(is_row_store);
        let exprs = &self.group.exprs;
        let needed = exprs.needed(stores.iter().map(|store| store.value), |_| false);
        let mut reductions: Vec<ExprId> = needed.into_iter().filter(|&id| exprs.reduction(id).is_some()).collect();
        // Reductions share a pass if they are as deep and run over the same axes; nested ones go first.
        let pass = |id: ExprId| (exprs.reduction(id).is_some_and(|it| it.axes == self.row), self.depths[id]);
        reductions.sort_by_key(|&id| pass(id));
        let passes: Vec<Vec<ExprId>> = reductions.chunk_by(|&a, &b| pass(a) == pass(b)).map(<[_]>::to_vec).collect();

        for (at, pass) in passes.iter().enumerate() {
            let later = passes[at + 1..].iter().flatten().flat_map(|&id| self.group.exprs[id].operands.clone());
            let later: Vec<ExprId> = later.chain(row_stores.iter().map(|store| store.value)).collect();
            let is_all = later.is_empty() && kept_stores.iter().all(|store| pass.contains(&store.value));
            let direct =
                if is_all && self.parts.is_empty() && !self.blocks_rows { take(&mut kept_stores) } else { vec![] };
            self.reduce(pass, &later, direct);
        }
        let values: Vec<ExprId> = row_stores.iter().map(|store| store.value).collect();
        let mut settled = self.settle(&values, self.row);
        settled.extend(kept_stores);
        self.map(self.kept, settled);
        if !row_stores.is_empty() {
            self.end_launch_if_split(self.kept);
            self.map(self.kept | self.row, row_stores);
            self.end_launch(self.kept | self.row);
        }
        self.end_launch(self.kept);
    }

    /// One pass that computes `reductions`, and keeps for `later` what that would have to compute again. The results go
    /// to `direct`, if it has any stores.
    fn reduce(&mut self, reductions: &[ExprId], later: &[ExprId], direct: Vec<Store>) {
        let exprs = &self.group.exprs;
        let over = exprs.reduction(reductions[0]).map(|reduction| reduction.axes).unwrap_or_default();
        let operands: Vec<ExprId> = reductions.iter().flat_map(|&id| exprs[id].operands.clone()).collect();
        let is_inner = over != self.row;
        let outside = if is_inner { self.kept | self.row } else { self.kept };
        let is_split = !is_inner && !self.parts.is_empty();
        if is_inner || self.inner.is_empty() {
            let settled = self.settle(&operands, over);
            self.map(outside, settled);
        }
        if self.inner.is_empty() {
            self.end_launch_if_split(self.kept);
        }

        let worth_keeping =
            if is_split { Vec::new() } else { self.worth_keeping(&operands, later, outside | over, over) };
        let mut states = Vec::new();
        for &id in reductions {
            states.extend(self.states(id).into_iter().filter(|state| !states.contains(state)).collect::<Vec<_>>());
        }
        let parts: AxisSet = self.parts.iter().filter(|_| is_split).map(|part| part.1).collect();
        let home = |stager: &mut Self, &value: &ExprId| {
            let dtype = stager.group.lossless_dtype(value);
            let access =
                if is_split { stager.temporary(outside | parts, dtype) } else { stager.scratch(outside, dtype) };
            Store { access, value }
        };
        let results = if direct.is_empty() { states.iter().map(|state| home(self, state)).collect() } else { direct };
        let keeps: Vec<Store> = (worth_keeping.into_iter())
            .map(|value| Store { access: self.scratch(outside | over, self.group.lossless_dtype(value)), value })
            .collect();
        self.nest(outside, over, keeps.clone(), results.clone());
        self.remember(&keeps);
        if is_split {
            self.end_launch(self.kept | self.row);
            self.merge_parts(&results, parts);
        } else {
            self.remember(&results);
        }
    }

    /// Every component of the reduction that `id` is one of.
    fn states(&mut self, id: ExprId) -> Vec<ExprId> {
        let expr = self.group.exprs[id].clone();
        let Kind::Reduce { reduction, component } = expr.kind else { unreachable!("{id} is a reduction") };
        if let Combine::InOrder(_) = reduction.combine {
            return vec![id];
        }
        let exprs = &mut self.group.exprs;
        let state = |at: usize| {
            let dtype = if at == component { expr.dtype } else { exprs[expr.operands[at]].dtype };
            exprs.add(Kind::Reduce { reduction: reduction.clone(), component: at }, &expr.operands, dtype)
        };
        (0..expr.operands.len()).map(state).collect()
    }

    /// Reduces the `partials` of a split pass over their `parts`.
    fn merge_parts(&mut self, partials: &[Store], parts: AxisSet) {
        let mut results = Vec::new();
        for partial in partials {
            let exprs = &mut self.group.exprs;
            let expr = exprs[partial.value].clone();
            let Kind::Reduce { reduction, component } = expr.kind else { unreachable!("partials are reductions") };
            let siblings: Vec<&Store> = (partials.iter())
                .filter(|it| exprs.reduction(it.value) == Some(&reduction) && exprs[it.value].operands == expr.operands)
                .collect();
            let operands: Operands = siblings.iter().map(|it| exprs.load(it.access.clone(), it.access.dtype)).collect();
            let reduction = Reduction { axes: parts, ..reduction };
            let value = exprs.add(Kind::Reduce { reduction, component }, &operands, expr.dtype);
            results.push(Store { access: self.temporary(self.kept, partial.access.dtype), value });
        }
        self.nest(self.kept, parts, Vec::new(), results.clone());
        let merged = results.into_iter().zip(partials).map(|(result, it)| Store { value: it.value, ..result });
        self.remember(&merged.collect::<Vec<_>>());
    }

    /// The outermost values below `roots` for which `is_wanted` holds. Values under a cut are passed over, since they
    /// may be valid on one side only.
    fn frontier(&self, roots: &[ExprId], is_wanted: impl Fn(ExprId) -> bool) -> Vec<ExprId> {
        let exprs = &self.group.exprs;
        let is_known = |id| self.known.contains_key(&id);
        let is_closed = |id: ExprId| matches!(exprs[id].kind, Kind::Cut { .. } | Kind::Reduce { .. });
        let reached = exprs.needed(roots.iter().copied(), |id| is_known(id) || is_closed(id) || is_wanted(id));
        reached.into_iter().filter(|&id| !is_known(id) && exprs.reduction(id).is_none() && is_wanted(id)).collect()
    }

    /// Stores for the functions of earlier results that `roots` need and that do not vary over `over`.
    fn settle(&mut self, roots: &[ExprId], over: AxisSet) -> Vec<Store> {
        let outside = if over == self.row { self.kept } else { self.kept | self.row };
        let values = self.frontier(roots, |id| self.depths[id] > 0 && !self.group.exprs.axes(id).meets(over));
        let store = |value| {
            let dtype = self.group.lossless_dtype(value);
            let crosses_launches = !self.parts.is_empty() && self.inner.is_empty();
            let access = if crosses_launches { self.temporary(outside, dtype) } else { self.scratch(outside, dtype) };
            Store { access, value }
        };
        values.into_iter().map(store).collect()
    }

    /// The costly values over `axes` that both this pass and `later` ones need, if the cache has room for them.
    fn worth_keeping(&self, now: &[ExprId], later: &[ExprId], axes: AxisSet, over: AxisSet) -> Vec<ExprId> {
        let exprs = &self.group.exprs;
        let is_known = |id| self.known.contains_key(&id);
        let is_cut = |id: ExprId| matches!(exprs[id].kind, Kind::Cut { .. });
        let computed = exprs.needed(now.iter().copied(), |id| is_known(id) || is_cut(id));
        let mut shared = self.frontier(later, |id| computed.binary_search(&id).is_ok() && exprs.axes(id).meets(over));
        let bytes = self.positions(axes).saturating_mul(4 * shared.len());
        let least_cost = match bytes {
            _ if bytes <= self.cpu.l2_bytes / 2 => KEEP_COST,
            _ if bytes <= (self.cpu.l3_bytes / 8).min(super::MAX_SCRATCH_BYTES / 8) => 2 * KEEP_COST,
            _ => return Vec::new(),
        };
        shared.retain(|&id| {
            let steps = exprs.needed([id], is_known).into_iter().filter(|&step| exprs.axes(step).meets(over));
            steps.map(|step| if is_known(step) { 1 } else { exprs[step].kind.cost() }).sum::<usize>() > least_cost
        });
        shared
    }

    fn remember(&mut self, stores: &[Store]) {
        for store in stores {
            let dtype = self.group.exprs[store.value].dtype;
            self.known.insert(store.value, self.group.exprs.load(store.access.clone(), dtype));
        }
    }

    /// A stage that makes `stores` over `axes`; later stages read those that are not the group's own.
    fn map(&mut self, axes: AxisSet, stores: Vec<Store>) {
        if !stores.is_empty() {
            self.nest(axes, AxisSet::default(), stores.clone(), Vec::new());
            let passed: Vec<Store> = stores.into_iter().filter(|store| !self.group.stores.contains(store)).collect();
            self.remember(&passed);
        }
    }

    /// Adds the stage that makes `writes` at each position of `outside` and `over`, and `results` at each of `outside`,
    /// with the transposes that it needs.
    fn nest(&mut self, outside: AxisSet, over: AxisSet, mut writes: Vec<Store>, mut results: Vec<Store>) {
        let axes = outside | over;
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
        let accumulates = self.blocks_rows && over == self.row && !results.is_empty();
        if accumulates {
            let (last, columns) = (loops[loops.len() - 1].axis(), loops.len() - reduced_loops - 1);
            loops[columns..columns + reduced_loops].rotate_left(1);
            loops.insert(loops.len() - 2, Loop::Blocks { axis: last, size: ROW_BLOCK });
            reduced_loops = 1;
            after.extend(self.start_accumulators(outside, &mut results));
        } else if let (Some(Loop::Each { axis, lanes, .. }), Some(Loop::Each { unroll, .. })) =
            (vector_in(outside), loops.last_mut())
            && !over.is_empty()
            && self.group.anchor != crate::Anchor::Fold
        {
            // Few columns leave accumulators for several rows.
            *unroll = (4 / self.group.axes[axis].extent.div_ceil(lanes)).max(1);
        }
        let writes = (writes.into_iter())
            .map(|Store { access, value }| Write { streaming: self.streams(&access, vector), access, value })
            .collect();
        self.launch.stages.push(Stage::Nest(Nest {
            loops,
            reduced_loops,
            writes,
            results,
            accumulates,
            prefetches: Vec::new(),
        }));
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
        let allowed = if self.group.anchor == crate::Anchor::Fold { axes & self.kept } else { axes };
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
        let lanes = (self.cpu.vector_bits / 8 / from.dtype.bytes()).min(self.cpu.vector_registers / 2);
        Stage::Transpose(Transpose { read_axis: axis(&from), write_axis: axis(&to), from, to, lanes })
    }

    /// Whether a store should and can bypass the cache.
    fn streams(&self, access: &Access, vector: Option<Loop>) -> bool {
        let (Some(buffer), Some(Loop::Each { axis, lanes, .. })) = (access.buffer(), vector) else { return false };
        let bytes = (lanes * access.dtype.bytes()) as i64;
        let is_aligned = access.address.offset % bytes == 0
            && access.address.terms().iter().all(|&(other, stride)| other == axis || stride % bytes == 0)
            && (self.tile[axis].is_multiple_of(lanes) || self.tile[axis] == self.group.axes[axis].extent);
        self.moved > self.cpu.l3_bytes * 3 / 4
            && self.group.bytes(access) > self.cpu.l3_bytes / 8
            && self.buffers[buffer].is_aligned()
            && is_aligned
            && bytes >= 16
            && access.stride(axis) == access.dtype.bytes() as i64
            && self.tile[axis] * access.dtype.bytes() >= 4 * Cpu::LINE_BYTES
            && self.group.cuts(axis).is_empty()
            && self.group.loads().all(|load| load.memory != access.memory)
    }

    fn positions(&self, axes: AxisSet) -> usize {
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

    fn scratch(&mut self, axes: AxisSet, dtype: DType) -> Access {
        let (mut address, bytes) = self.dense(axes, dtype, |axis| self.tile[axis]);
        address.offset = self.launch.scratch_bytes as i64;
        self.launch.scratch_bytes += bytes.next_multiple_of(BUFFER_ALIGNMENT);
        Access { memory: Memory::Scratch, dtype, address }
    }

    fn temporary(&mut self, axes: AxisSet, dtype: DType) -> Access {
        let (address, bytes) = self.dense(axes, dtype, |axis| self.group.axes[axis].extent);
        Access { memory: Memory::Global(self.buffers.push(Buffer::Temporary(bytes))), dtype, address }
    }

    fn end_launch_if_split(&mut self, axes: AxisSet) {
        if !self.parts.is_empty() {
            self.end_launch(axes);
        }
    }

    /// Makes the stages so far a launch over the tiles of `axes`.
    fn end_launch(&mut self, axes: AxisSet) {
        if self.launch.stages.is_empty() {
            return;
        }
        let tiles = |axis: usize| self.group.axes[axis].extent.div_ceil(self.tile[axis]);
        let part = |axis| self.parts.iter().find(|part| part.0 == axis).map(|part| part.1);
        let mut order: Vec<usize> = axes.iter().filter(|&axis| tiles(axis) > 1).collect();
        // Neighbouring tiles continue along the vector axis.
        order.sort_by_key(|&axis| Some(axis) == self.vector.axis);
        let grid = order.iter().map(|&axis| GridAxis { axis, tile: self.tile[axis], part: part(axis) }).collect();
        let count: usize = order.iter().map(|&axis| tiles(axis)).product();
        let parts: usize = self.parts.iter().map(|part| self.tile[part.1]).product();
        let work = if parts > 1 && axes == self.kept { self.group.volume(axes) * parts * 2 } else { self.work };
        let tiles_per_task = count.div_ceil((work / TASK_WORK).max(1));
        self.transposed.clear();
        self.launches.push(Launch { grid, tiles_per_task, ..take(&mut self.launch) });
    }
}
