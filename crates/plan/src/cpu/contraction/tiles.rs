//! Cuts the result into tiles for the cores, and the tiles into blocks for the caches. No sum depends on either.

use super::factors::Axes;
use super::microkernel::Microkernel;
use crate::{AxisSet, Choices, Cpu, Group, Overrides, Setting, Sharding};

/// The cycles of work that are worth handing to another thread.
pub(super) const TASK_CYCLES: f64 = 4000.0;
/// The cycles that it takes to start a tile.
const TILE_CYCLES: f64 = 200.0;
/// The cycles that memory loses at the start of each run of streamed columns.
const RUN_CYCLES: f64 = 300.0;
/// The share of a tile's time by which cores are expected to finish apart.
const IMBALANCE: f64 = 0.2;
/// The search goes up to this many more tiles for each core than the caches need.
const MORE_WAVES: usize = 4;
/// With more rows than this, fetching the columns takes too little of the time to be worth hiding.
const FEW_ROWS: usize = 256;
/// The most bytes of sums that a forced sharding leaves in one tile.
const MAX_SUM_BYTES: usize = 16 << 20;

pub(super) struct Tiling {
    /// For each axis, its positions in a tile; for a summed axis, in a part.
    pub tile: Vec<usize>,
    /// For each axis, its positions in a block.
    pub block: Vec<usize>,
    /// The rows between those that are multiplied and those that are fetched.
    pub rows_ahead: usize,
    /// The cycles of the whole product.
    pub cycles: f64,
    /// Whether the next block of the rows, and of the columns, is fetched ahead.
    pub prefetches: [bool; 2],
}

impl Tiling {
    pub fn whole(group: &Group) -> Self {
        let extents: Vec<usize> = group.axes.iter().map(|axis| axis.extent).collect();
        Self { tile: extents.clone(), block: extents, rows_ahead: 0, cycles: 0.0, prefetches: [false; 2] }
    }

    /// Whether a part of the sum has several blocks.
    pub fn has_blocks(&self, axes: &Axes) -> bool {
        axes.depth.iter().any(|&axis| self.block[axis] < self.tile[axis])
    }

    /// The number of tiles along `axes`.
    pub fn count(&self, group: &Group, axes: AxisSet) -> usize {
        axes.iter().map(|axis| group.axes[axis].extent.div_ceil(self.tile[axis])).product()
    }

    fn positions(&self, axes: AxisSet) -> usize {
        axes.iter().map(|axis| self.tile[axis]).product()
    }

    /// Gives `axes`, from the innermost, even tiles of about `positions` in all.
    fn fill(&mut self, group: &Group, axes: AxisSet, mut positions: usize) {
        for axis in axes.iter().rev() {
            let extent = group.axes[axis].extent;
            self.tile[axis] = extent.div_ceil(extent.div_ceil(positions.max(1)));
            positions /= extent;
        }
    }
}

pub(super) struct Tiler<'a> {
    pub group: &'a Group,
    pub axes: &'a Axes,
    pub kernel: &'a Microkernel,
    pub cpu: &'a Cpu,
    /// Whether the epilogue runs on the accumulators.
    pub is_direct: bool,
}

impl Tiler<'_> {
    /// Sizes the tiles and blocks of the kept axes, of which explanations show the first `shown`.
    pub fn choose(
        &self,
        overrides: &Overrides,
        forced_tile: Option<Vec<usize>>,
        shown: usize,
        tiling: &mut Tiling,
        choices: &mut Choices,
    ) {
        let Self { group, axes, kernel, cpu, .. } = *self;
        let [rows, columns] = &kernel.sides;
        let batch = group.volume(axes.batch) as f64;
        tiling.cycles = (kernel.cycles + kernel.fetch_cycles[0] + kernel.fetch_cycles[1]) * batch;
        let is_far =
            |role: usize| kernel.sides[role].source.as_ref().is_some_and(|it| group.bytes(it) > cpu.l2_bytes / 2);
        // The hardware follows a few streams that are read once better than it follows hints.
        let is_one_stream =
            kernel.is_streamed && !kernel.is_packed[1] && group.volume(axes.own[rows.number]) <= kernel.span(0);
        tiling.prefetches = [is_far(0), is_far(1) && group.volume(axes.own[rows.number]) <= FEW_ROWS && !is_one_stream];

        let depth: usize = axes.depth.iter().map(|&axis| tiling.block[axis]).product();
        let room = cpu.l2_bytes / if tiling.prefetches[1] { 4 } else { 2 };
        let strips = (room / (depth * columns.dtype.bytes() * kernel.span(1))).max(1);
        tiling.block[columns.axis] = if kernel.is_streamed && !kernel.is_packed[1] {
            group.axes[columns.axis].extent.next_multiple_of(kernel.span(1))
        } else {
            strips * kernel.span(1)
        };
        let is_turned = kernel.is_packed[0] && rows.read_axis == rows.axis;
        let side = if is_turned { kernel.panel_vector(0, axes, cpu).1 } else { 1 };
        let multiples = (1..).map(|tiles| tiles * kernel.span(0));
        tiling.rows_ahead = multiples.into_iter().find(|block| block % side == 0).expect("both sizes divide it");
        if kernel.is_packed[0] {
            tiling.block[rows.axis] = tiling.rows_ahead;
        }

        self.share(tiling);
        if let Some(sharding) = overrides.sharding {
            self.shard(tiling, sharding);
        }
        let is_summed = |axis: usize| axes.depth.contains(&axis);
        let shown_tile = forced_tile.unwrap_or_else(|| {
            (0..shown).map(|axis| if is_summed(axis) { tiling.block[axis] } else { tiling.tile[axis] }).collect()
        });
        (0..shown).filter(|&axis| !is_summed(axis)).for_each(|axis| tiling.tile[axis] = shown_tile[axis]);

        let reason = match tiling.count(group, axes.own[0] | axes.own[1]) {
            1 => "one matrix fits the caches, and is not worth dividing",
            _ => "a block of one factor stays in the second-level cache, and the cores get equal shares",
        };
        choices.note(overrides, "tile", Setting::Extents(shown_tile), reason);
        let sharding = match (tiling.count(group, axes.batch | axes.own[0]) > 1, tiling.count(group, axes.own[1]) > 1) {
            (true, true) => Sharding::Block,
            (false, true) => Sharding::Width,
            (_, false) => Sharding::Height,
        };
        let sharding = Setting::Sharding(overrides.sharding.unwrap_or(sharding));
        choices.note(overrides, "sharding", sharding, "it follows from the tile");
    }

    /// Finds the tile with which the cores finish soonest: larger ones fetch less, and smaller ones share out better.
    fn share(&self, tiling: &mut Tiling) {
        let Self { group, axes, kernel, cpu, .. } = *self;
        let [rows, columns] = &kernel.sides;
        let outer_columns = axes.own[columns.number] - AxisSet::of(columns.axis);
        let parts = tiling.count(group, axes.depth.iter().copied().collect());
        let matrices = group.volume(axes.batch | outer_columns) * parts;
        let strips = [group.volume(axes.own[rows.number]), group.axes[columns.axis].extent];
        let strips = [0, 1].map(|role| strips[role].div_ceil(kernel.span(role)));
        let repeats = group.volume(outer_columns) as f64;

        // Sums that are finished at once should stay near; those of many blocks are visited seldom.
        let is_revisited = tiling.has_blocks(axes);
        let room = if is_revisited { 2 * cpu.l2_bytes } else { cpu.l2_bytes / 4 };
        let register_tile = kernel.span(0) * kernel.span(1) * kernel.arithmetic.accumulator.bytes();
        let most_register_tiles =
            if self.is_direct && !is_revisited && parts == 1 { usize::MAX } else { (room / register_tile).max(1) };

        let in_block = tiling.block[columns.axis] / kernel.span(1);
        let widest = if kernel.is_streamed { (most_register_tiles / strips[0]).max(1) } else { in_block };
        let fewest = strips[1].div_ceil(widest.min(most_register_tiles));
        let runs = if kernel.is_streamed { group.volume(axes.depth.iter().copied().collect()) } else { 0 };
        let mut best = (f64::INFINITY, strips);
        for across in fewest..=strips[1].min(2 * fewest + MORE_WAVES * cpu.cores) {
            let wide = strips[1].div_ceil(across);
            let fewest = strips[0].div_ceil(most_register_tiles / wide);
            let first_wave = (matrices * across * fewest).div_ceil(cpu.cores);
            let filling = (first_wave..=first_wave + MORE_WAVES).map(|waves| waves * cpu.cores / (matrices * across));
            for down in [fewest].into_iter().chain(filling) {
                let tall = strips[0].div_ceil(down.max(fewest));
                let tiles = matrices * strips[0].div_ceil(tall) * strips[1].div_ceil(wide);
                let shares = [tall as f64 / strips[0] as f64, wide as f64 / strips[1] as f64];
                let cycles = kernel.cycles / repeats * shares[0] * shares[1]
                    + kernel.fetch_cycles[0] * shares[0] * wide.div_ceil(in_block) as f64
                    + runs as f64 * RUN_CYCLES
                    + kernel.fetch_cycles[1] / repeats * shares[1];
                let cycles = cycles / parts as f64 + TILE_CYCLES;
                let shared = (tiles.div_ceil(cpu.cores) as f64 + IMBALANCE) * cycles + TASK_CYCLES;
                let time = shared.min(tiles as f64 * cycles);
                if time < best.0 {
                    best = (time, [tall, wide]);
                }
            }
        }

        let [tall, wide] = [0, 1].map(|role| best.1[role] * kernel.span(role));
        let extent = group.axes[rows.axis].extent;
        tiling.tile[rows.axis] = tall.min(extent);
        tiling.fill(group, axes.own[rows.number] - AxisSet::of(rows.axis), tall / extent);
        tiling.tile[columns.axis] = wide.min(group.axes[columns.axis].extent);
        tiling.fill(group, axes.batch | outer_columns, (TASK_CYCLES / 2.0 * matrices as f64 / tiling.cycles) as usize);
    }

    fn shard(&self, tiling: &mut Tiling, sharding: Sharding) {
        let group = self.group;
        let sides = [self.axes.batch | self.axes.own[0], self.axes.own[1]];
        let is_divided = [sharding != Sharding::Width, sharding != Sharding::Height];
        for side in (0..2).filter(|&side| !is_divided[side]) {
            sides[side].iter().for_each(|axis| tiling.tile[axis] = group.axes[axis].extent);
        }
        for side in (0..2).filter(|&side| is_divided[side]) {
            let room = MAX_SUM_BYTES / self.kernel.arithmetic.accumulator.bytes() / tiling.positions(sides[1 - side]);
            let most = group.volume(sides[side]).div_ceil(2).min(room);
            if tiling.positions(sides[side]) > most {
                tiling.fill(group, sides[side], most);
            }
        }
    }
}
