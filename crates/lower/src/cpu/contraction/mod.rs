//! The loops of a product: blocks for the caches, with the packing that each starts with, round the microkernel.

mod microkernel;
mod pack;
mod prefetch;
mod words;

use lanefold_kernel::{Compare, Condition, Value};
use lanefold_plan::cpu::Product;

use self::prefetch::Sweep;
use crate::emitter::{Emitter, Span};
use crate::loops::{Body, State, Step};

/// A product that is being lowered.
struct Lowering<'a> {
    it: &'a Product,
    /// The summed axis that the microkernel steps along.
    depth: usize,
}

/// Where the loops stand among the blocks of the depth.
#[derive(Clone, Copy)]
struct Block {
    is_first: Condition,
    is_last: Condition,
    /// How the next rows, and the next columns, are fetched.
    sweeps: [Option<Sweep>; 2],
}

/// The positions of a tile of registers.
struct Tile<'t> {
    block: Block,
    rows: &'t [Step],
    columns: &'t [Step],
    /// What it fetches ahead, and from which address.
    prefetches: Vec<(Sweep, Value)>,
}

pub(super) fn lower<'a>(emitter: &mut Emitter<'a>, it: &'a Product) {
    let this = Lowering { it, depth: it.depth_axis() };
    let outside =
        std::mem::replace(&mut emitter.unrolled, [it.rows.axis, it.columns.axis, this.depth].into_iter().collect());
    let part_end = this.depth_spans(emitter, |span| span.end);
    each_position(emitter, &it.batch, State::new(), &mut |emitter, (), state| {
        each_block(emitter, &it.depth, state, &mut |emitter, (), state| {
            this.block(emitter, part_end);
            state
        })
    });
    emitter.unrolled = outside;
}

/// Runs `body` at each position of the spans of `axes`.
fn each_position<'a>(emitter: &mut Emitter<'a>, axes: &[usize], state: State, body: Body<'_, 'a, ()>) -> State {
    let Some((&axis, inner)) = axes.split_first() else { return body(emitter, &(), state) };
    emitter.for_vectors(axis, (1, 1), &[], state, &mut |emitter, _, state| each_position(emitter, inner, state, body))
}

/// Runs `body` on each block, for blocks that are given as `(axis, positions)`.
fn each_block<'a>(emitter: &mut Emitter<'a>, blocks: &[(usize, usize)], state: State, body: Body<'_, 'a, ()>) -> State {
    match *blocks {
        [] => body(emitter, &(), state),
        [(axis, size), ref inner @ ..] if emitter.positions[axis].span.longest <= size => {
            each_block(emitter, inner, state, body)
        }
        [(axis, size), ref inner @ ..] => {
            emitter.for_blocks(axis, size, state, &mut |emitter, (), state| each_block(emitter, inner, state, body))
        }
    }
}

impl<'a> Lowering<'a> {
    /// The summed axes that the microkernel does not step along.
    fn outer_depth(&self) -> Vec<usize> {
        self.it.depth.iter().map(|&(axis, _)| axis).filter(|&axis| axis != self.depth).collect()
    }

    /// The sum over the summed axes of one end of their spans.
    fn depth_spans(&self, emitter: &mut Emitter<'a>, end: impl Fn(&Span) -> Value) -> Value {
        let mut ends: Vec<Value> = self.it.depth.iter().map(|&(axis, _)| end(&emitter.positions[axis].span)).collect();
        emitter.sum(&mut ends)
    }

    /// Multiplies the tile by one block of depth. The last block's ends add up to `part_end`.
    fn block(&self, emitter: &mut Emitter<'a>, part_end: Value) {
        let Product { rows, columns, .. } = self.it;
        let is_first = Condition(Compare::Eq, self.depth_spans(emitter, |span| span.start), emitter.b.index(0));
        let is_last = Condition(Compare::Eq, self.depth_spans(emitter, |span| span.end), part_end);
        let [down, across] = [rows.axis, columns.axis].map(|axis| emitter.positions[axis].span.longest);
        let strips = |positions: usize| positions.div_ceil(columns.registers * columns.width);
        let sweeps = [
            self.sweep(emitter, rows, rows.block, strips(columns.block) * rows.block.div_ceil(rows.registers)),
            self.sweep(emitter, columns, across, strips(across) * down.div_ceil(rows.registers)),
        ];
        let block = Block { is_first, is_last, sweeps };
        let cursor = self.columns_cursor(emitter, is_last);
        each_block(emitter, &[(columns.axis, columns.block)], cursor, &mut |emitter, (), cursor| {
            self.pack(emitter, columns);
            self.correct(emitter);
            each_position(emitter, &self.it.outer_rows, cursor, &mut |emitter, (), cursor| {
                each_block(emitter, &[(rows.axis, rows.block)], cursor, &mut |emitter, (), cursor| {
                    self.pack(emitter, rows);
                    let (of_columns, cursors) = (cursor.len(), [self.rows_cursor(emitter), cursor].concat());
                    let mut cursors = emitter.for_vectors(
                        rows.axis,
                        (1, rows.registers),
                        &[],
                        cursors,
                        &mut |emitter, rows, cursors| self.pass(emitter, block, rows, cursors),
                    );
                    cursors.split_off(cursors.len() - of_columns)
                })
            })
        });
    }

    /// Multiplies one tile of `rows` by the block of columns, and returns the `cursors` of the sweeps after that.
    fn pass(&self, emitter: &mut Emitter<'a>, block: Block, rows: &[Step], cursors: State) -> State {
        let (axis, tile) = (self.it.columns.axis, (self.it.columns.width, self.it.columns.registers));
        emitter.for_vectors(axis, tile, &[], cursors, &mut |emitter, columns, cursors| {
            let each = || block.sweeps.into_iter().flatten().zip(cursors.chunks(2));
            let tile =
                Tile { block, rows, columns, prefetches: each().map(|(sweep, cursor)| (sweep, cursor[0])).collect() };
            let sums = self.multiply(emitter, &tile);
            self.finish(emitter, &tile, &sums);
            each().flat_map(|(sweep, cursor)| sweep.advance(emitter, cursor)).collect()
        })
    }
}
