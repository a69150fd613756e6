//! The folded axes of a sweep: the loop over the rows of results, and the taps that each row reads.
//!
//! Several rows that meet no padding are unrolled, and share their taps. Any other row finds its taps at run time.

use std::ops::Range;

use lanefold_kernel::{Binary, Value};
use lanefold_plan::cpu::window::{Dim, Sweep, is_idempotent};
use smallvec::SmallVec;

use super::{clamped, edge_at, position};
use crate::emitter::Emitter;

/// Which unrolled results of an axis the code is for.
pub(super) struct Place {
    /// Results that are like all those that run the code.
    pub results: Range<usize>,
    /// The first element of the results that are running, within the tile.
    pub local: Value,
    /// How many elements that lies beyond the first of `results`.
    pub shift: Value,
}

impl Place {
    /// Within the tile, the first element of the source that the running results need.
    pub fn source_local(&self, emitter: &mut Emitter<'_>, dim: Dim) -> Value {
        let b = &mut emitter.b;
        let first = b.index(dim.windows.region(self.results.clone()).start.max(0) * dim.channels as i64);
        let first = b.sub(first, emitter.positions[dim.source].origin);
        let moved = b.index_op(Binary::Mul, self.shift, dim.windows.stride() as i64);
        b.add(first, moved)
    }
}

/// One position of every folded source axis.
#[derive(Clone)]
pub(super) struct Tap {
    /// Each axis, and a position along it that can be read.
    pub locals: SmallVec<[(usize, Value); 2]>,
    /// The unrolled axis, and how far the tap lies beyond that position.
    pub offset: Option<(usize, usize)>,
    /// An `Index` that is not zero if the tap is padding and must not be replaced by what was read.
    pub is_padding: Option<Value>,
    /// Whether no earlier block has read it.
    pub is_new: bool,
}

pub(super) struct Rows {
    pub taps: Vec<Tap>,
    /// For each row of results, its taps in order.
    pub windows: Vec<Vec<usize>>,
    /// The unrolled axis of results, and the first row within the tile.
    pub first: Option<(usize, Value)>,
}

impl Rows {
    /// The rows at `place` of the last folded axis, or else the one at which the loops stand.
    pub fn new(emitter: &mut Emitter<'_>, sweep: &Sweep, place: Option<&Place>) -> Self {
        let mut taps = vec![Tap { locals: SmallVec::new(), offset: None, is_padding: None, is_new: true }];
        let (found, unrolled) = sweep.folded.split_at(sweep.folded.len() - usize::from(place.is_some()));
        for &dim in found {
            taps = found_taps(emitter, dim, &taps, is_idempotent(sweep.monoid.reducer));
        }
        let (Some(place), &[dim]) = (place, unrolled) else {
            return Self { windows: vec![(0..taps.len()).collect()], taps, first: None };
        };
        let (region, local) = (dim.windows.region(place.results.clone()), place.source_local(emitter, dim));
        let inside = region.start.max(0)..region.end.min(dim.windows.sources as i64);
        let mut rows = Self { taps: Vec::new(), windows: Vec::new(), first: Some((dim.result, place.local)) };
        let mut read = Vec::new();
        for result in place.results.clone() {
            let window = dim.windows.region(result..result + 1).step_by(dim.windows.dilation());
            let positions = window.filter(|at| inside.contains(at));
            let mut numbers = Vec::new();
            for (at, outer) in positions.flat_map(|at| (0..taps.len()).map(move |outer| (at, outer))) {
                numbers.push(read.iter().position(|&it| it == (at, outer)).unwrap_or_else(|| {
                    let mut tap = taps[outer].clone();
                    tap.locals.push((dim.source, local));
                    tap.offset = Some((dim.source, (at - inside.start) as usize));
                    tap.is_new &= result == 0 || at - region.start >= dim.windows.overlap() as i64;
                    rows.taps.push(tap);
                    read.push((at, outer));
                    read.len() - 1
                }));
            }
            rows.windows.push(numbers);
        }
        rows
    }
}

/// Each of the `outer` taps at each tap of `dim`, for the result at which its loop stands.
fn found_taps(emitter: &mut Emitter<'_>, dim: Dim, outer: &[Tap], is_idempotent: bool) -> Vec<Tap> {
    let (windows, result) = (dim.windows, position(emitter, dim.result));
    let start = edge_at(emitter, windows.edges()[0], result);
    let [first, last] = [0, windows.results - 1].map(|result| windows.edges()[0].at(result));
    let (reach, sources) = (windows.reach() as i64, windows.sources as i64);
    // The nearest element stands in for padding if it is in the window too, and may be taken twice.
    let can_repeat = is_idempotent && windows.dilation() == 1 && first + reach > 0 && last < sources;
    let mut taps = Vec::new();
    for offset in (0..reach).step_by(windows.dilation()) {
        let wanted = emitter.b.index_op(Binary::Add, start, offset);
        let is_inside = first + offset >= 0 && last + offset < sources;
        let read = if is_inside { wanted } else { clamped(emitter, wanted, windows.sources - 1) };
        let b = &mut emitter.b;
        let local = b.sub(read, emitter.positions[dim.source].origin);
        let is_padding = (!is_inside && !can_repeat).then(|| b.sub(read, wanted));
        for mut tap in outer.iter().cloned() {
            tap.locals.push((dim.source, local));
            tap.is_padding = tap.is_padding.into_iter().chain(is_padding).reduce(|x, y| b.binary(Binary::Or, x, y));
            tap.is_new &= offset >= windows.overlap() as i64;
            taps.push(tap);
        }
    }
    taps
}

/// Runs `body` on the tile's results along `dim`: with the place of `rows` of them, or with its loop standing at one.
pub(super) fn for_rows<'a>(
    emitter: &mut Emitter<'a>,
    dim: Dim,
    rows: usize,
    body: &mut dyn FnMut(&mut Emitter<'a>, Option<&Place>),
) {
    let (zero, one) = (emitter.b.index(0), emitter.b.index(1));
    if rows == dim.windows.results {
        return body(emitter, Some(&Place { results: 0..rows, local: zero, shift: zero }));
    }
    let (b, position, interior) = (&mut emitter.b, &emitter.positions[dim.result], dim.windows.interior());
    let end = if b.known(position.origin).is_some() { b.index(dim.windows.results as i64) } else { position.span.end };
    let [representative, stop] = [interior.start, interior.end].map(|at| {
        let at = b.index(at as i64);
        b.sub(at, position.origin)
    });
    let [start, stop] = [representative, stop].map(|at| {
        let at = b.index_op(Binary::Max, at, 0);
        b.binary(Binary::Min, at, end)
    });
    let inside = b.sub(stop, start);
    let blocks = b.index_op(Binary::Div, inside, rows as i64);
    let covered = b.index_op(Binary::Mul, blocks, rows as i64);
    let (range, others) = ([start, b.add(start, covered), b.index(rows as i64)], b.sub(end, covered));
    emitter.repeat(range, Vec::new(), &mut |emitter, &local, state| {
        let shift = emitter.b.sub(local, representative);
        body(emitter, Some(&Place { results: interior.start..interior.start + rows, local, shift }));
        state
    });
    if emitter.b.known(others) == Some(0) {
        return;
    }
    emitter.repeat([zero, others, one], Vec::new(), &mut |emitter, &number, state| {
        // Those before the unrolled rows, and then those after.
        let b = &mut emitter.b;
        let (next, before) = (b.add(number, one), start);
        let beyond = b.sub(next, before);
        let beyond = b.binary(Binary::Max, beyond, zero);
        let is_after = b.binary(Binary::Min, beyond, one);
        let skipped = b.mul(is_after, covered);
        emitter.positions[dim.result].local = Some(b.add(number, skipped));
        body(emitter, None);
        emitter.positions[dim.result].local = None;
        state
    });
}
