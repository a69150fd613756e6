//! Chooses tiles, and whether to split a reduction.
//!
//! These choices fix the order of sums, so they rest on nominal sizes and never on this machine's caches or threads.

use lanefold_graph::Result;

use super::stages::squared_deviation;
use super::vector::Vector;
use super::{SUM_TRIPS, TASK_WORK};
use crate::{Anchor, AxisSet, Choices, Cpu, Group, Overrides, Role, Setting, Sharding};

/// Positions in a tile that is read once.
const STREAMED_POSITIONS: usize = 1 << 14;
/// Positions in a tile that several stages pass over, so that it stays in the first-level cache.
const L1_POSITIONS: usize = 1 << 11;
/// The same for the second-level cache.
const L2_POSITIONS: usize = 1 << 15;
/// Results that a tile holds in scratch at once.
const RESULT_POSITIONS: usize = 1 << 11;
/// A reduction is split until it has about this many tiles, so that any number of threads can share it.
const ENOUGH_TILES: usize = 64;
/// Several passes over a row lose the cache if the row is split, so they are split only below this many tiles.
const FEW_TILES: usize = 8;
/// A transposed tile has at least this many positions along each of its two contiguous axes.
const TRANSPOSED_SIDE: usize = 128;
/// Tiles along the vector axis are multiples of this, which every trip divides.
const VECTOR_QUANTUM: usize = 64;
/// The rows that are read side by side when a wide tile is reduced down its columns.
pub(super) const ROW_BLOCK: usize = 8;

pub(super) struct Tiling {
    /// For each axis.
    pub tile: Vec<usize>,
    /// Whether columns are reduced a block of rows at a time, into accumulators in scratch.
    pub blocks_rows: bool,
}

struct Tiler<'a> {
    group: &'a Group,
    vector: &'a Vector,
    tile: Vec<usize>,
}

impl Tiler<'_> {
    fn positions(&self, axes: AxisSet) -> usize {
        axes.iter().map(|axis| self.tile[axis]).product()
    }

    fn tiles(&self, axes: AxisSet) -> usize {
        axes.iter().map(|axis| self.group.axes[axis].extent.div_ceil(self.tile[axis])).product()
    }

    /// Sets the tile along `axis` to at most about `most` positions, with tiles of even size.
    fn set(&mut self, axis: usize, most: usize) {
        let extent = self.group.axes[axis].extent;
        let even = extent.div_ceil(extent.div_ceil(most.max(1)));
        let is_turned = self.vector.staged.iter().any(|access| access.contiguous_axis() == Some(axis));
        let quantum = if Some(axis) == self.vector.axis || is_turned { VECTOR_QUANTUM } else { 16 };
        // Rounding to a power of two below the quantum keeps the tails of vectors known.
        self.tile[axis] = even.next_multiple_of(quantum.min(1 << even.ilog2())).min(extent);
    }

    /// Grows the tile along `axes`, from the innermost, until it has about `most` positions in them.
    fn grow(&mut self, axes: AxisSet, most: usize) {
        let vector = self.vector.axis.filter(|&axis| axes.contains(axis));
        for axis in vector.into_iter().chain(axes.iter().rev()) {
            let room = most / self.positions(axes - AxisSet::of(axis));
            if room > self.tile[axis] {
                self.set(axis, room);
            }
        }
    }

    /// Makes the tile along `axes` as small as vectors and transposes allow.
    fn shrink(&mut self, axes: AxisSet) {
        let turned: AxisSet = self.vector.staged.iter().filter_map(|access| access.contiguous_axis()).collect();
        // Several turned axes share the side of the tile between them.
        let side = (TRANSPOSED_SIDE >> (2 * turned.iter().count().saturating_sub(1)).min(4)).max(8);
        for axis in axes.iter() {
            let least = match Some(axis) == self.vector.axis {
                true if !turned.is_empty() => side.max(VECTOR_QUANTUM),
                true => VECTOR_QUANTUM,
                false if turned.contains(axis) => side,
                false => 1,
            };
            self.tile[axis] = least.min(self.group.axes[axis].extent);
        }
    }

    fn fill(&mut self, axes: AxisSet, most: usize) {
        self.shrink(axes);
        self.grow(axes, most);
    }

    /// Cuts `row` into `parts`, or as near below that as its extents allow, from the outermost axis.
    fn split_exactly(&mut self, row: AxisSet, mut parts: usize) {
        for axis in row.iter() {
            let extent = self.group.axes[axis].extent;
            self.tile[axis] = extent.div_ceil(parts);
            parts = (parts / extent).max(1);
        }
    }

    fn shard(&mut self, kept: AxisSet, sharding: Sharding) {
        let Some(columns) = kept.iter().next_back() else { return };
        let (rows, group) = (kept - AxisSet::of(columns), self.group);
        let halve = |tiler: &mut Self, axes: AxisSet| {
            if let Some(axis) = axes.iter().next().filter(|_| tiler.tiles(axes) == 1) {
                tiler.set(axis, group.axes[axis].extent.div_ceil(2));
            }
        };
        match sharding {
            // A single kept axis is both the rows and the columns.
            _ if rows.is_empty() => {}
            Sharding::Height => self.tile[columns] = group.axes[columns].extent,
            Sharding::Width => rows.iter().for_each(|axis| self.tile[axis] = group.axes[axis].extent),
            Sharding::Block => {}
        }
        if sharding != Sharding::Width && !rows.is_empty() {
            halve(self, rows);
        }
        if sharding != Sharding::Height || rows.is_empty() {
            halve(self, AxisSet::of(columns));
        }
    }

    fn sharding(&self, kept: AxisSet) -> Sharding {
        let columns: AxisSet =
            kept.iter().next_back().filter(|&axis| Some(axis) == self.vector.axis).into_iter().collect();
        match (self.tiles(kept - columns) > 1, self.tiles(columns) > 1) {
            (true, true) => Sharding::Block,
            (false, true) if kept != columns => Sharding::Width,
            _ => Sharding::Height,
        }
    }
}

/// How many times a group passes over its rows.
fn passes(group: &Group, row: AxisSet) -> usize {
    let depths = group.exprs.depths();
    let stores_rows = group.stores.iter().any(|store| AxisSet::in_affine(&store.access.address).meets(row));
    depths.values().copied().max().unwrap_or(0) + usize::from(stores_rows)
}

pub(super) fn choose(group: &Group, vector: &Vector, overrides: &Overrides, choices: &mut Choices) -> Result<Tiling> {
    let extents: Vec<usize> = group.axes.iter().map(|axis| axis.extent).collect();
    let [kept, row, inner] = [Role::Kept, Role::Row, Role::Inner].map(|role| group.axes_of(role));
    let (row_length, work) = (group.volume(row), group.work());
    let columns = vector.axis.filter(|&axis| kept.contains(axis) && !row.is_empty());
    let can_split = !row.is_empty() && group.anchor != Anchor::Fold;
    let is_staged = !vector.staged.is_empty();
    let passes = passes(group, row);
    let rereads = passes > 1;
    let has_variance =
        passes == 2 && group.exprs.iter().any(|entry| squared_deviation(&group.exprs, entry.0).is_some());
    // A tile holds no more than a task's work, or there would be nothing to share out.
    let task_positions = (group.volume(kept | row | inner) / (work / TASK_WORK).max(1)).max(VECTOR_QUANTUM);
    let mut tiler = Tiler { group, vector, tile: extents.clone() };

    let mut reason = "a tile is about one task's work";
    let mut split_reason = "there are enough independent results";
    if row.is_empty() {
        tiler.fill(kept, task_positions.min(if is_staged { L1_POSITIONS * 2 } else { STREAMED_POSITIONS }));
    } else if !inner.is_empty() {
        tiler.fill(kept | row, (L1_POSITIONS / group.volume(inner)).max(1));
        (reason, split_reason) = ("a tile stays in the first-level cache", "its positions are reductions themselves");
    } else if let Some(columns) = columns {
        let line = Cpu::LINE_BYTES / 2;
        let width = match rereads || is_staged {
            true if row_length * line <= 4 * L2_POSITIONS => {
                reason = "a tile stays in the cache between stages";
                (L1_POSITIONS / row_length).max((L2_POSITIONS / row_length).min(8 * VECTOR_QUANTUM))
            }
            _ => {
                reason = "rows are read in long runs";
                RESULT_POSITIONS
            }
        };
        tiler.fill(kept, width.min(RESULT_POSITIONS).min(extents[columns].max(task_positions / row_length)));
    } else {
        let positions = if rereads || is_staged { L1_POSITIONS } else { STREAMED_POSITIONS.min(task_positions) };
        tiler.fill(kept, (positions / row_length).clamp(1, RESULT_POSITIONS));
        reason = if rereads { "a tile stays in the first-level cache" } else { reason };
    }

    let width = tiler.positions(kept);
    let is_wide = columns.is_some_and(|axis| tiler.tile[axis] > 2 * vector.lanes * vector.unroll);
    let blocks_rows = can_split && is_wide && !is_staged && inner.is_empty() && row_length > 2 * ROW_BLOCK;
    if can_split && inner.is_empty() {
        let wanted = (work / (2 * TASK_WORK)).min(if rereads { FEW_TILES } else { ENOUGH_TILES });
        let mut part = row_length;
        if tiler.tiles(kept) < wanted {
            let shortest = if columns.is_some() { SUM_TRIPS } else { L1_POSITIONS };
            part = row_length.div_ceil(ENOUGH_TILES.min(work / TASK_WORK).div_ceil(tiler.tiles(kept))).max(shortest);
            split_reason = "there are too few results to share out";
        }
        // A narrow tile that is not contiguous along the vector is passed over once for each of its results.
        let turns = is_staged || columns.is_none() && width > 1;
        if turns && part * width > 4 * L2_POSITIONS {
            (part, split_reason) = (L2_POSITIONS / width, "a transposed tile has to fit the cache");
        }
        if has_variance && part * width > L2_POSITIONS && row_length * width > 2 * L2_POSITIONS {
            (part, split_reason) = (L2_POSITIONS / width, "a variance passes twice over each part, in the cache");
        }
        if part < row_length {
            tiler.fill(row, part);
        }
    }

    if let Some(sharding) = overrides.sharding {
        tiler.shard(kept, sharding);
    }
    if let Some(tile) = overrides.tile_within(&extents)? {
        let whole = if can_split { inner } else { row };
        if let Some(axis) = whole.iter().find(|&axis| tile[axis] < extents[axis]) {
            let why = format!("cuts axis {axis}, whose {} positions have to stay together", extents[axis]);
            let works: Vec<usize> =
                (0..tile.len()).map(|axis| if whole.contains(axis) { 0 } else { tile[axis] }).collect();
            return Err(Overrides::refuse("tile", &overrides.tile.as_deref().unwrap_or_default(), why, works));
        }
        tiler.tile = tile;
    }
    if can_split && let Some(parts) = Overrides::count("split", overrides.split, row_length, "reduced positions")? {
        tiler.split_exactly(row, parts);
    }

    // An accumulator in scratch takes one addition for each block of rows.
    let additions = |tiler: &Tiler<'_>| {
        let last = row.iter().next_back().map_or(1, |axis| tiler.tile[axis]);
        tiler.positions(row) / last * last.div_ceil(ROW_BLOCK)
    };
    let is_forced = overrides.split.is_some() || overrides.tile.is_some();
    if blocks_rows && !is_forced && additions(&tiler) > SUM_TRIPS {
        let last = row.iter().next_back().map_or(1, |axis| extents[axis]);
        tiler.fill(row, SUM_TRIPS * last.min(ROW_BLOCK) * 3 / 4);
        split_reason = "a long sum is added up in parts";
    }
    let blocks_rows = blocks_rows && additions(&tiler) <= SUM_TRIPS * 3 / 2;

    choices.note(overrides, "tile", Setting::Extents(tiler.tile.clone()), reason);
    if can_split {
        choices.note(overrides, "split", Setting::Count(tiler.tiles(row)), split_reason);
    }
    let sharding = overrides.sharding.unwrap_or_else(|| tiler.sharding(kept));
    choices.note(overrides, "sharding", Setting::Sharding(sharding), "it follows from the tile");
    Ok(Tiling { tile: tiler.tile, blocks_rows })
}
