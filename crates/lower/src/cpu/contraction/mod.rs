//! The loops of a product: blocks for the caches, with the packing that each starts with, round the microkernel.

mod microkernel;
mod pack;
mod prefetch;
mod words;

use lanefold_kernel::{Compare, Condition, Value};
use lanefold_plan::cpu::{Form, Operand, Product};

use crate::emitter::Emitter;
use crate::loops::{Body, State, Step};

/// A product, with what follows from its types.
struct Lowering<'a> {
    it: &'a Product,
    /// The summed axis that the microkernel steps along.
    depth: usize,
    /// Elements in a word.
    word: usize,
}

/// The positions of a tile of registers.
struct Tile<'t> {
    rows: &'t [Step],
    columns: &'t [Step],
    /// How many times the block of rows, and of columns, has been passed over before.
    passes: [Value; 2],
}

pub(super) fn lower<'a>(emitter: &mut Emitter<'a>, it: &'a Product) {
    let word = emitter.group.exprs[it.sum].dtype.compute().bytes() / it.rows.dtype.bytes();
    let this = Lowering { it, depth: it.depth_axis(), word };
    this.fix_strides(emitter);
    each_position(emitter, &it.batch, State::new(), &mut |emitter, (), state| {
        let blocks: Vec<_> = [(it.columns.axis, it.columns.block)].iter().chain(&it.depth).copied().collect();
        let depth_end = emitter.positions[this.depth].span.end;
        each_block(emitter, &blocks, state, &mut |emitter, (), state| {
            this.block(emitter, depth_end);
            state
        })
    });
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
    /// Makes constants of the strides that unrolled code steps by, or each copy would need a register of its own.
    fn fix_strides(&self, emitter: &mut Emitter<'a>) {
        let exprs = &emitter.group.exprs;
        for operand in [&self.it.rows, &self.it.columns] {
            let loads = exprs.needed([operand.value], |_| false).into_iter().filter_map(|id| exprs.access(id));
            for access in loads.chain(operand.panel.as_ref().map(|panel| &panel.access)) {
                for axis in [operand.axis, self.depth] {
                    emitter.fix_stride(axis, access.stride(axis));
                }
            }
        }
    }

    /// The summed axes that the microkernel does not step along.
    fn outer_depth(&self) -> Vec<usize> {
        self.it.depth.iter().map(|&(axis, _)| axis).filter(|&axis| axis != self.depth).collect()
    }

    /// Positions of the columns in one accumulator.
    fn width(&self) -> usize {
        if self.it.form == Form::Outer { self.it.lanes } else { 1 }
    }

    /// Multiplies all rows by one block of columns and depth. The part of the depth ends at `depth_end`.
    fn block(&self, emitter: &mut Emitter<'a>, depth_end: Value) {
        let Product { rows, columns, .. } = self.it;
        self.pack(emitter, columns);
        self.correct(emitter);
        let mut starts: Vec<Value> =
            self.it.depth.iter().map(|&(axis, _)| emitter.positions[axis].span.start).collect();
        let is_later = Condition(Compare::Ne, emitter.sum(&mut starts), emitter.b.index(0));
        let ahead = self.ahead(emitter, depth_end);
        let first = emitter.b.index(0);
        each_position(emitter, &self.it.outer_rows, vec![first], &mut |emitter, (), state| {
            let block = if rows.panel.is_some() { rows.block } else { usize::MAX };
            each_block(emitter, &[(rows.axis, block)], state, &mut |emitter, (), state| {
                self.pack(emitter, rows);
                counted(emitter, rows, 1, state, &mut |emitter, row_steps, row_pass| {
                    counted(emitter, columns, self.width(), vec![first], &mut |emitter, column_steps, column_pass| {
                        let tile = Tile { rows: row_steps, columns: column_steps, passes: [column_pass, row_pass] };
                        let sums = self.multiply(emitter, &tile, ahead);
                        self.finish(emitter, &tile, &sums, is_later);
                    });
                })
            })
        });
    }
}

/// Runs `body` on each tile of registers along `operand`, with its number. The state is the count so far.
fn counted<'a>(
    emitter: &mut Emitter<'a>,
    operand: &Operand,
    width: usize,
    state: State,
    body: &mut dyn FnMut(&mut Emitter<'a>, &[Step], Value),
) -> State {
    emitter.for_vectors(operand.axis, (width, operand.registers), &[], state, &mut |emitter, steps, state| {
        body(emitter, steps, state[0]);
        vec![emitter.b.index_op(lanefold_kernel::Binary::Add, state[0], 1)]
    })
}
