//! Prices a microkernel in cycles of a nominal core, which has two multipliers, two load ports and three vector units.

use super::Form;
use super::microkernel::{BUSY_ACCUMULATORS, Microkernel, Search};

/// The columns that one packing of the rows serves.
const NOMINAL_COLUMNS: usize = 256;
/// The cycles of writing one result that is not next to its neighbour in the vector.
const SCATTER_CYCLES: f64 = 4.0;
/// The cycles before the first vector of a panel can be read back.
const PACK_CYCLES: f64 = 20.0;
/// The least cycles between two vectors of a panel of columns, which comes from the second-level cache.
const PANEL_VECTOR_CYCLES: f64 = 4.0 / 3.0;

impl Search<'_> {
    /// The cycles of one step of a tile of `registers`.
    fn step_cycles(&self, kernel: &Microkernel, registers: [usize; 2]) -> f64 {
        let extra_rows = usize::from(kernel.arithmetic.flips_rows && !kernel.is_packed[1]);
        let accumulators = ((registers[0] + extra_rows) * registers[1]) as f64;
        let (multiplies, others) = kernel.arithmetic.instructions(self.cpu);
        let (mut loads, mut operations, mut traffic) = (0.0, accumulators * (multiplies + others), 0.0);
        for (role, side) in kernel.sides.iter().enumerate() {
            let (count, is_vector) = (registers[role] as f64, role == 1 || kernel.form == Form::Inner);
            let mut each = 1.0;
            if is_vector && !kernel.is_packed[role] {
                // A vector of a tensor may straddle two lines.
                each = side.loads * (1.0 + self.cpu.vector_bits as f64 / 1024.0);
                operations += count * if kernel.pairs_steps(self.axes.stepped()) { 1.0 } else { side.operations };
            }
            loads += count * each;
            traffic += count * each * if role == 1 { 2.5 } else { 1.0 };
        }
        let latency = (BUSY_ACCUMULATORS / kernel.copies) as f64 / 2.0;
        let refetching =
            if kernel.is_packed[1] && !kernel.is_streamed { registers[1] as f64 * PANEL_VECTOR_CYCLES } else { 0.0 };
        // Whatever does not bound a step still takes a little of it, and reads of the farther cache take more.
        (accumulators * multiplies / 2.0).max(loads / 2.0).max(operations / 3.0).max(latency).max(refetching)
            + (traffic + operations) / 32.0
    }

    /// The cycles of multiplying one matrix of the batch.
    pub(super) fn cycles(&self, kernel: &Microkernel) -> f64 {
        let steps = self.extent(self.axes.stepped()).div_ceil(kernel.step()) as f64
            * self.group.volume(self.axes.outer_depth()) as f64;
        let blocks = (steps / kernel.block_steps as f64).ceil();
        // The cycles at the end of a block, for a tile and for each of its accumulators.
        let (ending, for_each) = match kernel.form {
            // The running sums of a wide tile are in the second-level cache.
            Form::Outer if kernel.is_streamed => (10.0, 3.0),
            Form::Outer => (10.0, 1.5),
            Form::Inner => (25.0, 2.0),
        };
        // The whole tiles along a side, and the one that is left over, as `(how many, registers)`.
        let tiles = |role: usize| {
            let (all, each) =
                (self.extent(kernel.sides[role].axis).div_ceil(kernel.width(role)), kernel.registers[role]);
            [(all / each, each), (usize::from(all % each > 0), all % each)]
        };
        let mut cycles = 0.0;
        for (row_tiles, down) in tiles(0) {
            for (column_tiles, across) in tiles(1) {
                let end = ending + for_each * (down * across * kernel.copies) as f64;
                let tile = steps * self.step_cycles(kernel, [down, across]) + blocks * end;
                cycles += (row_tiles * column_tiles) as f64 * tile;
            }
        }
        let results = (self.extent(self.axes.main[0]) * self.extent(self.axes.main[1])) as f64;
        let is_scattered = self.group.stores[0].access.contiguous_axis().is_some_and(|it| it != kernel.result_axis);
        (cycles + if is_scattered { SCATTER_CYCLES * results } else { 0.0 }) * self.repeats(0) * self.repeats(1)
    }

    /// The positions of a factor's own axes for each of its main one.
    fn repeats(&self, number: usize) -> f64 {
        (self.group.volume(self.axes.own[number]) / self.extent(self.axes.main[number])) as f64
    }

    /// The cycles of bringing in its rows (`role` 0) or its columns (1) once.
    pub(super) fn fetch_cycles(&self, kernel: &Microkernel, role: usize) -> f64 {
        let (side, depth) = (&kernel.sides[role], self.axes.stepped());
        let (along, lanes) = kernel.panel_vector(role, self.axes, self.cpu);
        let (own, words) = (self.extent(side.axis), self.extent(depth).div_ceil(kernel.arithmetic.word()));
        let (vectors, each) = match kernel.is_packed[role] {
            false => (own * words / lanes, 0.25),
            true => {
                // A narrow block takes parts of many lines from a large tensor that lies across the depth.
                let is_piecemeal =
                    (role == 0 || kernel.form == Form::Inner) && side.read_axis == side.axis && self.is_large(side);
                let copying = if is_piecemeal { 8.0 } else { 2.0 } + (side.loads + side.operations) / 2.0;
                match (along == side.read_axis, along == depth) {
                    (true, true) => (own * words.div_ceil(lanes), copying),
                    (true, false) => (own.div_ceil(lanes) * words, copying),
                    _ => {
                        (own.div_ceil(lanes) * words.div_ceil(lanes) * lanes, copying + f64::from(lanes.ilog2()) / 2.0)
                    }
                }
            }
        };
        let start = if kernel.is_packed[role] { PACK_CYCLES } else { 0.0 };
        (start + vectors as f64 * each) * self.group.volume(self.axes.outer_depth()) as f64 * self.repeats(side.number)
    }

    /// What microkernels are compared by.
    pub(super) fn total_cycles(&self, kernel: &Microkernel) -> f64 {
        let columns = &kernel.sides[1];
        let passes = self.extent(columns.axis).div_ceil(NOMINAL_COLUMNS) as f64 * self.repeats(columns.number);
        let corrections = if kernel.arithmetic.flips_rows && kernel.is_packed[1] { 1.5 } else { 1.0 };
        kernel.cycles + kernel.fetch_cycles[0] * passes + kernel.fetch_cycles[1] * corrections
    }
}
