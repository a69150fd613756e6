//! Plans a pooling: the sharding of its sticks and channels, in the fewest slices whose shards and halos fit.

use std::ops::Range;

use lanefold_graph::Reducer;
use lanefold_plan::{Access, AxisSet, Buffers, Choices, Kind, Setting, Sharding};

use super::{Candidate, Grid, Search, Selection, Work};
use crate::boxes::{fill, nth_run, volume};
use crate::memory::{Local, MemoryMap};
use crate::nest::{Chunks, Nest};
use crate::pooling::Pooling;
use crate::time::{Demand, Traffic};
use crate::{Estimate, Workload};

/// The most sticks in one compute step: the rows of a chip's tile.
const STEP_STICKS: usize = 32;
/// The halos of up to this many shards are measured one by one. Past that, a bound stands for them.
const MEASURED_SHARDS: usize = 520;
/// A reader's page holds whole tiles of this many elements.
const PAGE_ELEMENTS: usize = 1024;

/// A kernel whose cores hold shards of a pooling, and exchange halos.
pub struct Pooled {
    pub pooling: Pooling,
    pub shards: Shards,
    /// Makes the input shard.
    pub producer: Nest,
    /// Reduces the halo.
    pub reducer: Nest,
}

/// The sizes of a pooling's pieces. Each pair is sticks, then channels.
#[derive(Clone, Default)]
pub struct Shards {
    /// What all cores compute in one slice.
    pub slice: [usize; 2],
    /// What one of them does.
    pub shard: [usize; 2],
    /// The most sticks in an input shard, and in a halo.
    pub input_sticks: usize,
    pub halo_sticks: usize,
    /// The bytes of a stick of the source, and then of each result.
    pub pitches: Vec<usize>,
    /// The tile of one compute step of the producer, and of the reducer.
    pub steps: [Vec<usize>; 2],
    /// The most steps that one window takes.
    pub window_steps: usize,
}

/// What one core holds in one slice.
#[derive(Clone)]
pub struct Holding {
    pub sources: Range<usize>,
    pub results: Range<usize>,
    pub channels: Range<usize>,
}

impl Shards {
    /// The source sticks that are loaded for a slice of `results`.
    fn sources(pooling: &Pooling, results: &Range<usize>) -> Range<usize> {
        match results.len() == pooling.result_sticks() {
            true => 0..pooling.source_sticks(),
            false => pooling.sources_within(&pooling.halo(results)),
        }
    }

    pub fn holding(&self, pooling: &Pooling, grid: Grid, core: usize, slice: usize) -> Holding {
        let ([row, column, _], across) = (grid.role(core), pooling.channels().div_ceil(self.slice[1]));
        let results = nth_run(&(0..pooling.result_sticks()), self.slice[0], slice / across);
        let channels = nth_run(&(0..pooling.channels()), self.slice[1], slice % across);
        let sources = Self::sources(pooling, &results);
        Holding {
            sources: nth_run(&sources, sources.len().div_ceil(grid.rows), row),
            results: nth_run(&results, self.shard[0], row),
            channels: nth_run(&channels, self.shard[1], column),
        }
    }
}

struct Sharder<'a> {
    search: &'a Search<'a>,
    pooling: &'a Pooling,
    /// The two nests, with every channel in each stick.
    producer: &'a Nest,
    reducer: &'a Nest,
}

impl Sharder<'_> {
    /// The cores across the channels. They divide the channels' groups exactly, as the vendor's do.
    fn channel_cores(&self, largest: Grid, channels: usize) -> usize {
        let unit = &self.search.chip.pool;
        let mut groups = channels.div_ceil(unit.output_channel_multiple);
        if largest.sharding == Sharding::Block {
            groups = num_integer::gcd(groups, channels.div_ceil(unit.input_channel_multiple));
        }
        (1..=largest.columns).rfind(|&cores| groups.is_multiple_of(cores)).unwrap_or(1)
    }

    /// The grid and shards for this many slices of the sticks, each of this many `channels`.
    fn shards(&self, largest: Grid, slices: usize, channels: usize) -> (Grid, Shards) {
        let (pooling, chip) = (self.pooling, self.search.chip);
        let sticks = pooling.result_sticks().div_ceil(slices);
        let share = channels.div_ceil(self.channel_cores(largest, channels));
        let shard = [sticks.div_ceil(largest.rows), share.next_multiple_of(chip.pool.input_channel_multiple)];
        let grid = Grid { rows: sticks.div_ceil(shard[0]), columns: channels.div_ceil(shard[1]), ..largest };

        let (mut sources, mut halo_sticks) = (pooling.longest_halo(sticks), pooling.longest_halo(shard[0]));
        if slices == 1 || slices * grid.rows <= MEASURED_SHARDS {
            (sources, halo_sticks) = (0, 0);
            for results in runs(0..pooling.result_sticks(), sticks) {
                sources = sources.max(Shards::sources(pooling, &results).len());
                halo_sticks = runs(results, shard[0]).map(|it| pooling.halo(&it).len()).fold(halo_sticks, usize::max);
            }
        }
        let result_channels = shard[1].next_multiple_of(chip.pool.output_channel_multiple);
        let widths = std::iter::once(shard[1]).chain(std::iter::repeat(result_channels));
        let pitches = pooling
            .dtypes()
            .zip(widths)
            .map(|(dtype, width)| (dtype.bytes() * width).next_multiple_of(chip.dma.word_bytes));
        let (steps, window_steps) = self.steps([shard[0], shard[1].min(channels)]);
        let input_sticks = sources.min(pooling.source_sticks()).div_ceil(grid.rows);
        let slice = [sticks, channels];
        (grid, Shards { slice, shard, input_sticks, halo_sticks, pitches: pitches.collect(), steps, window_steps })
    }

    /// The tiles of the two nests within a shard, and the steps that a window takes.
    fn steps(&self, [sticks, channels]: [usize; 2]) -> ([Vec<usize>; 2], usize) {
        let (pooling, unit) = (self.pooling, &self.search.chip.pool);
        // A sum that goes through partials holds them in 32 bits, so fewer fit the destination register.
        let is_wide = pooling.reducer == Reducer::Sum && pooling.taps() > unit.step_taps;
        let block = channels.min(if is_wide { unit.sum_step_channels } else { unit.step_channels });
        let [producing, mut reducing] = [self.producer, self.reducer].map(|nest| {
            let mut tile = vec![1; nest.extents.len()];
            fill(&mut tile, &nest.extents, nest.kept - AxisSet::of(pooling.channel), sticks.min(STEP_STICKS));
            tile[pooling.channel] = block;
            tile
        });
        let mut taps = self.reducer.extents.clone();
        for adaptive in pooling.positions.iter().filter(|it| it.is_adaptive()) {
            (reducing[adaptive.result], taps[adaptive.source]) = (1, adaptive.windows.size());
        }
        fill(&mut reducing, &taps, self.reducer.row, unit.step_taps);
        let window_steps = self.reducer.row.iter().map(|axis| taps[axis].div_ceil(reducing[axis])).product();
        ([producing, reducing], window_steps)
    }

    fn memory(&self, shards: &Shards) -> MemoryMap {
        let (pooling, unit, mut map) = (self.pooling, &self.search.chip.pool, self.search.empty_map());
        map.add(Local::InputShard, shards.input_sticks.saturating_mul(shards.pitches[0]), 1);
        map.add(Local::Halo, shards.halo_sticks.saturating_mul(shards.pitches[0]), 1);
        if !pooling.is_copied {
            self.producer.place(&mut map, &shards.steps[0], Chunks { each: 1, parts: 1 }, 1);
        }
        if unit.reader_pages > 0 {
            // A page has a row for each tap of a small window, and otherwise all the rows of a step.
            let rows = if pooling.taps() <= unit.step_taps / 2 { pooling.taps() } else { unit.step_taps };
            let page = shards.steps[1][pooling.channel].next_multiple_of(self.search.code.width) * rows;
            map.add(Local::Readers, page.next_multiple_of(PAGE_ELEMENTS) * pooling.dtype.bytes(), unit.reader_pages);
        }
        self.reducer.place(&mut map, &shards.steps[1], Chunks { each: shards.window_steps, parts: 1 }, 1);
        for (number, &pitch) in shards.pitches[1..].iter().enumerate() {
            map.add(Local::OutputShard(number), shards.shard[0].saturating_mul(pitch), 1);
        }
        map
    }

    fn fits(&self, largest: Grid, slices: usize, channels: usize) -> bool {
        self.memory(&self.shards(largest, slices, channels).1).check(self.search.chip).is_ok()
    }

    /// The fewest slices of the sticks that fit, if `most` do.
    fn fewest_slices(&self, largest: Grid, channels: usize, most: usize) -> Option<usize> {
        let fits = |slices: usize| self.fits(largest, slices, channels);
        if fits(1) || !fits(most) {
            return fits(1).then_some(1);
        }
        let (mut too_few, mut enough) = (1, most);
        while enough - too_few > 1 {
            let middle = (too_few + enough).div_ceil(2).min(4 * too_few);
            *(if fits(middle) { &mut enough } else { &mut too_few }) = middle;
        }
        // A halo is shorter where no shard crosses into another image, so a few slices less may fit again.
        (enough.saturating_sub(8).max(2)..=enough).find(|&slices| fits(slices))
    }

    /// The slices of the sticks and the channels in each, for the fewest slices in all; or else the smallest.
    fn slicing(&self, largest: Grid, mut channels: usize) -> (usize, usize) {
        let (pooling, multiple) = (self.pooling, self.search.chip.pool.input_channel_multiple);
        let mut best: Option<(usize, usize)> = None;
        loop {
            let across = pooling.channels().div_ceil(channels);
            let to_beat = best.map_or(usize::MAX, |(slices, channels)| slices * pooling.channels().div_ceil(channels));
            let most = pooling.result_sticks().min((to_beat - 1) / across);
            if most > 0 {
                best = self.fewest_slices(largest, channels, most).map(|slices| (slices, channels)).or(best);
            }
            if most == 0 || channels <= multiple {
                return best.unwrap_or((pooling.result_sticks(), channels));
            }
            // A third of the channels may fit where half do not; past a few slices, halving is near enough.
            let narrower = pooling.channels().div_ceil(if across < 4 { across + 1 } else { 2 * across });
            channels = narrower.next_multiple_of(multiple).min((channels - 1) / multiple * multiple);
        }
    }

    fn candidate(&self, largest: Grid, (slices, channels): (usize, usize)) -> Candidate<Shards> {
        let (pooling, (grid, shards)) = (self.pooling, self.shards(largest, slices, channels));
        let mut tile: Vec<usize> = pooling.group.axes.iter().map(|axis| axis.extent).collect();
        fill(&mut tile, &self.reducer.extents, self.stick_axes(), shards.slice[0]);
        tile[pooling.channel] = channels;
        let slices = pooling.result_sticks().div_ceil(shards.slice[0]) * pooling.channels().div_ceil(channels);
        let (memory, estimate) = (self.memory(&shards), self.estimate(grid, slices, &shards));
        Candidate { grid, slices, tile, memory, estimate, work: shards }
    }

    fn stick_axes(&self) -> AxisSet {
        self.reducer.kept - AxisSet::of(self.pooling.channel)
    }

    /// A slice loads its shards, exchanges halos, reduces and stores, each after the other.
    fn estimate(&self, grid: Grid, slices: usize, shards: &Shards) -> Estimate {
        let (pooling, chip) = (self.pooling, self.search.chip);
        let (rates, channels) = (&chip.time, shards.shard[1].min(shards.slice[1]));
        let vectors = channels.div_ceil(self.search.code.width) as f64;
        let arithmetic = |nest: &Nest| {
            let costs =
                nest.group.exprs.iter().filter(|it| matches!(it.1.kind, Kind::Map(_))).map(|it| it.1.kind.cost());
            vectors * costs.sum::<usize>() as f64 * rates.operation_cycles as f64
        };
        let reducing = vectors * shards.window_steps as f64 * rates.pool_step_cycles as f64;
        let reading = pooling.taps() as f64 * vectors.max(rates.pool_tap_cycles as f64);
        let cycles = shards.shard[0] as f64 * (reducing.max(reading) + arithmetic(self.reducer))
            + shards.input_sticks as f64 * arithmetic(self.producer);
        let halo_bytes = shards.halo_sticks as f64 * shards.pitches[0] as f64;

        let mut demand = Demand::default();
        demand.slices = slices;
        demand.compute_cycles = slices as f64 * cycles;
        demand.exchange_cycles = slices as f64 * halo_bytes / rates.link_bytes_per_cycle as f64;
        let mut add = |nest: &Nest, store: usize, access: &Access, sticks: usize, is_read: bool| {
            let mut tile = nest.extents.clone();
            fill(&mut tile, &nest.extents, nest.kept - AxisSet::of(pooling.channel), sticks);
            tile[pooling.channel] = channels;
            let elements = volume(&tile, AxisSet::in_affine(&access.address)) as f64 / volume(&tile, nest.kept) as f64;
            let core_bytes = slices as f64 * sticks as f64 * channels as f64 * elements * access.dtype.bytes() as f64;
            let local =
                if pooling.is_copied || !is_read { &nest.group.stores[store].access.address } else { &access.address };
            let (extents, cores) = (&nest.extents[..], grid.cores());
            demand.add(
                chip,
                &Traffic { access, local, tile: &tile, extents, is_read, is_gathered: false, core_bytes, cores },
            );
        };
        self.producer.streams().for_each(|stream| add(self.producer, 0, &stream.access, shards.input_sticks, true));
        for (number, store) in pooling.group.stores.iter().enumerate() {
            add(self.reducer, number, &store.access, shards.shard[0], false);
        }
        demand.estimate(chip, Workload::Pooling)
    }
}

/// `whole` in runs of `length`.
fn runs(whole: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> {
    (0..whole.len().div_ceil(length)).map(move |number| nth_run(&whole, length, number))
}

/// The best way to run `pooling`.
pub(super) fn choose(
    search: &Search<'_>,
    pooling: &Pooling,
    [producer, reducer]: [&Nest; 2],
    buffers: &mut Buffers,
    choices: &mut Choices,
) -> Selection<Work> {
    let sharder = Sharder { search, pooling, producer, reducer };
    let first = search.tile.as_ref().map_or((1, pooling.channels()), |tile| {
        (pooling.result_sticks().div_ceil(volume(tile, sharder.stick_axes())), tile[pooling.channel])
    });
    let mut candidates = Vec::new();
    for sharding in search.shardings() {
        let largest = Grid::largest(search.chip, sharding, search.cores, 1);
        let unsliced = sharder.candidate(largest, first);
        let is_sliced = unsliced.memory.check(search.chip).is_err() && (search.tile.is_none() || search.may_shrink);
        candidates.push(unsliced);
        candidates.extend(is_sliced.then(|| sharder.candidate(largest, sharder.slicing(largest, first.1))));
    }
    let (best, rejected) = search.select(candidates)?;
    let reason =
        if best.slices == 1 { "the whole pooling fits at once" } else { "it is one of the fewest slices that fit" };
    choices.note(search.forced, "tile", Setting::Extents(best.tile.clone()), reason);
    let [producer, reducer] = pooling.nests(&best.work.pitches, buffers);
    let pooled = Pooled { pooling: pooling.clone(), shards: best.work.clone(), producer, reducer };
    Ok((best.with(Work::Pooled(Box::new(pooled))), rejected))
}
