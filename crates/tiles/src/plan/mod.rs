//! From a graph to a plan: fusion within the chip's limits, then for each group the fastest candidate that fits.

mod pooled;
mod tiled;
mod tiled_time;

use std::ops::Range;
use std::sync::Arc;

use lanefold_graph::{Error, ErrorKind, Graph, Layout, MAX_TENSOR_BYTES, Result};
use lanefold_plan::{
    Anchor, Buffers, Choices, Cpu, Fused, FusionLimits, Group, Overrides, Schedule, Setting, Sharding, fuse,
};

pub use self::pooled::{Holding, Pooled};
pub use self::tiled::Tiled;
use crate::code::{Code, Loops};
use crate::memory::{Excess, MemoryMap};
use crate::nest::{Chunks, Nest};
use crate::pooling::{Pooling, Position};
use crate::{Chip, Estimate};

/// Lowered instructions for each unit of fusion's cost, with room for vectors of several registers.
const INSTRUCTIONS_PER_COST: usize = 8;
/// Enough for one padded image.
const PIECES: usize = 9;

/// How a graph runs on a chip.
pub struct Plan {
    /// The chip.
    pub chip: Arc<Chip>,
    /// In the order that they run.
    pub kernels: Vec<Kernel>,
    /// The layout of each of the graph's outputs.
    pub outputs: Vec<Layout>,
    pub(crate) buffers: Buffers,
    /// The bytes that each input lies in.
    pub(crate) input_spans: Vec<Range<i64>>,
}

/// How one group runs.
pub struct Kernel {
    /// What it computes.
    pub group: Group,
    /// What was decided, and why.
    pub choices: Choices,
    pub(crate) code: Code,
    pub(crate) chosen: Candidate<Work>,
    /// Each alternative, and what was wrong with it.
    pub(crate) rejected: Vec<String>,
}

/// How the cores share a kernel. They are numbered by row, then column, then part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub sharding: Sharding,
    pub rows: usize,
    pub columns: usize,
    /// The cores that share each reduction.
    pub parts: usize,
}

impl Grid {
    /// The most cores that `sharding` can use, of no more than `cores`.
    fn largest(chip: &Chip, sharding: Sharding, cores: usize, parts: usize) -> Self {
        let shards = cores / parts;
        let (rows, columns) = match sharding {
            Sharding::Height => (shards, 1),
            Sharding::Width => (1, shards),
            Sharding::Block => {
                let columns =
                    (chip.columns / parts).clamp(1, (shards * chip.columns).div_ceil(chip.rows).isqrt().min(shards));
                ((shards / columns).min(chip.rows), columns)
            }
        };
        Self { sharding, rows, columns, parts }
    }

    pub fn cores(&self) -> usize {
        self.rows * self.columns * self.parts
    }

    /// The row, column and part of `core`.
    pub fn role(&self, core: usize) -> [usize; 3] {
        [core / self.parts / self.columns, core / self.parts % self.columns, core % self.parts]
    }

    /// The cores in each row of the chip, which they fill from its corner.
    pub fn width_on(&self, chip: &Chip) -> usize {
        let is_rectangle = self.sharding == Sharding::Block && self.rows <= chip.rows;
        if is_rectangle { (self.columns * self.parts).min(chip.columns) } else { chip.columns }
    }
}

/// The division of a kernel's work.
pub enum Work {
    Tiled(Box<Tiled>),
    Pooled(Box<Pooled>),
}

/// One way to run a kernel, which may not fit.
#[derive(Clone)]
pub struct Candidate<T> {
    pub grid: Grid,
    /// The rounds in which the cores work through the kernel.
    pub slices: usize,
    pub tile: Vec<usize>,
    pub memory: MemoryMap,
    pub estimate: Estimate,
    pub work: T,
}

impl<T> Candidate<T> {
    fn with<U>(self, work: U) -> Candidate<U> {
        let Self { grid, slices, tile, memory, estimate, .. } = self;
        Candidate { grid, slices, tile, memory, estimate, work }
    }

    fn label(&self) -> String {
        let Self { grid, slices, tile, .. } = self;
        let split = if grid.parts > 1 { format!(", split {}", grid.parts) } else { String::new() };
        let sharding = Setting::Sharding(grid.sharding);
        format!(
            "{sharding} sharding on {}{split}, tile {tile:?}, {}",
            counted(grid.cores(), "core"),
            counted(*slices, "slice")
        )
    }
}

/// `count` of `noun`, in words.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The chosen candidate, and why each other was rejected; or else why the smallest does not fit.
type Selection<T> = Result<(Candidate<T>, Vec<String>), String>;

/// What a search for candidates is given.
struct Search<'a> {
    chip: &'a Chip,
    code: Code,
    forced: &'a Overrides,
    /// The most cores.
    cores: usize,
    /// The forced tile, within the extents.
    tile: Option<Vec<usize>>,
    /// Whether that tile is only where to start from.
    may_shrink: bool,
}

impl Search<'_> {
    fn shardings(&self) -> Vec<Sharding> {
        self.forced.sharding.map_or_else(|| vec![Sharding::Height, Sharding::Width, Sharding::Block], |it| vec![it])
    }

    fn empty_map(&self) -> MemoryMap {
        MemoryMap::new(self.chip, self.code.stack_bytes)
    }

    /// The fastest of `candidates` that fits.
    fn select<T>(&self, mut candidates: Vec<Candidate<T>>) -> Selection<T> {
        let misfit = |it: &Candidate<T>| it.memory.check(self.chip).err().map(|why| format!("{why} ({})", it.memory));
        let fitting = candidates.iter().enumerate().filter(|(_, it)| it.memory.check(self.chip).is_ok());
        let Some((best, _)) = fitting.min_by(|a, b| a.1.estimate.seconds.total_cmp(&b.1.estimate.seconds)) else {
            let smallest = candidates.iter().min_by_key(|it| it.memory.end());
            return Err(smallest
                .and_then(|it| Some(format!("{}, with {}", misfit(it)?, it.label())))
                .unwrap_or_default());
        };
        let best = candidates.remove(best);
        let slower = |it: &Candidate<T>| format!("is no faster, at an estimated {:.1} us", it.estimate.seconds * 1e6);
        let rejected =
            candidates.iter().map(|it| format!("{}: {}", it.label(), misfit(it).unwrap_or_else(|| slower(it))));
        Ok((best, rejected.collect()))
    }
}

/// A group, analysed.
struct Analysed {
    /// The group itself, or the producer and the reducer of a pooling.
    nests: Vec<Nest>,
    pooling: Option<Pooling>,
    loops: Loops,
    /// Whether it needs no more DMA channels than a core has, so that no two tensors take turns on one.
    has_own_channels: bool,
    /// The first limit that it breaks with tiles of one element.
    excess: Option<Excess>,
}

impl Analysed {
    /// `scratch` starts as a copy of the plan's buffers.
    fn new(group: Group, graph: &Graph, chip: &Chip, scratch: &mut Buffers) -> Result<Self> {
        let (nests, pooling) = if group.anchor == Anchor::Window {
            let pooling = Pooling::new(group, graph);
            (Vec::from(pooling.unsharded_nests(scratch)), Some(pooling))
        } else {
            (vec![Nest::new(group, Vec::new(), 0)], None)
        };
        let loops = Loops::measure(nests.iter().map(|nest| &nest.group), scratch)?;
        let mut map = MemoryMap::new(chip, 0);
        let mut tensors = [0, pooling.as_ref().map_or(0, |it| it.group.stores.len())];
        for nest in &nests {
            nest.place(&mut map, &vec![1; nest.extents.len()], Chunks { each: 2, parts: 1 }, 1);
            tensors.iter_mut().zip(nest.tensors()).for_each(|(count, more)| *count += more.len());
        }
        let has_own_channels = tensors[0] <= chip.dma.input_channels && tensors[1] <= chip.dma.output_channels;
        let excess = loops.check(chip).and(map.check(chip)).err();
        Ok(Self { nests, pooling, loops, has_own_channels, excess })
    }

    fn group(&self) -> &Group {
        self.pooling.as_ref().map_or(&self.nests[0].group, |pooling| &pooling.group)
    }

    /// The kernel under `forced`, or why none fits.
    fn search(
        &self,
        chip: &Chip,
        forced: &Overrides,
        may_shrink: bool,
        buffers: &mut Buffers,
    ) -> Result<Result<Kernel, String>> {
        let (group, mut choices) = (self.group(), Choices::default());
        let code = self.loops.choose(chip, forced, &mut choices)?;
        let cores = Overrides::count("cores", forced.cores, chip.cores(), "cores")?.unwrap_or(chip.cores());
        let tile = forced.tile_within(&group.axes.iter().map(|axis| axis.extent).collect::<Vec<_>>())?;
        let search = Search { chip, code, forced, cores, tile, may_shrink };
        let found = match &self.pooling {
            Some(pooling) => pooled::choose(&search, pooling, [&self.nests[0], &self.nests[1]], buffers, &mut choices),
            None => tiled::choose(&search, &self.nests[0], &mut choices)?,
        };
        Ok(found.map(|(chosen, rejected)| {
            let reason = "it has the least estimated time of those that fit";
            choices.note(forced, "sharding", Setting::Sharding(chosen.grid.sharding), reason);
            choices.note(forced, "cores", Setting::Count(chosen.grid.cores()), "each has a share of the work");
            Kernel { group: group.clone(), choices, code, chosen, rejected }
        }))
    }

    /// The kernel under `forced`. If that does not fit, the error has the nearest plan that does.
    fn schedule(&self, chip: &Chip, forced: &Overrides, buffers: &mut Buffers) -> Result<Kernel> {
        if let Some(excess) = self.excess {
            return Err(no_plan(chip, excess));
        }
        let product = lanefold_plan::Contraction::of(self.group());
        let forced = &product.map_or_else(|| forced.clone(), |it| it.restate(self.group(), forced));
        let why = match self.search(chip, forced, false, buffers)? {
            Ok(kernel) => return Ok(kernel),
            Err(why) => why,
        };
        let relaxations = [
            ("tile", forced.clone()),
            ("stack_bytes", Overrides { stack_bytes: None, ..forced.clone() }),
            ("sharding", Overrides { sharding: None, ..forced.clone() }),
            ("cores", Overrides { cores: None, ..forced.clone() }),
            ("unroll", Overrides { unroll: None, ..forced.clone() }),
            ("", Overrides::default()),
        ];
        for (key, relaxed) in relaxations {
            if let Ok(Ok(nearest)) = self.search(chip, &relaxed, true, buffers) {
                let changed = nearest.choices.0.iter().find(|choice| choice.key == key);
                let works = changed.map_or("forcing nothing".into(), |choice| format!("{key}={}", choice.value));
                let label = nearest.chosen.label();
                let text = format!(
                    "schedule: the forced plan {why}; {works} works, and the nearest plan that fits is {label}"
                );
                return Err(Error::new(ErrorKind::Schedule, text));
            }
        }
        Err(no_plan(chip, why))
    }
}

fn no_plan(chip: &Chip, why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Limit, format!("plan: no plan fits {}: the smallest {why}", chip.name))
}

/// `groups`, where each pooling whose least halo would take over half of a core's memory goes through DRAM instead.
fn without_long_halos(groups: Vec<Group>, graph: &Graph, chip: &Chip, buffers: &mut Buffers) -> Result<Vec<Group>> {
    let room = (chip.memory.bytes - chip.memory.reserved_bytes - chip.program.stack_bytes) / 2;
    let mut kept = Vec::new();
    for group in groups {
        if group.anchor == Anchor::Window {
            let pooling = Pooling::new(group.clone(), graph);
            let padded = pooling.padded_sticks().saturating_mul(pooling.channels() * pooling.dtype.bytes());
            Excess::check("bytes of padded source", padded, MAX_TENSOR_BYTES as usize)
                .map_err(|it| no_plan(chip, it))?;
            let stick =
                (chip.pool.input_channel_multiple * pooling.dtype.bytes()).next_multiple_of(chip.dma.word_bytes);
            if pooling.longest_halo(1).saturating_mul(stick) > room
                && !pooling.positions.iter().any(Position::is_adaptive)
            {
                kept.extend(pooling.through_dram(buffers));
                continue;
            }
        }
        kept.push(group);
    }
    Ok(kept)
}

/// Fuses `graph` as far as the chip's channels, descriptors and program memory allow.
///
/// Fusion counts values that are yet to be computed as operands, so a limit of as many as there are channels also cuts
/// groups that would have fitted. It is used only where it gives every tensor a channel and a looser one does not.
fn fuse_for(graph: &Graph, chip: &Chip) -> Result<(Vec<Analysed>, Buffers, Vec<Layout>)> {
    let instructions = (chip.program.bytes - chip.program.runtime_bytes) / chip.program.instruction_bytes;
    let loose = FusionLimits {
        cost: (instructions / INSTRUCTIONS_PER_COST).min(Cpu::FUSION_LIMITS.cost),
        operands: (chip.dma.descriptors.min(chip.memory.buffers) / 2).min(Cpu::FUSION_LIMITS.operands),
        pieces: PIECES,
        nested_reductions: false,
    };
    let narrow = FusionLimits { operands: loose.operands.min(chip.dma.input_channels), ..loose };
    let attempt = |limits: FusionLimits| {
        let Fused { groups, mut buffers, outputs } = fuse(graph, limits);
        let groups = without_long_halos(groups, graph, chip, &mut buffers)?;
        let scratch = &mut buffers.clone();
        let groups = groups.into_iter().map(|group| Analysed::new(group, graph, chip, scratch));
        Ok((groups.collect::<Result<Vec<_>>>()?, buffers, outputs))
    };
    let mut fused = attempt(loose)?;
    if !fused.0.iter().all(|group| group.has_own_channels) {
        let cut = attempt(narrow)?;
        if cut.0.iter().all(|group| group.has_own_channels) {
            fused = cut;
        }
    }
    if fused.0.iter().any(|group| group.excess.is_some()) {
        fused = attempt(FusionLimits { cost: 1, operands: 1, pieces: 1, ..loose })?;
    }
    Ok(fused)
}

/// Plans `graph` for `chip`.
pub fn plan(graph: &Graph, chip: &Arc<Chip>, schedule: &Schedule) -> Result<Plan> {
    let (groups, mut buffers, outputs) = fuse_for(graph, chip)?;
    let kernels =
        schedule.apply(groups, |group, forced| group.schedule(chip, forced, &mut buffers), |it| &it.choices)?;
    let input_spans = graph.inputs.iter().map(Layout::span).collect();
    Ok(Plan { chip: chip.clone(), kernels, outputs, buffers, input_spans })
}
