//! The loops of a computing stage, with the summation tree of its reductions.

use std::cell::Cell;
use std::collections::VecDeque;

use lanefold_kernel::{CacheLevel, Value};
use lanefold_plan::cpu::{Loop, Nest, SUM_TRIPS, Write};
use lanefold_plan::{Access, Cpu, ExprId, Kind};

use super::lines::{self, Piece};
use crate::emitter::{Emitter, Lanes, Parity, Point};
use crate::loops::{State, Step, step_points};
use crate::reducer::{Accumulator, Components, shuffle_any};

/// Copies of a body with this many instructions are interleaved: a processor cannot look far enough ahead by itself.
const LONG_CHAIN: usize = 12;

/// A nest, with what its loops need to know of its body.
///
/// The state of its reductions is flat: for each copy, for each point, for each accumulator, each component.
struct Lowering<'a> {
    nest: &'a Nest,
    /// What the innermost loop evaluates.
    roots: Vec<ExprId>,
    /// For each axis.
    cuts: Vec<Vec<usize>>,
    accumulators: Vec<Accumulator<'a>>,
    /// The components of all accumulators at one point.
    components: usize,
    has_float_sum: bool,
    /// Whether the open loop is over the part of a row that may be streamed.
    is_aligned: Cell<bool>,
}

pub(super) fn lower<'a>(emitter: &mut Emitter<'a>, nest: &'a Nest) {
    let exprs = &emitter.group.exprs;
    let mut accumulators = Vec::new();
    for (accumulator, _) in nest.results.iter().map(|result| Accumulator::of(exprs, result.value)) {
        if !accumulators.contains(&accumulator) {
            accumulators.push(accumulator);
        }
    }
    let operands = accumulators.iter().flat_map(|accumulator| accumulator.operands).copied();
    let roots: Vec<ExprId> = operands.chain(nest.writes.iter().map(|write| write.value)).collect();
    let mut cuts = vec![Vec::new(); emitter.group.axes.len()];
    for id in exprs.needed(roots.iter().copied(), |_| false) {
        if let Kind::Cut { axis, at } = exprs[id].kind
            && let Err(place) = cuts[axis].binary_search(&at)
        {
            cuts[axis].insert(place, at);
        }
    }
    emitter.vector = nest.loops.iter().find_map(|it| match *it {
        Loop::Each { axis, lanes: count @ 2.., .. } => Some(Lanes { axis, count }),
        _ => None,
    });
    let unrolled = emitter.unrolled;
    let is_unrolled = |it: &&Loop| matches!(it, Loop::Each { unroll: 2.., .. });
    emitter.unrolled |= nest.loops.iter().filter(is_unrolled).map(|it| it.axis()).collect();
    let components = accumulators.iter().map(|accumulator| accumulator.components()).sum();
    let has_float_sum = accumulators.iter().any(|accumulator| accumulator.is_float_sum(exprs));
    let is_aligned = Cell::new(true);
    Lowering { nest, roots, cuts, accumulators, components, has_float_sum, is_aligned }.outer(
        emitter,
        0,
        &[Point::origin()],
    );
    (emitter.vector, emitter.unrolled) = (None, unrolled);
}

type Inner<'f, 'a> = &'f mut dyn FnMut(&mut Emitter<'a>, &[Point], State) -> State;

impl<'a> Lowering<'a> {
    /// The loop at `depth`, whose body is `inner`.
    fn run(
        &self,
        emitter: &mut Emitter<'a>,
        depth: usize,
        points: &[Point],
        state: State,
        inner: Inner<'_, 'a>,
    ) -> State {
        match self.nest.loops[depth] {
            Loop::Blocks { axis, size } => {
                emitter.for_blocks(axis, size, state, &mut |emitter, (), state| inner(emitter, points, state))
            }
            Loop::Streams { axis, streams } => {
                emitter.for_streams(axis, streams, state, &mut |emitter, (), state| inner(emitter, points, state))
            }
            Loop::Each { axis, lanes, unroll } => {
                emitter.hoist(&self.roots, points);
                let mut trip = |emitter: &mut Emitter<'a>, steps: &[Step], state| {
                    let mut moved = step_points(points, axis, lanes > 1, steps);
                    if lanes > 1 && self.nest.pairs_vectors {
                        let whole = steps.iter().filter(|step| step.1 == lanes).count() / 2 * 2;
                        for (at, point) in moved.iter_mut().enumerate().take(whole * points.len()) {
                            point.parity = Some([Parity::Even, Parity::Odd][at / points.len() % 2]);
                        }
                    }
                    inner(emitter, &moved, state)
                };
                if lanes == 1 || !self.nest.finds_lines {
                    return emitter.for_vectors(axis, (lanes, unroll), &self.cuts[axis], state, &mut trip);
                }
                emitter.for_segments(axis, &self.cuts[axis], state, &mut |emitter, (), state| {
                    let access = &self.nest.writes[0].access;
                    let rows = depth.checked_sub(1).map(|outer| self.nest.loops[outer].axis());
                    for Piece { span, unroll, is_aligned } in
                        lines::divide(emitter, access, rows, self.nest.loops[depth])
                    {
                        self.is_aligned.set(is_aligned);
                        emitter.within(axis, span, |emitter| {
                            emitter.for_vectors(axis, (lanes, unroll), &[], State::new(), &mut trip)
                        });
                    }
                    state
                })
            }
        }
    }

    /// The loops from `depth` on, outside the reductions.
    fn outer(&self, emitter: &mut Emitter<'a>, depth: usize, points: &[Point]) {
        if depth + self.nest.reduced_loops < self.nest.loops.len() {
            self.run(emitter, depth, points, Vec::new(), &mut |emitter, points, state| {
                self.outer(emitter, depth + 1, points);
                state
            });
        } else if self.accumulators.is_empty() {
            self.innermost(emitter, points, Vec::new());
        } else {
            let state = self.reduce(emitter, depth, points);
            self.write_results(emitter, points, &state);
        }
    }

    /// The vectors that the loop at `depth` covers, those in one trip, and the positions in each.
    fn vectors(&self, emitter: &Emitter<'_>, depth: usize) -> [usize; 3] {
        let Loop::Each { axis, lanes, unroll } = self.nest.loops[depth] else { unreachable!("only these are counted") };
        let position = &emitter.positions[axis];
        [position.span.longest.div_ceil(lanes) * position.stream_count(), unroll, lanes]
    }

    /// The trips of the loop at `depth`, and the positions in each.
    fn trips(&self, emitter: &Emitter<'_>, depth: usize) -> (usize, usize) {
        let [vectors, unroll, lanes] = self.vectors(emitter, depth);
        (vectors.div_ceil(unroll), lanes * unroll)
    }

    /// At most how many additions the loops from `depth` on make into one accumulator.
    fn chain(&self, emitter: &Emitter<'_>, depth: usize) -> usize {
        (depth..self.nest.loops.len()).fold(1, |chain, depth| {
            let (axis, (trips, step)) = (self.nest.loops[depth].axis(), self.trips(emitter, depth));
            let trips = if self.nest.is_serial && depth + 1 == self.nest.loops.len() {
                self.vectors(emitter, depth)[0]
            } else {
                trips
            };
            chain.saturating_mul(trips + self.cuts[axis].len() * step.min(emitter.lanes() + 4))
        })
    }

    /// The state at `points` after the reduced loops from `depth` on. A float sum is a tree, at each level of which an
    /// accumulator takes about [`SUM_TRIPS`] additions at most.
    fn reduce(&self, emitter: &mut Emitter<'a>, depth: usize, points: &[Point]) -> State {
        let mut start = State::new();
        for point in points {
            start.extend(self.accumulators.iter().flat_map(|accumulator| accumulator.start(emitter, point)));
        }
        let merging_parts = |emitter: &mut Emitter<'a>, start| {
            self.run(emitter, depth, points, start, &mut |emitter, points, state| {
                let part = self.reduce(emitter, depth + 1, points);
                self.merge(emitter, &state, &part)
            })
        };
        if let Some(Loop::Streams { .. }) = self.nest.loops.get(depth) {
            return merging_parts(emitter, start);
        }
        let is_leaf = depth == self.nest.loops.len() || !self.has_float_sum;
        let leaf_trips = SUM_TRIPS / self.chain(emitter, depth + 1);
        if is_leaf || self.trips(emitter, depth).0 <= leaf_trips {
            let copies = match self.nest.loops[depth..].last() {
                Some(&Loop::Each { unroll, .. }) if !self.nest.is_serial => {
                    unroll.min(self.vectors(emitter, self.nest.loops.len() - 1)[0])
                }
                _ => 1,
            };
            let mut state = self.carry(emitter, depth, points, start.repeat(copies));
            while state.len() > start.len() {
                let upper = state.split_off((state.len() / start.len()).div_ceil(2) * start.len());
                let merged = self.merge(emitter, &state[..upper.len()], &upper);
                state[..upper.len()].copy_from_slice(&merged);
            }
            return state;
        }
        let (trips, step) = self.trips(emitter, depth);
        if leaf_trips <= 1 && trips <= SUM_TRIPS {
            return merging_parts(emitter, start);
        }
        let mut block = if leaf_trips <= 1 { SUM_TRIPS } else { leaf_trips };
        while trips > block * SUM_TRIPS {
            block *= SUM_TRIPS;
        }
        emitter.for_blocks(self.nest.loops[depth].axis(), block * step, start, &mut |emitter, (), state| {
            let part = self.reduce(emitter, depth, points);
            self.merge(emitter, &state, &part)
        })
    }

    /// The loops from `depth` on, all stepping the same accumulators.
    fn carry(&self, emitter: &mut Emitter<'a>, depth: usize, points: &[Point], state: State) -> State {
        if depth == self.nest.loops.len() {
            return self.innermost(emitter, points, state);
        }
        self.run(emitter, depth, points, state, &mut |emitter, points, state| {
            self.carry(emitter, depth + 1, points, state)
        })
    }

    /// Each accumulator of one point, with where its components lie in that point's state.
    fn layout(&self) -> impl Iterator<Item = (Accumulator<'a>, std::ops::Range<usize>)> {
        self.accumulators.iter().scan(0, |end, &accumulator| {
            *end += accumulator.components();
            Some((accumulator, *end - accumulator.components()..*end))
        })
    }

    fn merge(&self, emitter: &mut Emitter<'a>, a: &[Value], b: &[Value]) -> State {
        let mut merged = State::new();
        for (a, b) in a.chunks(self.components).zip(b.chunks(self.components)) {
            merged.extend(self.layout().flat_map(|(it, range)| it.merge(emitter, &a[range.clone()], &b[range])));
        }
        merged
    }

    fn innermost(&self, emitter: &mut Emitter<'a>, points: &[Point], mut state: State) -> State {
        for (access, point) in self.nest.prefetches.iter().flat_map(|access| points.iter().map(move |it| (access, it)))
        {
            let along =
                emitter.vector.map_or(0, |it| point.ahead(it.axis) * access.stride(it.axis).unsigned_abs() as usize);
            if along.is_multiple_of(Cpu::LINE_BYTES) {
                emitter.prefetch(access, point, CacheLevel::L2);
            }
        }
        let mut marks = vec![emitter.b.mark()];
        let mut firsts = VecDeque::new();
        for (at, point) in points.iter().enumerate() {
            for (accumulator, range) in self.layout() {
                let first = at * self.components % state.len();
                let own = &mut state[first..][range];
                let next = accumulator.step(emitter, own, point);
                own.copy_from_slice(&next);
            }
            // A write in place must follow every read of its position.
            let values: Vec<Value> = self.nest.writes.iter().map(|write| emitter.value(write.value, point)).collect();
            for (Write { access, streaming, .. }, value) in self.nest.writes.iter().zip(values) {
                let streaming = *streaming && self.is_aligned.get();
                match self.is_second(emitter, access, points, point) {
                    None => emitter.store(access, point, value, streaming),
                    Some(false) => firsts.push_back(value),
                    Some(true) => {
                        let first = firsts.pop_front().expect("the first of a pair comes before the second");
                        emitter.store_pair(access, point, [first, value], streaming);
                    }
                }
            }
            marks.push(emitter.b.mark());
        }
        if marks[1] - marks[0] >= LONG_CHAIN {
            emitter.b.interleave(&marks, self.nest.spare_registers.saturating_sub(state.len()));
        }
        state
    }

    /// If `point` stores `access` together with a neighbour among `points`, whether it is the second of the two.
    fn is_second(&self, emitter: &Emitter<'_>, access: &Access, points: &[Point], point: &Point) -> Option<bool> {
        let Lanes { axis, count } = emitter.vector?;
        let second = point.ahead(axis) | count;
        let is_joined =
            self.nest.joins_vectors && points.iter().any(|it| it.ahead(axis) == second && it.active == count);
        (is_joined || emitter.is_paired(access, point)).then(|| point.ahead(axis) == second)
    }

    fn write_results(&self, emitter: &mut Emitter<'a>, points: &[Point], state: &[Value]) {
        for (accumulator, range) in self.layout() {
            let states: Vec<&[Value]> = state.chunks(self.components).map(|state| &state[range.clone()]).collect();
            let vector = emitter.vector;
            if vector.is_none_or(|vector| !accumulator.reduction.axes.contains(vector.axis)) {
                points
                    .iter()
                    .zip(states)
                    .for_each(|(point, state)| self.write_state(emitter, accumulator, point, state));
                continue;
            }
            // The points are rows, whose results make one vector.
            let merged = accumulator.merge_lanes(emitter, &states);
            let count = usize::from(emitter.b.ty(merged[0]).lanes);
            match points.get(1).map(|second| second.offsets[0]) {
                Some((_, 2..)) => {
                    emitter.vector = None;
                    for (lane, point) in points.iter().enumerate() {
                        let own: Components =
                            merged.iter().map(|&it| shuffle_any(&mut emitter.b, it, it, [lane as u8])).collect();
                        self.write_state(emitter, accumulator, point, &own);
                    }
                }
                neighbour => {
                    emitter.vector = neighbour.map(|(axis, _)| Lanes { axis, count });
                    self.write_state(emitter, accumulator, &Point { active: points.len(), ..Point::origin() }, &merged);
                }
            }
            emitter.vector = vector;
        }
    }

    fn write_state(&self, emitter: &mut Emitter<'a>, accumulator: Accumulator<'a>, point: &Point, state: &[Value]) {
        let exprs = &emitter.group.exprs;
        let results = self.nest.results.iter().filter_map(|result| {
            let (owner, component) = Accumulator::of(exprs, result.value);
            (owner == accumulator).then_some((&result.access, component))
        });
        let mut state: Components = state.into();
        if self.nest.accumulates {
            let mut earlier = state.clone();
            results.clone().for_each(|(access, component)| earlier[component] = emitter.load(access, point, None));
            state = accumulator.merge(emitter, &earlier, &state);
        }
        results.for_each(|(access, component)| emitter.store(access, point, state[component], false));
    }
}
