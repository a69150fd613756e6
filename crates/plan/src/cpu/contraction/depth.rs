//! Divides the summed axes into parts, which run in parallel, and blocks, which are added one after another.

use lanefold_graph::Result;

use super::factors::Axes;
use super::microkernel::Microkernel;
use super::tiles::{TASK_CYCLES, Tiling};
use crate::{Choices, Group, Overrides, Setting};

/// The most products that a float accumulator adds in a row.
const MAX_CHAIN: usize = 1024;
/// The most blocks that a float sum adds in a row; a longer one is split, and its parts are merged in a tree.
const MAX_BLOCKS: usize = 256;
/// A sum is split until there are about this many tiles, so that any number of threads can share it.
const ENOUGH_TILES: usize = 8;
/// A tile of the result is worth a task if it has this many positions along both sides.
const TILE_SIDE: usize = 48;
/// Streamed columns are best read in runs of this many bytes.
const STREAMED_RUN_BYTES: usize = 32 << 10;
/// Merging costs little beside parts of this many positions.
const LEAST_PART: usize = 384;

pub(super) fn divide(
    group: &Group,
    axes: &Axes,
    kernel: &Microkernel,
    overrides: &Overrides,
    forced_tile: Option<&[usize]>,
    tiling: &mut Tiling,
    choices: &mut Choices,
) -> Result<()> {
    let (stepped, step) = (axes.stepped(), kernel.step());
    let length = group.volume(axes.depth.iter().copied().collect());
    let is_float = kernel.arithmetic.accumulator.is_float();
    let longest = MAX_CHAIN / if is_float { kernel.arithmetic.word() } else { 1 };
    let trip = step * kernel.unroll;
    let cut_blocks = |tiling: &mut Tiling, mut steps: usize| {
        for &axis in axes.depth.iter().rev() {
            let (part, unit) = (tiling.tile[axis], if axis == stepped { step } else { 1 });
            tiling.block[axis] = match forced_tile {
                Some(tile) => tile[axis].min(steps * unit),
                // A little more is better than a second block.
                None if part <= (steps * 3 / 2).min(longest) * unit && axis == stepped => part,
                None => {
                    let even = part.div_ceil(part.div_ceil(steps * unit));
                    even.next_multiple_of(if axis == stepped { trip } else { 1 }).min(steps * unit)
                }
            }
            .min(part);
            steps = (steps / tiling.block[axis].div_ceil(unit)).max(1);
        }
        axes.depth.iter().map(|&axis| tiling.tile[axis].div_ceil(tiling.block[axis])).product::<usize>()
    };
    let steps = if forced_tile.is_some() { longest } else { kernel.block_steps };
    let blocks = cut_blocks(tiling, steps);

    let forced = Overrides::count("split", overrides.split, length, "reduced positions")?;
    let for_accuracy = if is_float { blocks.div_ceil(MAX_BLOCKS) } else { 1 };
    let for_threads = if forced_tile.is_some() { 1 } else { parts_to_share(group, axes, kernel, length) };
    let mut parts = forced.unwrap_or(for_accuracy.max(for_threads));
    for &axis in &axes.depth {
        let extent = group.axes[axis].extent;
        let quantum = if forced.is_some() || axis != stepped { 1 } else { trip.max(64) };
        tiling.tile[axis] = extent.div_ceil(parts).next_multiple_of(quantum).min(extent);
        parts = (parts / extent).max(1);
    }
    // With too few parts, only the longest blocks keep the sum accurate.
    let is_long = forced.is_some_and(|parts| parts < for_accuracy);
    let blocks_in_part = cut_blocks(tiling, if is_long { longest } else { steps });
    if let Some(parts) = forced.filter(|_| is_float && blocks_in_part > MAX_CHAIN.max(length / (MAX_CHAIN / 8))) {
        let excess = blocks_in_part - MAX_CHAIN;
        let why = format!("adds {blocks_in_part} blocks in a row, {excess} over the limit of {MAX_CHAIN}");
        return Err(Overrides::refuse("split", parts, why, for_accuracy));
    }

    let parts = axes.depth.iter().map(|&axis| group.axes[axis].extent.div_ceil(tiling.tile[axis])).product();
    let reason = match parts {
        1 => "the results are enough to share out",
        _ if for_threads >= for_accuracy => "there are too few results to share out",
        _ => "a long sum is added up in parts",
    };
    choices.note(overrides, "split", Setting::Count(parts), reason);
    Ok(())
}

/// The parts that give enough tasks, where the result alone does not.
fn parts_to_share(group: &Group, axes: &Axes, kernel: &Microkernel, length: usize) -> usize {
    let [rows, columns] = &kernel.sides;
    let positions = kernel.sides.each_ref().map(|side| group.volume(axes.own[side.number]));

    let run = if kernel.is_streamed { STREAMED_RUN_BYTES / columns.stride(columns.axis).max(1) } else { 0 };
    let row_side = if rows.read_axis == axes.stepped() { TILE_SIDE / 2 } else { TILE_SIDE };
    let batch = group.volume(axes.batch);
    let tiles = batch * positions[0].div_ceil(row_side) * positions[1].div_ceil(run.max(TILE_SIDE));
    let tasks = (kernel.cycles * batch as f64 / (4.0 * TASK_CYCLES)) as usize;

    match tiles <= ENOUGH_TILES / 2 {
        true => 1 << (tasks.min(ENOUGH_TILES) / tiles).min(length / LEAST_PART).max(1).ilog2(),
        false => 1,
    }
}
