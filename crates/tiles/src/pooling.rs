//! A window reduction as a tile array sees it.
//!
//! Source and result are tables with a row, or *stick*, for each position of the batch and the image, and a column for
//! each channel. Windows are placed in the *padded* source, so that a run of result sticks needs one run of padded
//! sticks: its halo. Once a core holds that, each window is a plain reduction over its taps.

use std::ops::Range;

use lanefold_graph::{Affine, DType, Graph, Op, Reducer, Scalar, ScalarOp, WindowSpan};
use lanefold_plan::{
    Access, Anchor, Axis, AxisSet, Buffer, Buffers, Combine, ExprId, Exprs, Group, Kind, Memory, Operands, Reduction,
    Role, Store, WindowDim, Windows,
};
use rustc_hash::FxHashMap;

use crate::boxes::{Extents, dense};
use crate::memory::Local;
use crate::nest::Nest;

/// Positions lie this far below zero, so that an element wins its tie with padding and with the identity.
const POSITION_BIAS: i64 = 1 << 62;
const NO_WINDOW: WindowSpan = WindowSpan::Sliding { size: 1, stride: 1, dilation: 1, padding: 0 };

/// An axis along which sticks are counted.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    /// The group's axis for the result.
    pub result: usize,
    /// Its axis for the source, which is the same if there is no window.
    pub source: usize,
    pub windows: Windows,
    /// The padding before the source.
    pub before: usize,
    /// The extent of the padded source.
    pub padded: usize,
    /// Padded sticks between neighbours.
    pub pitch: usize,
}

impl Position {
    /// Where in the padded source the window of `result` starts.
    fn start(&self, result: usize) -> usize {
        (self.windows.edges()[0].at(result) + self.before as i64) as usize
    }

    pub fn is_adaptive(&self) -> bool {
        self.windows.span == WindowSpan::Adaptive
    }

    /// Whether neighbouring windows may start at one place, so that the next row of results goes back in the source.
    fn repeats(&self) -> bool {
        self.is_adaptive() && self.windows.results > self.windows.sources
    }
}

/// A group that is built round a window.
#[derive(Clone, Debug)]
pub struct Pooling {
    pub group: Group,
    pub reducer: Reducer,
    /// Outermost first.
    pub positions: Vec<Position>,
    /// The axis of channels.
    pub channel: usize,
    /// The type of the source in a core's memory.
    pub dtype: DType,
    /// Whether transfers can bring the source in as it is, with no arithmetic.
    pub is_copied: bool,
    window: ExprId,
    dims: Vec<WindowDim>,
}

impl Pooling {
    /// The pooling of `group`, which is anchored on a window of `graph`.
    pub fn new(mut group: Group, graph: &Graph) -> Self {
        separate_channels(&mut group, graph);
        let (window, reducer, dims) = window_of(&group);
        let passing = passing_axes(&group, &dims);
        let channel = passing.iter().next_back().expect("there is an axis of channels");
        let position = |result: usize| {
            let (dim, extent) = (dims.iter().find(|dim| dim.result == result), group.axes[result].extent);
            let plain = Windows { span: NO_WINDOW, sources: extent, results: extent };
            let windows = dim.map_or(plain, |&dim| Windows::of(&group, dim));
            let reached = windows.region(0..extent);
            let before = reached.start.unsigned_abs() as usize;
            let padded = (windows.sources + 2 * before).max((reached.end - reached.start) as usize);
            Position { result, source: dim.map_or(result, |dim| dim.source), windows, before, padded, pitch: 1 }
        };
        let mut windowed = dims.clone();
        windowed.sort_by_key(|dim| dim.source);
        let order = (passing - AxisSet::of(channel)).iter().chain(windowed.iter().map(|dim| dim.result));
        let mut positions: Vec<Position> = order.map(position).collect();
        for at in (1..positions.len()).rev() {
            positions[at - 1].pitch = positions[at].pitch.saturating_mul(positions[at].padded);
        }

        let (exprs, source) = (&group.exprs, group.exprs[window].operands[0]);
        let is_copied = exprs.needed([source], |_| false).into_iter().all(|id| match &exprs[id].kind {
            Kind::Load(access) => access.dtype == exprs[source].dtype && exprs[id].operands.is_empty(),
            kind => matches!(kind, Kind::Const(_) | Kind::Cut { .. }),
        });
        let dtype = if is_copied { exprs[source].dtype } else { exprs[source].dtype.compute() };
        Self { group, reducer, positions, channel, dtype, is_copied, window, dims }
    }

    pub fn channels(&self) -> usize {
        self.group.axes[self.channel].extent
    }

    /// The type of the source in a core's memory, and then that of each result.
    pub fn dtypes(&self) -> impl Iterator<Item = DType> {
        std::iter::once(self.dtype).chain(self.group.stores.iter().map(|store| store.access.dtype))
    }

    /// A count along each position.
    pub fn grid(&self, count: impl Fn(&Position) -> usize) -> Extents {
        self.positions.iter().map(count).collect()
    }

    pub fn result_sticks(&self) -> usize {
        self.positions.iter().map(|it| it.windows.results).product()
    }

    pub fn source_sticks(&self) -> usize {
        self.positions.iter().map(|it| it.windows.sources).product()
    }

    pub fn padded_sticks(&self) -> usize {
        self.positions[0].pitch.saturating_mul(self.positions[0].padded)
    }

    /// The most elements in a window.
    pub fn taps(&self) -> usize {
        self.positions.iter().fold(1, |taps, it| taps.saturating_mul(it.windows.size()))
    }

    /// The padded stick at which the window of `result` starts.
    fn start(&self, mut result: usize) -> usize {
        self.positions.iter().rev().fold(0, |start, it| {
            let along = result % it.windows.results;
            result /= it.windows.results;
            start + it.start(along) * it.pitch
        })
    }

    /// The padded sticks from the start of a window to its end.
    fn reach(&self) -> usize {
        1 + self.positions.iter().map(|it| (it.windows.reach() - 1) * it.pitch).sum::<usize>()
    }

    /// The padded sticks that a run of `results`, which is not empty, needs.
    pub fn halo(&self, results: &Range<usize>) -> Range<usize> {
        let (mut first, mut last, mut row) = (self.start(results.start), self.start(results.end - 1), 1);
        for it in self.positions.iter().rev() {
            // The extremes are then at the ends of the rows that the run passes between.
            let (next, latest) = ((results.start / row + 1) * row, (results.end - 1) / row * row);
            if it.repeats() && next < results.end {
                (first, last) = (first.min(self.start(next)), last.max(self.start(latest - 1)));
            }
            row *= it.windows.results;
        }
        first..(last + self.reach()).min(self.padded_sticks())
    }

    /// A bound on the halo of any run of this many results, found without visiting them.
    pub fn longest_halo(&self, results: usize) -> usize {
        // Each step to the next result carries up to some axis, and moves the window by that axis's jump.
        let (mut length, mut inner_results, mut rewind, mut inner_jump) = (self.reach() as i128, 1, 0, 0);
        let mut going_back = 0;
        for it in self.positions.iter().rev() {
            if it.repeats() && results > 1 {
                going_back = self.reach() as i128 + rewind;
            }
            let jump = (it.windows.stride() * it.pitch) as i128 - rewind;
            let steps = results - 1;
            let carries = if jump > inner_jump { steps.div_ceil(inner_results) } else { steps / inner_results };
            length += carries as i128 * (jump - inner_jump);
            rewind += (it.start(it.windows.results - 1) * it.pitch) as i128;
            (inner_results, inner_jump) = (inner_results * it.windows.results, jump);
        }
        length.max(going_back).min(self.padded_sticks() as i128) as usize
    }

    /// The source sticks among the `padded` ones.
    pub fn sources_within(&self, padded: &Range<usize>) -> Range<usize> {
        let sources_before = |mut stick: usize| {
            let (mut count, mut is_inside) = (0, true);
            for it in &self.positions {
                let along = stick / it.pitch;
                let passed = if is_inside { along.saturating_sub(it.before).min(it.windows.sources) } else { 0 };
                count = count * it.windows.sources + passed;
                is_inside &= (it.before..it.before + it.windows.sources).contains(&along);
                stick %= it.pitch;
            }
            count
        };
        sources_before(padded.start)..sources_before(padded.end)
    }

    /// The address of each element of a table of sticks along `axis` of each position, which lie `pitch` bytes apart.
    fn table(&self, axis: impl Fn(&Position) -> usize, pitch: usize, dtype: DType) -> Affine {
        let extents: Extents = self.group.axes.iter().map(|axis| axis.extent).collect();
        let mut address = dense(self.positions.iter().rev().map(axis), &extents, pitch);
        address.add_term(self.channel, dtype.bytes() as i64);
        address
    }

    /// The nest that makes the source in the input shard, and the one that reduces the halo into the output shards.
    /// `pitches` has the bytes of a source stick, and then those of each result's. The nests' stand-ins for these
    /// buffers are added to `buffers`.
    pub fn nests(&self, pitches: &[usize], buffers: &mut Buffers) -> [Nest; 2] {
        let mut residents = Vec::new();
        let mut resident = |local: Local, dtype: DType, address: Affine| {
            residents.push((buffers.push(Buffer::Temporary(0)), local));
            Access { memory: Memory::Global(residents[residents.len() - 1].0), dtype, address }
        };
        let source = self.group.exprs[self.window].operands[0];
        let shard = resident(Local::InputShard, self.dtype, self.table(|it| it.source, pitches[0], self.dtype));
        let mut producer = Group { stores: vec![Store { access: shard, value: source }], ..self.group.clone() };
        let mut reducer = Group { anchor: Anchor::Rows, ..self.group.clone() };
        producer.anchor = Anchor::None;
        for dim in &self.dims {
            (producer.axes[dim.result].extent, producer.axes[dim.source].role) = (1, Role::Kept);
            let windows = Windows::of(&self.group, *dim);
            let extent = if dim.span == WindowSpan::Adaptive { windows.sources } else { windows.size() };
            reducer.axes[dim.source] = Axis { extent, role: Role::Row };
        }

        let mut address = Affine::stepped(self.channel, self.dtype.bytes() as i64, 0);
        self.positions.iter().for_each(|it| address.add_scaled(&tap(it), (it.pitch * pitches[0]) as i64));
        let element = reducer.exprs.load(resident(Local::Halo, self.dtype, address), self.group.exprs[source].dtype);
        let reduced = self.reduction(&mut reducer.exprs, element);
        for (number, store) in reducer.stores.iter_mut().enumerate() {
            let (dtype, pitch) = (store.access.dtype, pitches[1 + number]);
            store.access = resident(Local::OutputShard(number), dtype, self.table(|it| it.result, pitch, dtype));
        }
        for (group, replaced) in [(&mut producer, None), (&mut reducer, Some((self.window, reduced)))] {
            let mut values: Vec<ExprId> = group.stores.iter().map(|store| store.value).collect();
            group.exprs.substitute(&mut values, &replaced.into_iter().collect());
            group.exprs = group.exprs.only_needed(&mut values);
            group.stores.iter_mut().zip(values).for_each(|(store, value)| store.value = value);
        }
        let producer = Nest::new(producer, residents.clone(), 0);
        let first_input = if self.is_copied { 0 } else { producer.inputs.len() };
        [producer, Nest::new(reducer, residents, first_input)]
    }

    /// The nests for sticks that hold every channel.
    pub fn unsharded_nests(&self, buffers: &mut Buffers) -> [Nest; 2] {
        self.nests(&self.dtypes().map(|dtype| dtype.bytes() * self.channels()).collect::<Vec<_>>(), buffers)
    }

    /// Two groups with no window and so no halo: one writes the padded source to a temporary, which is added to
    /// `buffers`, and the other reduces the taps from there. No window may be adaptive.
    pub fn through_dram(&self, buffers: &mut Buffers) -> [Group; 2] {
        let [producer, reducer] = self.unsharded_nests(buffers);
        let halo = reducer.group.loads().find(|load| reducer.resident(load).is_some()).and_then(Access::buffer);
        let (halo, pitch) = (halo.expect("the reducer reads its halo"), self.dtype.bytes() * self.channels());
        let (mut producer, mut reducer) = (producer.group, reducer.group);
        buffers[halo] = Buffer::Temporary(self.padded_sticks() * pitch);
        reducer.stores.iter_mut().zip(&self.group.stores).for_each(|(store, own)| store.access = own.access.clone());

        let mut indices: Vec<Affine> = (0..producer.axes.len()).map(Affine::axis).collect();
        self.positions.iter().for_each(|it| indices[it.source].offset = -(it.before as i64));
        reindex(&mut producer, &indices, |kind| {
            if let Kind::Cut { axis, at } = kind {
                *at += indices[*axis].offset.unsigned_abs() as usize;
            }
        });
        let (Group { axes, exprs, stores, .. }, mut address) = (&mut producer, Affine::default());
        let (mut value, dtype) = (stores[0].value, exprs[stores[0].value].dtype);
        let padding = exprs.constant(self.reducer.identity(dtype));
        address.add_term(self.channel, self.dtype.bytes() as i64);
        for it in &self.positions {
            axes[it.source].extent = it.padded;
            address.add_term(it.source, (it.pitch * pitch) as i64);
            for (at, is_before) in [(it.before, true), (it.before + it.windows.sources, false)] {
                if (1..it.padded).contains(&at) {
                    let sides = if is_before { [padding, value] } else { [value, padding] };
                    value = exprs.add(Kind::Cut { axis: it.source, at }, &sides, dtype);
                }
            }
        }
        stores[0] = Store { access: Access { memory: Memory::Global(halo), dtype: self.dtype, address }, value };
        [producer, reducer]
    }

    /// The window's value, as a reduction of `element` over the taps.
    fn reduction(&self, exprs: &mut Exprs, element: ExprId) -> ExprId {
        use ScalarOp::*;
        let axes = self.dims.iter().map(|dim| dim.source).collect();
        let reduction = Reduction { combine: Combine::Merge(self.reducer), axes };
        if !self.reducer.gives_positions() {
            return exprs.add(
                Kind::Reduce { reduction, component: 0 },
                &[element],
                self.group.exprs[self.window].dtype,
            );
        }
        let number = |exprs: &mut Exprs, value: i64| exprs.constant(Scalar::from_i64(DType::I64, value));
        let (zero, bias, mask) = (number(exprs, 0), number(exprs, POSITION_BIAS), number(exprs, POSITION_BIAS - 1));
        let (mut position, mut step, mut inside) = (Affine::default(), 1, Vec::new());
        for dim in self.dims.iter().rev() {
            let it = self.positions.iter().find(|it| it.result == dim.result).expect("every window has a position");
            let mut along = tap(it);
            along.offset -= it.before as i64;
            position.add_scaled(&along, step);
            step *= it.windows.sources as i64;
            if it.padded > it.windows.sources {
                let along = exprs.add(Kind::Index(along), &[], DType::I64);
                let end = number(exprs, it.windows.sources as i64);
                inside.extend([exprs.map(Le, &[zero, along], DType::Bool), exprs.map(Lt, &[along, end], DType::Bool)]);
            }
        }
        // The least rank wins a tie. As in PyTorch, that is the first of equal numbers and the last of several NaNs.
        let mut rank = exprs.add(Kind::Index(position), &[], DType::I64);
        if exprs[element].dtype.is_float() {
            let (is_nan, reversed) =
                (exprs.map(Ne, &[element, element], DType::Bool), exprs.map(Not, &[rank], DType::I64));
            rank = exprs.map(Select, &[is_nan, reversed, rank], DType::I64);
        }
        rank = exprs.map(Sub, &[rank, bias], DType::I64);
        rank = inside.into_iter().fold(rank, |rank, is_inside| exprs.map(Select, &[is_inside, rank, zero], DType::I64));
        let least = exprs.add(Kind::Reduce { reduction, component: 1 }, &[element, rank], DType::I64);
        let rank = exprs.map(Add, &[least, bias], DType::I64);
        let reversed = exprs.map(Not, &[rank], DType::I64);
        let position = exprs.map(Max, &[rank, reversed], DType::I64);
        exprs.map(And, &[position, mask], DType::I64)
    }
}

/// The padded position of a tap. The source axis counts taps, or for an adaptive window the source's own positions.
fn tap(position: &Position) -> Affine {
    let &Position { result, source, windows, .. } = position;
    if result == source || position.is_adaptive() {
        return Affine::axis(source);
    }
    let mut tap = Affine::stepped(result, windows.stride() as i64, 0);
    tap.add_term(source, windows.dilation() as i64);
    tap
}

fn window_of(group: &Group) -> (ExprId, Reducer, Vec<WindowDim>) {
    let found = group.exprs.iter().find_map(|(id, expr)| match &expr.kind {
        Kind::Window(reducer, dims) => Some((id, *reducer, dims.clone())),
        _ => None,
    });
    found.expect("the group is anchored on a window")
}

/// The kept axes that have no window.
fn passing_axes(group: &Group, dims: &[WindowDim]) -> AxisSet {
    group.axes_of(Role::Kept) - dims.iter().map(|dim| dim.result).collect()
}

/// Makes the last axis without a window the channels alone. Fusion merges them with the batch where they lie together,
/// and drops them if there is one.
fn separate_channels(group: &mut Group, graph: &Graph) {
    let dims = window_of(group).2;
    let passing: Vec<usize> = passing_axes(group, &dims).iter().collect();
    let (axis, channels) = match passing[..] {
        [] => (None, 1),
        [only] => {
            let extent = group.axes[only].extent;
            let batched = graph.nodes.values().find_map(|node| match (&node.op, &node.shape[..]) {
                (Op::Window(_, windows), &[batch, channels, ..])
                    if batch * channels == extent && windows.iter().all(|window| window.axis > 1) =>
                {
                    Some(channels)
                }
                _ => None,
            });
            let Some(channels) = batched.filter(|&channels| channels < extent) else { return };
            (Some(only), channels)
        }
        _ => return,
    };
    let added = axis.map_or(0, |axis| axis + 1);
    let renumber = |old: usize| old + usize::from(old >= added);
    let mut indices: Vec<Affine> = (0..group.axes.len()).map(|old| Affine::axis(renumber(old))).collect();
    if let Some(axis) = axis {
        group.axes[axis].extent /= channels;
        indices[axis] = Affine::stepped(axis, channels as i64, 0);
        indices[axis].add_term(added, 1);
    }
    group.axes.insert(added, Axis { extent: channels, role: Role::Kept });

    reindex(group, &indices, |kind| match kind {
        Kind::Cut { axis, .. } => *axis = renumber(*axis),
        Kind::Window(_, dims) => {
            dims.iter_mut().for_each(|dim| (dim.result, dim.source) = (renumber(dim.result), renumber(dim.source)));
        }
        _ => {}
    });
}

/// Replaces each axis of `group` by its function in `indices`, and applies `change` to every expression.
fn reindex(group: &mut Group, indices: &[Affine], change: impl Fn(&mut Kind)) {
    let (old, mut new) = (std::mem::take(&mut group.exprs), FxHashMap::default());
    for id in old.needed(group.stores.iter().map(|store| store.value), |_| false) {
        let mut kind = old[id].kind.clone();
        if let Kind::Index(function) | Kind::Load(Access { address: function, .. }) = &mut kind {
            *function = function.compose(indices);
        }
        change(&mut kind);
        let operands: Operands = old[id].operands.iter().map(|operand| new[operand]).collect();
        new.insert(id, group.exprs.add(kind, &operands, old[id].dtype));
    }
    for store in &mut group.stores {
        (store.access.address, store.value) = (store.access.address.compose(indices), new[&store.value]);
    }
}
