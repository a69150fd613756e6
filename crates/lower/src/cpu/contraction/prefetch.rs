//! Fetches the next block of a factor while this one is multiplied.
//!
//! A trip of the microkernel covers a patch of each factor, and several passes come back to the same patch. Each pass
//! fetches its share of the runs of that patch in the next block, so that memory is busy all the time.

use lanefold_kernel::{Address, Binary, CacheLevel, Compare, Condition, Op, Type, Value};
use lanefold_plan::Cpu;

use super::{Lowering, Tile};
use crate::emitter::{Emitter, Point};

impl<'a> Lowering<'a> {
    /// For the rows and the columns, the bytes from the open block to the next. The part ends at `depth_end`.
    pub(super) fn ahead(&self, emitter: &mut Emitter<'a>, depth_end: Value) -> [Option<Value>; 2] {
        let rows = self.it.rows.prefetch.as_ref().map(|it| emitter.parameter(it.next_block));
        let columns = self.it.columns.prefetch.as_ref().map(|it| {
            let (span, stride) = (emitter.positions[self.depth].span.clone(), it.source.stride(self.depth));
            let (next_block, b) = (emitter.parameter(it.next_block), &mut emitter.b);
            let passed = b.index_op(Binary::Mul, span.start, stride);
            let after_the_last = b.sub(next_block, passed);
            emitter.when(Condition(Compare::Ne, span.end, depth_end), vec![after_the_last], |emitter, _| {
                let length = emitter.b.sub(span.end, span.start);
                vec![emitter.b.index_op(Binary::Mul, length, stride)]
            })[0]
        });
        [rows, columns]
    }

    /// The fetches of one trip, which covers `length` positions of the depth.
    pub(super) fn prefetch(
        &self,
        emitter: &mut Emitter<'a>,
        tile: &Tile<'_>,
        ahead: [Option<Value>; 2],
        length: usize,
    ) {
        let operands = [&self.it.rows, &self.it.columns];
        let spans = [self.it.rows.registers, self.it.columns.registers * self.width()];
        for (role, operand) in operands.into_iter().enumerate() {
            let (Some(prefetch), Some(ahead)) = (&operand.prefetch, ahead[role]) else { continue };
            let positions: usize = [tile.rows, tile.columns][role].iter().map(|step| step.1).sum();
            let mut patch = [(operand.axis, positions), (self.depth, length)]
                .map(|(axis, positions)| (prefetch.source.stride(axis), positions));
            patch.sort_by_key(|&(stride, _)| (stride == 0, stride.unsigned_abs()));
            let [(along, run), (across, runs)] = patch;
            let passes = emitter.positions[operands[1 - role].axis].span.longest.div_ceil(spans[1 - role]);
            let share = if across == 0 { 1 } else { runs.div_ceil(passes) };

            let address = emitter.address(&prefetch.source, &Point::origin());
            let b = &mut emitter.b;
            let first = b.index_op(Binary::Mul, tile.passes[role], share as i64);
            let first = b.index_op(Binary::Min, first, (runs - share) as i64);
            let first = if share == runs { b.index(0) } else { b.index_op(Binary::Mul, first, across) };
            let base = emitter.sum(&mut [address.base, ahead, first]);
            let in_line = (Cpu::LINE_BYTES / (along.unsigned_abs() as usize).max(1)).max(1);
            for (run, position) in (0..share).flat_map(|it| (0..run).step_by(in_line).map(move |at| (it, at))) {
                let address =
                    emitter.displaced(Address { base, ..address }, run as i64 * across + position as i64 * along);
                emitter.b.pinned(Op::Prefetch(address, CacheLevel::L2), Type::INDEX);
            }
        }
    }
}
