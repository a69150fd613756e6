//! Chooses tiles, and whether to split a reduction.
//!
//! These choices fix the order of sums, so they rest on nominal sizes and never on this machine's caches or threads.

use lanefold_graph::Result;

use super::positions::{self, LONGEST_PART};
use super::vector::{STATE_REGISTERS, Vector};
use super::{SUM_TRIPS, tasks_for, work_of};
use crate::variance::squared_deviation;
use crate::{Anchor, AxisSet, Choices, Group, Overrides, Role, Setting, Sharding};

/// Positions in a tile that is read once.
const STREAMED_POSITIONS: usize = 1 << 14;
/// The same for a reduction that divides its tile into streams.
const STREAMS_POSITIONS: usize = 1 << 17;
/// Such a reduction reads at least this many bytes, and takes at most this many instructions for each position.
const LEAST_STREAMED_BYTES: usize = 4 << 20;
const STREAMED_COST: usize = 12;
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
const TRANSPOSED_SIDE: usize = 64;
/// Tiles along the vector axis are multiples of this, which every trip divides.
const VECTOR_QUANTUM: usize = 64;
/// The rows that are read side by side when a wide tile is reduced down its columns.
pub(super) const ROW_BLOCK: usize = 4;

/// Columns that are worth a jump to the next row.
const SHORTEST_RUN: usize = 256;

const IN_L1: &str = "a tile stays in the first-level cache between stages";
const IN_L2: &str = "a tile stays in the second-level cache between stages";

pub(super) struct Tiling {
    /// For each axis.
    pub tile: Vec<usize>,
    /// Whether columns are reduced a block of rows at a time, into accumulators in scratch.
    pub blocks_rows: bool,
    /// Whether one cheap pass reduces more than a core's own caches hold, so that it waits for memory.
    pub reads_streams: bool,
}

struct Tiler<'a> {
    group: &'a Group,
    vector: &'a Vector,
    tile: Vec<usize>,
    /// The least positions along an axis that is transposed.
    side: usize,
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
        let is_turned = self.vector.turned.contains(axis);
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
        let turned = self.vector.turned;
        // Several turned axes share the side of the tile between them.
        let side = (self.side >> (2 * turned.iter().count().saturating_sub(1)).min(5)).max(8);
        for axis in axes.iter() {
            let least = match Some(axis) == self.vector.axis {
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

/// What the rules below need to know of a group.
struct Shape {
    kept: AxisSet,
    row: AxisSet,
    inner: AxisSet,
    row_length: usize,
    /// The vector axis, if reductions run across it.
    columns: Option<usize>,
    /// Whether a tile is passed over more than once.
    rereads: bool,
    /// Whether the second and last pass over the rows is that of a variance.
    has_variance: bool,
    /// Whether many rows, of which two fit the cache, read the same operand.
    shares_weights: bool,
    /// See [`Tiling::reads_streams`].
    reads_streams: bool,
    /// The tasks that the work is worth.
    tasks: usize,
}

impl Shape {
    fn of(group: &Group, vector: &Vector) -> Self {
        let [kept, row, inner] = [Role::Kept, Role::Row, Role::Inner].map(|role| group.axes_of(role));
        let stores_rows = group.stores.iter().any(|store| AxisSet::in_affine(&store.access.address).meets(row));
        let passes = group.exprs.depths().values().copied().max().unwrap_or(0) + usize::from(stores_rows);
        Self {
            kept,
            row,
            inner,
            row_length: group.volume(row),
            columns: vector.axis.filter(|&axis| kept.contains(axis) && !row.is_empty()),
            rereads: passes > 1,
            has_variance: passes == 2 && group.exprs.iter().any(|it| squared_deviation(&group.exprs, it.0).is_some()),
            shares_weights: group.volume(kept) >= ENOUGH_TILES
                && group.volume(row) <= L2_POSITIONS / 2
                && group.loads().any(|load| AxisSet::in_affine(&load.address) == row),
            reads_streams: passes == 1
                && matches!(group.anchor, Anchor::Rows | Anchor::Contraction)
                && group.bytes_read() >= LEAST_STREAMED_BYTES
                && group.work() <= STREAMED_COST.saturating_mul(group.volume(kept | row)),
            tasks: tasks_for(work_of(group)),
        }
    }
}

impl Tiler<'_> {
    /// Tiles the positions that are independent of each other, and says how.
    fn tile_results(&mut self, shape: &Shape) -> &'static str {
        let &Shape { kept, row, inner, row_length, .. } = shape;
        let task_positions = (self.group.volume(kept | row) / shape.tasks).max(VECTOR_QUANTUM);
        let rereads = shape.rereads || !self.vector.staged.is_empty();
        let is_shallow = self.group.volume(self.vector.turned) <= 16;
        let (axes, positions, reason) = match shape.columns {
            _ if !inner.is_empty() => (kept | row, L1_POSITIONS / self.group.volume(inner), IN_L1),
            None if row.is_empty() && rereads && !is_shallow => {
                let bytes = self.vector.staged.iter().map(|access| access.dtype.bytes().max(4)).sum::<usize>();
                let positions = (8 * L2_POSITIONS / bytes).min(self.group.volume(kept) / shape.tasks.min(FEW_TILES));
                self.side = self.side.max(1 << positions.max(1).ilog2().div_ceil(2));
                (kept, positions, IN_L2)
            }
            None if rereads && shape.shares_weights && row_length > L1_POSITIONS / 2 => {
                (kept, 2, "two rows share their weights")
            }
            None if rereads => (kept, L1_POSITIONS / row_length, IN_L1),
            None => {
                let most = if shape.reads_streams { STREAMS_POSITIONS } else { STREAMED_POSITIONS };
                let positions = most.min(task_positions) / row_length;
                (
                    kept,
                    if row.is_empty() { positions } else { positions.min(RESULT_POSITIONS) },
                    "a tile is about one task's work",
                )
            }
            Some(columns) => {
                let (width, reason) = if !self.vector.staged.is_empty() && row_length <= L1_POSITIONS {
                    ((L1_POSITIONS / row_length).max(VECTOR_QUANTUM), IN_L1)
                } else if rereads
                    && row_length <= if shape.has_variance { SUM_TRIPS } else { 4 * L2_POSITIONS / SHORTEST_RUN }
                {
                    ((L2_POSITIONS / row_length).clamp(SHORTEST_RUN, 2 * SHORTEST_RUN), IN_L2)
                } else {
                    let narrowing = usize::from(rereads) + usize::from(shape.has_variance);
                    (RESULT_POSITIONS >> narrowing, "rows are read in long runs")
                };
                (kept, width.min(self.group.axes[columns].extent.max(task_positions / row_length)), reason)
            }
        };
        self.fill(axes, positions.max(1));
        reason
    }

    /// Splits the rows where that pays, and says why.
    fn split_rows(&mut self, shape: &Shape) -> &'static str {
        let (width, tiles) = (self.positions(shape.kept), self.tiles(shape.kept));
        let (mut part, mut reason) = (shape.row_length, "there are enough independent results");
        if tiles < (shape.tasks / 2).min(if shape.rereads && !shape.has_variance { FEW_TILES } else { ENOUGH_TILES }) {
            let shortest = if shape.columns.is_some() { SUM_TRIPS } else { L1_POSITIONS };
            part = part.div_ceil(ENOUGH_TILES.min(shape.tasks).div_ceil(tiles)).max(shortest);
            reason = "there are too few results to share out";
        }
        let is_turned = !self.vector.staged.is_empty() || self.vector.turned.meets(shape.kept);
        if is_turned && part * width > if shape.rereads { 16 * L2_POSITIONS } else { L2_POSITIONS } {
            (part, reason) = (L2_POSITIONS / width, "a tile that is read across its lines has to fit the cache");
        }
        if shape.has_variance && part * width > L2_POSITIONS && shape.row_length * width > 2 * L2_POSITIONS {
            let positions = L2_POSITIONS << usize::from(shape.columns.is_some());
            (part, reason) = (positions / width, "a variance passes twice over each part, in the cache");
        }
        if part > LONGEST_PART && positions::find(&self.group.exprs).is_some() {
            (part, reason) = (LONGEST_PART, "16-bit positions can count a part");
        }
        if part < shape.row_length {
            self.fill(shape.row, part);
        }
        if self.is_wide(shape) && self.additions(shape.row) > SUM_TRIPS {
            let last = shape.row.iter().next_back().map_or(1, |axis| self.group.axes[axis].extent);
            self.fill(shape.row, SUM_TRIPS * last.min(ROW_BLOCK) * 3 / 4);
            reason = "a long sum is added up in parts";
        }
        reason
    }

    /// Whether a tile has too many columns for their accumulators to stay in registers.
    fn is_wide(&self, shape: &Shape) -> bool {
        let is_wide = |axis: usize| self.tile[axis] > STATE_REGISTERS * self.vector.lanes;
        shape.columns.is_some_and(is_wide) && self.vector.staged.is_empty() && shape.row_length > 4 * ROW_BLOCK
    }

    /// The additions into an accumulator in scratch: one for each block of rows.
    fn additions(&self, row: AxisSet) -> usize {
        let last = row.iter().next_back().map_or(1, |axis| self.tile[axis]);
        self.positions(row) / last * last.div_ceil(ROW_BLOCK)
    }

    /// Applies the forced choices; the axes in `whole` cannot be divided.
    fn force(&mut self, shape: &Shape, whole: AxisSet, overrides: &Overrides) -> Result<()> {
        if let Some(sharding) = overrides.sharding {
            self.shard(shape.kept, sharding);
        }
        let extents: Vec<usize> = self.group.axes.iter().map(|axis| axis.extent).collect();
        if let Some(tile) = overrides.tile_within(&extents)? {
            if let Some(axis) = whole.iter().find(|&axis| tile[axis] < extents[axis]) {
                let why = format!("cuts axis {axis}, whose {} positions have to stay together", extents[axis]);
                let works: Vec<usize> =
                    (0..tile.len()).map(|at| if whole.contains(at) { 0 } else { tile[at] }).collect();
                return Err(Overrides::refuse("tile", overrides.tile.as_deref().unwrap_or_default(), why, works));
            }
            self.tile = tile;
        }
        let split = overrides.split.filter(|_| !shape.row.is_within(whole));
        if let Some(parts) = Overrides::count("split", split, shape.row_length, "reduced positions")? {
            self.split_exactly(shape.row, parts);
        }
        Ok(())
    }
}

pub(super) fn choose(group: &Group, vector: &Vector, overrides: &Overrides, choices: &mut Choices) -> Result<Tiling> {
    let shape = Shape::of(group, vector);
    let whole = if group.anchor == Anchor::Fold { shape.row } else { shape.inner };
    let has_plain_rows = !shape.row.is_empty() && whole.is_empty();
    let mut tiler =
        Tiler { group, vector, tile: group.axes.iter().map(|axis| axis.extent).collect(), side: TRANSPOSED_SIDE };
    let reason = tiler.tile_results(&shape);
    let split_reason =
        if has_plain_rows { tiler.split_rows(&shape) } else { "its positions are reductions themselves" };
    tiler.force(&shape, whole, overrides)?;

    choices.note(overrides, "tile", Setting::Extents(tiler.tile.clone()), reason);
    if !shape.row.is_within(whole) {
        choices.note(overrides, "split", Setting::Count(tiler.tiles(shape.row)), split_reason);
    }
    let sharding = overrides.sharding.unwrap_or_else(|| tiler.sharding(shape.kept));
    choices.note(overrides, "sharding", Setting::Sharding(sharding), "it follows from the tile");
    let blocks_rows = has_plain_rows && tiler.is_wide(&shape) && tiler.additions(shape.row) <= SUM_TRIPS * 3 / 2;
    Ok(Tiling { tile: tiler.tile, blocks_rows, reads_streams: shape.reads_streams })
}
