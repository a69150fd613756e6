//! The loops of a transposing stage.

use lanefold_kernel::{CacheLevel, Type, Value};
use lanefold_plan::cpu::{MAX_SHUFFLED_STRIDE, Transpose};
use lanefold_plan::{AxisSet, Memory};
use lanefold_scalar::stored_elem;

use crate::emitter::{Emitter, Point};
use crate::shuffle;

/// How many of the tensor's lines ahead of a block are fetched.
const AHEAD_LINES: i64 = 32;

pub(super) fn lower(emitter: &mut Emitter<'_>, it: &Transpose) {
    // The innermost loop runs along the lines of the tensor, so that each is used up while it is in the cache.
    let turned =
        if it.from.memory == Memory::Scratch { [it.read_axis, it.write_axis] } else { [it.write_axis, it.read_axis] };
    let others = AxisSet::in_affine(&it.from.address) - turned.into_iter().collect();
    let axes: Vec<usize> = others.iter().chain(turned).collect();
    emitter.unrolled = turned.into_iter().collect();
    loops(emitter, it, &axes, [1, 1]);
    emitter.unrolled = AxisSet::default();
}

/// The loops over `axes`, inside those that have cut the block to `reads` by `writes` positions.
fn loops(emitter: &mut Emitter<'_>, it: &Transpose, axes: &[usize], [reads, writes]: [usize; 2]) {
    let Some((&axis, inner)) = axes.split_first() else { return block(emitter, it, reads, writes) };
    let lanes = if inner.len() < 2 { it.lanes } else { 1 };
    emitter.for_vectors(axis, (lanes, 1), &[], Vec::new(), &mut |emitter, steps, state| {
        let size = |along: usize, otherwise: usize| if axis == along { steps[0].1 } else { otherwise };
        loops(emitter, it, inner, [size(it.read_axis, reads), size(it.write_axis, writes)]);
        state
    });
}

fn block(emitter: &mut Emitter<'_>, it: &Transpose, reads: usize, writes: usize) {
    let ty = Type::new(stored_elem(it.from.dtype), it.lanes);
    let at = |axis: usize, offset: usize| Point { offsets: [(axis, offset)].into_iter().collect(), ..Point::origin() };
    if it.prefetches {
        let (tensor, axis, lines) = if it.from.memory == Memory::Scratch {
            (&it.to, it.read_axis, reads)
        } else {
            (&it.from, it.write_axis, writes)
        };
        let ahead = tensor.moved(tensor.stride(axis) * AHEAD_LINES);
        (0..lines).for_each(|line| emitter.prefetch(&ahead, &at(axis, line), CacheLevel::L2));
    }
    let read = |row: usize| {
        let address = emitter.address(&it.from, &at(it.write_axis, row));
        emitter.b.load(ty, address, reads)
    };
    let rows: Vec<Value> = (0..writes).map(read).collect();
    if writes <= MAX_SHUFFLED_STRIDE && it.to.stride(it.read_axis) == (writes * ty.elem.bytes()) as i64 {
        // The destination is one run, in which the few rows are interleaved.
        let address = emitter.address(&it.to, &Point::origin());
        let picks: Vec<_> = (0..reads * writes).map(|element| (element % writes, element / writes)).collect();
        for (vector, picks) in picks.chunks(it.lanes).enumerate() {
            let value = shuffle::permute(&mut emitter.b, &rows, picks);
            emitter.b.store(address.plus((vector * it.lanes * ty.elem.bytes()) as i32), value, picks.len());
        }
        return;
    }
    for (column, value) in shuffle::transpose(&mut emitter.b, &rows).into_iter().take(reads).enumerate() {
        let address = emitter.address(&it.to, &at(it.read_axis, column));
        emitter.b.store(address, value, writes);
    }
}
