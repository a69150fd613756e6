//! Puts a product's launches together, with the buffers for its panels and its sums.

use lanefold_graph::{Affine, DType, Reducer};

use super::epilogue::{Epilogue, MAX_UNROLLED_COST, substituted};
use super::tiles::Tiling;
use super::unbatch::Unbatching;
use super::{Correction, Form, Operand, Panel, Prefetch, Product, Scheduler, TASK_CYCLES};
use crate::cpu::{GridAxis, Launch, Loop, Nest, Stage, Write};
use crate::{
    Access, AxisSet, BUFFER_ALIGNMENT, Buffer, Buffers, Combine, Cpu, Group, Kind, Memory, Reduction, Role, Store,
};

/// A block of fewer steps ends before a line could arrive.
const LEAST_AWAITING_STEPS: usize = 32;
/// Vectors in one trip of a loop over sums.
const SUM_UNROLL: usize = 4;

/// A layout of `(axis, positions)`, innermost first, and its size.
pub(super) fn dense(axes: impl IntoIterator<Item = (usize, usize)>, mut bytes: usize) -> (Affine, usize) {
    let mut address = Affine::default();
    for (number, (axis, positions)) in axes.into_iter().enumerate() {
        address.add_term(axis, bytes as i64);
        bytes = bytes.saturating_mul(positions);
        if number == 0 && bytes > Cpu::LINE_BYTES {
            bytes = staggered(bytes);
        }
    }
    (address, bytes)
}

/// An odd number of lines that holds `bytes`, so that runs this far apart spread over the sets of a cache.
pub(super) fn staggered(bytes: usize) -> usize {
    (bytes.div_ceil(Cpu::LINE_BYTES) | 1) * Cpu::LINE_BYTES
}

/// Takes the next `bytes` of the scratch of `launch`.
pub(super) fn scratch(launch: &mut Launch, dtype: DType, (mut address, bytes): (Affine, usize)) -> Access {
    address.offset = launch.scratch_bytes as i64;
    launch.scratch_bytes = launch.scratch_bytes.saturating_add(bytes.next_multiple_of(BUFFER_ALIGNMENT));
    Access { memory: Memory::Scratch, dtype, address }
}

struct Stager<'a> {
    scheduler: Scheduler<'a>,
    tiling: &'a Tiling,
    /// The scheduler's group, with the axes and expressions that the stages add.
    group: Group,
    /// The kept axes from the outermost, which ends with the one that vectors of sums run along.
    kept: Vec<usize>,
}

/// The launches, and the group that they refer to.
pub(super) fn build(scheduler: Scheduler<'_>, tiling: &Tiling, buffers: &mut Buffers) -> (Group, Vec<Launch>) {
    let (group, vector) = (scheduler.group.clone(), scheduler.kernel.result_axis);
    let kept = (group.axes_of(Role::Kept) - AxisSet::of(vector)).iter().chain([vector]).collect();
    let mut stager = Stager { scheduler, tiling, group, kept };
    let launches = stager.launches(buffers);
    (stager.group, launches)
}

impl Stager<'_> {
    fn launches(&mut self, buffers: &mut Buffers) -> Vec<Launch> {
        let (Scheduler { axes, epilogue, .. }, tiling) = (self.scheduler, self.tiling);
        let mut parts = Vec::new();
        for &axis in &axes.depth {
            if let count @ 2.. = tiling.count(&self.group, AxisSet::of(axis)) {
                parts.push((axis, self.group.add_axis(count, Role::Part)));
            }
        }
        let mut launch = self.launch(&parts, self.scheduler.cycles());
        if let Some(Unbatching { launch: start, .. }) = self.scheduler.unbatching {
            (launch.stages, launch.scratch_bytes) = (start.stages.clone(), start.scratch_bytes);
        }
        if epilogue.fits_registers && parts.is_empty() {
            let running = tiling.has_blocks(axes).then(|| self.sums(&mut launch));
            self.multiply(&mut launch, running, epilogue.stores.clone());
            return vec![launch];
        }
        if parts.is_empty() {
            let sums = self.sums(&mut launch);
            self.multiply_into(&mut launch, sums.clone());
            self.finish(&mut launch, sums);
            return vec![launch];
        }

        let dtype = self.scheduler.kernel.arithmetic.accumulator;
        let parts: AxisSet = parts.iter().map(|part| part.1).collect();
        let order = self.kept.iter().rev().copied().chain(parts.iter());
        let (address, bytes) = dense(order.map(|axis| (axis, self.group.axes[axis].extent)), dtype.bytes());
        let partials = Access { memory: Memory::Global(buffers.push(Buffer::Temporary(bytes))), dtype, address };
        self.multiply_into(&mut launch, partials.clone());

        let vectors = self.group.volume(self.kept.iter().copied().collect()) / self.scheduler.kernel.lanes;
        let mut merge = self.launch(&[], (vectors * (2 * self.group.volume(parts) + epilogue.cost)) as f64);
        let sums = self.sums(&mut merge);
        let partial = self.group.exprs.load(partials, dtype);
        let reduction = Reduction { combine: Combine::Merge(Reducer::Sum), axes: parts };
        let value = self.group.exprs.add(Kind::Reduce { reduction, component: 0 }, &[partial], dtype);
        merge.stages.push(Stage::Nest(Nest {
            loops: self
                .kept_loops(self.scheduler.kernel.lanes, SUM_UNROLL)
                .chain(parts.iter().map(Loop::plain))
                .collect(),
            reduced_loops: parts.iter().count(),
            results: vec![Store { access: sums.clone(), value }],
            ..Nest::default()
        }));
        self.finish(&mut merge, sums);
        vec![launch, merge]
    }

    /// A launch, as yet without stages, over the tiles of the result and each of `parts`.
    fn launch(&self, parts: &[(usize, usize)], cycles: f64) -> Launch {
        let [rows, columns] = self.scheduler.kernel.sides.each_ref().map(|side| side.axis);
        let outer = self.kept.iter().filter(|&&axis| axis != rows && axis != columns).map(|&axis| (axis, None));
        let order =
            outer.chain(parts.iter().map(|&(axis, part)| (axis, Some(part)))).chain([(rows, None), (columns, None)]);
        let grid: Vec<GridAxis> = (order.filter(|&(axis, _)| self.tiling.tile[axis] < self.group.axes[axis].extent))
            .map(|(axis, part)| GridAxis { axis, tile: self.tiling.tile[axis], part })
            .collect();
        let tiles = self.tiling.count(&self.group, grid.iter().map(|it| it.axis).collect());
        let tiles_per_task = tiles.div_ceil(((cycles / TASK_CYCLES) as usize).max(1));
        let triangle = self.scheduler.is_symmetric.then_some([rows, columns]);
        Launch { grid, triangle, tiles_per_task, ..Launch::default() }
    }

    /// Scratch for the sums of one tile.
    fn sums(&self, launch: &mut Launch) -> Access {
        let dtype = self.scheduler.kernel.arithmetic.accumulator;
        scratch(launch, dtype, dense(self.kept.iter().rev().map(|&axis| (axis, self.tiling.tile[axis])), dtype.bytes()))
    }

    fn kept_loops(&self, lanes: usize, unroll: usize) -> impl Iterator<Item = Loop> {
        self.kept.iter().map(move |&axis| match axis == self.scheduler.kernel.result_axis {
            true => Loop::Each { axis, lanes: lanes.min(self.tiling.tile[axis].next_power_of_two()), unroll },
            false => Loop::plain(axis),
        })
    }

    /// Adds the stage that makes the group's stores from `sums`.
    fn finish(&mut self, launch: &mut Launch, sums: Access) {
        let Epilogue { sum, ref stores, lanes, cost, .. } = *self.scheduler.epilogue;
        let dtype = self.group.exprs[sum].dtype;
        let loaded = self.group.exprs.load(sums, dtype);
        let writes = substituted(&mut self.group, stores, sum, loaded).into_iter();
        launch.stages.push(Stage::Nest(Nest {
            loops: self.kept_loops(lanes, if cost > MAX_UNROLLED_COST { SUM_UNROLL / 2 } else { SUM_UNROLL }).collect(),
            writes: writes.map(|Store { access, value }| Write { access, value, streaming: false }).collect(),
            ..Nest::default()
        }));
    }

    /// Adds the stage that multiplies, and leaves the sums in `sums`.
    fn multiply_into(&self, launch: &mut Launch, sums: Access) {
        let running = self.tiling.has_blocks(self.scheduler.axes).then(|| sums.clone());
        self.multiply(launch, running, vec![Store { access: sums, value: self.scheduler.epilogue.sum }]);
    }

    /// Adds the stage that multiplies, adds its blocks up in `running`, and makes `stores`.
    fn multiply(&self, launch: &mut Launch, running: Option<Access>, stores: Vec<Store>) {
        let (Scheduler { axes, kernel, .. }, tiling) = (self.scheduler, self.tiling);
        let [rows, columns] = [0, 1].map(|role| self.operand(launch, role));

        let correction = kernel.arithmetic.flips_rows.then(|| {
            let (dtype, positions) = (kernel.arithmetic.accumulator, columns.block.next_multiple_of(columns.width));
            let layout = dense([(columns.axis, positions)], dtype.bytes() * kernel.lanes / columns.width);
            if kernel.is_packed[1] { Correction::Stored(scratch(launch, dtype, layout)) } else { Correction::ExtraRow }
        });
        launch.stages.push(Stage::Product(Box::new(Product {
            batch: self.scheduler.restarting_axes().iter().collect(),
            outer_rows: self.scheduler.outer_axes(0).iter().collect(),
            depth: axes.depth.iter().map(|&axis| (axis, tiling.block[axis])).collect(),
            rows,
            columns,
            form: kernel.form,
            lanes: kernel.lanes,
            word: kernel.arithmetic.word(),
            step: kernel.step(),
            unroll: kernel.unroll,
            pairs_steps: kernel.pairs_steps(axes.stepped()),
            copies: kernel.copies,
            correction,
            sum: self.scheduler.epilogue.sum,
            result_axis: kernel.result_axis,
            awaited: self.awaited(running.as_ref(), &stores),
            running: running.map(|access| Store { access, value: self.scheduler.epilogue.sum }),
            stores,
        })));
    }

    /// The reads of `running` and of `stores` that would miss the cache, where a block is long enough to hide that.
    fn awaited(&self, running: Option<&Access>, stores: &[Store]) -> Vec<Access> {
        let (exprs, kernel) = (&self.group.exprs, self.scheduler.kernel);
        if kernel.form == Form::Inner
            || self.tiling.block[self.scheduler.axes.stepped()] / kernel.step() < LEAST_AWAITING_STEPS
        {
            return Vec::new();
        }
        let needed = exprs.needed(stores.iter().map(|store| store.value), |id| id == self.scheduler.epilogue.sum);
        let loads = needed.into_iter().filter(|&id| exprs[id].operands.is_empty()).filter_map(|id| exprs.access(id));
        let is_far = |load: &&Access| self.group.bytes(load) > self.scheduler.cpu.l2_bytes / 2;
        let awaited = loads.chain(running).filter(is_far);
        awaited.filter(|load| load.contiguous_axis() == Some(kernel.result_axis)).cloned().collect()
    }

    fn operand(&self, launch: &mut Launch, role: usize) -> Operand {
        let (Scheduler { axes, kernel, .. }, tiling) = (self.scheduler, self.tiling);
        let (side, is_packed) = (&kernel.sides[role], kernel.is_packed[role]);
        let block = tiling.block[side.axis].min(tiling.tile[side.axis]);
        let is_broadcast = role == 0 && kernel.form == Form::Outer && !is_packed;
        let prefetch = side.source.clone().filter(|_| tiling.prefetches[role]).map(|source| {
            let positions = if role == 0 { block } else { tiling.tile[side.axis] };
            let batch = axes.batch.iter().next_back().filter(|_| positions == self.group.axes[side.axis].extent);
            let next = batch.map_or(source.stride(side.axis) * positions as i64, |axis| source.stride(axis));
            Prefetch { source, next }
        });
        Operand {
            value: side.value,
            dtype: side.dtype,
            axis: side.axis,
            block,
            registers: kernel.registers[role],
            width: kernel.width(role),
            read_axis: if is_broadcast { axes.stepped() } else { side.read_axis },
            read_lanes: side.read_lanes,
            panel: is_packed.then(|| self.panel(launch, role, block)),
            prefetch,
        }
    }

    /// A panel of strips, each one vector wide and as long as the block of depth.
    fn panel(&self, launch: &mut Launch, role: usize, positions: usize) -> Panel {
        let Scheduler { axes, kernel, cpu, .. } = self.scheduler;
        let (side, depth) = (&kernel.sides[role], axes.stepped());
        let (axis, lanes) = kernel.panel_vector(role, axes, cpu);
        let (width, words) = if axis == depth { (1, lanes) } else { (lanes, 1) };
        let padded = |axis: usize| {
            self.tiling.block[axis].next_multiple_of(if axis == depth { words * kernel.arithmetic.word() } else { 1 })
        };
        let order = axes.depth.iter().rev().map(|&axis| (axis, padded(axis)));
        let (mut address, strip) = dense(order, width * side.dtype.bytes());
        let strip = staggered(strip);
        address.add_term(side.axis, (strip / width) as i64);
        Panel { access: scratch(launch, side.dtype, (address, strip * positions.div_ceil(width))), axis, lanes }
    }
}
