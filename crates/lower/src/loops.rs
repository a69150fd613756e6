//! Loops over one axis of a tile: by blocks, by the segments between cuts, and by vectors.

use lanefold_kernel::{Binary, Compare, Condition, Value};
use lanefold_plan::cpu::Streams;
use smallvec::{SmallVec, smallvec};

use crate::emitter::{Emitter, Point, Span};

/// The values that a loop carries.
pub(crate) type State = Vec<Value>;

/// A vector of one trip: how far it is from the counter, and its active lanes.
pub(crate) type Step = (usize, usize);

/// The body of a loop that carries a [`State`].
pub(crate) type Body<'f, 'a, T> = &'f mut dyn FnMut(&mut Emitter<'a>, &T, State) -> State;

/// Each of `points` at each of `steps` along `axis`, step by step.
pub(crate) fn step_points(points: &[Point], axis: usize, is_vector: bool, steps: &[Step]) -> Vec<Point> {
    let moved = |&(offset, active): &Step, point: &Point| {
        let mut point = point.clone();
        if offset > 0 {
            point.offsets.push((axis, offset));
        }
        Point { active: if is_vector { active } else { point.active }, ..point }
    };
    steps.iter().flat_map(|step| points.iter().map(move |point| moved(step, point))).collect()
}

fn steps(length: usize, lanes: usize) -> SmallVec<[Step; 8]> {
    (0..length).step_by(lanes).map(|offset| (offset, lanes.min(length - offset))).collect()
}

/// The distinct numbers, other than zero.
fn distinct(numbers: impl Iterator<Item = usize>) -> SmallVec<[usize; 2]> {
    let mut numbers: SmallVec<[usize; 2]> = numbers.filter(|&number| number > 0).collect();
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}

impl Span {
    /// The span from `start` to `end` of one block of `size` positions out of this one.
    pub fn block(&self, start: Value, end: Value, size: usize) -> Self {
        let lengths = distinct(self.lengths.iter().flat_map(|&length| [length.min(size), length % size]));
        Self { start, end, lengths, longest: self.longest.min(size) }
    }
}

impl<'a> Emitter<'a> {
    /// A loop from `start` up to `end`.
    pub fn repeat(&mut self, [start, end, step]: [Value; 3], state: State, body: Body<'_, 'a, Value>) -> State {
        let open = self.b.open_loop(start, end, step, &state);
        let current = open.carried.iter().map(|carried| carried.current).collect();
        let next = self.scoped(|this| body(this, &open.counter, current));
        self.b.close_loop(open, &next)
    }

    /// `body` if `condition` holds.
    pub fn when(&mut self, condition: Condition, state: State, body: impl FnOnce(&mut Self, State) -> State) -> State {
        match self.b.decide(condition) {
            Some(true) => self.scoped(|this| body(this, state)),
            Some(false) => state,
            None => {
                self.b.open_side();
                let changed = self.scoped(|this| body(this, state.clone()));
                let then = self.b.close_side(changed);
                self.b.branch(condition, then, (Vec::new(), state))
            }
        }
    }

    /// Runs `body` with `span` as that of `axis`.
    pub fn within(&mut self, axis: usize, span: Span, body: impl FnOnce(&mut Self) -> State) -> State {
        let outer = std::mem::replace(&mut self.positions[axis].span, span);
        let state = body(self);
        self.positions[axis].span = outer;
        state
    }

    /// Runs `body` with the span of `axis` narrowed to each block of `size` positions in turn.
    pub fn for_blocks(&mut self, axis: usize, size: usize, state: State, body: Body<'_, 'a, ()>) -> State {
        let (span, size) = (self.positions[axis].span.clone(), size / self.positions[axis].stream_count());
        let step = self.b.index(size as i64);
        self.repeat([span.start, span.end, step], state, &mut |this, &start, state| {
            let mut end = this.b.add(start, step);
            if span.lengths.is_empty() || span.lengths.iter().any(|length| length % size != 0) {
                end = this.b.binary(Binary::Min, end, span.end);
            }
            this.within(axis, span.block(start, end, size), |this| body(this, &(), state))
        })
    }

    /// Runs `body` once for all the `streams` of `axis`, and once for the rest of its span.
    pub fn for_streams(&mut self, axis: usize, streams: Streams, state: State, body: Body<'_, 'a, ()>) -> State {
        let (Span { start, end, lengths, .. }, all) =
            (self.positions[axis].span.clone(), streams.count * streams.length);
        let (stop, step) = (self.whole_trips(start, end, &lengths, all), self.b.index(all as i64));
        self.positions[axis].streams = Some(streams);
        let state = self.repeat([start, stop, step], state, &mut |this, &start, state| {
            let end = this.b.index_op(Binary::Add, start, streams.length as i64);
            let first = Span { start, end, lengths: smallvec![streams.length], longest: streams.length };
            this.within(axis, first, |this| body(this, &(), state))
        });
        self.positions[axis].streams = None;
        let lengths = distinct(lengths.iter().map(|length| length % all));
        let Some(&longest) = lengths.last() else { return state };
        self.when(Condition(Compare::Lt, stop, end), state, |this, state| {
            this.within(axis, Span { start: stop, end, lengths, longest }, |this| body(this, &(), state))
        })
    }

    /// Runs `body` on trips of up to `unroll` vectors that together cover the span of `axis`, none across a cut.
    pub fn for_vectors(
        &mut self,
        axis: usize,
        (lanes, unroll): (usize, usize),
        cuts: &[usize],
        state: State,
        body: Body<'_, 'a, [Step]>,
    ) -> State {
        if let Some(Streams { count, length }) = self.positions[axis].streams {
            return self.for_trips(axis, lanes, unroll / count, state, &mut |this, steps, state| {
                let moved = |stream| steps.iter().map(move |&(offset, active)| (offset + stream * length, active));
                body(this, &(0..count).flat_map(moved).collect::<Vec<Step>>(), state)
            });
        }
        self.for_segments(axis, cuts, state, &mut |this, (), state| this.for_trips(axis, lanes, unroll, state, body))
    }

    /// Runs `body` with the span of `axis` narrowed to each piece between `cuts` in turn.
    pub fn for_segments(&mut self, axis: usize, cuts: &[usize], mut state: State, body: Body<'_, 'a, ()>) -> State {
        if cuts.is_empty() {
            return body(self, &(), state);
        }
        let (whole, origin) = (self.positions[axis].span.clone(), self.positions[axis].origin);
        let extent = self.group.axes[axis].extent;
        let mut first = 0;
        for &last in cuts.iter().chain([&extent]) {
            let [start, end] =
                [first, last].map(|at| if at == 0 { self.b.index(0) } else { self.parameter(at as i64) });
            let span = if whole.lengths[..] == [extent] {
                Span { start, end, lengths: smallvec![last - first], longest: last - first }
            } else {
                let [start, end] = [start, end].map(|at| self.b.sub(at, origin));
                let (start, end) =
                    (self.b.binary(Binary::Max, start, whole.start), self.b.binary(Binary::Min, end, whole.end));
                Span { start, end, lengths: smallvec![], longest: whole.longest.min(last - first) }
            };
            self.positions[axis].segment = first;
            state = self.within(axis, span, |this| body(this, &(), state));
            first = last;
        }
        state
    }

    fn for_trips(
        &mut self,
        axis: usize,
        lanes: usize,
        unroll: usize,
        mut state: State,
        body: Body<'_, 'a, [Step]>,
    ) -> State {
        let Span { mut start, end, lengths, longest } = self.positions[axis].span.clone();
        let mut trip = |this: &mut Self, at: Value, length: usize, state: State| {
            this.positions[axis].local = Some(at);
            let state = this.scoped(|this| body(this, &steps(length, lanes), state));
            this.positions[axis].local = None;
            state
        };
        let full = lanes * unroll;
        if let [length] = lengths[..]
            && length <= full
        {
            return trip(self, start, length, state);
        }
        // A length that is not known is used up by ever shorter trips.
        let sizes = if lengths.is_empty() { distinct([1, lanes, full].into_iter()) } else { smallvec![full] };
        for &size in sizes.iter().rev().filter(|&&size| size <= longest) {
            let stop = self.whole_trips(start, end, &lengths, size);
            let step = self.b.index(size as i64);
            state = self.repeat([start, stop, step], state, &mut |this, &at, state| trip(this, at, size, state));
            start = stop;
        }
        let rests = distinct(lengths.iter().map(|length| length % full));
        for &rest in &rests {
            if lengths.iter().all(|length| length % full == rest) {
                state = trip(self, start, rest, state);
            } else if rests.len() == 1 && !state.is_empty() {
                // A loop of one trip or none keeps the state in its registers, where a branch would move it all.
                let step = self.b.index(rest as i64);
                state = self.repeat([start, end, step], state, &mut |this, _, state| trip(this, start, rest, state));
            } else {
                let last = self.b.index_op(Binary::Add, start, rest as i64);
                state =
                    self.when(Condition(Compare::Eq, last, end), state, |this, state| trip(this, start, rest, state));
            }
        }
        state
    }

    /// Where the trips of `size` positions that fit between `start` and `end` stop.
    pub fn whole_trips(&mut self, start: Value, end: Value, lengths: &[usize], size: usize) -> Value {
        let rest = lengths.first().map(|length| length % size);
        if let Some(rest) = rest.filter(|&rest| lengths.iter().all(|length| length % size == rest)) {
            return self.b.index_op(Binary::Sub, end, rest as i64);
        }
        let mut length = self.b.sub(end, start);
        if lengths.is_empty() {
            length = self.b.index_op(Binary::Max, length, 0);
        }
        let trips = self.b.index_op(Binary::Div, length, size as i64);
        let covered = self.b.index_op(Binary::Mul, trips, size as i64);
        self.b.add(start, covered)
    }
}
