//! Finds the tile of the result with which the cores finish soonest: a larger one fetches less, and a smaller one
//! shares out more evenly.

use super::tiles::Tiling;
use super::{Scheduler, TASK_CYCLES};
use crate::AxisSet;

/// The cycles that it takes to start a tile.
const TILE_CYCLES: f64 = 200.0;
/// The cycles that are lost at the start of each run of columns, from a cache and from memory.
const RUN_CYCLES: f64 = 8.0;
const STREAMED_RUN_CYCLES: f64 = 300.0;
/// The bytes that come from the shared cache in each cycle that a core waits, and in each that is lost while it has
/// other work.
const AWAITED_BYTES: f64 = 16.0;
const HIDDEN_BYTES: f64 = 48.0;
/// The share of a tile's time by which cores are expected to finish apart.
const IMBALANCE: f64 = 0.2;
/// The search goes up to this many more tiles for each core than the caches need.
const MORE_WAVES: usize = 4;
/// A triangle is covered by a staircase of at least this many steps.
const TRIANGLE_STEPS: usize = 8;

/// The work to be shared out. Sizes count tiles of registers, down and across.
struct Work {
    /// The products of this size: one for each matrix of the batch and each part of the sum.
    products: usize,
    size: [usize; 2],
    /// The columns in a block.
    block: usize,
    /// For one product, the cycles of multiplying, and of fetching the rows and the columns once.
    multiplying: f64,
    fetching: [f64; 2],
    /// The cycles of a tile that do not depend on its size.
    fixed: f64,
}

impl Work {
    /// The cycles until this many `cores` have finished it in tiles of `[tall, wide]`.
    fn cycles(&self, cores: usize, [tall, wide]: [usize; 2]) -> f64 {
        let tiles = self.products * self.size[0].div_ceil(tall) * self.size[1].div_ceil(wide);
        let (down, across) = (tall as f64 / self.size[0] as f64, wide as f64 / self.size[1] as f64);
        let fetching = self.fetching[0] * down * wide.div_ceil(self.block) as f64 + self.fetching[1] * across;
        let each = self.multiplying * down * across + fetching + self.fixed;
        let shared = (tiles.div_ceil(cores) as f64 + IMBALANCE) * each + TASK_CYCLES;
        shared.min(tiles as f64 * each)
    }

    /// The best tile that is at most `widest` across and `largest` in all.
    fn best_tile(&self, cores: usize, widest: usize, largest: usize) -> [usize; 2] {
        let [rows, columns] = self.size;
        let fewest = columns.div_ceil(widest.clamp(1, largest));
        let tiles = (fewest..=columns.min(2 * fewest + MORE_WAVES * cores)).flat_map(|across| {
            let (wide, strips) = (columns.div_ceil(across), self.products * across);
            let fewest = rows.div_ceil(largest / wide);
            let waves = (strips * fewest).div_ceil(cores);
            let filling = (waves..=waves + MORE_WAVES).map(move |waves| (waves * cores / strips).max(fewest));
            [fewest].into_iter().chain(filling).map(move |down| [rows.div_ceil(down), wide])
        });
        let timed = tiles.map(|tile| (self.cycles(cores, tile), tile));
        timed.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(self.size, |best| best.1)
    }
}

impl Scheduler<'_> {
    /// Sets the tiles of the kept axes.
    pub(super) fn share(&self, tiling: &mut Tiling) {
        let Self { group, axes, kernel, cpu, .. } = *self;
        let [rows, columns] = &kernel.sides;
        let work = self.work(tiling);

        // Sums that are finished at once should stay near; those of many blocks are visited seldom.
        let register_tile = kernel.span(0) * kernel.span(1) * kernel.arithmetic.accumulator.bytes();
        let largest = match tiling.has_blocks(axes) {
            true => 2 * cpu.l2_bytes / register_tile,
            false if self.epilogue.fits_registers && tiling.count(group, axes.summed()) == 1 => usize::MAX,
            false => cpu.l2_bytes / 4 / register_tile,
        };
        let strip = tiling.block[axes.stepped()] * columns.stride(columns.axis) * kernel.span(1);
        let widest = match kernel.is_streamed {
            true if tiling.prefetches[1] => (largest / work.size[0]).min(cpu.l2_bytes / 4 / strip),
            true => largest / work.size[0],
            false => work.block,
        };
        let widest = if self.is_symmetric { widest.min(work.size[1].div_ceil(TRIANGLE_STEPS)) } else { widest };
        let [tall, wide] = work.best_tile(cpu.cores, widest, largest.max(1));

        let (tall, extent) = (tall * kernel.span(0), group.axes[rows.axis].extent);
        tiling.tile[rows.axis] = tall.min(extent);
        tiling.fill(group, self.outer_axes(0), tall / extent);
        tiling.tile[columns.axis] = (wide * kernel.span(1)).min(group.axes[columns.axis].extent);
        // Tiny products share the start of a tile.
        tiling.fill(
            group,
            self.restarting_axes(),
            (10.0 * TILE_CYCLES * work.products as f64 / self.cycles()) as usize,
        );
    }

    /// The axes at each position of which a product starts again.
    pub(super) fn restarting_axes(&self) -> AxisSet {
        self.axes.batch | self.outer_axes(1)
    }

    fn work(&self, tiling: &Tiling) -> Work {
        let Self { group, axes, kernel, cpu, .. } = *self;
        let (columns, parts) = (&kernel.sides[1], tiling.count(group, axes.summed()));
        let [rows_fetch, columns_fetch] = [0, 1].map(|role| {
            let bytes = self.bytes(role) / group.volume(axes.batch);
            let rate = if kernel.is_packed[role] && !tiling.prefetches[role] { AWAITED_BYTES } else { HIDDEN_BYTES };
            kernel.fetch_cycles[role] + if bytes > cpu.l2_bytes / 4 { bytes as f64 / rate } else { 0.0 }
        });
        let runs = if columns.read_axis == columns.axis { group.volume(axes.summed()) / parts } else { 0 };
        let in_matrix = (group.volume(self.outer_axes(1)) * parts) as f64;
        Work {
            products: group.volume(self.restarting_axes()) * parts,
            size: [
                self.positions(0).div_ceil(kernel.span(0)),
                group.axes[columns.axis].extent.div_ceil(kernel.span(1)),
            ],
            block: tiling.block[columns.axis].div_ceil(kernel.span(1)),
            multiplying: kernel.cycles / in_matrix,
            fetching: [rows_fetch / parts as f64, columns_fetch / in_matrix],
            fixed: TILE_CYCLES + runs as f64 * if kernel.is_streamed { STREAMED_RUN_CYCLES } else { RUN_CYCLES },
        }
    }
}
