//! Chooses blocks and tiles, and how tasks share the tiles out. None of these changes a result's bits.

use lanefold_graph::{Result, WindowSpan};

use super::passes::{Method, Pass, Passes};
use super::pooling::Pooling;
use super::state::State;
use crate::cpu::{GridAxis, TASK_WORK};
use crate::{Choices, Cpu, Overrides, Setting, Sharding};

/// A kernel has at least about this many tiles, if it has a task's work for each.
const ENOUGH_TILES: usize = 64;
/// A tile reads runs of at least this many bytes, so that the hardware can prefetch them.
const RUN_BYTES: usize = 4 * Cpu::LINE_BYTES;
/// The most results in a block across vectors, and the most vectors of source in a block along them.
const MAX_BLOCK: usize = 24;

pub(super) struct Tiling {
    /// For each axis, in elements. A source axis has the length of its region.
    pub tile: Vec<usize>,
    /// For each pass, the results in a block.
    pub blocks: Vec<usize>,
    pub grid: Vec<GridAxis>,
    pub tiles_per_task: usize,
}

/// What the tiles are chosen for.
pub(super) struct Tiler<'a> {
    pub pooling: &'a Pooling,
    pub passes: &'a Passes,
    pub cpu: &'a Cpu,
    /// Elements in a vector.
    pub lanes: usize,
    /// Vectors in a trip, if that is forced.
    pub unroll: Option<usize>,
    /// Whether the source is computed into scratch before the first pass.
    pub stages_source: bool,
}

impl Tiler<'_> {
    fn extent(&self, axis: usize) -> usize {
        self.pooling.group.axes[axis].extent
    }

    /// The elements along the kept `axis` for each of its positions.
    fn channels(&self, axis: usize) -> usize {
        self.pooling.dim(axis).map_or(1, |dim| dim.channels)
    }

    /// The results that a sweep would best unroll: enough that little of their overlap with the next is done twice.
    fn block(&self, pass: &Pass) -> usize {
        let (windows, channels) = (pass.dim.windows, pass.dim.channels);
        if windows.span == WindowSpan::Adaptive {
            return windows.results;
        }
        let overlap = windows.overlap().div_ceil(windows.stride());
        let block = if pass.dim.result == self.passes.vector() {
            let most = (MAX_BLOCK / windows.stride() / (1 + pass.folded.len())).max(1);
            let vectors = self.unroll.unwrap_or((4 * (overlap * channels).div_ceil(self.lanes)).max(4).min(most));
            (vectors * self.lanes / channels)
                .next_multiple_of(self.lanes / num_integer::gcd(self.lanes, channels))
                .max(1)
        } else {
            (2 * overlap).clamp(1, MAX_BLOCK)
        };
        // The two ends would have code of their own anyway.
        let is_whole = windows.results <= 2 * block + overlap.min(block) && self.unroll.is_none();
        if is_whole { windows.results } else { block.min(windows.results) }
    }

    /// The number that tiles along the kept `axis` are multiples of, and the least that wastes little.
    fn quantum_and_least(&self, axis: usize, run_bytes: usize) -> (usize, usize) {
        let is_vector = axis == self.passes.vector();
        let run = if is_vector { (run_bytes / State::bytes(self.pooling)).max(self.lanes) } else { 1 };
        let Some(pass) = self.passes.along(axis) else { return (run, run) };
        let (windows, channels) = (pass.dim.windows, pass.dim.channels);
        let quantum = match pass.method {
            Method::Sweep => self.block(pass) * channels,
            Method::Widen => run * channels,
            Method::EachWindow => 1,
        };
        let overlaps = if pass.method == Method::EachWindow { 0 } else { 3 * windows.overlap() * channels };
        let overlaps = if pass.method == Method::Sweep && !is_vector { 0 } else { overlaps };
        (quantum, (overlaps.max(4 * run - 3) / windows.stride()).max(1).next_multiple_of(quantum))
    }

    /// The elements of the source that `tile` results along the kept `axis` take.
    fn region(&self, axis: usize, tile: usize) -> usize {
        let Some(dim) = self.pooling.dim(axis) else { return tile };
        let length = dim.windows.region_length(tile / dim.channels);
        if self.passes.along(axis).is_some_and(|pass| pass.method == Method::Widen) {
            return length * dim.channels;
        }
        let whole_vectors = if axis == self.passes.vector() { length.next_multiple_of(self.lanes) } else { length };
        whole_vectors.min(dim.windows.sources) * dim.channels
    }

    /// Roughly the scratch that `tile` needs: the largest of what passes between stages.
    fn scratch_bytes(&self, tile: &[usize]) -> usize {
        let first = &self.passes.passes[0];
        if !self.stages_source && self.passes.passes.len() == 1 {
            return 0;
        }
        let is_reduced =
            |axis| !self.stages_source && first.folded.iter().chain([&first.dim]).any(|it| it.result == axis);
        let length = |&axis: &usize| if is_reduced(axis) { tile[axis] } else { self.region(axis, tile[axis]) };
        self.passes.order.iter().map(length).fold(State::bytes(self.pooling), usize::saturating_mul)
    }

    /// The bytes of source between one use of an element and the next, by a window further down.
    fn reuse_bytes(&self, tile: &[usize]) -> usize {
        let order = &self.passes.order;
        let overlaps = |&axis: &usize| self.pooling.dim(axis).is_some_and(|dim| dim.windows.overlap() > 0);
        let Some(outermost) = order.iter().position(overlaps) else { return 0 };
        let inner = order[outermost + 1..].iter().map(|&axis| self.region(axis, tile[axis]));
        inner
            .fold(self.region(order[outermost], self.channels(order[outermost])), usize::saturating_mul)
            .saturating_mul(State::bytes(self.pooling))
    }

    fn tiles(&self, tile: &[usize], axes: &[usize]) -> usize {
        axes.iter().map(|&axis| self.extent(axis).div_ceil(tile[axis])).product()
    }

    /// The smallest tile that wastes little, grown from the innermost axis while it suits the caches and `most_results`.
    fn grow(&self, most_results: usize) -> Vec<usize> {
        let least = |run_bytes| {
            let mut tile = vec![1; self.pooling.group.axes.len()];
            for &axis in &self.passes.order {
                tile[axis] = self.quantum_and_least(axis, run_bytes).1.min(self.extent(axis));
            }
            tile
        };
        let fits = self.scratch_bytes(&least(RUN_BYTES)) <= self.cpu.l2_bytes / 2;
        let run_bytes = if fits { RUN_BYTES } else { Cpu::LINE_BYTES };
        let mut tile = least(run_bytes);
        let (l1_room, l2_room) = (self.cpu.l1_bytes / 2, self.cpu.l2_bytes / 4);
        let room = if self.scratch_bytes(&tile) <= l1_room { l1_room } else { l2_room };
        let most_reuse = self.reuse_bytes(&tile).max(2 * l2_room);
        for &axis in self.passes.order.iter().rev() {
            let (extent, quantum) = (self.extent(axis), self.quantum_and_least(axis, run_bytes).0);
            let mut most = tile[axis];
            while most < extent {
                tile[axis] = (most + most / 2 + 1).next_multiple_of(quantum).min(extent);
                if self.scratch_bytes(&tile) > room
                    || self.reuse_bytes(&tile) > most_reuse
                    || tile.iter().product::<usize>() > most_results
                {
                    break;
                }
                most = tile[axis];
            }
            // A short last tile would repeat a whole overlap for few results.
            let tiles = ((extent + most / 2) / most).max(1);
            tile[axis] = extent.div_ceil(tiles).next_multiple_of(quantum).min(extent);
            if tile[axis] < extent {
                break;
            }
        }
        tile
    }

    /// Cuts the outermost of `axes` that can be cut, unless one is already.
    fn cut(&self, tile: &mut [usize], axes: &[usize]) {
        let axis = axes.iter().copied().find(|&axis| self.extent(axis) > self.channels(axis));
        if let Some(axis) = axis.filter(|_| self.tiles(tile, axes) == 1) {
            let (half, quantum) = (self.extent(axis).div_ceil(2), self.quantum_and_least(axis, Cpu::LINE_BYTES).0);
            tile[axis] = half.next_multiple_of(if quantum <= half { quantum } else { self.channels(axis) });
        }
    }

    /// `forced` is a tile in positions.
    pub fn choose(&self, forced: Option<Vec<usize>>, overrides: &Overrides, choices: &mut Choices) -> Result<Tiling> {
        let (group, order) = (&self.pooling.group, &self.passes.order);
        let results: usize = order.iter().map(|&axis| self.extent(axis)).product();
        let sources =
            order.iter().map(|&axis| self.extent(self.pooling.source_axis(axis))).fold(1, usize::saturating_mul);
        let merges: usize = self.pooling.dims.iter().map(|dim| dim.windows.size().ilog2() as usize + 1).sum();
        let tasks = (group.work().saturating_add(sources.saturating_mul(merges)) / TASK_WORK).max(1);
        let mut tile = self.grow(results / tasks.min(ENOUGH_TILES));

        // A single axis is both the rows and the columns.
        let (rows, columns) = if order.len() == 1 { (&order[..], &[][..]) } else { order.split_at(order.len() - 1) };
        if let Some(sharding) = overrides.sharding {
            self.cut(&mut tile, if sharding == Sharding::Width && !columns.is_empty() { columns } else { rows });
            self.cut(&mut tile, if sharding == Sharding::Block { columns } else { &[] });
        }
        if let Some(forced) = forced {
            order.iter().for_each(|&axis| tile[axis] = forced[axis] * self.channels(axis));
        }
        let (row_tiles, column_tiles) = (self.tiles(&tile, rows), self.tiles(&tile, columns));
        let even_share = (row_tiles * column_tiles).div_ceil(tasks);
        let mut grid = order.clone();
        let tiles_per_task = match overrides.sharding {
            Some(Sharding::Height) => even_share.next_multiple_of(column_tiles),
            Some(Sharding::Width) if !columns.is_empty() => {
                grid.rotate_right(1);
                even_share.next_multiple_of(row_tiles)
            }
            Some(_) => even_share.min(column_tiles.div_ceil(2)),
            None => even_share,
        };
        let grid = grid.into_iter().filter(|&axis| tile[axis] < self.extent(axis));
        let grid = grid.map(|axis| GridAxis { axis, tile: tile[axis], part: None }).collect();
        let blocks = self.passes.passes.iter().map(|pass| self.block_within(pass, tile[pass.dim.result])).collect();
        self.pooling.dims.iter().for_each(|dim| tile[dim.source] = self.region(dim.result, tile[dim.result]));

        let sharding = overrides.sharding.unwrap_or(match (row_tiles, column_tiles) {
            (_, 1) => Sharding::Height,
            (1, _) => Sharding::Width,
            _ => Sharding::Block,
        });
        choices.note(overrides, "sharding", Setting::Sharding(sharding), "it follows from the tile");
        Ok(Tiling { tile, blocks, grid, tiles_per_task })
    }

    /// The block of `pass`, changed if need be to divide a tile of `elements`.
    fn block_within(&self, pass: &Pass, elements: usize) -> usize {
        if pass.method != Method::Sweep {
            return 1;
        }
        let (block, tile) = (self.block(pass), elements / pass.dim.channels);
        if tile == pass.dim.windows.results || tile.is_multiple_of(block) {
            return block;
        }
        (1..=2 * block).rfind(|&divisor| tile.is_multiple_of(divisor)).unwrap_or(1)
    }
}
