//! Cuts a group into stages, and gives a buffer to each value that passes from one stage to another.

mod keep;
mod loops;
mod prefetch;
mod streams;
mod unroll;
mod variance;
mod writes;

use std::mem::take;

use cranelift_entity::SecondaryMap;
use lanefold_graph::{DType, ScalarOp};
use rustc_hash::FxHashMap;

use super::tiles::Tiling;
use super::vector::Vector;
use super::{GridAxis, Kernel, Launch, positions, tasks_for, work_of};
use crate::{AxisSet, Buffers, Choices, Cpu, ExprId, Group, Kind, Operands, Reduction, Role, Store};

/// The work of merging one part of one result, whose states come from another core's cache.
const MERGE_WORK: usize = 16;
/// The most columns in a tile of a merge.
const MERGED_COLUMNS: usize = 256;

pub(super) fn build(
    group: Group,
    cpu: &Cpu,
    buffers: &mut Buffers,
    vector: &Vector,
    tiling: &Tiling,
    choices: Choices,
) -> Kernel {
    let moved = group.bytes_read().saturating_add(group.bytes_written());
    let mut stager = Stager {
        depths: SecondaryMap::new(),
        work: work_of(&group),
        tile: tiling.tile.clone(),
        kept: group.axes_of(Role::Kept),
        row: group.axes_of(Role::Row),
        inner: group.axes_of(Role::Inner),
        group,
        cpu,
        buffers,
        vector,
        tiling,
        moved,
        parts: Vec::new(),
        is_split: false,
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
    tiling: &'a Tiling,
    /// The tile of the open launch.
    tile: Vec<usize>,
    kept: AxisSet,
    row: AxisSet,
    inner: AxisSet,
    depths: SecondaryMap<ExprId, usize>,
    work: usize,
    /// The bytes that the group reads and writes.
    moved: usize,
    /// Each split row axis, and the axis of its parts.
    parts: Vec<(usize, usize)>,
    /// Whether a pass over the rows ends its launch, since a tile has only a part of them.
    is_split: bool,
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
        self.is_split = !self.parts.is_empty();
        if let (Some(position), &[(axis, part)]) = (positions::find(&self.group.exprs), &self.parts[..]) {
            let within = positions::within_part(&mut self.group.exprs, axis, part, self.tile[axis]);
            self.group.replace(&FxHashMap::from_iter([(position, within)]));
        }
        self.depths = self.group.exprs.depths();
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

        let done = match &passes[..] {
            [first, second, ..] if self.inner.is_empty() && self.reduce_with_variances(first, second) => 2,
            _ => 0,
        };
        for (at, pass) in passes.iter().enumerate().skip(done) {
            // A product that is summed is never kept whole: that would take its FMA away, and change the sum's bits.
            let exprs = &self.group.exprs;
            let terms = passes[at + 1..].iter().flatten().flat_map(|&id| &exprs[id].operands);
            let later = terms.flat_map(|term| match exprs[*term].kind {
                Kind::Map(ScalarOp::Mul) => &exprs[*term].operands[..],
                _ => std::slice::from_ref(term),
            });
            let later: Vec<ExprId> = later.copied().chain(row_stores.iter().map(|store| store.value)).collect();
            let is_all = later.is_empty() && kept_stores.iter().all(|store| pass.contains(&store.value));
            let direct =
                if is_all && !self.is_split && !self.tiling.blocks_rows { take(&mut kept_stores) } else { vec![] };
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
        let is_split = !is_inner && self.is_split;
        if is_inner || self.inner.is_empty() {
            let settled = self.settle(&operands, over);
            self.map(outside, settled);
        }
        if self.inner.is_empty() {
            self.end_launch_if_split(self.kept);
        }

        let keeps = self.keeps(&operands, later, outside | over, over, is_split);
        let states = self.group.exprs.states(reductions);
        let parts: AxisSet = self.parts.iter().filter(|_| is_split).map(|part| part.1).collect();
        let home = |stager: &mut Self, &value: &ExprId| {
            let dtype = stager.group.lossless_dtype(value);
            let access =
                if is_split { stager.temporary(outside | parts, dtype) } else { stager.scratch(outside, dtype) };
            Store { access, value }
        };
        let results = if direct.is_empty() { states.iter().map(|state| home(self, state)).collect() } else { direct };
        self.nest(outside, over, keeps.clone(), results.clone());
        self.remember(&keeps);
        if is_split {
            self.end_launch(self.kept | self.row);
            self.merge_parts(&results, parts);
        } else {
            self.remember(&results);
        }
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
            let mut operands: Operands =
                siblings.iter().map(|it| exprs.load(it.access.clone(), it.access.dtype)).collect();
            if let ([_, position], &[(axis, part)]) = (&mut operands[..], &self.parts[..])
                && exprs[*position].dtype == DType::I16
            {
                *position = positions::within_row(exprs, *position, part, self.tile[axis]);
            }
            let (reduction, dtype) = (Reduction { axes: parts, ..reduction }, exprs[operands[component]].dtype);
            let value = exprs.add(Kind::Reduce { reduction, component }, &operands, dtype);
            results.push(Store { access: self.temporary(self.kept, dtype), value });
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
            let crosses_launches = self.is_split && self.inner.is_empty();
            let access = if crosses_launches { self.temporary(outside, dtype) } else { self.scratch(outside, dtype) };
            Store { access, value }
        };
        values.into_iter().map(store).collect()
    }

    fn remember(&mut self, stores: &[Store]) {
        for store in stores {
            // A position that was widened stays wide.
            let dtype =
                Some(self.group.exprs[store.value].dtype).filter(|it| it.is_float()).unwrap_or(store.access.dtype);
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

    fn end_launch_if_split(&mut self, axes: AxisSet) {
        if self.is_split {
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
        let grid: Vec<_> =
            order.iter().map(|&axis| GridAxis { axis, tile: self.tile[axis], part: part(axis) }).collect();
        let count: usize = order.iter().map(|&axis| tiles(axis)).product();
        let parts: usize = self.parts.iter().map(|part| self.tile[part.1]).product();
        let is_merge = parts > 1 && axes == self.kept;
        let work = if is_merge { self.group.volume(axes) * parts * MERGE_WORK } else { self.work };
        let tiles_per_task = count.div_ceil(tasks_for(work));
        self.add_prefetches(&grid);
        self.transposed.clear();
        self.launches.push(Launch { grid, tiles_per_task, ..take(&mut self.launch) });
        // A merge follows each split pass. It has few positions to share out, so its tiles are narrow.
        if let Some(columns) = self.vector.axis.filter(|&axis| parts > 1 && self.kept.contains(axis)) {
            let widest = self.tiling.tile[columns];
            self.tile[columns] = if is_merge { widest } else { widest.min(MERGED_COLUMNS) };
        }
    }
}
