//! Plans a group with no window: each core takes a share of the tiles, and streams their rows if they do not fit.

use lanefold_graph::Result;
use lanefold_plan::{Anchor, AxisSet, Choices, Overrides, Setting, Sharding};

use super::tiled_time::Model;
use super::{Candidate, Grid, Search, Selection, Work};
use crate::boxes::{Region, even_part, fill, volume};
use crate::memory::{Local, MemoryMap};
use crate::nest::{Chunks, Nest};

/// The share of the estimated time that a smaller tile has to save.
const LEAST_GAIN: f64 = 0.04;

/// A kernel whose cores each work through tiles of their own.
pub struct Tiled {
    pub nest: Nest,
    pub division: Division,
    /// The longest row that fits in a core with no streaming, if there are reductions.
    pub longest_row: Option<usize>,
}

/// How tiles are dealt out.
#[derive(Clone, Copy)]
pub struct Division {
    /// The kept axes that are shared over the grid's rows, and those shared over its columns.
    pub axes: [AxisSet; 2],
    /// The most tiles that one core has along each of the two.
    pub tiles: [usize; 2],
    pub chunks: Chunks,
    /// The slots of each ring.
    pub depth: usize,
}

impl Tiled {
    /// The tile of `core` in this `slice`, if it has one, with whole rows.
    pub fn region(&self, grid: Grid, tile: &[usize], core: usize, slice: usize) -> Option<Region> {
        let (Division { axes, tiles, .. }, [row, column, _]) = (self.division, grid.role(core));
        let mut region = self.nest.whole();
        let sides = [(axes[0], grid.rows, row, slice / tiles[1]), (axes[1], grid.columns, column, slice % tiles[1])];
        for (axes, cores, core, turn) in sides {
            let tiling = self.nest.tiling(axes, tile);
            tiling.enter(even_part(tiling.count(), cores, core).nth(turn)?, &mut region);
        }
        Some(region)
    }
}

struct Tiler<'a> {
    search: &'a Search<'a>,
    nest: &'a Nest,
    model: Model<'a>,
    /// Along each axis, what a tile should be a multiple of, to fill vectors and keep transfers aligned.
    quanta: Vec<usize>,
}

impl<'a> Tiler<'a> {
    fn new(search: &'a Search<'a>, nest: &'a Nest) -> Self {
        let (mut quanta, dma) = (vec![1; nest.extents.len()], &search.chip.dma);
        for stream in nest.streams() {
            let Some(axis) = stream.access.contiguous_axis() else { continue };
            let bytes = stream.access.dtype.bytes();
            quanta[axis] = quanta[axis].max(match stream.buffer {
                Local::Input(_) => search.code.width.max(dma.read_alignment / bytes),
                _ => dma.write_alignment / bytes,
            });
        }
        Self { search, nest, model: Model::new(search.chip, search.code, nest), quanta }
    }

    /// The kept axes that are rows of the result, and those that are columns. A lone axis is whichever is sharded.
    fn sides(&self, sharding: Sharding) -> [AxisSet; 2] {
        let kept = self.nest.kept;
        let columns: AxisSet = kept.iter().next_back().into_iter().collect();
        if columns == kept && sharding != Sharding::Width {
            [kept, AxisSet::default()]
        } else {
            [kept - columns, columns]
        }
    }

    fn shardings(&self) -> Vec<Sharding> {
        let Nest { kept, row, inputs, .. } = self.nest;
        if kept.iter().count() > 1 || self.search.forced.sharding.is_some() {
            return self.search.shardings();
        }
        let lies_along_kept = |axis: Option<usize>| axis.is_some_and(|axis| kept.contains(axis));
        let has_columns =
            inputs.iter().any(|(_, it)| it.axes.meets(*row) && lies_along_kept(it.access.contiguous_axis()));
        vec![if has_columns { Sharding::Width } else { Sharding::Height }]
    }

    /// Sets `tile` along `axes` to about one of `cores` equal shares.
    fn share(&self, tile: &mut [usize], axes: AxisSet, cores: usize) {
        let extents = &self.nest.extents;
        fill(tile, extents, axes, volume(extents, axes).div_ceil(cores));
        axes.iter().for_each(|axis| tile[axis] = tile[axis].next_multiple_of(self.quanta[axis]).min(extents[axis]));
    }

    /// The largest tile that gives every core of `grid` some work.
    fn first_tile(&self, grid: Grid) -> Vec<usize> {
        let (nest, [rows, columns]) = (self.nest, self.sides(grid.sharding));
        let mut tile = nest.extents.to_vec();
        for (axes, cores) in [(rows, grid.rows), (columns, grid.columns), (nest.row, grid.parts)] {
            self.share(&mut tile, axes, cores);
        }
        if self.search.forced.split.is_some() && nest.tiling(nest.row, &tile).count() < grid.parts {
            fill(&mut tile, &nest.extents, nest.row, volume(&nest.extents, nest.row) / grid.parts);
        }
        self.keep_order(&mut tile);
        tile
    }

    /// Narrows `tile` so that the chunks of a fold are runs of its written order.
    fn keep_order(&self, tile: &mut [usize]) {
        let nest = self.nest;
        let is_divided = |&axis: &usize| tile[axis] < nest.extents[axis] || !nest.cuts[axis].is_empty();
        if let Some(divided) = nest.row.iter().rfind(is_divided).filter(|_| nest.group.anchor == Anchor::Fold) {
            nest.row.iter().filter(|&axis| axis < divided).for_each(|axis| tile[axis] = 1);
        }
    }

    fn memory(&self, tile: &[usize], chunks: Chunks, depth: usize) -> MemoryMap {
        let mut memory = self.search.empty_map();
        self.nest.place(&mut memory, tile, chunks, depth);
        memory
    }

    /// The candidate with this `tile`, on as much of `largest` as it can keep busy.
    fn candidate(&self, largest: Grid, tile: Vec<usize>, depth: usize) -> Candidate<Division> {
        let (nest, axes) = (self.nest, self.sides(largest.sharding));
        let deal = |axes: AxisSet, cores: usize| {
            let count = nest.tiling(axes, &tile).count();
            (count.div_ceil(cores), count.div_ceil(count.div_ceil(cores)), count)
        };
        let ((down, rows, _), (across, columns, _)) = (deal(axes[0], largest.rows), deal(axes[1], largest.columns));
        let (each, _, all_chunks) = deal(nest.row, largest.parts);
        let grid = Grid { rows, columns, parts: largest.parts.min(all_chunks), ..largest };
        let work = Division { axes, tiles: [down, across], chunks: Chunks { each, parts: grid.parts }, depth };
        let (memory, estimate) = (self.memory(&tile, work.chunks, depth), self.model.estimate(grid, &tile, &work));
        Candidate { grid, slices: down.saturating_mul(across), tile, memory, estimate, work }
    }

    /// The candidates that have half of the tile of `whole` along one axis.
    fn halves(&self, largest: Grid, whole: &Candidate<Division>) -> impl Iterator<Item = Candidate<Division>> {
        (0..whole.tile.len()).filter(|&axis| whole.tile[axis] > 1).map(move |axis| {
            let (mut tile, quantum) = (whole.tile.clone(), self.quanta[axis]);
            let half = tile[axis].div_ceil(2);
            tile[axis] = if tile[axis] > quantum { half.next_multiple_of(quantum) } else { half };
            self.keep_order(&mut tile);
            self.candidate(largest, tile, whole.work.depth)
        })
    }

    /// Halves the tile until it fits, each time along the axis that loses the least time for the bytes that it saves.
    fn shrink(&self, largest: Grid, mut best: Candidate<Division>) -> Candidate<Division> {
        // Arithmetic counts a little even while transfers hide it, or tiles would shrink for nothing.
        let cost = |it: &Candidate<Division>| it.estimate.seconds + it.estimate.compute / 4.0;
        while best.memory.end() > self.search.chip.memory.bytes {
            let loss = |it: &Candidate<Division>| {
                let saved = best.memory.end() as f64 - it.memory.end() as f64;
                if saved > 0.0 { (cost(it) - cost(&best)) / saved } else { f64::INFINITY }
            };
            let Some(next) = self.halves(largest, &best).min_by(|a, b| loss(a).total_cmp(&loss(b))) else { break };
            best = next;
        }
        best
    }

    /// Goes on halving a tile that fits, for as long as that lets enough more transfers overlap arithmetic.
    fn refine(&self, largest: Grid, mut best: Candidate<Division>) -> Candidate<Division> {
        loop {
            let pays = |it: &Candidate<Division>| {
                it.estimate.seconds < best.estimate.seconds * (1.0 - LEAST_GAIN)
                    && it.memory.check(self.search.chip).is_ok()
            };
            let faster = self.halves(largest, &best).filter(pays);
            let Some(next) = faster.min_by(|a, b| a.estimate.seconds.total_cmp(&b.estimate.seconds)) else {
                return best;
            };
            best = next;
        }
    }

    /// The fastest candidate on `largest` that fits, or else the smallest.
    fn best_on(&self, largest: Grid) -> Candidate<Division> {
        let search = self.search;
        let tile = search.tile.clone().unwrap_or_else(|| self.first_tile(largest));
        let [single, double] = [1, 2].map(|depth| {
            let first = self.candidate(largest, tile.clone(), depth);
            match search.tile {
                None => self.refine(largest, self.shrink(largest, first)),
                Some(_) if search.may_shrink => self.shrink(largest, first),
                Some(_) => first,
            }
        });
        let is_better = double.memory.check(search.chip).is_ok() && double.estimate.seconds < single.estimate.seconds;
        if is_better { double } else { single }
    }

    /// The numbers of cores that it is worth dividing each reduction over: none, the idle ones, and all.
    fn splits(&self, sharding: Sharding) -> Vec<usize> {
        let (search, nest) = (self.search, self.nest);
        let unsplit = self.largest(sharding, 1);
        let busy = self.candidate(unsplit, self.first_tile(unsplit), 1).grid.cores();
        let most = (volume(&nest.extents, nest.row) / search.code.width).max(1);
        let mut splits = [1, search.cores / busy, search.cores].map(|parts| parts.min(most)).to_vec();
        splits.dedup();
        splits
    }

    fn largest(&self, sharding: Sharding, parts: usize) -> Grid {
        let is_one_sided = self.sides(sharding)[1].is_empty();
        let shape = if is_one_sided { Sharding::Height } else { sharding };
        Grid { sharding, ..Grid::largest(self.search.chip, shape, self.search.cores, parts) }
    }

    /// The longest row that one core can hold whole, one row at a time.
    fn longest_row(&self) -> Option<usize> {
        let axis = self.nest.row.iter().next_back().filter(|_| self.nest.group.anchor == Anchor::Rows)?;
        let (mut tile, limit) = (vec![1; self.nest.extents.len()], self.search.chip.memory.bytes);
        tile[axis] = 0;
        for more in (0..=limit.ilog2()).rev().map(|bit| 1 << bit) {
            tile[axis] += more;
            if self.memory(&tile, Chunks { each: 1, parts: 1 }, 1).end() > limit {
                tile[axis] -= more;
            }
        }
        Some(tile[axis])
    }

    /// The forced split, if the kernel can have one, once it and the forced tile are known to be legal.
    fn check_forced(&self, can_split: bool) -> Result<Option<usize>> {
        let (search, nest) = (self.search, self.nest);
        let mut chunks = volume(&nest.extents, nest.row);
        if let Some(tile) = &search.tile {
            let mut ordered = tile.clone();
            self.keep_order(&mut ordered);
            if ordered != *tile {
                return Err(Overrides::refuse("tile", tile, "would change the written order of a fold", ordered));
            }
            chunks = nest.tiling(nest.row, tile).count();
        }
        let (limit, unit) = (search.cores, "cores").min((chunks, "chunks of the reduced axis"));
        Overrides::count("split", search.forced.split.filter(|_| can_split), limit, unit)
    }
}

/// The best way to run `nest`. A forced choice that is illegal whatever fits is an error.
pub(super) fn choose(search: &Search<'_>, nest: &Nest, choices: &mut Choices) -> Result<Selection<Work>> {
    let (tiler, forced) = (Tiler::new(search, nest), search.forced);
    let can_split = !nest.row.is_empty() && !nest.passes.is_empty() && nest.group.anchor != Anchor::Fold;
    let split = tiler.check_forced(can_split)?.or((!can_split).then_some(1));
    let mut candidates: Vec<Candidate<Division>> = Vec::new();
    for sharding in tiler.shardings() {
        for parts in split.map_or_else(|| tiler.splits(sharding), |parts| vec![parts]) {
            let candidate = tiler.best_on(tiler.largest(sharding, parts));
            if candidates.iter().all(|other| other.grid != candidate.grid) {
                candidates.push(candidate);
            }
        }
    }
    Ok(search.select(candidates).map(|(best, rejected)| {
        let Division { chunks, depth, .. } = best.work;
        let reason = match (best.slices, chunks.each) {
            (1, 1) => "a core's whole share fits its memory",
            (_, 1) => "it fits a core's memory, and no half of it is much faster",
            _ => "the reduced axis is streamed through a core's memory",
        };
        choices.note(forced, "tile", Setting::Extents(best.tile.clone()), reason);
        if can_split {
            let reason =
                if chunks.parts > 1 { "idle cores save more than a merge costs" } else { "a merge would not pay" };
            choices.note(forced, "split", Setting::Count(chunks.parts), reason);
        }
        let reason = if depth > 1 { "transfers overlap arithmetic" } else { "a second slot would not pay, or not fit" };
        choices.note(forced, "buffer_depth", Setting::Count(depth), reason);
        let tiled = Tiled { nest: nest.clone(), division: best.work, longest_row: tiler.longest_row() };
        (best.with(Work::Tiled(Box::new(tiled))), rejected)
    }))
}
