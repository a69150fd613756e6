//! The microkernel: a tile of accumulators that takes one block of the depth, and the way out of its sums.

use lanefold_graph::DType;
use lanefold_kernel::{Builder, CacheLevel, Condition, Dot, Op, Type, Unary, Value};
use lanefold_plan::cpu::{Correction, Form};
use lanefold_plan::{Cpu, Store};
use lanefold_scalar::elem;

use super::words::{Place, block_address, join, point};
use super::{Lowering, Tile, each_position};
use crate::emitter::{Emitter, Lanes, Point};
use crate::loops::{Body, State, Step};

/// A word of bytes that are zero before their top bits are flipped.
const FLIPPED_ZEROS: u64 = 0x8080_8080;

impl<'a> Lowering<'a> {
    fn accumulator_type(&self, emitter: &Emitter<'_>) -> Type {
        Type::new(elem(emitter.group.exprs[self.it.sum].dtype), self.it.lanes)
    }

    /// `sum` plus the products of a vector of words from each side.
    fn multiply_add(&self, b: &mut Builder, sum: Value, row: Value, column: Value) -> Value {
        let dot = match self.it.rows.dtype {
            DType::BF16 => Op::Dot(Dot::BF16, sum, row, column),
            DType::I16 => Op::Dot(Dot::I16, sum, row, column),
            DType::U8 => Op::Dot(Dot::U8I8, sum, row, column),
            DType::I8 => Op::Dot(Dot::U8I8, sum, column, row),
            _ => return b.mul_add(row, column, sum),
        };
        b.pure(dot, b.ty(sum))
    }

    /// Runs `body` on each trip over the open block of the depth.
    fn each_trip(&self, emitter: &mut Emitter<'a>, state: State, body: Body<'_, 'a, [Step]>) -> State {
        each_position(emitter, &self.outer_depth(), state, &mut |emitter, (), state| {
            emitter.for_vectors(self.depth, (self.it.step, self.it.unroll), &[], state, body)
        })
    }

    /// Finds what flipping the rows adds to each column of the open block, and stores its negative.
    pub(super) fn correct(&self, emitter: &mut Emitter<'a>) {
        let Some(Correction::Stored(corrections)) = &self.it.correction else { return };
        let (columns, ty) = (&self.it.columns, self.accumulator_type(emitter));
        let (zero, row) = (emitter.b.constant(ty, 0), emitter.b.constant(ty, FLIPPED_ZEROS));
        let tile = (self.it.columns.width, 2 * columns.registers.min(4));
        emitter.for_vectors(columns.axis, tile, &[], State::new(), &mut |emitter, steps, state| {
            let sums = self.each_trip(emitter, vec![zero; steps.len()], &mut |emitter, depths, mut sums| {
                for &depth in depths {
                    for (sum, &own) in sums.iter_mut().zip(steps) {
                        let column = self.fetch(emitter, columns, Place { own, depth, parity: None }, self.it.lanes);
                        *sum = self.multiply_add(&mut emitter.b, *sum, row, column);
                    }
                }
                sums
            });
            for (sum, own) in sums.into_iter().zip(steps) {
                let address = block_address(emitter, corrections, &point([(columns.axis, own.0)], 1));
                let negated = emitter.b.unary(Unary::Neg, sum);
                emitter.b.store(address, negated, self.it.lanes);
            }
            state
        });
    }

    /// The accumulators of `tile`, row by row, after the open block of the depth.
    pub(super) fn multiply(&self, emitter: &mut Emitter<'a>, tile: &Tile<'_>) -> State {
        let ty = self.accumulator_type(emitter);
        let zero = emitter.b.constant(ty, 0);
        let count = self.rows_of(tile).len() * tile.columns.len();
        self.await_reads(emitter, tile);
        let mut start = vec![zero; count * self.it.copies];
        if let Some(Correction::Stored(corrections)) = &self.it.correction {
            for (sum, own) in start[..count].iter_mut().zip(tile.columns.iter().cycle()) {
                let address = block_address(emitter, corrections, &point([(self.it.columns.axis, own.0)], 1));
                *sum = emitter.b.load(ty, address, self.it.lanes);
            }
        }
        start.extend(tile.prefetches.iter().map(|prefetch| prefetch.1));
        let sums = self.each_trip(emitter, start, &mut |emitter, depths, mut sums| {
            if depths.len() == self.it.unroll {
                let addresses = &mut sums[count * self.it.copies..];
                for (&(sweep, first), address) in tile.prefetches.iter().zip(addresses) {
                    sweep.fetch(emitter, first, address);
                }
            }
            for number in 0..depths.len() {
                self.take_step(emitter, tile, depths, number, &mut sums[number % self.it.copies * count..][..count]);
            }
            sums
        });
        let copies = |at: usize| sums.iter().skip(at).step_by(count).take(self.it.copies).copied().collect();
        let mut sums: State = (0..count).map(|at| join(&mut emitter.b, copies(at), Builder::add)).collect();
        let excess = sums.split_off(tile.rows.len() * tile.columns.len());
        sums.iter_mut().zip(excess.iter().cycle()).for_each(|(sum, &excess)| *sum = emitter.b.sub(*sum, excess));
        sums
    }

    /// The rows of `tile`, where `None` is one of flipped zeros.
    fn rows_of(&self, tile: &Tile<'_>) -> Vec<Option<Step>> {
        let extra = matches!(self.it.correction, Some(Correction::ExtraRow)).then_some(None);
        tile.rows.iter().copied().map(Some).chain(extra).collect()
    }

    /// Fetches the lines that finishing `tile` will read.
    fn await_reads(&self, emitter: &mut Emitter<'a>, tile: &Tile<'_>) {
        let (last, active) = tile.columns[tile.columns.len() - 1];
        for access in &self.it.awaited {
            let firsts = (0..last + active).step_by(Cpu::LINE_BYTES / access.dtype.bytes());
            for (row, column) in tile.rows.iter().flat_map(|row| firsts.clone().map(move |column| (row.0, column))) {
                emitter.prefetch(
                    access,
                    &point([(self.it.rows.axis, row), (self.it.columns.axis, column)], 1),
                    CacheLevel::L2,
                );
            }
        }
    }

    /// Step `number` of a `trip`. The shorter side of the tile is held in registers while the longer passes by.
    fn take_step(&self, emitter: &mut Emitter<'a>, tile: &Tile<'_>, trip: &[Step], number: usize, sums: &mut [Value]) {
        let (lanes, depth, parity) = (self.it.lanes, trip[number], self.parity(trip, number));
        let fetch = |emitter: &mut Emitter<'a>, is_row: bool, own: Option<Step>| match (is_row, own) {
            (_, None) => emitter.b.constant(self.accumulator_type(emitter), FLIPPED_ZEROS),
            (true, Some(own)) if self.it.form == Form::Outer => {
                let word = self.fetch(emitter, &self.it.rows, Place { own, depth, parity }, 1);
                emitter.b.splat(word, lanes)
            }
            (true, Some(own)) => self.fetch(emitter, &self.it.rows, Place { own, depth, parity }, lanes),
            (false, Some(own)) => self.fetch(emitter, &self.it.columns, Place { own, depth, parity }, lanes),
        };
        let (rows, columns) = (self.rows_of(tile), tile.columns.iter().copied().map(Some).collect::<Vec<_>>());
        let holds_rows = rows.len() < columns.len();
        let (held, passing) = if holds_rows { (rows, columns) } else { (columns, rows) };
        let held: Vec<Value> = held.iter().map(|&own| fetch(emitter, holds_rows, own)).collect();
        for (outer, &own) in passing.iter().enumerate() {
            let passing = fetch(emitter, !holds_rows, own);
            for (inner, &held) in held.iter().enumerate() {
                let ((row, down), (column, across)) =
                    if holds_rows { ((held, inner), (passing, outer)) } else { ((passing, outer), (held, inner)) };
                let sum = &mut sums[down * tile.columns.len() + across];
                *sum = self.multiply_add(&mut emitter.b, *sum, row, column);
            }
        }
    }

    /// Adds the accumulators of `tile` to the running sums, or after the last block makes the product's stores.
    pub(super) fn finish(&self, emitter: &mut Emitter<'a>, tile: &Tile<'_>, sums: &[Value]) {
        let results = self.results(&mut emitter.b, tile, sums);
        let write = |emitter: &mut Emitter<'a>, earlier: Option<&Store>, stores: &[Store]| {
            results.iter().for_each(|(point, sum)| self.write(emitter, point, *sum, earlier, stores));
        };
        emitter.vector = Some(Lanes { axis: self.it.result_axis, count: self.it.lanes });
        let stores = &self.it.stores[..];
        match &self.it.running {
            None => write(emitter, None, stores),
            Some(running) => {
                let keep = |emitter: &mut Emitter<'a>, earlier| write(emitter, earlier, std::slice::from_ref(running));
                let later = |emitter: &mut Emitter<'a>| match stores == std::slice::from_ref(running) {
                    true => keep(emitter, Some(running)),
                    false => either(
                        emitter,
                        tile.block.is_last,
                        |it| write(it, Some(running), stores),
                        |it| keep(it, Some(running)),
                    ),
                };
                either(emitter, tile.block.is_first, |emitter| keep(emitter, None), later);
            }
        }
        emitter.vector = None;
    }

    /// Makes `stores` at `point` from `sum`, plus what `earlier` has left there.
    fn write(
        &self,
        emitter: &mut Emitter<'a>,
        point: &Point,
        mut sum: Value,
        earlier: Option<&Store>,
        stores: &[Store],
    ) {
        if let Some(earlier) = earlier {
            let earlier = emitter.read(&earlier.access, point, None);
            let earlier = emitter.widened(earlier);
            sum = emitter.b.add(earlier, sum);
        }
        emitter.scoped(|emitter| {
            emitter.assume(self.it.sum, point, sum);
            // A write in place must follow every read of its position.
            let values: Vec<Value> = stores.iter().map(|it| emitter.stored(it.value, it.access.dtype, point)).collect();
            stores.iter().zip(values).for_each(|(store, value)| emitter.write(&store.access, point, value, false));
        });
    }

    /// The sums of `tile` as vectors along the result's axis.
    fn results(&self, b: &mut Builder, tile: &Tile<'_>, sums: &[Value]) -> Vec<(Point, Value)> {
        let (rows, columns) = (self.it.rows.axis, self.it.columns.axis);
        let mut results = Vec::new();
        if self.it.form == Form::Outer {
            let places = tile.rows.iter().flat_map(|row| tile.columns.iter().map(move |column| (row, column)));
            let points = places.map(|(row, column)| point([(rows, row.0), (columns, column.0)], column.1));
            results.extend(points.zip(sums.iter().copied()));
            return results;
        }
        let (down, across) = ((rows, tile.rows.len(), tile.columns.len()), (columns, tile.columns.len(), 1));
        let ((other, lines, line_step), (along, length, step)) =
            if self.it.result_axis == rows { (across, down) } else { (down, across) };
        for line in 0..lines {
            for first in (0..length).step_by(self.it.lanes) {
                let last = length.min(first + self.it.lanes);
                let vectors = (first..last).map(|at| sums[line * line_step + at * step]).collect();
                results.push((point([(other, line), (along, first)], last - first), add_lanes(b, vectors)));
            }
        }
        results
    }
}

/// A branch whose sides hand nothing on, so that accumulators need not meet again in the same registers.
fn either<'a>(
    emitter: &mut Emitter<'a>,
    condition: Condition,
    then: impl FnOnce(&mut Emitter<'a>),
    otherwise: impl FnOnce(&mut Emitter<'a>),
) {
    emitter.b.open_side();
    then(emitter);
    let then = emitter.b.close_side(State::new());
    emitter.b.open_side();
    otherwise(emitter);
    let otherwise = emitter.b.close_side(State::new());
    emitter.b.branch(condition, then, otherwise);
}

/// The vector whose lane `i` is the sum of the lanes of `vectors[i]`. Every sum is the same tree of neighbours.
fn add_lanes(b: &mut Builder, mut vectors: Vec<Value>) -> Value {
    let ty = b.ty(vectors[0]);
    let lanes = usize::from(ty.lanes);
    // Shuffles that stay within 128 bits are the cheap ones, so those go first, while there are many vectors.
    let side = lanes.min(128 / ty.elem.bits() as usize);
    for level in 0..lanes.ilog2() {
        let (unit, span) = if level < side.ilog2() { (1, side) } else { (side, lanes) };
        let halve = |pair: &[Value]| {
            let [even, odd] = [0, 1].map(|parity| {
                let pick = |lane: usize| {
                    let within = (lane % span / unit * 2 + parity) * unit + lane % unit;
                    (within / span * lanes + lane / span * span + within % span) as u8
                };
                b.shuffle(pair[0], pair[pair.len() - 1], (0..lanes).map(pick))
            });
            b.add(even, odd)
        };
        vectors = vectors.chunks(2).map(halve).collect();
    }
    vectors[0]
}
