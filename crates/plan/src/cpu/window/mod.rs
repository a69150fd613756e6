//! Schedules a window reduction: axis by axis, a tile at a time, with the states between two axes in scratch.
//!
//! The producer is part of the first pass and the epilogue part of the last, unless they are too long to unroll.

mod ladder;
mod passes;
mod pooling;
mod stage;
mod stages;
mod state;
mod tiles;

use lanefold_graph::Result;

pub use self::ladder::Rung;
use self::passes::{Method, Passes};
use self::pooling::Pooling;
pub use self::stage::{Dim, Monoid, Part, Sweep, WindowStage, is_idempotent};
use self::stages::Stager;
use self::state::State;
use self::tiles::Tiler;
use super::{Kernel, Launch, MAX_SCRATCH_BYTES, Stage, vector};
use crate::{Choices, Cpu, Group, Overrides, Setting};

/// The most instructions of a producer or an epilogue that a sweep unrolls.
const MAX_UNROLLED_COST: usize = 16;

pub(super) fn schedule(group: Group, cpu: &Cpu, overrides: &Overrides) -> Result<Kernel> {
    let extents: Vec<usize> = group.axes.iter().map(|axis| axis.extent).collect();
    let forced_tile = overrides.tile_within(&extents)?;
    let forced_width = overrides.width_up_to(vector::MAX_WIDTH)?;
    let forced_unroll = Overrides::count("unroll", overrides.unroll, vector::MAX_UNROLL, "vectors in one trip")?;

    let mut pooling = Pooling::new(group);
    let mut passes = Passes::choose(&pooling, cpu);
    let channels = passes.vector();
    if passes.has_few_channels && forced_tile.as_ref().is_none_or(|tile| tile[channels] == extents[channels]) {
        passes.absorb_channels(&mut pooling);
    }
    let is_long = |exprs: Vec<_>| passes::cost(&pooling, &exprs) > MAX_UNROLLED_COST;
    let stages_source = match passes.passes[0].method {
        Method::Sweep => pooling.has_cuts() || is_long(pooling.producer()),
        Method::EachWindow => false,
        Method::Widen => true,
    };
    let stages_epilogue =
        passes.passes.last().is_some_and(|it| it.method == Method::Sweep) && is_long(pooling.epilogue());

    // An access wider than a register is several vectors of one trip.
    let register = cpu.vector_bits / 8 / State::bytes(&pooling);
    let lanes = forced_width.unwrap_or(register).min(register);
    let registers = forced_width.map_or(1, |width| width / lanes);
    let unroll = (forced_unroll.is_some() || registers > 1)
        .then(|| (forced_unroll.unwrap_or(1) * registers).min(vector::MAX_UNROLL));

    let mut choices = Choices::default();
    let tiler = Tiler { pooling: &pooling, passes: &passes, cpu, lanes, unroll, stages_source };
    let tiling = tiler.choose(forced_tile, overrides, &mut choices)?;
    let state = State::new(&mut pooling, passes.merges_often());
    let axes = passes.order.iter().map(|&axis| pooling.source_axis(axis)).collect();
    let launch = Launch { grid: tiling.grid.clone(), tiles_per_task: tiling.tiles_per_task, ..Launch::default() };
    let stager = Stager {
        pooling: &mut pooling,
        passes: &passes,
        state: &state,
        tiling: &tiling,
        cpu,
        lanes,
        unroll,
        axes,
        launch,
    };
    let launch = stager.run([stages_source, stages_epilogue]);

    let mut tile = tiling.tile;
    if let Some(dim) = pooling.dims.iter().find(|dim| dim.channels > 1) {
        [dim.result, dim.source].into_iter().for_each(|axis| tile[axis] /= dim.channels);
        tile[channels] = dim.channels;
    }
    if overrides.tile.is_some() && launch.scratch_bytes > MAX_SCRATCH_BYTES && tile.iter().any(|&it| it > 8) {
        let (bytes, limit) = (launch.scratch_bytes, MAX_SCRATCH_BYTES);
        let why = format!("needs {bytes} bytes of scratch, {} over the limit of {limit}", bytes - limit);
        return Err(Overrides::refuse("tile", &tile, why, tile.iter().map(|&it| it.min(8)).collect::<Vec<_>>()));
    }
    let (width, trip) = widest_trip(&launch);
    let (width, trip) = (forced_width.unwrap_or(width), forced_unroll.unwrap_or(trip.div_ceil(registers)));
    choices.note(overrides, "vector_axis", Setting::Count(passes.vector()), "it needs the fewest instructions");
    choices.note(overrides, "vector_width", Setting::Count(width), "the widest value fills a register, or the axis");
    choices.note(overrides, "unroll", Setting::Count(trip), "neighbouring windows share their elements");
    choices.note(overrides, "tile", Setting::Extents(tile), "what passes between two axes stays in the cache");
    Ok(Kernel { group: pooling.group, choices, launches: vec![launch] })
}

/// The lanes, and the vectors in a trip, of the last stage.
fn widest_trip(launch: &Launch) -> (usize, usize) {
    match launch.stages.last() {
        Some(Stage::Window(WindowStage::Sweep(sweep))) if sweep.axes.last() == Some(&sweep.dim.result) => {
            (sweep.lanes, (sweep.block * sweep.dim.channels).div_ceil(sweep.lanes))
        }
        Some(Stage::Window(WindowStage::Sweep(sweep))) => (sweep.lanes, sweep.unroll),
        Some(Stage::Nest(nest)) => match nest.loops.last() {
            Some(&super::Loop::Each { lanes, unroll, .. }) => (lanes, unroll),
            _ => (1, 1),
        },
        _ => (1, 1),
    }
}
