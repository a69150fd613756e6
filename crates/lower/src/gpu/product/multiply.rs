//! Multiplies the tiles in shared memory: by warps with `mma`, or by threads with ordinary arithmetic.

use lanefold_graph::DType;
use lanefold_kernel::{Address, Elem, Gpu, MmaFactor, Type, Value};
use lanefold_plan::gpu::{Product, Tile};
use lanefold_scalar as scalar;

use super::super::{Block, combine, divide, shared};
use crate::emitter::Emitter;
use crate::loops::State;

/// A fragment has this many positions of its factor's own axes, in two halves, and this many bytes along K.
const FRAGMENT: usize = 16;
const HALF: usize = 8;
const FRAGMENT_BYTES: usize = 32;
/// The most elements that a thread reads at once for ordinary arithmetic.
const RUN: usize = 4;
const ACCESS_BYTES: usize = lanefold_plan::gpu::Gpu::ACCESS_BYTES;

/// The warp or thread that holds one share of the sums.
pub(super) struct Worker<'a> {
    plan: &'a Product,
    /// Its number along M and along N.
    numbers: [Value; 2],
    /// Its positions along those.
    shares: [usize; 2],
    /// The thread's number in its warp.
    lane: Value,
}

impl<'a> Worker<'a> {
    pub fn new(e: &mut Emitter<'_>, block: Block<'_>, plan: &'a Product) -> Self {
        let team = if plan.uses_mma { block.warp_threads } else { 1 };
        let (number, lane) = divide(&mut e.b, block.thread, block.launch.threads, team);
        let numbers = divide(&mut e.b, number, block.launch.threads / team, plan.workers[1]).into();
        Self { plan, numbers, shares: [0, 1].map(|side| plan.tile[side] / plan.workers[side]), lane }
    }

    fn tile(&self, side: usize) -> &Tile {
        &self.plan.panels[side].tile
    }

    fn factors(&self) -> [MmaFactor; 2] {
        [0, 1].map(|side| match self.tile(side).dtype {
            DType::F16 => MmaFactor::F16,
            DType::BF16 => MmaFactor::BF16,
            DType::I8 => MmaFactor::S8,
            _ => MmaFactor::U8,
        })
    }

    /// The sums before any product, with N varying fastest: a vector for each `mma`, or else single elements.
    pub fn zeros(&self, e: &mut Emitter<'_>) -> State {
        let (ty, each) = match self.plan.uses_mma {
            true => (Type::new(self.factors()[0].sum(), 4), FRAGMENT * HALF),
            false => (Type::new(scalar::elem(self.plan.sums.dtype), 1), 1),
        };
        vec![e.b.constant(ty, 0); self.shares[0] * self.shares[1] / each]
    }

    /// `sums` with the products of the tiles in `stage` added.
    pub fn multiply(&self, e: &mut Emitter<'_>, stage: Value, mut sums: State) -> State {
        let size = self.tile(0).dtype.bytes();
        if !self.plan.uses_mma {
            let depth = RUN.min(ACCESS_BYTES / size);
            let range = [0, self.plan.tile[2], depth].map(|number| e.b.index(number as i64));
            return e.repeat(range, sums, &mut |e, &at, mut sums| {
                let [left, right] = [0, 1].map(|side| self.elements(e, side, [stage, at], depth));
                for k in 0..depth {
                    for (at, sum) in sums.iter_mut().enumerate() {
                        *sum = e.b.mul_add(left[at / self.shares[1]][k], right[at % self.shares[1]][k], *sum);
                    }
                }
                sums
            });
        }
        for k in (0..self.plan.tile[2]).step_by(FRAGMENT_BYTES / size) {
            let [left, right] = [0, 1].map(|side| self.fragments(e, side, stage, k));
            for (at, sum) in sums.iter_mut().enumerate() {
                let (row, column) = (at / (2 * right.len()), at % (2 * right.len()));
                let (both, half) = (right[column / 2], column as u8 % 2);
                let right = e.b.shuffle(both, both, [2 * half, 2 * half + 1]);
                *sum = e.b.gpu(Gpu::Mma(self.factors(), [*sum, left[row], right]));
            }
        }
        sums
    }

    /// Whether the halves of a fragment are its even and odd positions. Matrices are transposed in pairs of bytes, so
    /// that is how single bytes come out.
    fn is_interleaved(&self, side: usize) -> bool {
        self.tile(side).fast_side == 0 && self.tile(side).dtype.bytes() == 1
    }

    /// The warp's fragments of one factor from depth `k` on. Each lane has one half, for 16 bytes along K. They come
    /// in the order that `mma` takes them, which saves moves: halves alternate on the left, and depths on the right.
    fn fragments(&self, e: &mut Emitter<'_>, side: usize, stage: Value, k: usize) -> Vec<Value> {
        let (tile, b) = (self.tile(side), &mut e.b);
        let ([own, depth], transposed) = (tile.strides(), tile.fast_side == 0);
        let (matrix, row) = divide(b, self.lane, usize::MAX, HALF);
        let ((slow, fast), (pair, odd)) = (divide(b, matrix, usize::MAX, 2), divide(b, row, usize::MAX, 2));
        let (deeper, half) = if side == 0 || self.is_interleaved(side) { (slow, fast) } else { (fast, slow) };
        let mut terms = match transposed {
            // The two matrices of a half take alternate pairs of lines, which gives each thread four neighbours.
            true if self.is_interleaved(side) => vec![(pair, 4 * depth), (odd, depth), (half, 2 * depth)],
            true => vec![(row, depth), (half, HALF * own)],
            false => vec![(row, own), (half, HALF * own)],
        };
        terms.push((deeper, FRAGMENT_BYTES / 2 / tile.dtype.bytes() * depth));
        terms.extend([(self.numbers[side], self.shares[side] * own), (stage, self.plan.stage_bytes)]);
        let start = shared(b, tile.offset + k * depth, &terms);
        let fragment = |first: usize| {
            let words = b.gpu(Gpu::LoadMatrices { row: start.plus((first * own) as i32), transposed });
            if !self.is_interleaved(side) {
                return words;
            }
            let bytes = b.bitcast(words, Elem::I8);
            let source = |byte: u8| {
                let (deeper, half) = if side == 0 { (byte / 8, byte / 4 % 2) } else { (byte / 4 % 2, byte / 8) };
                8 * deeper + byte % 4 * 2 + half
            };
            let sorted = b.shuffle(bytes, bytes, (0..16).map(source));
            b.bitcast(sorted, Elem::I32)
        };
        (0..self.shares[side]).step_by(FRAGMENT).map(fragment).collect()
    }

    /// How many neighbouring positions of one factor's own axes a thread takes before the next thread's.
    fn run(&self, side: usize) -> usize {
        let tile = self.tile(side);
        if tile.fast_side == 0 { RUN.min(ACCESS_BYTES / tile.dtype.bytes()).min(self.shares[side]) } else { 1 }
    }

    /// How far a thread's position `at` along `side` is from its first.
    fn ahead(&self, side: usize, at: usize) -> usize {
        let run = self.run(side);
        at / run * run * self.plan.workers[side] + at % run
    }

    /// For each of a thread's positions along `side`, `count` elements of that factor from depth `k` on.
    fn elements(&self, e: &mut Emitter<'_>, side: usize, [stage, k]: [Value; 2], count: usize) -> Vec<Vec<Value>> {
        let (tile, run, b) = (self.tile(side), self.run(side), &mut e.b);
        let ([own, depth], elem) = (tile.strides(), scalar::elem(tile.dtype));
        let start =
            shared(b, tile.offset, &[(self.numbers[side], run * own), (stage, self.plan.stage_bytes), (k, depth)]);
        let (reads, lanes) = if tile.fast_side == 0 { (count, run) } else { (1, count) };
        let mut elements = vec![Vec::new(); self.shares[side]];
        for first in (0..self.shares[side]).step_by(run) {
            for read in 0..reads {
                let address = start.plus((self.ahead(side, first) * own + read * depth) as i32);
                let vector = b.load(Type::new(elem, lanes), address, lanes);
                (0..lanes).for_each(|lane| elements[first + lane % run].push(b.shuffle(vector, vector, [lane as u8])));
            }
        }
        elements
    }

    /// Each of the thread's `sums` on its own, with its place in the tile of sums.
    pub fn places(&self, e: &mut Emitter<'_>, sums: &[Value]) -> Vec<(Address, Value)> {
        let (strides, b) = (self.plan.sums.strides(), &mut e.b);
        let at =
            |start: Address, [row, column]: [usize; 2]| start.plus((row * strides[0] + column * strides[1]) as i32);
        if !self.plan.uses_mma {
            let start = shared(b, 0, &[0, 1].map(|side| (self.numbers[side], self.run(side) * strides[side])));
            let place =
                |number: usize| [self.ahead(0, number / self.shares[1]), self.ahead(1, number % self.shares[1])];
            return sums.iter().enumerate().map(|(number, &sum)| (at(start, place(number)), sum)).collect();
        }
        // A thread has one row in each half of the left fragment, and two columns in one half of the right.
        let [(row_step, row_half), (column_step, column_half)] =
            [0, 1].map(|side| if self.is_interleaved(side) { (2, 1) } else { (1, HALF) });
        let (row, pair) = divide(b, self.lane, usize::MAX, 4);
        let row = combine(b, &[(self.numbers[0], self.shares[0]), (row, row_step)]);
        let column = combine(b, &[(self.numbers[1], self.shares[1]), (pair, 2 * column_step)]);
        let (start, columns) = (shared(b, 0, &[(row, strides[0]), (column, strides[1])]), self.shares[1] / HALF);
        let lanes = sums.iter().enumerate().flat_map(|(number, &sum)| (0..4).map(move |lane| (number, sum, lane)));
        let place = |(number, sum, lane): (usize, Value, usize)| {
            let row = number / columns * FRAGMENT + lane / 2 * row_half;
            let column = number % columns / 2 * FRAGMENT + number % 2 * column_half + lane % 2 * column_step;
            (at(start, [row, column]), b.shuffle(sum, sum, [lane as u8]))
        };
        lanes.map(place).collect()
    }
}
