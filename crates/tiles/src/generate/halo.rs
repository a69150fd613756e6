//! Writes one slice of a pooling: each core loads its input shard, gathers its halo, reduces it and stores the result.

use std::ops::Range;

use lanefold_graph::{Affine, Scalar};
use lanefold_plan::Kind;

use super::tile::{Team, Writer};
use super::{Held, Steps, transfer};
use crate::Chip;
use crate::boxes::{Extents, Region, Tiling, at_origin, covering, dense, difference, extents, intersection};
use crate::memory::{Local, MemoryMap};
use crate::nest::{Chunks, Nest};
use crate::pattern::Pattern;
use crate::plan::{Candidate, Holding, Pooled, Work};
use crate::pooling::Position;
use crate::program::{Instruction, Span};

struct Slice<'a> {
    chip: &'a Chip,
    memory: &'a MemoryMap,
    pooled: &'a Pooled,
    /// For each core.
    holdings: Vec<Holding>,
    /// The cores that share a row of the grid.
    columns: usize,
}

pub fn programs(
    chip: &Chip,
    plan: &Candidate<Work>,
    pooled: &Pooled,
    slice: usize,
    steps: &mut Steps,
) -> Vec<Vec<Instruction>> {
    let holding = |core| pooled.shards.holding(&pooled.pooling, plan.grid, core, slice);
    let holdings: Vec<Holding> = (0..plan.grid.cores()).map(holding).collect();
    let mut programs = vec![Vec::new(); holdings.len()];
    let slice = Slice { chip, memory: &plan.memory, pooled, holdings, columns: plan.grid.columns };
    let cores = (0..programs.len()).filter(|&core| !slice.holdings[core].channels.is_empty());
    let reducing = cores.clone().filter(|&core| !slice.holdings[core].results.is_empty());
    for core in cores {
        let mut writer = Writer::new(chip, slice.memory, &pooled.producer, &mut steps.0[0], &mut programs[core]);
        slice.load(&mut writer, &slice.holdings[core]);
    }
    // Every core meets its partners in the same global order, so that none can wait in a circle.
    reducing.clone().for_each(|core| slice.exchange(core, &mut programs));
    for core in reducing {
        let mut writer = Writer::new(chip, slice.memory, &pooled.reducer, &mut steps.0[1], &mut programs[core]);
        slice.reduce(&mut writer, &slice.holdings[core]);
    }
    let buffers = plan.memory.buffers.iter().map(|placed| placed.buffer).filter(|buffer| buffer.holds_data());
    programs.iter_mut().for_each(|program| program.extend(buffers.clone().map(Instruction::Release)));
    programs
}

impl Slice<'_> {
    /// The boxes of `nest` that cover these sticks and channels, where each position is the nest's `axis`.
    fn regions(
        &self,
        nest: &Nest,
        axis: fn(&Position) -> usize,
        sticks: &Range<usize>,
        channels: &Range<usize>,
    ) -> Vec<Region> {
        let pooling = &self.pooled.pooling;
        let region = |along: Region| {
            let mut region = nest.whole();
            pooling.positions.iter().zip(along).for_each(|(position, range)| region[axis(position)] = range);
            region[pooling.channel] = channels.clone();
            region
        };
        covering(sticks.clone(), &pooling.grid(|it| nest.extents[axis(it)])).into_iter().map(region).collect()
    }

    /// The address in a table of the element that starts a buffer. `number` is 0 for the source, or 1 and on for results.
    fn origin(&self, number: usize, stick: usize, holding: &Holding) -> i64 {
        let bytes = self.pooled.pooling.dtypes().nth(number).map_or(0, |dtype| dtype.bytes());
        (stick * self.pooled.shards.pitches[number] + holding.channels.start * bytes) as i64
    }

    fn load(&self, writer: &mut Writer<'_>, holding: &Holding) {
        let Pooled { pooling, shards, producer, .. } = self.pooled;
        writer.origins = vec![(Local::InputShard, self.origin(0, holding.sources.start, holding))];
        let tile = if pooling.is_copied { &producer.extents[..] } else { &shards.steps[0] };
        for mut region in self.regions(producer, |it| it.source, &holding.sources, &holding.channels) {
            let tiling = Tiling::new(&region, producer.kept, tile, &producer.cuts);
            for number in 0..tiling.count() {
                tiling.enter(number, &mut region);
                if pooling.is_copied {
                    self.copy_in(writer, &region);
                } else {
                    writer.tile(region.clone(), tile, Chunks { each: 1, parts: 1 }, Team::default());
                }
            }
        }
    }

    /// Brings a piece of a source that needs no arithmetic into the input shard.
    fn copy_in(&self, writer: &mut Writer<'_>, region: &Region) {
        let group = &self.pooled.producer.group;
        let (mut source, shard) = (&group.exprs[group.stores[0].value], &group.stores[0].access);
        while let Kind::Cut { axis, at } = source.kind {
            source = &group.exprs[source.operands[usize::from(region[axis].start >= at)]];
        }
        let (buffer, layout) = (Local::InputShard, &shard.address);
        let offset = writer.in_table(buffer, layout, region);
        match source.kind {
            Kind::Load(ref access) => writer.transfer(access, region, Held { buffer, layout, offset }, true),
            Kind::Const(value) => {
                let [pattern, _] = Pattern::pair([layout, layout], &extents(region), shard.dtype.bytes());
                writer.program.push(Instruction::Fill { to: Span { buffer, pattern: pattern.at(offset) }, value });
            }
            _ => unreachable!("a source that is copied has only loads, constants and cuts"),
        }
    }

    /// Fills the halo of `core` with padding, and with sticks from the input shards of its column of the grid.
    fn exchange(&self, core: usize, programs: &mut [Vec<Instruction>]) {
        let (Pooled { pooling, shards, .. }, holding, dma) = (self.pooled, &self.holdings[core], &self.chip.dma);
        let (halo, pitch) = (pooling.halo(&holding.results), shards.pitches[0]);
        let stick_bytes = holding.channels.len() * pooling.dtype.bytes();
        let (padded, sources) = (pooling.grid(|it| it.padded), pooling.grid(|it| it.windows.sources));
        // Both layouts are over padded positions.
        let layout = |grid: &Extents| dense((0..grid.len()).rev(), grid, pitch);
        let (mut in_halo, mut in_source): (Affine, Affine) = (layout(&padded), layout(&sources));
        let image: Region = pooling.positions.iter().map(|it| it.before..it.before + it.windows.sources).collect();
        (in_halo.offset, in_source.offset) = (-((halo.start * pitch) as i64), -at_origin(&in_source, &image));
        let span = |buffer, pattern: Pattern, offset| Span {
            buffer,
            pattern: pattern.at(offset).within(dma.core, dma.word_bytes),
        };

        let value: Scalar = pooling.reducer.identity(pooling.dtype);
        let wanted = covering(halo.clone(), &padded);
        for region in &wanted {
            for padding in
                intersection(region, &image).map_or_else(|| vec![region.clone()], |it| difference(region, &it))
            {
                let [pattern, _] = Pattern::pair([&in_halo; 2], &extents(&padding), stick_bytes);
                programs[core]
                    .push(Instruction::Fill { to: span(Local::Halo, pattern, at_origin(&in_halo, &padding)), value });
            }
        }
        let needed = pooling.sources_within(&halo);
        for owner in (core % self.columns..self.holdings.len()).step_by(self.columns) {
            let owned = &self.holdings[owner].sources;
            for mut region in covering(owned.start.max(needed.start)..owned.end.min(needed.end), &sources) {
                region
                    .iter_mut()
                    .zip(&image)
                    .for_each(|(range, by)| *range = range.start + by.start..range.end + by.start);
                let [to, from] = Pattern::pair([&in_halo, &in_source], &extents(&region), stick_bytes);
                let from = span(Local::InputShard, from, at_origin(&in_source, &region) - (owned.start * pitch) as i64);
                let to = span(Local::Halo, to, at_origin(&in_halo, &region));
                if owner == core {
                    programs[core].push(Instruction::Copy { from, to });
                } else {
                    programs[owner].push(Instruction::Send { core, from });
                    programs[core].push(Instruction::Receive { core: owner, to });
                }
            }
        }
    }

    fn reduce(&self, writer: &mut Writer<'_>, holding: &Holding) {
        let Pooled { pooling, shards, reducer, .. } = self.pooled;
        let results = 0..pooling.group.stores.len();
        let origin = |number| (Local::OutputShard(number), self.origin(1 + number, holding.results.start, holding));
        writer.origins = results.map(origin).collect();
        writer.origins.push((Local::Halo, self.origin(0, pooling.halo(&holding.results).start, holding)));
        let (tile, chunks) = (&shards.steps[1], Chunks { each: shards.window_steps, parts: 1 });
        let regions = self.regions(reducer, |it| it.result, &holding.results, &holding.channels);
        for whole in &regions {
            let (tiling, mut region) = (Tiling::new(whole, reducer.kept, tile, &reducer.cuts), whole.clone());
            for number in 0..tiling.count() {
                tiling.enter(number, &mut region);
                for adaptive in pooling.positions.iter().filter(|it| it.is_adaptive()) {
                    let taps = adaptive.windows.region(region[adaptive.result].clone());
                    region[adaptive.source] = taps.start as usize..taps.end as usize;
                }
                writer.tile(region.clone(), tile, chunks, Team::default());
            }
        }
        for (number, (store, shard)) in pooling.group.stores.iter().zip(&reducer.group.stores).enumerate() {
            let (buffer, layout) = (Local::OutputShard(number), &shard.access.address);
            for region in &regions {
                let held = Held { buffer, layout, offset: writer.in_table(buffer, layout, region) };
                writer.program.push(transfer(self.chip, &store.access, region, held, false, number));
            }
        }
    }
}
