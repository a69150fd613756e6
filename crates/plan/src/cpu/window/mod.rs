//! Schedules a window reduction: axis by axis, a tile at a time, with the states between two axes in scratch.
//!
//! The producer is part of the first pass and the epilogue part of the last, unless they are too long to unroll.

mod blocks;
mod crowding;
mod ladder;
mod passes;
mod pooling;
mod stage;
mod stages;
mod state;
mod tiles;

use lanefold_graph::Result;

use self::blocks::Blocks;
pub use self::ladder::Rung;
use self::passes::Passes;
use self::pooling::Pooling;
pub use self::stage::{Dim, Monoid, Periods, Scan, Sweep, WindowStage, is_idempotent};
use self::state::State;
use super::vector::{MAX_UNROLL, MAX_WIDTH};
use super::{Kernel, Launch, Loop, MAX_SCRATCH_BYTES, Stage};
use crate::{Buffers, Choices, Cpu, Group, Overrides, Setting};

/// The vectors of every stage, as far as the state and the schedule fix them.
#[derive(Clone, Copy)]
struct Vectors {
    /// The most elements in one.
    lanes: usize,
    /// How many are in a trip, if that is forced.
    unroll: Option<usize>,
}

/// A forced tile's entries for source axes are not used: their regions follow from the results.
pub(super) fn schedule(group: Group, cpu: &Cpu, overrides: &Overrides, buffers: &Buffers) -> Result<Kernel> {
    let extents: Vec<usize> = group.axes.iter().map(|axis| axis.extent).collect();
    let forced_tile = overrides.tile_within(&extents)?;
    let forced_width = overrides.width_up_to(MAX_WIDTH)?;
    let forced_unroll = Overrides::count("unroll", overrides.unroll, MAX_UNROLL, "vectors in one trip")?;

    let mut pooling = Pooling::new(group);
    let mut passes = Passes::choose(&pooling, cpu);
    let channels = passes.vector();
    if passes.has_few_channels && forced_tile.as_ref().is_none_or(|tile| tile[channels] == extents[channels]) {
        passes.absorb_channels(&mut pooling);
    }
    // An access wider than a register is several vectors of one trip.
    let lanes = (cpu.vector_bits / 8 / State::bytes(&pooling)).min(forced_width.unwrap_or(usize::MAX));
    let registers = forced_width.map_or(1, |width| width / lanes);
    let unroll = forced_unroll.or((registers > 1).then_some(1)).map(|unroll| (unroll * registers).min(MAX_UNROLL));
    let vectors = Vectors { lanes, unroll };
    let tiling =
        tiles::choose(&Blocks { pooling: &pooling, passes: &passes, cpu, vectors }, forced_tile, overrides.sharding);
    let launch = stages::build(&mut pooling, &passes, &tiling, vectors, cpu, buffers);

    let mut tile = tiling.tile;
    if let Some(dim) = pooling.dims.iter().find(|dim| dim.channels > 1) {
        [dim.result, dim.source].into_iter().for_each(|axis| tile[axis] /= dim.channels);
        tile[channels] = dim.channels;
    }
    tile.iter_mut().zip(&extents).for_each(|(tile, &extent)| *tile = extent.min(*tile));
    if let Some(forced) = overrides.tile.as_ref().filter(|_| launch.scratch_bytes > MAX_SCRATCH_BYTES)
        && passes.order.iter().any(|&axis| tile[axis] > 1)
    {
        let (bytes, limit) = (launch.scratch_bytes, MAX_SCRATCH_BYTES);
        let why = format!("needs {bytes} bytes of scratch, {} over the limit of {limit}", bytes - limit);
        return Err(Overrides::refuse("tile", forced, why, vec![1; tile.len()]));
    }
    let (width, trip) = last_trip(&launch);
    let (width, trip) = (forced_width.unwrap_or(width), forced_unroll.unwrap_or(trip.div_ceil(registers)));
    let mut choices = Choices::default();
    choices.note(overrides, "vector_axis", Setting::Count(passes.vector()), "it needs the fewest instructions");
    choices.note(overrides, "vector_width", Setting::Count(width), "the widest value fills a register, or the axis");
    choices.note(overrides, "unroll", Setting::Count(trip), "neighbouring windows share their elements");
    choices.note(overrides, "tile", Setting::Extents(tile), "what is read again stays in the cache");
    choices.note(overrides, "sharding", Setting::Sharding(tiling.sharding), "it follows from the tile");
    Ok(Kernel { group: pooling.group, choices, launches: vec![launch] })
}

/// The lanes, and the vectors in a trip, of the last stage.
fn last_trip(launch: &Launch) -> (usize, usize) {
    match launch.stages.last() {
        Some(Stage::Window(WindowStage::Sweep(sweep))) if sweep.axes.last() == Some(&sweep.dim.result) => {
            (sweep.lanes, (sweep.block * sweep.dim.channels).div_ceil(sweep.lanes))
        }
        Some(Stage::Window(WindowStage::Sweep(sweep))) => (sweep.lanes, sweep.unroll),
        Some(Stage::Nest(nest)) => match nest.loops.last() {
            Some(&Loop::Each { lanes, unroll, .. }) => (lanes, unroll),
            _ => (1, 1),
        },
        _ => (1, 1),
    }
}
