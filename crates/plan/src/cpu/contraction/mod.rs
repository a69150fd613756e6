//! Schedules a contraction as tiles of registers inside blocks that fit the caches.
//!
//! One factor gives the *rows* of a register tile and the other its *columns*; either may be the left one. A block of
//! columns stays in the second-level cache while a few rows at a time, in the first level, pass over it.
//!
//! Whatever fixes the order of the sum (the microkernel, the blocks of K and the split) follows from shapes, strides
//! and the instruction set. Caches and cores only size the tiles of the result.

mod depth;
mod factors;
mod microkernel;
mod product;
mod stages;
mod tiles;

use lanefold_graph::Result;

pub use self::product::{Form, Operand, Panel, Prefetch, Product};
use super::Kernel;
use crate::{Buffers, Choices, Contraction, Cpu, Group, Overrides};

/// Matrices with fewer results than this are better vectorised along the batch, if that is contiguous.
const SMALL_MATRIX: usize = 256;

/// Whether a tile of registers would use some element twice, and so beat a plain reduction.
pub(super) fn has_reuse(group: &Group, contraction: &Contraction) -> bool {
    let results = group.volume(contraction.factors[0].own | contraction.factors[1].own);
    let lies_along_batch = |factor: &crate::Factor| {
        let along = factors::largest_load(group, factor.value).and_then(|load| load.contiguous_axis());
        along.is_some_and(|axis| contraction.batch.contains(axis) && group.axes[axis].extent >= 8)
    };
    !contraction.depth.is_empty()
        && results > 1
        && (results >= SMALL_MATRIX || !contraction.factors.iter().all(lies_along_batch))
}

/// Chooses how `cpu` runs `group`, which is `contraction`.
pub(super) fn schedule(
    mut group: Group,
    contraction: &Contraction,
    cpu: &Cpu,
    overrides: &Overrides,
    buffers: &mut Buffers,
) -> Result<Kernel> {
    let extents: Vec<usize> = group.axes.iter().map(|axis| axis.extent).collect();
    let forced_tile = overrides.tile_within(&extents)?;
    let mut choices = Choices::default();
    let axes = factors::Axes::choose(&mut group, contraction);
    let kernel = microkernel::choose(&mut group, contraction, &axes, cpu, overrides, &mut choices)?;
    let epilogue = stages::Epilogue::new(&mut group, contraction, &kernel, cpu);
    let mut tiling = tiles::Tiling::whole(&group);
    depth::divide(&group, &axes, &kernel, overrides, forced_tile.as_deref(), &mut tiling, &mut choices)?;

    let tiler = tiles::Tiler { group: &group, axes: &axes, kernel: &kernel, cpu, is_direct: epilogue.fits_registers };
    tiler.choose(overrides, forced_tile, extents.len(), &mut tiling, &mut choices);
    let launches = stages::build(&mut group, buffers, cpu, &axes, &kernel, &tiling, &epilogue);
    Ok(Kernel { group, choices, launches })
}
