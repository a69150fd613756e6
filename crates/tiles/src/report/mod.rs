//! A kernel's plan, for people and for tools.

mod svg;
mod ttnn;

use std::fmt::Write;
use std::ops::Range;

use lanefold_plan::{Anchor, AxisSet, Setting, Sharding};
use serde::Serialize;

pub use self::svg::svg;
pub use self::ttnn::ttnn;
use crate::boxes::{Region, even_part, volume};
use crate::generate::Steps;
use crate::memory::Placed;
use crate::plan::{Pooled, Tiled, Work, counted};
use crate::program::Instruction;
use crate::{Chip, Estimate, Kernel};

/// The most instructions of one core that a listing shows.
const LISTED_INSTRUCTIONS: usize = 48;

/// One buffer of a core's byte map.
#[derive(Clone, Debug, Serialize)]
pub struct BufferReport {
    /// What it holds.
    pub name: String,
    /// Its address.
    pub start: usize,
    /// Its size, with all its slots.
    pub bytes: usize,
    /// Its slots.
    pub depth: usize,
}

/// What one core works on in the first slice, as part of the table of [`Report::table`].
#[derive(Clone, Debug, Serialize)]
pub struct Share {
    /// The core's row and column on the chip.
    pub core: [usize; 2],
    /// The first of its rows, to the last.
    pub rows: Range<usize>,
    /// Its columns.
    pub columns: Range<usize>,
    /// For a pooling, the rows of the source that it loads.
    pub sources: Option<Range<usize>>,
    /// For a pooling, the rows of the source that its halo holds.
    pub halo: Option<Range<usize>>,
}

/// How a kernel lies on a chip. Sizes of code and stack, and times, are estimates.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The rows and columns of the chip.
    pub chip: [usize; 2],
    /// How the cores share the work.
    pub sharding: Sharding,
    /// The cores across the table's rows, across its columns, and across each reduction.
    pub grid: [usize; 3],
    /// The rounds in which they work through the kernel.
    pub slices: usize,
    /// The work as rows and columns: a pooling's result, or else the positions that the kernel loops over.
    pub table: [usize; 2],
    /// For a pooling, the rows of the source.
    pub source_rows: Option<usize>,
    /// The rows and columns that a core holds at once: of a pooling's source, or else of the table.
    pub shard: [usize; 2],
    /// The buffers of each core.
    pub memory: Vec<BufferReport>,
    /// Where they end.
    pub memory_bytes: usize,
    /// A core's memory.
    pub memory_limit: usize,
    /// The size of the code.
    pub code_bytes: usize,
    /// The stack that it needs.
    pub stack_bytes: usize,
    /// For a reduction, the longest row that needs no streaming.
    pub longest_row: Option<usize>,
    /// The time.
    pub estimate: Estimate,
    /// How the kernel uses the chip's other resources, a line each.
    pub notes: Vec<String>,
    /// Each alternative, and what was wrong with it.
    pub rejected: Vec<String>,
    /// For each core that has work.
    pub shares: Vec<Share>,
}

impl Report {
    /// The report on `kernel`, which was planned for `chip`.
    pub fn new(kernel: &Kernel, chip: &Chip) -> Self {
        let (plan, code) = (&kernel.chosen, kernel.code);
        let buffer = |it: &Placed| BufferReport {
            name: it.buffer.to_string(),
            start: it.start,
            bytes: it.bytes(),
            depth: it.depth,
        };
        let mut report = Self {
            chip: [chip.rows, chip.columns],
            sharding: plan.grid.sharding,
            grid: [plan.grid.rows, plan.grid.columns, plan.grid.parts],
            slices: plan.slices,
            table: [1, 1],
            source_rows: None,
            shard: [1, 1],
            memory: plan.memory.buffers.iter().map(buffer).collect(),
            memory_bytes: plan.memory.end(),
            memory_limit: chip.memory.bytes,
            code_bytes: code.bytes,
            stack_bytes: code.stack_used,
            longest_row: None,
            estimate: plan.estimate,
            notes: vec![format!(
                "estimated code: {} of {} bytes; estimated stack: {} of {} bytes",
                code.bytes, chip.program.bytes, code.stack_used, code.stack_bytes
            )],
            rejected: kernel.rejected.clone(),
            shares: Vec::new(),
        };
        report.note_dma(kernel, chip);
        let place = |core: usize| [core / plan.grid.width_on(chip), core % plan.grid.width_on(chip)];
        match &plan.work {
            Work::Tiled(tiled) => report.describe_tiles(kernel, tiled, place),
            Work::Pooled(pooled) => report.describe_shards(kernel, pooled, place),
        }
        report
    }

    fn note_dma(&mut self, kernel: &Kernel, chip: &Chip) {
        let distinct = |tensors: Vec<_>| tensors.into_iter().collect::<rustc_hash::FxHashSet<_>>().len();
        let read = distinct(kernel.group.loads().map(|load| load.memory).collect());
        let written = distinct(kernel.group.stores.iter().map(|store| store.access.memory).collect());
        let (dma, descriptors) = (&chip.dma, kernel.chosen.memory.descriptors());
        let (inputs, outputs) = (dma.input_channels, dma.output_channels);
        let turns = if read > inputs || written > outputs { " (some take turns)" } else { "" };
        self.notes.push(format!(
            "DMA: {read} in and {written} out on {inputs} + {outputs} channels{turns}, {descriptors} of {} descriptors",
            dma.descriptors
        ));
        if self.estimate.packing > 0.0 {
            self.notes.push("the host packs tiles whose strides or alignment the DMA cannot address".into());
        }
    }

    /// The table's columns are the last axis, or for a matrix product that of the result, and its rows all the others.
    fn describe_tiles(&mut self, kernel: &Kernel, tiled: &Tiled, place: impl Fn(usize) -> [usize; 2]) {
        let (plan, nest) = (&kernel.chosen, &tiled.nest);
        let sides = match tiled.division.axes {
            sides if nest.group.anchor == Anchor::Contraction || nest.row.is_empty() => sides,
            _ if plan.grid.sharding == Sharding::Width => [tiled.division.axes[0] | nest.row, tiled.division.axes[1]],
            _ => [nest.kept, nest.row],
        };
        let flat = |region: &Region, axes: AxisSet| {
            let corner = |of: fn(&Range<usize>) -> usize| {
                axes.iter().fold(0, |at, axis| at * nest.extents[axis] + of(&region[axis]))
            };
            corner(|range| range.start)..corner(|range| range.end - 1) + 1
        };
        self.table = sides.map(|axes| volume(&nest.extents, axes));
        self.shard = sides.map(|axes| volume(&plan.tile, axes));
        let chunks = nest.tiling(nest.row, &plan.tile);
        for core in 0..plan.grid.cores() {
            let Some(mut region) = tiled.region(plan.grid, &plan.tile, core, 0) else { continue };
            chunks.enter(even_part(chunks.count(), plan.grid.parts, plan.grid.role(core)[2]).start, &mut region);
            let [rows, columns] = sides.map(|axes| flat(&region, axes));
            self.shares.push(Share { core: place(core), rows, columns, sources: None, halo: None });
        }
        if tiled.division.chunks.each > 1 {
            self.notes.push(format!("each core streams the reduced axis in {} chunks", tiled.division.chunks.each));
        }
        self.longest_row = tiled.longest_row;
        self.notes
            .extend(tiled.longest_row.map(|row| format!("the longest row that needs no streaming has {row} elements")));
    }

    fn describe_shards(&mut self, kernel: &Kernel, pooled: &Pooled, place: impl Fn(usize) -> [usize; 2]) {
        let (Pooled { pooling, shards, .. }, grid) = (pooled, kernel.chosen.grid);
        self.table = [pooling.result_sticks(), pooling.channels()];
        (self.source_rows, self.shard) = (Some(pooling.source_sticks()), [shards.input_sticks, shards.shard[1]]);
        for core in 0..grid.cores() {
            let held = shards.holding(pooling, grid, core, 0);
            let halo = Some(pooling.sources_within(&pooling.halo(&held.results)));
            self.shares.push(Share {
                core: place(core),
                rows: held.results,
                columns: held.channels,
                sources: Some(held.sources),
                halo,
            });
        }
        let (channels, block) = (shards.shard[1].min(shards.slice[1]), shards.steps[1][pooling.channel]);
        self.notes.push(format!(
            "each core holds {} input, {} halo and {} output sticks of {}",
            shards.input_sticks,
            shards.halo_sticks,
            shards.shard[0],
            counted(channels, "channel")
        ));
        self.notes.push(format!(
            "a window of {} takes {}, for each of {} of up to {}",
            counted(pooling.taps(), "tap"),
            counted(shards.window_steps, "reduce step"),
            counted(channels.div_ceil(block), "block"),
            counted(block, "channel")
        ));
    }

    /// One line on the cores and slices.
    pub fn summary(&self) -> String {
        let ([rows, columns, parts], sharding) = (self.grid, Setting::Sharding(self.sharding));
        let split = if parts > 1 { format!(", each reduction split over {parts}") } else { String::new() };
        let (cores, slices) = (counted(rows * columns * parts, "core"), counted(self.slices, "slice"));
        format!("{sharding} sharding on {cores} ({rows} x {columns} shards{split}), in {slices}")
    }

    /// The report as lines of text.
    pub fn lines(&self) -> Vec<String> {
        let mut lines =
            vec![self.summary(), format!("memory of each core: {} of {} bytes", self.memory_bytes, self.memory_limit)];
        lines.extend(self.memory.iter().map(|BufferReport { name, start, bytes, depth }| {
            let slots = if *depth > 1 { format!(" ({depth} x {})", bytes / depth) } else { String::new() };
            format!("  at {start:>7}: {bytes:>7} bytes  {name}{slots}")
        }));
        lines.extend(self.notes.iter().cloned());
        lines.push(format!("estimated time: {}", self.estimate));
        lines.extend(self.rejected.iter().map(|why| format!("rejected: {why}")));
        lines
    }
}

impl Kernel {
    /// The first core's program for the first slice, and the compute steps in it.
    pub fn listing(&self, chip: &Chip) -> [String; 2] {
        let program = self.programs(chip, 0, &mut Steps::default()).next().unwrap_or_default();
        let mut text = format!("core 0, slice 0 of {}:\n", self.chosen.slices);
        let mut steps: Vec<String> = Vec::new();
        for (at, instruction) in program.iter().enumerate() {
            // The two ends hold all the kinds of instruction.
            match at.min(program.len() - 1 - at).cmp(&(LISTED_INSTRUCTIONS / 2)) {
                std::cmp::Ordering::Less => _ = writeln!(text, "  {instruction}"),
                _ if at == LISTED_INSTRUCTIONS / 2 => {
                    _ = writeln!(text, "  ... {} more", program.len() - LISTED_INSTRUCTIONS)
                }
                _ => continue,
            }
            if let Instruction::Compute { step, .. } = instruction {
                let step = format!(
                    "{} {:?}:\n{}",
                    step.name,
                    step.group.axes.iter().map(|it| it.extent).collect::<Vec<_>>(),
                    step.group
                );
                steps.extend((!steps.contains(&step)).then_some(step));
            }
        }
        [text, steps.join("\n")]
    }
}
