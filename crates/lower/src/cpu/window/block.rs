//! The straight code for one block of a sweep: reading elements, merging states and writing results.
//!
//! A state of `None` is the identity, and is left out of merges.

use std::ops::Range;

use lanefold_graph::{Reducer, WindowSpan};
use lanefold_kernel::{Binary, CacheLevel, Compare, Convert, Op, Type, Value};
use lanefold_plan::cpu::window::{Dim, Sweep};
use lanefold_plan::{Cpu, Memory};
use lanefold_scalar as scalar;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::moved;
use super::rows::{Place, Rows};
use crate::emitter::{Emitter, Point};
use crate::reducer::{self, Components};

pub(super) struct Block<'e, 'a> {
    pub emitter: &'e mut Emitter<'a>,
    pub sweep: &'e Sweep,
    pub results: Range<usize>,
    /// The source positions that the results need, padding included.
    pub region: Range<i64>,
    /// Within the tile, the first result and the first element of the source that it needs.
    locals: [Value; 2],
    rows: Rows,
    /// The elements that have been read, by their tap and point.
    elements: FxHashMap<(usize, Point), Components>,
}

impl<'e, 'a> Block<'e, 'a> {
    /// The block at `place` along the swept axis. It has several rows if they have a place.
    pub fn new(emitter: &'e mut Emitter<'a>, sweep: &'e Sweep, place: &Place, rows: Option<&Place>) -> Self {
        let region = sweep.dim.windows.region(place.results.clone());
        let locals = [place.local, place.source_local(emitter, sweep.dim)];
        let rows = Rows::new(emitter, sweep, rows);
        Self { emitter, sweep, results: place.results.clone(), region, locals, rows, elements: FxHashMap::default() }
    }

    pub fn rows(&self) -> usize {
        self.rows.windows.len()
    }

    pub fn identity(&mut self) -> Components {
        let identity = self.sweep.monoid.identity.iter();
        identity.map(|&value| scalar::constant(&mut self.emitter.b, value, self.sweep.lanes)).collect()
    }

    /// The state of the folded taps of `row` at `point`, whose offset along the source counts from the block's first
    /// element.
    pub fn read(&mut self, row: usize, point: &Point) -> Option<Components> {
        let (vector, dim) = (self.emitter.vector, self.sweep.dim);
        self.emitter.vector.iter_mut().filter(|it| it.axis == dim.result).for_each(|it| it.axis = dim.source);
        let states = self.rows.windows[row].clone().into_iter().map(|tap| Some(self.element(tap, point))).collect();
        self.emitter.vector = vector;
        self.merge(states)
    }

    fn element(&mut self, number: usize, point: &Point) -> Components {
        if let Some(state) = self.elements.get(&(number, point.clone())) {
            return state.clone();
        }
        let (sweep, identity) = (self.sweep, self.identity());
        let (emitter, tap) = (&mut *self.emitter, &self.rows.taps[number]);
        let mut at = tap.offset.map_or(point.clone(), |(axis, offset)| moved(point, axis, offset));
        // Scratch has room for a whole vector to be read anywhere.
        if emitter.group.exprs.access(sweep.source[0]).is_some_and(|access| access.memory == Memory::Scratch) {
            at.active = sweep.lanes;
        }
        let locals = || tap.locals.iter().copied().chain([(sweep.dim.source, self.locals[1])]);
        locals().for_each(|(axis, local)| emitter.positions[axis].local = Some(local));
        for access in sweep.prefetches.iter().filter(|_| tap.is_new) {
            let along = emitter.vector.map_or(0, |vector| at.ahead(vector.axis)) * access.dtype.bytes();
            if along.is_multiple_of(Cpu::LINE_BYTES) {
                emitter.prefetch(access, &at, CacheLevel::L2);
            }
        }
        let mut state: Components = emitter.scoped(|emitter| {
            let values: Components = sweep.source.iter().map(|&id| emitter.value(id, &at)).collect();
            values.into_iter().map(|value| emitter.widened(value)).collect()
        });
        locals().for_each(|(axis, _)| emitter.positions[axis].local = None);
        if let Some(is_padding) = tap.is_padding {
            let (b, ty) = (&mut emitter.b, Type::new(scalar::elem(sweep.monoid.dtype()), sweep.lanes).int());
            let flag = b.index_op(Binary::MinUnsigned, is_padding, 1);
            let (flags, zero) = (b.pure(Op::Convert(Convert::FromIndex, flag), ty), b.constant(ty, 0));
            let is_element = b.compare(Compare::Eq, flags, zero);
            state = state.into_iter().zip(identity).map(|(x, identity)| b.select(is_element, x, identity)).collect();
        }
        self.elements.insert((number, point.clone()), state.clone());
        state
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

    /// Makes the writes for the windows of `row` at `point`, whose offset along the results counts from the block's
    /// first.
    pub fn write(&mut self, row: usize, point: &Point, state: Option<Components>) {
        let (sweep, state) = (self.sweep, state.unwrap_or_else(|| self.identity()));
        let point = self.rows.first.map_or(point.clone(), |(axis, _)| moved(point, axis, row));
        let point = &Point { active: if sweep.writes_whole_vectors { sweep.lanes } else { point.active }, ..point };
        let locals = || self.rows.first.into_iter().chain([(sweep.dim.result, self.locals[0])]);
        locals().for_each(|(axis, local)| self.emitter.positions[axis].local = Some(local));
        self.emitter.scoped(|emitter| {
            sweep.reduced.iter().zip(state).for_each(|(&id, value)| emitter.assume(id, point, value));
            // A write in place must follow every read of its position.
            let values: Vec<Value> = sweep.writes.iter().map(|write| emitter.value(write.value, point)).collect();
            for (write, value) in sweep.writes.iter().zip(values) {
                emitter.store(&write.access, point, value, write.streaming);
            }
        });
        locals().for_each(|(axis, _)| self.emitter.positions[axis].local = None);
    }

    /// Reduces the block at `point` of another axis, along which the vectors run.
    pub fn reduce_across(mut self, point: &Point) {
        let (Dim { result: axis, windows, .. }, mut known) = (self.sweep.dim, Known::default());
        for result in self.results.clone() {
            let window = windows.region(result..result + 1);
            for row in 0..self.rows() {
                let state = if windows.span == WindowSpan::Adaptive {
                    let taps = window.clone().map(|at| self.window(&mut known, point, (row, 0, at))).collect();
                    self.merge(taps)
                } else {
                    self.window(&mut known, point, (row, self.sweep.ladder.len() - 1, window.start))
                };
                self.write(row, &moved(point, axis, result - self.results.start), state);
            }
        }
    }

    /// The state of the window of a rung that starts at a source position.
    fn window(&mut self, known: &mut Known<Window>, point: &Point, (row, rung, at): Window) -> Option<Components> {
        if let Some(state) = known.get(&(row, rung, at)) {
            return state.clone();
        }
        let state = if rung > 0 {
            let taps = self.sweep.ladder[rung].taps.iter();
            let taps =
                taps.map(|&(lower, offset)| self.window(known, point, (row, lower, at + offset as i64))).collect();
            self.merge(taps)
        } else if (0..self.sweep.dim.windows.sources as i64).contains(&at) {
            self.read(row, &moved(point, self.sweep.dim.source, (at - self.region.start.max(0)) as usize))
        } else {
            None
        };
        known.insert((row, rung, at), state.clone());
        state
    }
}

/// A row of a block, a rung, and a source position.
type Window = (usize, usize, i64);

/// The states that the code so far has computed.
pub(super) type Known<K> = FxHashMap<K, Option<Components>>;
