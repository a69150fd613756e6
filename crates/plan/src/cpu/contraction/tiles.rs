//! Cuts the result into tiles for the cores, and the tiles into blocks for the caches. No sum depends on either.

use super::factors::Axes;
use super::{Form, Scheduler};
use crate::{AxisSet, Choices, Group, Overrides, Setting, Sharding};

/// With more rows than this, fetching the columns takes too little of the time to be worth hiding.
const FEW_ROWS: usize = 256;
/// A panel of streamed columns has this many strips at least, to share the packing of the rows.
const STREAMED_STRIPS: usize = 6;
/// Rows that are transposed are packed this many at a time at least, to use whole lines.
const TURNED_ROWS: usize = 48;
/// A first-level cache holds at least this many lines that lie whole pages apart.
const L1_WAYS: usize = 8;
const PAGE_BYTES: usize = 4096;
/// The most bytes of sums that a forced sharding leaves in one tile.
const MAX_SUM_BYTES: usize = 16 << 20;

pub(super) struct Tiling {
    /// For each axis, its positions in a tile; for a summed axis, in a part.
    pub tile: Vec<usize>,
    /// For each axis, its positions in a block.
    pub block: Vec<usize>,
    /// Whether the next block of the rows, and of the columns, is fetched ahead.
    pub prefetches: [bool; 2],
}

impl Tiling {
    pub fn whole(group: &Group) -> Self {
        let extents: Vec<usize> = group.axes.iter().map(|axis| axis.extent).collect();
        Self { tile: extents.clone(), block: extents, prefetches: [false; 2] }
    }

    /// Whether a part of the sum has several blocks.
    pub fn has_blocks(&self, axes: &Axes) -> bool {
        axes.depth.iter().any(|&axis| self.block[axis] < self.tile[axis])
    }

    /// The number of tiles along `axes`.
    pub fn count(&self, group: &Group, axes: AxisSet) -> usize {
        axes.iter().map(|axis| group.axes[axis].extent.div_ceil(self.tile[axis])).product()
    }

    /// The positions of `axes` in a tile.
    pub fn positions(&self, axes: AxisSet) -> usize {
        axes.iter().map(|axis| self.tile[axis]).product()
    }

    /// Gives `axes`, from the innermost, even tiles of about `positions` in all.
    pub fn fill(&mut self, group: &Group, axes: AxisSet, mut positions: usize) {
        for axis in axes.iter().rev() {
            let extent = group.axes[axis].extent;
            self.tile[axis] = extent.div_ceil(extent.div_ceil(positions.max(1)));
            positions /= extent;
        }
    }
}

impl Scheduler<'_> {
    /// Sizes the tiles and blocks of the kept axes, of which explanations show the first `shown`.
    pub(super) fn tile_result(
        &self,
        overrides: &Overrides,
        forced_tile: Option<Vec<usize>>,
        shown: usize,
        tiling: &mut Tiling,
        choices: &mut Choices,
    ) {
        let Self { group, axes, kernel, .. } = *self;
        let [rows, columns] = &kernel.sides;
        tiling.prefetches = [0, 1].map(|role| self.is_worth_prefetching(role));
        tiling.block[columns.axis] = self.column_block(tiling);
        if kernel.is_packed[0] || tiling.prefetches[0] {
            tiling.block[rows.axis] = self.row_block();
        }
        let is_kept = |axis: &usize| !axes.depth.contains(axis);
        if let Some(tile) = forced_tile.as_ref().or(self.unbatching.map(|it| &it.tile)) {
            (0..shown).filter(is_kept).for_each(|axis| tiling.tile[axis] = tile[axis]);
        } else {
            self.share(tiling);
            if let Some(sharding) = overrides.sharding {
                self.shard(tiling, sharding);
            }
        }

        let shown_tile = forced_tile.unwrap_or_else(|| {
            (0..shown).map(|axis| if is_kept(&axis) { tiling.tile[axis] } else { tiling.block[axis] }).collect()
        });
        let reason = match tiling.count(group, axes.own[0] | axes.own[1]) {
            _ if self.unbatching.is_some() => "a factor lies along the batch, so a tile takes whole lines of it",
            _ if self.is_symmetric => "narrow tiles follow the diagonal of a symmetric result",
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

    /// The columns that stay in a cache while the rows pass over them.
    fn column_block(&self, tiling: &Tiling) -> usize {
        let Self { kernel, cpu, .. } = *self;
        let columns = &kernel.sides[1];
        let depth: usize = self.axes.depth.iter().map(|&axis| tiling.block[axis]).product();
        let strip = depth * columns.dtype.bytes() * kernel.span(1);
        let room = match kernel.is_streamed {
            true if !kernel.is_packed[1] => return self.group.axes[columns.axis].extent,
            true => (cpu.l1_bytes / 2).max(STREAMED_STRIPS * strip).min(cpu.l2_bytes / 4),
            false if tiling.prefetches[1] => cpu.l2_bytes / 3,
            false => cpu.l2_bytes / 2,
        };
        (room / strip).max(1) * kernel.span(1)
    }

    /// The rows that are packed or fetched at once: one tile of registers, or whole tiles and whole squares of a transpose.
    fn row_block(&self) -> usize {
        let (rows, span) = (&self.kernel.sides[0], self.kernel.span(0));
        if rows.read_axis != rows.axis {
            return span;
        }
        let side = self.kernel.panel_vector(0, self.axes, self.cpu).1;
        TURNED_ROWS.next_multiple_of(span * (side >> span.trailing_zeros()).max(1))
    }

    fn is_worth_prefetching(&self, role: usize) -> bool {
        let Self { kernel, cpu, .. } = *self;
        let (side, bytes, rows) = (&kernel.sides[role], self.bytes(role), self.positions(0));
        // Packing waits for each line, but the microkernel has other work while one comes from the shared cache. And
        // the hardware follows a few streams that are read once better than it follows hints.
        match (role, kernel.is_packed[role]) {
            (1, _) if rows > FEW_ROWS => false,
            (_, true) => bytes > cpu.l2_bytes / 2,
            (0, false) => {
                // Some processors fetch into the first level, where two tiles of rows may not fit in one set.
                let evicts = side.stride(side.axis).is_multiple_of(PAGE_BYTES) && 2 * kernel.span(0) > L1_WAYS;
                let is_only_read = side.is_stored && self.positions(1) == 1;
                bytes > 4 * cpu.l2_bytes && side.read_axis != side.axis && !evicts && !is_only_read
            }
            _ => {
                // Streams that cross each other within a page are lost.
                let is_in_order = self.positions(1) <= 2 * kernel.span(1);
                let is_apart = side.stride(self.axes.stepped()) >= PAGE_BYTES / 2;
                let is_followed = kernel.form == Form::Inner || kernel.is_streamed && (is_in_order || is_apart);
                bytes > cpu.l3_bytes / 4 && !(is_followed && rows <= kernel.span(0))
            }
        }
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
