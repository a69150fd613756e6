//! Chooses the axis that vectors run along, and how each windowed axis is reduced.
//!
//! These choices fix the order of sums, so they never rest on a tile, a cache or a thread count.

use lanefold_graph::WindowSpan;

use super::ladder::{Home, Rung, ladder};
use super::pooling::Pooling;
use super::stage::{Dim, is_idempotent};
use super::state::State;
use crate::cpu::MAX_SHUFFLED_STRIDE;
use crate::{Access, Cpu, ExprId, Role, Windows};

/// The longest window that is unrolled across vectors, and along them.
const MAX_SWEPT_SIZE: [usize; 2] = [32, 64];
/// The most vectors of results that have code of their own, because they meet padding or are adaptive.
const MAX_SPECIAL_VECTORS: usize = 96;
/// The most taps of outer axes that are merged as an element is read; each takes a register for its address.
const MAX_FOLDED_TAPS: usize = 9;
/// The instructions that a vector's trip through scratch is worth.
const SCRATCH_COST: usize = 8;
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
    /// By passes over scratch that widen every window several times over.
    Widen,
}

/// The reduction of one axis, and of any others that are folded into it.
pub(super) struct Pass {
    pub dim: Dim,
    pub method: Method,
    pub ladder: Vec<Rung>,
    pub folded: Vec<Dim>,
}

pub(super) struct Passes {
    /// The kept axes, outermost first. Vectors run along the last.
    pub order: Vec<usize>,
    /// Outermost first, so that the lanes are shuffled last, when there are fewest elements.
    pub passes: Vec<Pass>,
    /// Whether the last axis is a few channels that the windowed axis before it should absorb.
    pub has_few_channels: bool,
}

/// The instructions that one vector of `exprs` takes.
pub(super) fn cost(pooling: &Pooling, exprs: &[ExprId]) -> usize {
    let exprs = exprs.iter().filter(|&&id| id != pooling.window);
    exprs.map(|&id| pooling.group.exprs[id].kind.cost()).sum()
}

/// The largest read of the source.
pub(super) fn main_read(pooling: &Pooling) -> Option<&Access> {
    let reads = pooling.producer().into_iter().filter_map(|id| pooling.group.exprs.access(id));
    reads.max_by_key(|access| pooling.group.bytes(access))
}

impl Passes {
    pub fn choose(pooling: &Pooling, cpu: &Cpu) -> Self {
        let lanes = cpu.vector_bits / 8 / State::bytes(pooling);
        let mut order = memory_order(pooling);
        let has_few_channels = match order[..] {
            [.., outer, last] if pooling.dim(last).is_none() && pooling.group.axes[last].extent < lanes => {
                pooling.dim(outer).is_some_and(|dim| {
                    let method = method(dim.windows, Some((lanes, pooling.group.axes[last].extent)));
                    (method == Method::Sweep || method == Method::Widen && dim.windows.stride() == 1)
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
            let method = method(dim.windows, (dim.result == vector).then_some((lanes, channels)));
            let home = match method {
                _ if dim.windows.span == WindowSpan::Adaptive => None,
                Method::Sweep => Some(if dim.result == vector { Home::Lanes } else { Home::Registers }),
                Method::Widen => Some(Home::Scratch),
                Method::EachWindow => None,
            };
            let ladder = home.map(|home| ladder(dim.windows, is_idempotent(pooling.reducer), home));
            passes.push(Pass { dim, method, ladder: ladder.unwrap_or_default(), folded: Vec::new() });
        }
        passes.reverse();
        Self { order, passes, has_few_channels }
    }

    /// The kept axis that vectors run along.
    pub fn vector(&self) -> usize {
        self.order[self.order.len() - 1]
    }

    /// The pass that is built round the windows whose results lie along `axis`.
    pub fn along(&self, axis: usize) -> Option<&Pass> {
        self.passes.iter().find(|pass| pass.dim.result == axis)
    }

    /// Whether an element takes part in more than a few merges.
    pub fn merges_often(&self) -> bool {
        self.passes
            .iter()
            .any(|pass| pass.method == Method::Widen || pass.dim.windows.size() > 3 * pass.dim.windows.stride())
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
    let (read, written) = (main_read(pooling), &pooling.group.stores[0].access);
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
    let reading = main_read(pooling).map_or(0, |read| match elements(read, source) {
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
        && (along.is_none() || vectors(size) <= 8 && windows.stride() <= 4 * lanes);
    if is_short && (windows.results - windows.interior().len()) * channels <= MAX_SPECIAL_VECTORS {
        return Method::Sweep;
    }
    let each = vectors(size) + if along.is_some() { ACROSS_LANES_COST } else { WINDOW_COST };
    let widening =
        vectors(windows.region_length(windows.results)).saturating_mul(2 * size.ilog2() as usize + SCRATCH_COST);
    let can_loop = windows.dilation() == 1 && channels == 1;
    if can_loop && windows.results.saturating_mul(each) <= widening { Method::EachWindow } else { Method::Widen }
}

/// Whether `inner` should take all the taps of `dim` for each element that it reads, and so save a pass.
fn can_fold(pooling: &Pooling, dim: Dim, inner: &Pass) -> bool {
    let all = || inner.folded.iter().chain([&dim]).map(|dim| dim.windows);
    let taps = all().map(Windows::size).fold(1, usize::saturating_mul);
    let distinct: usize = all().map(|it| it.size().min(it.stride())).fold(1, usize::saturating_mul);
    let entering = match pooling.group.exprs[pooling.source].dtype.is_float() {
        _ if pooling.reducer.gives_positions() => 12,
        true if State::bytes(pooling) == 2 || inner.dim.windows.size() > 3 * inner.dim.windows.stride() => 2,
        _ => 0,
    };
    let each_tap = cost(pooling, &pooling.producer()) + entering + 1;
    inner.method == Method::Sweep
        && dim.windows.span != WindowSpan::Adaptive
        && taps <= MAX_FOLDED_TAPS
        && (taps - distinct) * each_tap <= SCRATCH_COST * distinct
}
