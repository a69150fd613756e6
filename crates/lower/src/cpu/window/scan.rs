//! Long windows, as the suffix of one period merged with the prefix of the next.
//!
//! Periods count from the start of the tensor's padding and not of the tile, so a sum has the same bits in any tile.
//! Each state holds only elements of the windows that it goes into, so a NaN spoils no other.

use lanefold_kernel::{Binary, Value};
use lanefold_plan::cpu::Nest;
use lanefold_plan::cpu::window::{Periods, Scan};
use lanefold_plan::{Access, AxisSet};
use lanefold_scalar as scalar;
use smallvec::smallvec;

use super::{first_needed, leading, moved, nest_within};
use crate::emitter::{Emitter, Lanes, Point, Span};
use crate::loops::{State, step_points};
use crate::reducer;

/// The rows that are merged among themselves first, which keeps both the chain of additions and its latency short.
const GROUP: usize = 4;
/// The most groups, or groups of groups, that one loop merges in a chain.
const CHAIN: usize = 64;

/// The origin of the tile's region, and within it: the first element that is needed, the first and the end of those
/// that are not padding, and the end.
fn bounds(emitter: &mut Emitter<'_>, periods: Periods) -> (Value, [Value; 4]) {
    let (dim, channels) = (periods.dim, periods.dim.channels as i64);
    let (first, results) = (first_needed(emitter, dim), &emitter.positions[dim.result]);
    let (b, period) = (&mut emitter.b, periods.length() as i64 * channels);
    let is_untiled = b.known(results.origin).is_some();
    let results = if is_untiled { b.index(dim.windows.results as i64 * channels) } else { results.span.end };
    let strides = b.index_op(Binary::Mul, results, dim.windows.stride() as i64);
    let length =
        b.index_op(Binary::Add, strides, (dim.windows.reach() as i64 - dim.windows.stride() as i64) * channels);

    let padding = -dim.windows.edges()[0].offset * channels;
    let padded = b.index_op(Binary::Add, first, padding);
    let number = b.index_op(Binary::Div, padded, period);
    let origin = b.index_op(Binary::Mul, number, period);
    let origin = b.index_op(Binary::Sub, origin, padding);
    let first = b.sub(first, origin);
    let end = b.add(first, length);
    let [start, stop] = [0, dim.windows.sources as i64 * channels].map(|at| {
        let at = b.index(at);
        let at = b.sub(at, origin);
        let at = b.binary(Binary::Max, at, first);
        b.binary(Binary::Min, at, end)
    });
    (origin, [first, start, stop, end])
}

fn span(start: Value, end: Value) -> Span {
    Span { start, end, lengths: smallvec![], longest: usize::MAX }
}

pub(super) fn enter_region(emitter: &mut Emitter<'_>, periods: Periods) {
    let (axis, (origin, [_, start, stop, _])) = (periods.dim.source, bounds(emitter, periods));
    let mut span = span(start, stop);
    // A loop over cuts takes a span that is known to be as long as its axis to start at the origin.
    if let (Some(start), Some(stop), []) =
        (emitter.b.known(start), emitter.b.known(stop), &emitter.group.cuts(axis)[..])
        && start < stop
    {
        span.lengths.push((stop - start) as usize);
    }
    (emitter.positions[axis].origin, emitter.positions[axis].span) = (origin, span);
}

pub(super) fn fill<'a>(emitter: &mut Emitter<'a>, periods: Periods, nest: &'a Nest) {
    let (_, [first, start, stop, end]) = bounds(emitter, periods);
    for padding in [span(first, start), span(stop, end)] {
        nest_within(emitter, periods.dim.source, padding, nest);
    }
}

pub(super) fn lower(emitter: &mut Emitter<'_>, scan: &Scan) {
    let (axis, channels) = (scan.periods.dim.source, scan.periods.dim.channels);
    let (_, [.., end]) = bounds(emitter, scan.periods);
    // No window starts in the last period's worth of the region, less one row.
    let unstarted = (scan.periods.length() - scan.periods.step) * channels;
    let end = emitter.b.index_op(Binary::Sub, end, unstarted as i64);
    let row = leading(emitter, scan.periods.step * channels);
    let region = std::mem::replace(&mut emitter.positions[axis].span, row);
    emitter.vector = (scan.lanes > 1).then_some(Lanes { axis: scan.axes[scan.axes.len() - 1], count: scan.lanes });
    emitter.unrolled = AxisSet::of(axis);
    loops(emitter, scan, &scan.axes, end);
    (emitter.vector, emitter.unrolled, emitter.positions[axis].span) = (None, AxisSet::default(), region);
}

/// The loops over `axes`, of which the source axis covers one row; inside them, the periods that start before `end`.
fn loops(emitter: &mut Emitter<'_>, scan: &Scan, axes: &[usize], end: Value) {
    let (axis, inner, source) = (axes[0], &axes[1..], scan.periods.dim.source);
    let vector = if inner.is_empty() { (scan.lanes, scan.unroll) } else { (1, 1) };
    emitter.for_vectors(axis, vector, &[], Vec::new(), &mut |emitter, steps, state| {
        if !inner.is_empty() {
            loops(emitter, scan, inner, end);
            return state;
        }
        let points = step_points(&[Point::origin()], axis, scan.lanes > 1, steps);
        let column = emitter.positions[source].local.expect("the axes of a scan include its source");
        let identity = scan.monoid.identity.iter().map(|&value| scalar::constant(&mut emitter.b, value, scan.lanes));
        let identity = identity.collect::<State>().repeat(points.len());
        let step = (scan.periods.step * scan.periods.dim.channels) as i64;
        let range = [emitter.b.index(0), end, emitter.b.index(step * scan.periods.count as i64)];
        emitter.repeat(range, Vec::new(), &mut |emitter, &period, state| {
            let start = emitter.b.add(period, column);
            for is_suffix in [true, false] {
                let run = Run { scan, points: &points, identity: &identity, start, step, is_suffix };
                let first = emitter.b.index(0);
                run.rows(emitter, first, scan.periods.count, &identity);
            }
            state
        });
        emitter.positions[source].local = Some(column);
        state
    });
}

/// The suffixes of one period, which go backwards and are stored; or the prefixes of the next, which are merged in.
///
/// A state here has every component at every point.
struct Run<'r> {
    scan: &'r Scan,
    points: &'r [Point],
    identity: &'r State,
    /// The first row of the period whose windows are made, and the elements from one row to the next.
    start: Value,
    step: i64,
    is_suffix: bool,
}

impl Run<'_> {
    fn merge(&self, emitter: &mut Emitter<'_>, a: &State, b: &State) -> State {
        if a == self.identity || b == self.identity {
            return if a == self.identity { b.clone() } else { a.clone() };
        }
        let (monoid, components) = (&self.scan.monoid, self.scan.elements.len());
        let merged = |(a, b)| reducer::merge(&mut emitter.b, monoid.reducer, monoid.dtype(), a, b);
        a.chunks(components).zip(b.chunks(components)).flat_map(merged).collect()
    }

    /// Runs over `count` rows from the `first`, after rows whose state is `before`. Returns the state of these alone.
    fn rows(&self, emitter: &mut Emitter<'_>, first: Value, count: usize, before: &State) -> State {
        if count <= GROUP {
            return self.group(emitter, first, count, before);
        }
        let mut part = GROUP;
        while count > part * CHAIN {
            part *= CHAIN;
        }
        let rest = emitter.b.index_op(Binary::Add, first, (count - count % part) as i64);
        let range = [first, rest, emitter.b.index(part as i64)];
        let next = |emitter: &mut Emitter<'_>, first: Value, count: usize, total: State| {
            let before = self.merge(emitter, before, &total);
            let own = self.rows(emitter, first, count, &before);
            self.merge(emitter, &total, &own)
        };
        let total = emitter
            .repeat(range, self.identity.clone(), &mut |emitter, &first, total| next(emitter, first, part, total));
        next(emitter, rest, count % part, total)
    }

    fn group(&self, emitter: &mut Emitter<'_>, first: Value, count: usize, before: &State) -> State {
        let (scan, b) = (self.scan, &mut emitter.b);
        let (axis, period) = (scan.periods.dim.source, scan.periods.count);
        let from_end = b.index((period - count) as i64);
        let lowest = if self.is_suffix { b.sub(from_end, first) } else { first };
        let lowest = b.index_op(Binary::Mul, lowest, self.step);
        emitter.positions[axis].local = Some(b.add(self.start, lowest));
        let places = |row: usize, homes: &'_ [Access]| -> Vec<(Access, Point)> {
            let points = self.points.iter().map(|point| moved(point, axis, row * self.step as usize));
            points.flat_map(|point| homes.iter().map(move |home| (home.clone(), point.clone()))).collect()
        };
        let read = |emitter: &mut Emitter<'_>, row: usize, homes: &[Access]| -> State {
            places(row, homes).iter().map(|(home, point)| emitter.load(home, point, None)).collect()
        };
        let mut own = self.identity.clone();
        for number in 0..count {
            let row = if self.is_suffix { count - 1 - number } else { number };
            let elements = read(emitter, if self.is_suffix { row } else { row + period }, &scan.elements);
            let through = self.merge(emitter, &own, &elements);
            // A prefix stops short of its row, which is where the next window would go on.
            let mut window = self.merge(emitter, before, if self.is_suffix { &through } else { &own });
            if !self.is_suffix {
                let suffix = read(emitter, row, &scan.windows);
                window = self.merge(emitter, &suffix, &window);
            }
            for ((home, point), value) in places(row, &scan.windows).iter().zip(window) {
                emitter.store(home, point, value, false);
            }
            own = through;
        }
        own
    }
}
