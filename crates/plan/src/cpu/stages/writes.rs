//! Chooses how a stage writes: which vectors go together, and which bypass the cache.

use lanefold_graph::DType;

use super::Stager;
use crate::cpu::streaming::{is_streamed, outgrows_cache, suits_streaming};
use crate::cpu::{Loop, Nest, Write};
use crate::{Access, Memory, Store};

/// The least bytes in a row that pay for the plain stores at its two ends.
const LEAST_UNALIGNED_RUN: usize = 512;

impl Stager<'_> {
    /// Makes `stores` the writes of `nest`.
    pub(super) fn add_writes(&self, nest: &mut Nest, stores: Vec<Store>) {
        nest.writes =
            stores.into_iter().map(|Store { access, value }| Write { access, value, streaming: false }).collect();
        let vector = nest.loops.iter().find(|it| matches!(it, Loop::Each { lanes: 2.., .. }));
        let Some(&Loop::Each { axis, lanes, unroll }) = vector else { return };
        let is_whole = self.group.cuts(axis).is_empty();
        nest.joins_vectors = !nest.pairs_vectors
            && is_whole
            && lanes >= 4
            && unroll.is_multiple_of(2)
            && matches!(&nest.writes[..], [only] if self.rounds_to_bf16(only, axis));
        if !outgrows_cache(self.moved, self.cpu) {
            return;
        }
        let stored = lanes << usize::from(nest.pairs_vectors || nest.joins_vectors);
        let is_streamed = |access: &Access| {
            is_whole && is_streamed(&self.group, self.buffers, self.cpu, access, [axis, stored, self.tile[axis]])
        };
        // Streaming stores that fill several lines at once can slow each other by half. So only every second result
        // is streamed, and one row at a time.
        for write in nest.writes.iter_mut().filter(|write| is_streamed(&write.access)).step_by(2) {
            write.streaming = true;
        }
        if self.should_find_lines(nest, axis, lanes) {
            (nest.finds_lines, nest.writes[0].streaming) = (true, true);
        }
        if nest.writes.iter().any(|write| write.streaming)
            && let [.., Loop::Each { lanes: 1, unroll: rows, .. }, Loop::Each { unroll, .. }] = &mut nest.loops[..]
            && nest.results.is_empty()
        {
            (*rows, *unroll) = (1, *rows * *unroll);
        }
    }

    fn rounds_to_bf16(&self, Write { access, value, .. }: &Write, axis: usize) -> bool {
        access.dtype == DType::BF16
            && access.contiguous_axis() == Some(axis)
            && self.group.exprs.access(*value).is_none()
    }

    /// Whether `nest` has one write, which should bypass the cache but is not known to be aligned.
    fn should_find_lines(&self, nest: &Nest, axis: usize, lanes: usize) -> bool {
        let ([Write { access, value, streaming: false }], []) = (&nest.writes[..], &nest.results[..]) else {
            return false;
        };
        let (exprs, bytes) = (&self.group.exprs, access.dtype.bytes());
        let is_kept = |id| exprs.access(id).is_some_and(|it| it.memory == Memory::Scratch && it.stride(axis) != 0);
        // Scratch holds the pairs in an order of their own, which counts from the start of the row.
        let reads_pairs = nest.pairs_vectors && exprs.needed([*value], |_| false).into_iter().any(is_kept);
        suits_streaming(&self.group, self.cpu, access, axis)
            && lanes * bytes >= 16
            && self.tile[axis] / (1 + self.group.cuts(axis).len()) * bytes >= LEAST_UNALIGNED_RUN
            && !reads_pairs
    }
}
