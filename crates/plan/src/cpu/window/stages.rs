//! Turns passes into stages, with scratch for the states that go from one to the next.

use lanefold_graph::{Affine, DType, Reducer, ScalarOp};

use super::Vectors;
use super::passes::{Method, Pass, Passes, Swept};
use super::pooling::Pooling;
use super::stage::{Dim, Scan, Sweep, WindowStage};
use super::state::State;
use super::tiles::Tiling;
use crate::cpu::streaming::is_streamed;
use crate::cpu::{Launch, Loop, Nest, Stage, Write, vector};
use crate::{Access, AxisSet, Buffers, Combine, Cpu, ExprId, Kind, Memory, Reduction, Store};

/// The vectors in one trip of a nest, which hide the latency of a merge.
const UNROLL: usize = 4;
/// How far ahead a stream is prefetched.
const PREFETCH_BYTES: usize = 4096;
/// The most lines that may be partly written by streaming stores at once.
const STREAMS: usize = 4;

/// The stages so far.
struct Stager<'a> {
    pooling: &'a mut Pooling,
    passes: &'a Passes,
    tiling: &'a Tiling,
    vectors: Vectors,
    cpu: &'a Cpu,
    buffers: &'a Buffers,
    state: State,
    /// The axes of the latest states, outermost first: source axes give way to their results pass by pass.
    axes: Vec<usize>,
    launch: Launch,
}

pub(super) fn build(
    pooling: &mut Pooling,
    passes: &Passes,
    tiling: &Tiling,
    vectors: Vectors,
    cpu: &Cpu,
    buffers: &Buffers,
) -> Launch {
    let state = State::new(pooling, passes.passes.iter().any(Pass::merges_often));
    let axes = passes.order.iter().map(|&axis| pooling.source_axis(axis)).collect();
    let launch = Launch { grid: tiling.grid.clone(), tiles_per_task: tiling.tiles_per_task, ..Launch::default() };
    Stager { pooling, passes, tiling, vectors, cpu, buffers, state, axes, launch }.run()
}

impl Stager<'_> {
    fn run(mut self) -> Launch {
        for &dim in &self.pooling.dims {
            let periods = self.passes.along(dim.result).and_then(Pass::periods);
            let region = WindowStage::Region { dim, length: self.tiling.tile[dim.source] };
            self.launch.stages.push(Stage::Window(periods.map_or(region, WindowStage::PaddedRegion)));
        }
        let mut states = self.state.source.clone();
        if self.passes.stages_source {
            let homes = self.scratch();
            let nest = Nest { prefetches: self.prefetches(&states, None), ..self.nest(stores(&homes, &states)) };
            self.launch.stages.push(Stage::Nest(nest));
            states = self.read(&homes);
        }
        for (number, pass) in self.passes.passes.iter().enumerate() {
            let is_last = number + 1 == self.passes.passes.len() && !self.passes.stages_epilogue;
            let block = self.tiling.blocks[number];
            states = match pass.method {
                Method::Sweep => self.sweep(pass, &pass.swept, block, states, None, is_last),
                Method::EachWindow => self.each_window(pass.dim, &states),
                Method::Scan => self.scan(pass, block, &states, is_last),
            };
            if is_last {
                return self.launch;
            }
        }
        let stores = self.state.finish(self.pooling, &states);
        let nest = self.nest(stores);
        self.launch.stages.push(Stage::Nest(nest));
        self.launch
    }

    /// Like the other passes, it returns the reads of the states that it leaves. The `rest` of each window is merged
    /// in, and if it `is_last` it makes the group's stores.
    fn sweep(
        &mut self,
        pass: &Pass,
        swept: &Swept,
        [block, rows]: [usize; 2],
        source: Vec<ExprId>,
        rest: Option<ExprId>,
        is_last: bool,
    ) -> Vec<ExprId> {
        let source_lanes = self.lanes(&source, &[], self.vector());
        let is_along = self.vector() == pass.dim.source;
        let prefetches = self.prefetches(&source, (!is_along).then_some((pass.dim, block)));
        pass.folded.iter().chain([&pass.dim]).for_each(|&dim| self.reduce_axis(dim));
        let homes = if is_last { self.layouts().0 } else { self.scratch() };
        let reduced = self.read(&homes);
        let op = if self.state.monoid.reducer == Reducer::Sum { ScalarOp::Add } else { ScalarOp::Mul };
        let merged = rest.map(|rest| vec![self.pooling.group.exprs.map(op, &[reduced[0], rest], homes[0].dtype)]);
        let whole = merged.as_ref().unwrap_or(&reduced);
        let stores = if is_last { self.state.finish(self.pooling, whole) } else { stores(&homes, whole) };
        let (vector, tile) = (self.vector(), &self.tiling.tile);
        let longest = if is_along { tile[vector].max(tile[pass.dim.source]) } else { tile[vector] };
        let lanes = source_lanes.min(self.lanes(&reduced, &stores, vector)).min(longest.next_power_of_two());
        // Streamed lines have to be finished soon, so a block may be only a few runs of whole vectors.
        let can_stream = match is_along {
            true => (block * pass.dim.channels).is_multiple_of(lanes) || block == pass.dim.windows.results,
            false => block <= STREAMS,
        };
        let can_stream = can_stream && rows == 1 && self.pooling.outgrows(self.cpu);
        let write = |Store { access, value }| {
            let vectors = [vector, lanes, tile[vector]];
            let streaming = can_stream && is_streamed(&self.pooling.group, self.buffers, self.cpu, &access, vectors);
            Write { access, value, streaming }
        };
        let writes = stores.into_iter().map(write).collect();
        // Rows of scratch are whole vectors long, but one that is to be scanned may start anywhere in its row.
        let is_scanned = |pass: &Pass| pass.dim.source == vector && pass.method == Method::Scan;
        let writes_whole_vectors = !is_last && !is_along && !self.passes.passes.iter().any(is_scanned);
        self.launch.stages.push(Stage::Window(WindowStage::Sweep(Sweep {
            axes: self.axes.clone(),
            lanes,
            unroll: self.vectors.unroll.unwrap_or(1),
            dim: Dim { windows: swept.windows, ..pass.dim },
            block,
            rows,
            prefetches,
            ladder: swept.ladder.clone(),
            folded: pass.folded.clone(),
            monoid: self.state.monoid.clone(),
            source,
            reduced: reduced.clone(),
            writes,
            writes_whole_vectors,
        })));
        reduced
    }

    fn each_window(&mut self, dim: Dim, source: &[ExprId]) -> Vec<ExprId> {
        let (vector, exprs) = (self.vector(), &mut self.pooling.group.exprs);
        let reduction = Reduction { combine: Combine::Merge(self.state.monoid.reducer), axes: AxisSet::of(dim.source) };
        let component = |component: usize| {
            let dtype = exprs[source[component]].dtype;
            exprs.add(Kind::Reduce { reduction: reduction.clone(), component }, source, dtype)
        };
        let reduced: Vec<ExprId> = (0..source.len()).map(component).collect();
        let at = self.axes.iter().position(|&axis| axis == dim.source).expect("each axis is reduced once");
        self.reduce_axis(dim);
        let homes = self.scratch();
        let results = stores(&homes, &reduced);
        let mut loops = Vec::new();
        if vector == dim.source {
            let lanes = self.lanes(&reduced, &[], vector).min(dim.windows.size().next_power_of_two());
            loops.push(Loop::Each { axis: vector, lanes, unroll: self.vectors.unroll.unwrap_or(UNROLL) });
        } else {
            loops.extend(self.loops(&results).into_iter().skip(at + 1).chain([Loop::plain(dim.source)]));
        }
        let nest = Nest { loops, reduced_loops: 1, results, ..Nest::default() };
        self.launch.stages.push(Stage::Window(WindowStage::EachWindow { outer: self.axes[..at].to_vec(), dim, nest }));
        self.read(&homes)
    }

    /// `source` reads scratch, which has room for the padding.
    fn scan(&mut self, pass: &Pass, block: [usize; 2], source: &[ExprId], is_last: bool) -> Vec<ExprId> {
        let (dim, periods) = (pass.dim, pass.periods().expect("the pass is a scan"));
        let exprs = &mut self.pooling.group.exprs;
        let elements: Vec<Access> = source.iter().filter_map(|&id| exprs.access(id).cloned()).collect();
        let identity: Vec<ExprId> = self.state.monoid.identity.iter().map(|&value| exprs.constant(value)).collect();
        if dim.windows.interior().len() < dim.windows.results {
            let nest = self.nest(stores(&elements, &identity));
            self.launch.stages.push(Stage::Window(WindowStage::Fill(periods, nest)));
        }
        let (windows, axes) = (self.scratch(), self.axes.clone());
        let row =
            if self.vector() == dim.source { periods.step * dim.channels } else { self.tiling.tile[self.vector()] };
        self.launch.stages.push(Stage::Window(WindowStage::Scan(Scan {
            axes: axes.clone(),
            lanes: self.vectors.lanes.min(row.next_power_of_two()),
            unroll: self.vectors.unroll.unwrap_or(UNROLL).min(UNROLL / elements.len()),
            periods,
            monoid: self.state.monoid.clone(),
            elements: elements.clone(),
            windows: windows.clone(),
        })));
        // The sweeps count positions from the start of the padding.
        let read_from = |this: &mut Self, homes: &[Access], offset: usize| {
            let positions = offset as i64 + dim.windows.edges()[0].offset;
            let moved = |home: &Access| moved(home, home.stride(dim.source) * positions * dim.channels as i64);
            this.read(&homes.iter().map(moved).collect::<Vec<_>>())
        };
        let rest = pass.rest.as_ref().map(|rest| {
            let source = read_from(self, &elements, periods.length());
            let reduced = self.sweep(pass, rest, block, source, None, false);
            self.axes = axes;
            reduced[0]
        });
        let source = read_from(self, &windows, 0);
        self.sweep(pass, &pass.swept, block, source, rest, is_last)
    }

    /// What to prefetch while `values` are computed over the latest axes, if they read memory in long runs. It lies
    /// beyond any `block` of results that is computed all at once.
    fn prefetches(&self, values: &[ExprId], block: Option<(Dim, usize)>) -> Vec<Access> {
        let (group, vector) = (&self.pooling.group, self.vector());
        let is_stream = |access: &&Access| {
            let (bytes, run) = (access.dtype.bytes(), self.tiling.tile[vector]);
            access.buffer().is_some()
                && access.stride(vector) == bytes as i64
                && (run == group.axes[vector].extent || run * bytes > 2 * PREFETCH_BYTES)
                && group.bytes(access) > self.cpu.l3_bytes / 4
        };
        let needed = group.exprs.needed(values.iter().copied(), |_| false).into_iter();
        let reads = needed.filter(|&id| group.exprs[id].operands.is_empty()).filter_map(|id| group.exprs.access(id));
        let streams = reads.filter(is_stream).filter(|_| self.pooling.outgrows(self.cpu));
        let ahead = |access: &Access| {
            let advance =
                |(dim, block): (Dim, usize)| access.stride(dim.source) * (block * dim.windows.stride()) as i64;
            let advance = block.map(advance).filter(|&bytes| bytes <= self.cpu.l2_bytes as i64 / 8);
            moved(access, advance.unwrap_or(0).max(PREFETCH_BYTES as i64))
        };
        streams.map(ahead).collect()
    }

    fn vector(&self) -> usize {
        self.axes[self.axes.len() - 1]
    }

    fn reduce_axis(&mut self, dim: Dim) {
        self.axes.iter_mut().filter(|axis| **axis == dim.source).for_each(|axis| *axis = dim.result);
    }

    /// The most lanes along `axis` that `values` and `stores` allow.
    fn lanes(&self, values: &[ExprId], stores: &[Store], axis: usize) -> usize {
        let group = &self.pooling.group;
        let needed = group.exprs.needed(values.iter().copied().chain(stores.iter().map(|it| it.value)), |_| false);
        vector::lanes(group, self.cpu, needed.into_iter(), stores.iter().map(|it| &it.access), axis)
            .min(self.vectors.lanes)
    }

    /// The loops over the latest axes that suit `stores`.
    fn loops(&self, stores: &[Store]) -> Vec<Loop> {
        let axis = self.vector();
        let lanes = self.lanes(&[], stores, axis).min(self.tiling.tile[axis].next_power_of_two());
        let outer = self.axes[..self.axes.len() - 1].iter().map(|&axis| Loop::plain(axis));
        outer.chain([Loop::Each { axis, lanes, unroll: self.vectors.unroll.unwrap_or(UNROLL) }]).collect()
    }

    fn nest(&self, stores: Vec<Store>) -> Nest {
        let loops = self.loops(&stores);
        let writes =
            stores.into_iter().map(|Store { access, value }| Write { access, value, streaming: false }).collect();
        Nest { loops, writes, spare_registers: self.cpu.vector_registers / 2, ..Nest::default() }
    }

    fn read(&mut self, homes: &[Access]) -> Vec<ExprId> {
        homes.iter().map(|home| self.pooling.group.exprs.load(home.clone(), home.dtype)).collect()
    }

    /// Places for the components of states over the latest axes, and the end of the scratch that they would take.
    fn layouts(&self) -> (Vec<Access>, usize) {
        let mut end = self.launch.scratch_bytes;
        let layout = |dtype: DType| {
            let (mut address, mut bytes) = (Affine::constant(end as i64), dtype.bytes());
            for &axis in self.axes.iter().rev() {
                address.add_term(axis, bytes as i64);
                bytes = bytes.saturating_mul(self.tiling.tile[axis]);
                // Rows are an odd number of lines apart, so that they spread over the cache's sets.
                let unit = bytes.next_power_of_two().min(self.cpu.vector_bits / 8);
                bytes = bytes.next_multiple_of(unit);
                bytes += if bytes.is_multiple_of(8 * Cpu::LINE_BYTES) { Cpu::LINE_BYTES } else { 0 };
            }
            // A sweep may read one vector past the end.
            end = end.saturating_add((bytes.div_ceil(Cpu::LINE_BYTES) + 1) * Cpu::LINE_BYTES);
            Access { memory: Memory::Scratch, dtype, address }
        };
        (self.state.monoid.identity.iter().map(|value| value.dtype).map(layout).collect(), end)
    }

    fn scratch(&mut self) -> Vec<Access> {
        let homes;
        (homes, self.launch.scratch_bytes) = self.layouts();
        homes
    }
}

fn stores(homes: &[Access], values: &[ExprId]) -> Vec<Store> {
    homes.iter().zip(values).map(|(home, &value)| Store { access: home.clone(), value }).collect()
}

fn moved(access: &Access, bytes: i64) -> Access {
    let mut moved = access.clone();
    moved.address.offset += bytes;
    moved
}
