//! Turns passes into stages, with scratch for the states that go from one to the next.

use lanefold_graph::{Affine, DType};

use super::passes::{Method, Pass, Passes};
use super::pooling::Pooling;
use super::stage::{Dim, Part, Sweep, WindowStage};
use super::state::State;
use super::tiles::Tiling;
use crate::cpu::{Launch, Loop, Nest, Stage, Write, vector};
use crate::{Access, AxisSet, Combine, Cpu, ExprId, Kind, Memory, Reduction, Store};

/// The vectors in one trip of a nest, which hide the latency of a merge.
const UNROLL: usize = 4;

/// The stages so far.
pub(super) struct Stager<'a> {
    pub pooling: &'a mut Pooling,
    pub passes: &'a Passes,
    pub state: &'a State,
    pub tiling: &'a Tiling,
    pub cpu: &'a Cpu,
    /// The most elements in a vector.
    pub lanes: usize,
    /// Vectors in a trip, if that is forced.
    pub unroll: Option<usize>,
    /// The axes of the latest states, outermost first: source axes give way to their results pass by pass.
    pub axes: Vec<usize>,
    pub launch: Launch,
}

impl Stager<'_> {
    /// Adds every stage. The source and the epilogue have their own if they are to be `staged`.
    pub fn run(mut self, [stages_source, stages_epilogue]: [bool; 2]) -> Launch {
        for &dim in &self.pooling.dims {
            let is_padded = self.passes.along(dim.result).is_some_and(|pass| pass.method == Method::Widen);
            let region = WindowStage::Region { dim, length: self.tiling.tile[dim.source], is_padded };
            self.launch.stages.push(Stage::Window(region));
        }
        let mut states = self.state.source.clone();
        if stages_source {
            let homes = self.scratch();
            let nest = self.nest(stores(&homes, &states));
            self.launch.stages.push(Stage::Nest(nest));
            states = self.read(&homes);
        }
        for (number, pass) in self.passes.passes.iter().enumerate() {
            let is_last = number + 1 == self.passes.passes.len() && !stages_epilogue;
            let read = match pass.method {
                Method::Sweep => self.sweep(pass, self.tiling.blocks[number], states, is_last),
                Method::EachWindow => Some(self.each_window(pass.dim, &states)),
                Method::Widen => self.widen(pass, &states, is_last),
            };
            let Some(read) = read else { return self.launch };
            states = read;
        }
        let stores = self.state.finish(self.pooling, &states);
        let nest = self.nest(stores);
        self.launch.stages.push(Stage::Nest(nest));
        self.launch
    }

    /// Like the other passes, it returns the reads of the states that it leaves, unless it has made the group's stores.
    fn sweep(&mut self, pass: &Pass, block: usize, source: Vec<ExprId>, is_last: bool) -> Option<Vec<ExprId>> {
        let source_lanes = self.lanes(&source, &[], self.vector());
        pass.folded.iter().chain([&pass.dim]).for_each(|&dim| self.reduce_axis(dim));
        let homes = if is_last { self.layouts().0 } else { self.scratch() };
        let reduced = self.read(&homes);
        let stores = if is_last { self.state.finish(self.pooling, &reduced) } else { stores(&homes, &reduced) };
        let mut longest = self.tiling.tile[self.vector()];
        if self.vector() == pass.dim.result {
            longest = longest.max(self.tiling.tile[pass.dim.source]);
        }
        let lanes = source_lanes.min(self.lanes(&reduced, &stores, self.vector())).min(longest.next_power_of_two());
        self.launch.stages.push(Stage::Window(WindowStage::Sweep(Sweep {
            axes: self.axes.clone(),
            lanes,
            unroll: self.unroll.unwrap_or(1),
            dim: pass.dim,
            block,
            ladder: pass.ladder.clone(),
            folded: pass.folded.clone(),
            monoid: self.state.monoid.clone(),
            source,
            reduced: reduced.clone(),
            writes: stores.into_iter().map(write).collect(),
        })));
        (!is_last).then_some(reduced)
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
            loops.push(Loop::Each { axis: vector, lanes, unroll: self.unroll.unwrap_or(UNROLL) });
        } else {
            loops.extend(self.loops(&results).into_iter().skip(at + 1).chain([Loop::plain(dim.source)]));
        }
        let nest = Nest { loops, reduced_loops: 1, results, ..Nest::default() };
        self.launch.stages.push(Stage::Window(WindowStage::EachWindow { outer: self.axes[..at].to_vec(), dim, nest }));
        self.read(&homes)
    }

    /// `source` reads scratch, which has room for the padding.
    fn widen(&mut self, Pass { dim, ladder, .. }: &Pass, source: &[ExprId], is_last: bool) -> Option<Vec<ExprId>> {
        let exprs = &mut self.pooling.group.exprs;
        let elements: Vec<Access> = source.iter().filter_map(|&id| exprs.access(id).cloned()).collect();
        let identity: Vec<ExprId> = self.state.monoid.identity.iter().map(|&value| exprs.constant(value)).collect();
        let length = self.tiling.tile[dim.source];
        self.over(dim.source, Part::Before, stores(&elements, &identity));
        self.over(dim.source, Part::After(length), stores(&elements, &identity));
        // A rung reads only at and ahead of where it writes, so it can overwrite the one below.
        let rereads_elements = ladder.iter().skip(2).flat_map(|rung| &rung.taps).any(|tap| tap.0 == 0);
        let partials = if rereads_elements { self.scratch() } else { elements.clone() };
        let merged = |this: &mut Self, taps: &[(usize, usize)], along: usize, stride: usize| {
            let read = |&(rung, offset): &(usize, usize)| {
                let moved = |home: &Access| {
                    let (mut address, bytes) = (home.address.clone(), home.stride(dim.source));
                    address.offset += bytes * (offset * dim.channels) as i64;
                    address.add_term(dim.source, -bytes);
                    address.add_term(along, bytes * stride as i64);
                    Access { address, ..*home }
                };
                this.read(&if rung == 0 { &elements } else { &partials }.iter().map(moved).collect::<Vec<_>>())
            };
            let taps: Vec<Vec<ExprId>> = taps.iter().map(read).collect();
            taps[1..].iter().fold(taps[0].clone(), |a, b| this.state.merge(&mut this.pooling.group.exprs, &a, b))
        };
        let last = ladder.len() - 1;
        for rung in &ladder[1..last] {
            let states = merged(self, &rung.taps, dim.source, 1);
            self.over(dim.source, Part::Leading(length - (rung.reach - 1) * dim.channels), stores(&partials, &states));
        }
        let states = merged(self, &ladder[last].taps, dim.result, dim.windows.stride());
        self.reduce_axis(*dim);
        let homes = (!is_last).then(|| self.scratch());
        let stores = homes.as_ref().map_or_else(|| self.state.finish(self.pooling, &states), |it| stores(it, &states));
        let nest = self.nest(stores);
        self.launch.stages.push(Stage::Nest(nest));
        homes.map(|homes| self.read(&homes))
    }

    fn over(&mut self, axis: usize, part: Part, stores: Vec<Store>) {
        let nest = self.nest(stores);
        self.launch.stages.push(Stage::Window(WindowStage::Over { axis, part, nest }));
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
        vector::lanes(group, self.cpu, needed.into_iter(), stores.iter().map(|it| &it.access), axis).min(self.lanes)
    }

    /// The loops over the latest axes that suit `stores`.
    fn loops(&self, stores: &[Store]) -> Vec<Loop> {
        let axis = self.vector();
        let lanes = self.lanes(&[], stores, axis).min(self.tiling.tile[axis].next_power_of_two());
        let outer = self.axes[..self.axes.len() - 1].iter().map(|&axis| Loop::plain(axis));
        outer.chain([Loop::Each { axis, lanes, unroll: self.unroll.unwrap_or(UNROLL) }]).collect()
    }

    fn nest(&self, stores: Vec<Store>) -> Nest {
        Nest { loops: self.loops(&stores), writes: stores.into_iter().map(write).collect(), ..Nest::default() }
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

fn write(Store { access, value }: Store) -> Write {
    Write { access, value, streaming: false }
}
