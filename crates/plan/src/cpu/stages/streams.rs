//! Reads a large tensor as several streams. The processor fetches only so far ahead in each, so one alone leaves a
//! quarter of the memory's speed unused.

use super::Stager;
use crate::cpu::vector::{ACCUMULATORS, STATE_REGISTERS};
use crate::cpu::{Loop, Nest, Streams};
use crate::{Access, Cpu};

/// The least bytes in a stream.
const LEAST_STREAM: usize = 4096;

impl Stager<'_> {
    /// Divides one loop of `nest` into streams, if it is the only pass of a large reduction.
    pub(super) fn read_in_streams(&self, nest: &mut Nest) {
        let largest = self.group.loads().max_by_key(|load| self.group.bytes(load));
        let is_plain = self.tiling.reads_streams && nest.reduced_loops == 1 && self.vector.staged.is_empty();
        let Some(load) = largest.filter(|load| is_plain && load.contiguous_axis() == self.vector.axis) else { return };
        match nest.loops[..] {
            [.., Loop::Blocks { axis, size }, Loop::Each { axis: columns, .. }, Loop::Each { unroll, .. }]
                if unroll == size && self.tile[columns] == self.group.axes[columns].extent =>
            {
                let at = nest.loops.len() - 3;
                nest.loops.splice(at..at, self.streams(load, axis, size, 1));
            }
            [.., Loop::Each { axis, lanes: lanes @ ACCUMULATORS.., .. }] => {
                self.stream_rows(nest, load, axis, lanes).or_else(|| self.stream_within_row(nest, load, axis, lanes));
            }
            _ => {}
        }
    }

    /// Takes the rows that are reduced side by side from far apart.
    fn stream_rows(&self, nest: &mut Nest, load: &Access, axis: usize, lanes: usize) -> Option<()> {
        let (together, states) = (1 + usize::from(nest.pairs_vectors), nest.results.len());
        let [.., Loop::Each { axis: rows, unroll: side_by_side, .. }, along] = &mut nest.loops[..] else { return None };
        let count = ACCUMULATORS.max(*side_by_side);
        let fits = count == *side_by_side || count * together * states <= STATE_REGISTERS;
        let fills_lines = self.tile[axis] * load.dtype.bytes() >= Cpu::LINE_BYTES;
        let streams = self.streams(load, *rows, count, 1).filter(|_| fits && fills_lines)?;
        if std::mem::replace(side_by_side, count) < count {
            (*along, nest.is_serial) = (Loop::Each { axis, lanes, unroll: STATE_REGISTERS / count / states }, false);
        }
        nest.loops.insert(nest.loops.len() - 2, streams);
        Some(())
    }

    /// Gives each accumulator of a long row a stretch of its own.
    fn stream_within_row(&self, nest: &mut Nest, load: &Access, axis: usize, lanes: usize) -> Option<()> {
        let together = 1 + usize::from(nest.pairs_vectors);
        let fits = ACCUMULATORS * together * nest.results.len() <= STATE_REGISTERS;
        let streams = self.streams(load, axis, ACCUMULATORS, lanes * together).filter(|_| fits)?;
        nest.loops.pop();
        nest.loops.extend([streams, Loop::Each { axis, lanes, unroll: ACCUMULATORS * together }]);
        nest.reduced_loops += 1;
        Some(())
    }

    /// The loop that divides a tile's `axis` into `count` streams of whole `step`s, if those of `load` are long enough.
    fn streams(&self, load: &Access, axis: usize, count: usize, step: usize) -> Option<Loop> {
        let length = self.tile[axis] / count / step * step;
        let is_long = length * load.stride(axis).unsigned_abs() as usize >= LEAST_STREAM;
        let streams = Streams { count, length };
        (is_long && self.group.cuts(axis).is_empty()).then_some(Loop::Streams { axis, streams })
    }
}
