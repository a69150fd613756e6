//! The straight code for one block of a sweep: reading elements, merging states and writing results.
//!
//! A state of `None` is the identity, and is left out of merges.

use std::ops::Range;

use lanefold_graph::{Reducer, WindowSpan};
use lanefold_kernel::{Binary, Compare, Convert, Op, Type, Value};
use lanefold_plan::cpu::window::{Dim, Sweep, is_idempotent};
use lanefold_scalar as scalar;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::{clamped, edge_at, position};
use crate::emitter::{Emitter, Point};
use crate::reducer::{self, Components};

/// Which block the code is for.
pub(super) struct Place {
    /// The results of a block that is like all those that run the code.
    pub results: Range<usize>,
    /// The first element of the block that is running, within the tile.
    pub local: Value,
    /// How many elements that lies beyond the first of `results`.
    pub shift: Value,
}

/// One tap of every folded axis.
#[derive(Clone, Default)]
struct Row {
    /// Each source axis, and a position along it that can be read.
    locals: SmallVec<[(usize, Value); 2]>,
    /// An `Index` that is not zero if the tap is padding and must not be replaced by what was read.
    is_padding: Option<Value>,
}

pub(super) struct Block<'e, 'a> {
    pub emitter: &'e mut Emitter<'a>,
    pub sweep: &'e Sweep,
    pub results: Range<usize>,
    /// The source positions that the results need, padding included.
    pub region: Range<i64>,
    /// Within the tile, the first result and the first element of the source that it needs.
    locals: [Value; 2],
    rows: Vec<Row>,
}

impl<'e, 'a> Block<'e, 'a> {
    pub fn new(emitter: &'e mut Emitter<'a>, sweep: &'e Sweep, place: &Place) -> Self {
        let Dim { source, windows, channels, .. } = sweep.dim;
        let region = windows.region(place.results.clone());
        let b = &mut emitter.b;
        let first = b.index(region.start.max(0) * channels as i64);
        let first = b.sub(first, emitter.positions[source].origin);
        let moved = b.index_op(Binary::Mul, place.shift, windows.stride() as i64);
        let locals = [place.local, b.add(first, moved)];
        let mut block =
            Self { emitter, sweep, results: place.results.clone(), region, locals, rows: vec![Row::default()] };
        sweep.folded.iter().for_each(|&dim| block.fold(dim));
        block
    }

    /// Multiplies the rows by the taps of `dim`.
    fn fold(&mut self, Dim { result, source, windows, .. }: Dim) {
        let emitter = &mut *self.emitter;
        let (result, [first, _]) = (position(emitter, result), windows.edges());
        let start = edge_at(emitter, first, result);
        let (firsts, sources) = ([0, windows.results - 1].map(|result| first.at(result)), windows.sources as i64);
        // The nearest element stands in for padding if it is in the window too, and may be taken twice.
        let can_repeat = is_idempotent(self.sweep.monoid.reducer)
            && windows.dilation() == 1
            && firsts[0] + windows.reach() as i64 > 0
            && firsts[1] < sources;
        let mut rows = Vec::new();
        for offset in (0..windows.reach() as i64).step_by(windows.dilation()) {
            let wanted = emitter.b.index_op(Binary::Add, start, offset);
            let is_inside = firsts[0] + offset >= 0 && firsts[1] + offset < sources;
            let read = if is_inside { wanted } else { clamped(emitter, wanted, windows.sources - 1) };
            let b = &mut emitter.b;
            let local = b.sub(read, emitter.positions[source].origin);
            let is_padding = (!is_inside && !can_repeat).then(|| b.sub(read, wanted));
            for row in &self.rows {
                let is_padding = row.is_padding.into_iter().chain(is_padding).reduce(|x, y| b.binary(Binary::Or, x, y));
                rows.push(Row { locals: row.locals.iter().copied().chain([(source, local)]).collect(), is_padding });
            }
        }
        self.rows = rows;
    }

    pub fn identity(&mut self) -> Components {
        let identity = self.sweep.monoid.identity.iter();
        identity.map(|&value| scalar::constant(&mut self.emitter.b, value, self.sweep.lanes)).collect()
    }

    /// The state of the folded taps at `point`, whose offset along the source counts from the block's first element.
    pub fn read(&mut self, point: &Point) -> Option<Components> {
        let (sweep, identity) = (self.sweep, self.identity());
        let emitter = &mut *self.emitter;
        let vector = emitter.vector;
        emitter.vector.iter_mut().filter(|it| it.axis == sweep.dim.result).for_each(|it| it.axis = sweep.dim.source);
        let mut states = Vec::new();
        for row in &self.rows {
            let locals = || row.locals.iter().copied().chain([(sweep.dim.source, self.locals[1])]);
            locals().for_each(|(axis, local)| emitter.positions[axis].local = Some(local));
            let mut state: Components = emitter.scoped(|emitter| {
                let values: Components = sweep.source.iter().map(|&id| emitter.value(id, point)).collect();
                values.into_iter().map(|value| emitter.widened(value)).collect()
            });
            locals().for_each(|(axis, _)| emitter.positions[axis].local = None);
            if let Some(is_padding) = row.is_padding {
                let (b, ty) = (&mut emitter.b, Type::new(scalar::elem(sweep.monoid.dtype()), sweep.lanes).int());
                let flag = b.index_op(Binary::MinUnsigned, is_padding, 1);
                let (flags, zero) = (b.pure(Op::Convert(Convert::FromIndex, flag), ty), b.constant(ty, 0));
                let is_element = b.compare(Compare::Eq, flags, zero);
                // Every tile takes these taps, so a sum may use the zero that is cheaper to select.
                let is_sum = sweep.monoid.reducer == Reducer::Sum;
                let otherwise = if is_sum { smallvec![b.constant(b.ty(state[0]), 0)] } else { identity.clone() };
                state = state.into_iter().zip(otherwise).map(|(x, y)| b.select(is_element, x, y)).collect();
            }
            states.push(Some(state));
        }
        emitter.vector = vector;
        self.merge(states)
    }

    /// `states` merged from left to right.
    pub fn merge(&mut self, states: Vec<Option<Components>>) -> Option<Components> {
        let (b, reducer, dtype) = (&mut self.emitter.b, self.sweep.monoid.reducer, self.sweep.monoid.dtype());
        let states: Vec<Components> = states.into_iter().flatten().collect();
        let op = match reducer {
            Reducer::Max if dtype.is_float() => Binary::Max,
            Reducer::Min if dtype.is_float() => Binary::Min,
            _ => return states.into_iter().reduce(|x, y| reducer::merge(b, reducer, dtype, &x, &y)),
        };
        // The plain instruction keeps a NaN only in its last operand. One comparison finds those in two others.
        let extreme = states.iter().map(|state| state[0]).reduce(|x, y| b.binary(op, x, y))?;
        let pairs = states[..states.len() - 1].chunks(2);
        let has_nan: Vec<Value> =
            pairs.map(|it| b.compare(Compare::Unordered, it[0][0], it[it.len() - 1][0])).collect();
        let has_nan = has_nan.into_iter().reduce(|x, y| b.binary(Binary::Or, x, y));
        let nan = b.float(b.ty(extreme), f64::NAN);
        Some(smallvec![has_nan.map_or(extreme, |has_nan| b.select(has_nan, nan, extreme))])
    }

    /// Makes the writes for the windows at `point`, whose offset along the results counts from the block's first.
    pub fn write(&mut self, point: &Point, state: Option<Components>) {
        let (sweep, state) = (self.sweep, state.unwrap_or_else(|| self.identity()));
        self.emitter.positions[sweep.dim.result].local = Some(self.locals[0]);
        self.emitter.scoped(|emitter| {
            for (&id, value) in sweep.reduced.iter().zip(state) {
                emitter.values.insert((id, point.clone()), value);
                emitter.trail.push((id, point.clone()));
            }
            // A write in place must follow every read of its position.
            let values: Vec<Value> =
                sweep.writes.iter().map(|it| emitter.stored(it.value, it.access.dtype, point)).collect();
            for (write, value) in sweep.writes.iter().zip(values) {
                emitter.write(&write.access, point, value, write.streaming);
            }
        });
        self.emitter.positions[sweep.dim.result].local = None;
    }

    /// Reduces the block at `point` of another axis, along which the vectors run.
    pub fn reduce_across(mut self, point: &Point) {
        let (Dim { result: axis, windows, .. }, mut known) = (self.sweep.dim, FxHashMap::default());
        for result in self.results.clone() {
            let window = windows.region(result..result + 1);
            let state = if windows.span == WindowSpan::Adaptive {
                let taps = window.map(|at| self.window(&mut known, point, 0, at)).collect();
                self.merge(taps)
            } else {
                self.window(&mut known, point, self.sweep.ladder.len() - 1, window.start)
            };
            self.write(&moved(point, axis, result - self.results.start), state);
        }
    }

    /// The state of the window of `rung` that starts at source position `at`.
    fn window(&mut self, known: &mut Known<(usize, i64)>, point: &Point, rung: usize, at: i64) -> Option<Components> {
        if let Some(state) = known.get(&(rung, at)) {
            return state.clone();
        }
        let state = if rung > 0 {
            let taps = self.sweep.ladder[rung].taps.iter();
            let taps = taps.map(|&(lower, offset)| self.window(known, point, lower, at + offset as i64)).collect();
            self.merge(taps)
        } else if (0..self.sweep.dim.windows.sources as i64).contains(&at) {
            self.read(&moved(point, self.sweep.dim.source, (at - self.region.start.max(0)) as usize))
        } else {
            None
        };
        known.insert((rung, at), state.clone());
        state
    }
}

/// The states that the code so far has computed.
pub(super) type Known<K> = FxHashMap<K, Option<Components>>;

/// `point`, `offset` positions further along `axis`.
pub(super) fn moved(point: &Point, axis: usize, offset: usize) -> Point {
    Point { offsets: point.offsets.iter().copied().chain([(axis, offset)]).collect(), ..*point }
}
