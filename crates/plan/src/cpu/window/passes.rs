//! Chooses the axis that vectors run along, and how each windowed axis is reduced.
//!
//! These choices fix the order of sums, so they never rest on a tile, a cache or a thread count.

use lanefold_graph::WindowSpan;

use super::blocks::block_across;
use super::crowding::{WAYS, lines_read};
use super::ladder::{Rung, ladder};
use super::pooling::Pooling;
use super::stage::{Dim, Periods, is_idempotent};
use super::state::State;
use crate::cpu::MAX_SHUFFLED_STRIDE;
use crate::{Access, Cpu, Role, Windows};

/// The longest window that is unrolled across vectors, and along them.
const MAX_SWEPT_SIZE: [usize; 2] = [32, 64];
/// The most vectors that a window unrolled along them may span.
const MAX_SWEPT_VECTORS: usize = 5;
/// The most instructions of a producer or an epilogue that a sweep unrolls.
const MAX_UNROLLED_COST: usize = 16;
/// The most vectors of results that have code of their own, because they meet padding or are adaptive.
const MAX_SPECIAL_VECTORS: usize = 96;
/// The most taps of outer axes that are merged as an element is read; each takes a register for its address.
const MAX_FOLDED_TAPS: usize = 9;
/// The instructions that a vector's trip through scratch is worth.
const SCRATCH_COST: usize = 8;
/// The instructions that a scan takes for each vector, with the stages before and after it.
const SCAN_COST: usize = 16;
/// The instructions that start the loop over one window, and that merge the lanes of a vector.
const WINDOW_COST: usize = 6;
const ACROSS_LANES_COST: usize = 30;

/// How the windows of an axis are reduced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    /// In registers, a block of results at a time.
    Sweep,
    /// By a loop over each window.
    EachWindow,
    /// By a scan over elements that are a short window apart, and then a sweep with that short window.
    Scan,
}

/// The reduction of one axis, and of any others that are folded into it.
pub(super) struct Pass {
    pub dim: Dim,
    pub method: Method,
    /// The windows that a sweep takes: those of `dim`, or what a scan leaves to do.
    pub swept: Swept,
    /// The end of each window that a scan does not reach, if no element may be taken twice.
    pub rest: Option<Swept>,
    /// The rows of a period, and the positions in each, if there is a scan.
    pub period: (usize, usize),
    pub folded: Vec<Dim>,
}

/// Short windows, and how they are built up.
pub(super) struct Swept {
    pub windows: Windows,
    pub ladder: Vec<Rung>,
}

impl Pass {
    /// `along` has the lanes and the channels, if vectors run along `dim`.
    fn new(dim: Dim, along: Option<(usize, usize)>, is_idempotent: bool) -> Self {
        let (windows, method) = (dim.windows, method(dim.windows, along));
        let swept = |windows: Windows| {
            let has_ladder = method != Method::EachWindow && windows.span != WindowSpan::Adaptive;
            Swept { windows, ladder: if has_ladder { ladder(windows, is_idempotent, along) } else { vec![] } }
        };
        if method != Method::Scan {
            return Self { dim, method, swept: swept(windows), rest: None, period: (1, 1), folded: Vec::new() };
        }
        // A scan's rows are whole vectors.
        let (size, row) = (windows.size(), along.map_or(1, |along| along.0).min(windows.size()));
        let in_scratch = |size: usize| {
            let span = WindowSpan::Sliding { size, stride: windows.stride(), dilation: windows.dilation(), padding: 0 };
            swept(Windows { span, sources: windows.region_length(windows.results) + row, ..windows })
        };
        let (short, rest) = if is_idempotent { (row + size % row, 0) } else { (row, size % row) };
        let (period, rest) = ((size / row, row * windows.dilation()), (rest > 0).then(|| in_scratch(rest)));
        Self { dim, method, swept: in_scratch(short), rest, period, folded: Vec::new() }
    }

    /// Whether an element takes part in more than a few merges.
    pub fn merges_often(&self) -> bool {
        self.method == Method::Scan || self.dim.windows.size() > 3 * self.dim.windows.stride()
    }

    /// How a scan divides the source, if there is one.
    pub fn periods(&self) -> Option<Periods> {
        (self.method == Method::Scan).then_some(Periods { dim: self.dim, count: self.period.0, step: self.period.1 })
    }
}

pub(super) struct Passes {
    /// The kept axes, outermost first. Vectors run along the last.
    pub order: Vec<usize>,
    /// Outermost first, so that the lanes are shuffled last, when there are fewest elements.
    pub passes: Vec<Pass>,
    /// Whether the last axis is a few channels that the windowed axis before it should absorb.
    pub has_few_channels: bool,
    /// Whether the source is computed into scratch before the first pass.
    pub stages_source: bool,
    /// Whether the last pass leaves its results in scratch.
    pub stages_epilogue: bool,
}

impl Passes {
    pub fn choose(pooling: &Pooling, cpu: &Cpu) -> Self {
        let lanes = cpu.vector_bits / 8 / State::bytes(pooling);
        let mut order = memory_order(pooling);
        let has_few_channels = match order[..] {
            [.., outer, last] if pooling.dim(last).is_none() && pooling.group.axes[last].extent < lanes => {
                pooling.dim(outer).is_some_and(|dim| {
                    let can_share_lanes = pooling.group.axes[last].extent * dim.windows.stride() <= 4 * lanes;
                    can_share_lanes
                        && method(dim.windows, Some((lanes, pooling.group.axes[last].extent))) != Method::EachWindow
                        && pooling.can_absorb_channels(dim, last)
                })
            }
            _ => false,
        };
        if !has_few_channels {
            let costs = order.iter().map(|&axis| vector_cost(pooling, axis, lanes)).enumerate().rev();
            let best = costs.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |best| best.0);
            order[best..].rotate_left(1);
        }
        let last = order[order.len() - 1];
        let (vector, channels) =
            if has_few_channels { (order[order.len() - 2], pooling.group.axes[last].extent) } else { (last, 1) };

        let mut passes: Vec<Pass> = Vec::new();
        for dim in order.iter().rev().filter_map(|&axis| pooling.dim(axis)) {
            if let Some(inner) = passes.last_mut().filter(|inner| can_fold(pooling, dim, inner)) {
                inner.folded.insert(0, dim);
                continue;
            }
            passes.push(Pass::new(
                dim,
                (dim.result == vector).then_some((lanes, channels)),
                is_idempotent(pooling.reducer),
            ));
        }
        passes.reverse();
        // Positions have 64 bits, which would halve the lanes of the last pass.
        let stages_epilogue = passes[passes.len() - 1].method == Method::EachWindow
            || pooling.reducer.gives_positions()
            || pooling.cost(&pooling.epilogue()) > MAX_UNROLLED_COST;
        Self { order, has_few_channels, stages_source: stages_source(pooling, &passes[0]), stages_epilogue, passes }
    }

    /// The kept axis that vectors run along.
    pub fn vector(&self) -> usize {
        self.order[self.order.len() - 1]
    }

    /// The pass that is built round the windows whose results lie along `axis`.
    pub fn along(&self, axis: usize) -> Option<&Pass> {
        self.passes.iter().find(|pass| pass.dim.result == axis)
    }

    /// Makes the windowed axis before the last absorb that one.
    pub fn absorb_channels(&mut self, pooling: &mut Pooling) {
        let (channels, last) = (self.vector(), self.passes.len() - 1);
        self.order.pop();
        self.passes[last].dim = pooling.absorb_channels(self.passes[last].dim, channels);
    }
}

/// The kept axes, by falling stride in the source or else in the result.
fn memory_order(pooling: &Pooling) -> Vec<usize> {
    let (read, written) = (pooling.main_read(), &pooling.group.stores[0].access);
    let mut order: Vec<usize> = pooling.group.axes_of(Role::Kept).iter().collect();
    order.sort_by_key(|&axis| {
        let strides = [read.map_or(0, |read| read.stride(pooling.source_axis(axis))), written.stride(axis)];
        std::cmp::Reverse(strides.into_iter().find(|&stride| stride != 0).map_or(u64::MAX, i64::unsigned_abs))
    });
    order
}

/// Roughly the instructions for each vector's worth of the source, if vectors run along the kept `axis`.
fn vector_cost(pooling: &Pooling, axis: usize, lanes: usize) -> f64 {
    let (group, source) = (&pooling.group, pooling.source_axis(axis));
    let waste = |axis: usize| group.axes[axis].extent.next_multiple_of(lanes) as f64 / group.axes[axis].extent as f64;
    let elements = |access: &Access, axis| access.stride(axis).unsigned_abs() as usize / access.dtype.bytes();
    let reading = pooling.main_read().map_or(0, |read| match elements(read, source) {
        step @ ..=MAX_SHUFFLED_STRIDE => 2 * step,
        _ => 3 * lanes,
    });
    let writing = if elements(&group.stores[0].access, axis) > 1 { 2 * lanes } else { 1 };
    let shuffling = if source == axis { 0 } else { 2 };
    let shrinkage: f64 =
        pooling.dims.iter().map(|dim| dim.windows.results as f64 / dim.windows.sources as f64).product();
    (reading + shuffling + 2) as f64 * waste(source) + writing as f64 * waste(axis) * shrinkage
}

/// `along` has the lanes and the channels, if vectors run along these windows.
fn method(windows: Windows, along: Option<(usize, usize)>) -> Method {
    let (size, (lanes, channels)) = (windows.size(), along.unwrap_or((1, 1)));
    let vectors = |positions: usize| positions.saturating_mul(channels).div_ceil(lanes);
    if windows.span == WindowSpan::Adaptive {
        // Along the lanes, each tap is shuffled out of the whole source.
        let code = (vectors(windows.sources) + vectors(windows.results)).saturating_mul(along.map_or(1, |_| size));
        return if code <= MAX_SPECIAL_VECTORS { Method::Sweep } else { Method::EachWindow };
    }
    let is_short = size <= MAX_SWEPT_SIZE[usize::from(along.is_some())]
        && (along.is_none() || vectors(size) <= MAX_SWEPT_VECTORS && windows.stride() <= 4 * lanes);
    if is_short && (windows.results - windows.interior().len()) * channels <= MAX_SPECIAL_VECTORS {
        return Method::Sweep;
    }
    let each = vectors(size.min(windows.sources)) + if along.is_some() { ACROSS_LANES_COST } else { WINDOW_COST };
    let scanning = vectors(windows.region_length(windows.results)).saturating_mul(SCAN_COST);
    let is_looping_cheaper = windows.results.saturating_mul(each) <= scanning;
    if windows.dilation() == 1 && is_looping_cheaper { Method::EachWindow } else { Method::Scan }
}

/// Whether `inner` should take all the taps of `dim` for each element that it reads, and so save a pass.
fn can_fold(pooling: &Pooling, dim: Dim, inner: &Pass) -> bool {
    let all = || inner.folded.iter().chain([&dim]).map(|dim| dim.windows);
    let taps = all().map(Windows::size).fold(1, usize::saturating_mul);
    let distinct: usize = all().map(|it| it.size().min(it.stride())).fold(1, usize::saturating_mul);
    let entering = match pooling.group.exprs[pooling.source].dtype.is_float() {
        _ if pooling.reducer.gives_positions() => State::RANK_COST,
        true if State::bytes(pooling) == 2 || inner.merges_often() => State::KEY_COST,
        _ => 0,
    };
    let each_tap = pooling.cost(&pooling.producer()) + entering;
    // A line that the cache drops matters less if it would hardly be read again.
    let room = if dim.windows.overlap() >= dim.windows.stride() { WAYS } else { 2 * WAYS };
    let window: Vec<_> = inner.folded.iter().chain([&dim, &inner.dim]).map(|&dim| (dim, 1)).collect();
    inner.method == Method::Sweep
        && dim.windows.span != WindowSpan::Adaptive
        && taps <= MAX_FOLDED_TAPS
        && (taps - distinct) * each_tap <= SCRATCH_COST * distinct
        && lines_read(pooling, &window) <= room
}

/// Whether the source is computed into scratch before the `first` pass.
fn stages_source(pooling: &Pooling, first: &Pass) -> bool {
    if first.method != Method::Sweep {
        return first.method == Method::Scan;
    }
    // Overlapping windows need a long block, which only scratch keeps in the cache if its elements are pages apart.
    let windows = first.dim.windows;
    let is_long = first.folded.is_empty() && windows.overlap() > 0 && windows.span != WindowSpan::Adaptive;
    is_long && lines_read(pooling, &[(first.dim, block_across(windows))]) > WAYS + WAYS / 2
        || pooling.has_cuts()
        || pooling.cost(&pooling.producer()) > MAX_UNROLLED_COST
}
