//! Divides the summed axes into parts, which run in parallel, and blocks, which are added one after another.
//!
//! These choices fix the order of the sum, so they rest on nominal sizes and never on this machine's caches or cores.

use lanefold_graph::{MAX_CONTRACTION_BLOCK, Result};

use super::tiles::Tiling;
use super::{Form, Scheduler, TASK_CYCLES};
use crate::{Choices, Overrides, Setting};

/// The most blocks that a float sum adds in a row; a longer one is split, and its parts are merged in a tree.
const MAX_BLOCKS: usize = 256;
/// The same where the split is forced, unless the blocks are long.
const MAX_FORCED_BLOCKS: usize = 1024;
/// A result of this many tiles is enough to share out.
const ENOUGH_TILES: usize = 8;
/// A smaller one is split until it has about this many, so that any number of threads can share it.
const SPLIT_TILES: usize = 32;
/// A tile of the result is worth a task if it has this many rows and columns.
const LEAST_TILE: [usize; 2] = [24, 48];
/// Streamed columns are best read in runs of this many bytes.
const STREAMED_RUN_BYTES: usize = 32 << 10;
/// Merging costs little beside parts of this many positions, for each of the first few rows.
const LEAST_PART: usize = 128;
/// Parts are multiples of this many positions, so that all but the last end on a whole trip.
const PART_QUANTUM: usize = 64;

impl Scheduler<'_> {
    /// Sets the tiles and blocks of the summed axes. A forced tile gives the blocks.
    pub(super) fn divide_depth(
        &self,
        overrides: &Overrides,
        forced_tile: Option<&[usize]>,
        tiling: &mut Tiling,
        choices: &mut Choices,
    ) -> Result<()> {
        let Self { group, axes, kernel, .. } = *self;
        let (length, is_float) = (group.volume(axes.summed()), kernel.arithmetic.accumulator.is_float());
        let forced = Overrides::count("split", overrides.split, length, "reduced positions")?;
        let blocks = self.cut_blocks(tiling, kernel.block_steps, forced_tile);
        let for_accuracy = if is_float { blocks.div_ceil(MAX_BLOCKS) } else { 1 };
        let for_threads = if forced_tile.is_some() { 1 } else { self.parts_to_share(length) };
        let wanted = forced.unwrap_or(for_accuracy.max(for_threads));

        let mut parts = wanted;
        for &axis in &axes.depth {
            let extent = group.axes[axis].extent;
            let quantum = if forced.is_none() && axis == axes.stepped() { PART_QUANTUM } else { 1 };
            tiling.tile[axis] = extent.div_ceil(parts).next_multiple_of(quantum).min(extent);
            parts = (parts / extent).max(1);
        }
        // Too few parts need longer blocks to stay accurate.
        let blocks = self.cut_blocks(tiling, kernel.block_steps * for_accuracy.div_ceil(wanted), forced_tile);
        let limit = MAX_FORCED_BLOCKS.max(2 * length / MAX_CONTRACTION_BLOCK);
        if forced.is_some() && is_float && blocks > limit {
            let why = format!("adds {blocks} blocks in a row, {} over the limit of {limit}", blocks - limit);
            return Err(Overrides::refuse("split", wanted, why, for_accuracy));
        }

        let parts = tiling.count(group, axes.summed());
        let reason = match parts {
            1 if length < 2 * LEAST_PART => "the sum is short",
            1 => "the results are enough to share out",
            _ if for_threads >= for_accuracy => "there are too few results to share out",
            _ => "a long sum is added up in parts",
        };
        choices.note(overrides, "split", Setting::Count(parts), reason);
        Ok(())
    }

    /// Cuts a part into even blocks of about this many `steps`, or into those that are `forced`, and counts them.
    fn cut_blocks(&self, tiling: &mut Tiling, steps: usize, forced: Option<&[usize]>) -> usize {
        let Self { axes, kernel, .. } = *self;
        let products = if kernel.arithmetic.accumulator.is_float() { kernel.arithmetic.word() } else { 1 };
        let longest = MAX_CONTRACTION_BLOCK / products;
        let mut steps = if forced.is_some() { longest } else { steps.min(longest) };
        // Blocks end on whole trips, and on whole vectors of a side that is packed along the depth.
        let is_packed_along = kernel.is_packed[0] || kernel.is_packed[1] && kernel.sides[1].read_axis == axes.stepped();
        let in_vector = if kernel.form == Form::Outer && is_packed_along { kernel.lanes } else { 1 };
        let whole_steps = in_vector.next_multiple_of(kernel.unroll);
        for &axis in axes.depth.iter().rev() {
            let (step, quantum) = if axis == axes.stepped() { (kernel.step(), whole_steps) } else { (1, 1) };
            let (part, most) = (tiling.tile[axis], steps * step);
            let block = match forced {
                Some(tile) => tile[axis].min(most),
                // A little more is better than a second block.
                None if axis == axes.stepped() && part <= (most * 3 / 2).min(longest * step) => part,
                None => part.div_ceil(part.div_ceil(most)).next_multiple_of(step * quantum).min(most),
            };
            tiling.block[axis] = block.min(part);
            steps = (steps / tiling.block[axis].div_ceil(step)).max(1);
        }
        axes.depth.iter().map(|&axis| tiling.tile[axis].div_ceil(tiling.block[axis])).product()
    }

    /// The parts of a sum of this `length` that give enough tasks, where the result alone does not.
    fn parts_to_share(&self, length: usize) -> usize {
        let Self { group, axes, kernel, .. } = *self;
        let ([rows, columns], batch) = ([0, 1].map(|role| self.positions(role)), group.volume(axes.batch));
        // Each part of streamed columns has a whole wide tile to merge, and they can be cut across too.
        let (width, most) = match kernel.is_streamed {
            true => (STREAMED_RUN_BYTES / kernel.sides[1].stride(kernel.sides[1].axis), ENOUGH_TILES),
            false => (0, SPLIT_TILES),
        };
        let tiles = batch * rows.div_ceil(LEAST_TILE[0]) * columns.div_ceil(width.max(LEAST_TILE[1]));
        if tiles >= ENOUGH_TILES {
            return 1;
        }
        let tasks = (kernel.cycles * batch as f64 / (4.0 * TASK_CYCLES)) as usize;
        let least_part = LEAST_PART * rows.min(columns).min(3);
        1 << (tasks.min(most) / tiles).min(length / least_part).max(1).ilog2()
    }
}
