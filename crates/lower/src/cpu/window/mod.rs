//! The stages of a window reduction: regions of the source, and the loops over them.

mod block;
mod lanes;
mod rows;
mod scan;
mod sweep;

use lanefold_graph::WindowSpan;
use lanefold_kernel::{Binary, Value};
use lanefold_plan::Edge;
use lanefold_plan::cpu::Nest;
use lanefold_plan::cpu::window::{Dim, WindowStage};
use smallvec::{SmallVec, smallvec};

use super::nest;
use crate::emitter::{Emitter, Point, Span};

pub(super) fn lower<'a>(emitter: &mut Emitter<'a>, stage: &'a WindowStage) {
    match *stage {
        WindowStage::Region { dim, length } => enter_region(emitter, dim, length),
        WindowStage::PaddedRegion(periods) => scan::enter_region(emitter, periods),
        WindowStage::Fill(periods, ref nest) => scan::fill(emitter, periods, nest),
        WindowStage::Scan(ref scan) => scan::lower(emitter, scan),
        WindowStage::EachWindow { ref outer, dim, ref nest } => each_window(emitter, outer, dim, nest),
        WindowStage::Sweep(ref sweep) => sweep::lower(emitter, sweep),
    }
}

/// The first `length` positions.
fn leading(emitter: &mut Emitter<'_>, length: usize) -> Span {
    Span {
        start: emitter.b.index(0),
        end: emitter.parameter(length as i64),
        lengths: smallvec![length],
        longest: length,
    }
}

fn nest_within<'a>(emitter: &mut Emitter<'a>, axis: usize, span: Span, nest: &'a Nest) {
    let outer = std::mem::replace(&mut emitter.positions[axis].span, span);
    nest::lower(emitter, nest);
    emitter.positions[axis].span = outer;
}

/// The source position of `edge` for the `result` position.
fn edge_at(emitter: &mut Emitter<'_>, edge: Edge, result: Value) -> Value {
    let scaled = emitter.b.index_op(Binary::Mul, result, edge.scale);
    let moved = emitter.b.index_op(Binary::Add, scaled, edge.offset);
    emitter.b.index_op(Binary::Div, moved, edge.divisor)
}

/// `position`, or the nearest from zero to `most`.
fn clamped(emitter: &mut Emitter<'_>, position: Value, most: usize) -> Value {
    let most = emitter.parameter(most as i64);
    let position = emitter.b.index_op(Binary::Max, position, 0);
    emitter.b.binary(Binary::Min, position, most)
}

/// The position in the whole domain at which the loop over `axis` stands.
fn position(emitter: &mut Emitter<'_>, axis: usize) -> Value {
    let at = &emitter.positions[axis];
    emitter.b.add(at.origin, at.local.expect("a loop has bound the axis"))
}

/// The first element of the source that the tile's results need, which may be padding.
fn first_needed(emitter: &mut Emitter<'_>, dim: Dim) -> Value {
    let tile = emitter.b.index_op(Binary::Div, emitter.positions[dim.result].origin, dim.channels as i64);
    let first = edge_at(emitter, dim.windows.edges()[0], tile);
    emitter.b.index_op(Binary::Mul, first, dim.channels as i64)
}

fn enter_region(emitter: &mut Emitter<'_>, dim: Dim, length: usize) {
    let sources = emitter.group.axes[dim.source].extent;
    if length < sources {
        let first = first_needed(emitter, dim);
        emitter.positions[dim.source].origin = clamped(emitter, first, sources - length);
        emitter.positions[dim.source].span = leading(emitter, length);
    }
}

/// `point`, `offset` positions further along `axis`.
fn moved(point: &Point, axis: usize, offset: usize) -> Point {
    Point { offsets: point.offsets.iter().copied().chain([(axis, offset)]).collect(), ..*point }
}

/// Runs `body` at each position of `axis`.
fn for_each<'a>(emitter: &mut Emitter<'a>, axis: usize, body: &mut dyn FnMut(&mut Emitter<'a>)) {
    emitter.for_vectors(axis, (1, 1), &[], Vec::new(), &mut |emitter, _, state| {
        body(emitter);
        state
    });
}

fn each_window<'a>(emitter: &mut Emitter<'a>, outer: &[usize], dim: Dim, nest: &'a Nest) {
    if let [axis, ref inner @ ..] = *outer {
        let cuts = emitter.group.cuts(axis);
        emitter.for_vectors(axis, (1, 1), &cuts, Vec::new(), &mut |emitter, _, state| {
            each_window(emitter, inner, dim, nest);
            state
        });
        return;
    }
    let (windows, longest) = (dim.windows, dim.windows.size().min(dim.windows.sources));
    let lengths: SmallVec<[usize; 2]> = match windows.span {
        WindowSpan::Adaptive => ((windows.sources / windows.results).max(1)..=longest).collect(),
        WindowSpan::Sliding { .. } if windows.interior().len() == windows.results => smallvec![longest],
        WindowSpan::Sliding { .. } => smallvec![],
    };
    for_each(emitter, dim.result, &mut |emitter| {
        let result = position(emitter, dim.result);
        let [start, end] = windows.edges().map(|edge| {
            let at = edge_at(emitter, edge, result);
            let at = if lengths.is_empty() { clamped(emitter, at, windows.sources) } else { at };
            emitter.b.sub(at, emitter.positions[dim.source].origin)
        });
        nest_within(emitter, dim.source, Span { start, end, lengths: lengths.clone(), longest }, nest);
    });
}
