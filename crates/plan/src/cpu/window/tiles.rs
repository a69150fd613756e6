//! Chooses the tile, and how tasks share the tiles out. Neither changes a result's bits.

use num_integer::gcd;

use super::blocks::Blocks;
use super::passes::{Method, Passes};
use super::pooling::Pooling;
use super::state::State;
use crate::cpu::{GridAxis, tasks_for};
use crate::{Cpu, Sharding};

/// A kernel has at least about this many tiles, if it has a task's work for each.
const ENOUGH_TILES: usize = 64;
/// It makes do with this many, if more would waste much.
const FEW_TILES: usize = 8;
/// A tile reads runs of at least this many bytes, if scratch has room, so that the hardware can prefetch them.
const RUN_BYTES: usize = 4 * Cpu::LINE_BYTES;
/// Starting a run costs as much as reading this many more bytes.
const RUN_START_BYTES: usize = 512;
/// A tile outgrows the first-level cache rather than read runs shorter than this.
const LONG_RUN_BYTES: usize = 4 * RUN_START_BYTES;
/// Along the vectors, a tile is at least this many times as long as its overlap with the next, and as a short run.
const LENGTH_ALONG: usize = 4;

pub(super) struct Tiling {
    /// For each axis, in elements. A source axis has the length of its region.
    pub tile: Vec<usize>,
    /// For each pass, the results in a block: along its own axis, and along the last folded one.
    pub blocks: Vec<[usize; 2]>,
    pub grid: Vec<GridAxis>,
    pub tiles_per_task: usize,
    pub sharding: Sharding,
}

struct Tiler<'a> {
    pooling: &'a Pooling,
    passes: &'a Passes,
    cpu: &'a Cpu,
    lanes: usize,
    state_bytes: usize,
    /// For each kept axis, the number that its tiles should be multiples of.
    quanta: Vec<usize>,
}

/// `forced` is a tile in positions.
pub(super) fn choose(blocks: &Blocks<'_>, forced: Option<Vec<usize>>, sharding: Option<Sharding>) -> Tiling {
    let (&Blocks { pooling, passes, .. }, tiler) = (blocks, Tiler::new(blocks));
    let (group, order) = (&pooling.group, &passes.order);
    let sources = group.volume(order.iter().map(|&axis| pooling.source_axis(axis)).collect());
    let merges: usize = pooling.dims.iter().map(|dim| dim.windows.size().ilog2() as usize + 1).sum();
    let tasks = tasks_for(group.work().saturating_add(sources.saturating_mul(merges)));
    let mut tile = tiler.best(group.volume(order.iter().copied().collect()) / tasks.min(ENOUGH_TILES));

    // A single axis is both the rows and the columns.
    let (rows, columns) = order.split_at((order.len() - 1).max(1));
    if let Some(sharding) = sharding {
        tiler.cut(&mut tile, if sharding == Sharding::Width && !columns.is_empty() { columns } else { rows });
        tiler.cut(&mut tile, if sharding == Sharding::Block { columns } else { &[] });
    }
    if let Some(forced) = forced {
        order.iter().for_each(|&axis| tile[axis] = forced[axis] * tiler.channels(axis));
    }
    // A shard is a task's tiles, so that scratch stays small however the work is shared.
    let (row_tiles, column_tiles) = (tiler.tiles(&tile, rows), tiler.tiles(&tile, columns));
    let even_share = (row_tiles * column_tiles).div_ceil(tasks);
    let mut grid = order.clone();
    let tiles_per_task = match sharding {
        Some(Sharding::Height) => even_share.next_multiple_of(column_tiles),
        Some(Sharding::Width) if !columns.is_empty() => {
            grid.rotate_right(1);
            even_share.next_multiple_of(row_tiles)
        }
        Some(Sharding::Block) if !columns.is_empty() => even_share.min(column_tiles.div_ceil(2)),
        _ => even_share,
    };
    let sharding = sharding.unwrap_or(match row_tiles {
        _ if tiles_per_task.is_multiple_of(column_tiles) => Sharding::Height,
        1 => Sharding::Width,
        _ => Sharding::Block,
    });
    let grid = grid.into_iter().filter(|&axis| tile[axis] < tiler.extent(axis));
    let grid = grid.map(|axis| GridAxis { axis, tile: tile[axis], part: None }).collect();
    let blocks = passes.passes.iter().map(|pass| blocks.within(pass, &tile)).collect();
    pooling.dims.iter().for_each(|dim| tile[dim.source] = tiler.region(dim.result, tile[dim.result]));
    Tiling { tile, blocks, grid, tiles_per_task, sharding }
}

impl<'a> Tiler<'a> {
    fn new(blocks: &Blocks<'a>) -> Self {
        let &Blocks { pooling, passes, cpu, vectors } = blocks;
        let (lanes, state_bytes) = (vectors.lanes, State::bytes(pooling));
        let mut quanta = vec![1; pooling.group.axes.len()];
        quanta[passes.vector()] = (Cpu::LINE_BYTES / state_bytes).max(lanes);
        for pass in &passes.passes {
            quanta[pass.dim.result] = match pass.periods().filter(|_| pass.dim.result != passes.vector()) {
                // A tile that starts where a period does has one less to scan.
                Some(periods) => periods.length() / gcd(periods.length(), pass.dim.windows.stride()),
                None => blocks.preferred(pass) * pass.dim.channels,
            };
        }
        Self { pooling, passes, cpu, lanes, state_bytes, quanta }
    }

    fn extent(&self, axis: usize) -> usize {
        self.pooling.group.axes[axis].extent
    }

    /// The elements along the kept `axis` for each of its positions.
    fn channels(&self, axis: usize) -> usize {
        self.pooling.dim(axis).map_or(1, |dim| dim.channels)
    }

    fn tiles(&self, tile: &[usize], axes: &[usize]) -> usize {
        axes.iter().map(|&axis| self.extent(axis).div_ceil(tile[axis])).product()
    }

    /// `elements` along `axis`, rounded up to a tile.
    fn rounded(&self, axis: usize, elements: usize) -> usize {
        elements.max(1).next_multiple_of(self.quanta[axis]).min(self.extent(axis))
    }

    /// The smallest tile that wastes little, if it is to read runs of `run_bytes`, and perhaps to hold `whole_rows`.
    fn least(&self, run_bytes: usize, whole_rows: bool) -> Vec<usize> {
        let (mut tile, run) = (vec![1; self.pooling.group.axes.len()], run_bytes / self.state_bytes);
        for &axis in &self.passes.order {
            let (is_vector, method) = (axis == self.passes.vector(), self.passes.along(axis).map(|pass| pass.method));
            let elements = match self.pooling.dim(axis).map(|dim| (dim.windows, dim.windows.overlap() * dim.channels)) {
                None if is_vector => run,
                Some((windows, overlap)) => match method {
                    Some(Method::EachWindow) => 1,
                    Some(_) if whole_rows && overlap > 0 && axis != self.passes.passes[0].dim.result => {
                        self.extent(axis)
                    }
                    Some(_) if is_vector => LENGTH_ALONG * overlap.max(run) / windows.stride(),
                    // Room for unrolled rows.
                    None if overlap >= windows.stride() => self.cpu.vector_registers / 4,
                    _ => 1,
                },
                None => 1,
            };
            tile[axis] = self.rounded(axis, elements);
        }
        tile
    }

    /// The elements of the source that `tile` results along the kept `axis` take, as scratch holds them.
    fn region(&self, axis: usize, tile: usize) -> usize {
        let Some(dim) = self.pooling.dim(axis) else { return tile };
        let results = tile / dim.channels;
        let length = dim.windows.region_length(results);
        if let Some(periods) = self.passes.along(axis).and_then(|pass| pass.periods()) {
            let period = periods.length();
            let is_aligned = tile == self.extent(axis) || (results * dim.windows.stride()).is_multiple_of(period);
            return (length + periods.step + if is_aligned { 0 } else { period - 1 }).next_multiple_of(period)
                * dim.channels;
        }
        let whole_vectors = if axis == self.passes.vector() { length.next_multiple_of(self.lanes) } else { length };
        whole_vectors.min(dim.windows.sources) * dim.channels
    }

    /// The largest of what passes between the stages of `tile`.
    fn scratch_bytes(&self, tile: &[usize]) -> usize {
        let (Passes { stages_source, stages_epilogue, passes, order, .. }, first) =
            (self.passes, &self.passes.passes[0]);
        if !stages_source && !stages_epilogue && passes.len() == 1 {
            return 0;
        }
        let is_reduced = |axis| !stages_source && first.folded.iter().chain([&first.dim]).any(|it| it.result == axis);
        let length = |&axis: &usize| if is_reduced(axis) { tile[axis] } else { self.region(axis, tile[axis]) };
        order.iter().map(length).fold(self.state_bytes, usize::saturating_mul)
    }

    /// The bytes of source between one use of an element and the next, by a window further down.
    fn reuse_bytes(&self, tile: &[usize]) -> usize {
        let overlaps = |axis: usize| self.pooling.dim(axis).is_some_and(|dim| dim.windows.overlap() > 0);
        let inner = self.passes.order.iter().skip_while(|&&axis| !overlaps(axis)).enumerate();
        let lengths =
            inner.map(|(at, &axis)| self.region(axis, if at == 0 { self.channels(axis) } else { tile[axis] }));
        lengths.fold(self.state_bytes, usize::saturating_mul)
    }

    /// The bytes of `tile` that lie together in a dense source.
    fn run_bytes(&self, tile: &[usize]) -> usize {
        let order = &self.passes.order;
        let inner = &order[self.innermost_cut(tile).unwrap_or(0)..];
        inner.iter().map(|&axis| self.region(axis, tile[axis])).fold(self.state_bytes, usize::saturating_mul)
    }

    /// Where in the order of the axes the last is that `tile` cuts.
    fn innermost_cut(&self, tile: &[usize]) -> Option<usize> {
        self.passes.order.iter().rposition(|&axis| tile[axis] < self.extent(axis))
    }

    /// The cost of bringing in the source, where one is reading each element once in a single run.
    fn waste(&self, tile: &[usize]) -> f64 {
        let each_result = |axis: usize, tile: usize| self.region(axis, tile) as f64 / tile as f64;
        let repeats = |axis: usize| (each_result(axis, tile[axis]) / each_result(axis, self.extent(axis))).max(1.0);
        // A single pass takes the overlap from the cache.
        let passes = if self.passes.passes.len() > 1 { &self.passes.passes[..] } else { &[] };
        let repeats: f64 = passes.iter().map(|pass| repeats(pass.dim.result)).product();
        repeats * (1.0 + RUN_START_BYTES as f64 / self.run_bytes(tile) as f64)
    }

    /// The tile that wastes least, of those that suit the caches and have at most `most_results`.
    fn best(&self, most_results: usize) -> Vec<usize> {
        let Cpu { l1_bytes, l2_bytes, l3_bytes, .. } = *self.cpu;
        // Long runs, and doing no overlap twice, matter more than keeping scratch within the core's own caches.
        let is_scanned = self.passes.passes[0].method == Method::Scan;
        let large = (l3_bytes / 16).clamp(l2_bytes, 4 * l2_bytes);
        let run_bytes = if is_scanned { 2 * RUN_BYTES } else { RUN_BYTES };
        let most_cut = if is_scanned { large } else { l2_bytes / 2 };
        let limit = most_results.saturating_mul(ENOUGH_TILES / FEW_TILES);
        let candidates = [(run_bytes, true, large), (run_bytes, false, most_cut), (run_bytes / 2, false, most_cut)];
        let least = candidates.into_iter().find_map(|(run_bytes, whole_rows, most_bytes)| {
            Some(self.least(run_bytes, whole_rows))
                .filter(|tile| self.scratch_bytes(tile) <= most_bytes && tile.iter().product::<usize>() <= limit)
        });
        let mut tile = least.unwrap_or_else(|| self.least(Cpu::LINE_BYTES, false));
        tile = self.grown(tile, l1_bytes / 2, most_results);
        if is_scanned || self.scratch_bytes(&tile) > l1_bytes * 3 / 4 || self.run_bytes(&tile) < LONG_RUN_BYTES {
            tile = self.grown(
                tile,
                l2_bytes / if self.passes.stages_source && !is_scanned { 8 } else { 4 },
                if is_scanned { most_results } else { limit / 2 },
            );
        }
        if self.pooling.outgrows(self.cpu) && self.run_bytes(&tile) < LONG_RUN_BYTES {
            let vector = self.passes.vector();
            let mut longer = tile.clone();
            longer[vector] = self.rounded(vector, LONG_RUN_BYTES / self.state_bytes).max(tile[vector]);
            tile = if self.scratch_bytes(&longer) <= large { longer } else { tile };
        }
        // A short last tile would repeat a whole overlap for few results.
        for &axis in &self.passes.order {
            let tiles = (self.extent(axis) + tile[axis] / 2) / tile[axis];
            let even = self.rounded(axis, self.extent(axis).div_ceil(tiles));
            tile[axis] = if 2 * even <= 3 * tile[axis] { even } else { tile[axis] };
        }
        tile
    }

    /// `tile`, grown step by step wherever that saves most, up to `room` bytes of scratch.
    fn grown(&self, mut tile: Vec<usize>, room: usize, most_results: usize) -> Vec<usize> {
        let most_reuse = self.reuse_bytes(&tile).max(self.cpu.l2_bytes / 2);
        while let Some(cut) = self.innermost_cut(&tile) {
            let waste = self.waste(&tile);
            let larger = self.passes.order.iter().enumerate().rev().filter_map(|(at, &axis)| {
                let mut larger = tile.clone();
                larger[axis] = self.rounded(axis, tile[axis] + tile[axis] / 2 + 1);
                let fits = larger[axis] > tile[axis]
                    && larger.iter().product::<usize>() <= most_results
                    && self.scratch_bytes(&larger) <= room
                    && self.reuse_bytes(&larger) <= most_reuse;
                fits.then(|| (self.waste(&larger), larger)).filter(|larger| at == cut || larger.0 < waste)
            });
            let Some((_, best)) = larger.min_by(|a, b| a.0.total_cmp(&b.0)) else { break };
            tile = best;
        }
        tile
    }

    /// Cuts the outermost of `axes` that can be cut, unless one is already.
    fn cut(&self, tile: &mut [usize], axes: &[usize]) {
        let axis = axes.iter().copied().find(|&axis| self.extent(axis) > self.channels(axis));
        if let Some(axis) = axis.filter(|_| self.tiles(tile, axes) == 1) {
            let (half, quantum) = (self.extent(axis).div_ceil(2), self.quanta[axis]);
            tile[axis] = half.next_multiple_of(if quantum <= half { quantum } else { self.channels(axis) });
        }
    }
}
