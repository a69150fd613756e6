//! Schedules a contraction as tiles of registers inside blocks that fit the caches.
//!
//! One factor gives the *rows* of a register tile and the other its *columns*; either may be the left one. A block of
//! columns stays in the second-level cache while a few rows at a time, in the first level, pass over it.
//!
//! Whatever fixes the order of the sum (the microkernel, the blocks of K and the split) follows from shapes, strides
//! and the instruction set. Caches and cores only size the tiles of the result.

mod depth;
mod epilogue;
mod factors;
mod microkernel;
mod price;
mod product;
mod sharing;
mod stages;
mod tiles;

use lanefold_graph::Result;

use self::epilogue::Epilogue;
use self::factors::{Axes, largest_load};
use self::microkernel::Microkernel;
pub use self::product::{Correction, Form, Operand, Panel, Prefetch, Product};
use self::tiles::Tiling;
use super::Kernel;
use crate::{AxisSet, Buffers, Choices, Contraction, Cpu, Factor, Group, Overrides};

/// The cycles of work that are worth handing to another thread.
const TASK_CYCLES: f64 = 4000.0;
/// Matrices with fewer results than this are better vectorised along the batch, if that is contiguous and this long.
const SMALL_MATRIX: usize = 256;
const LONG_BATCH: usize = 8;

/// Whether a tile of registers would use some element twice, and so beat a plain reduction.
pub(super) fn has_reuse(group: &Group, contraction: &Contraction) -> bool {
    let results = group.volume(contraction.factors[0].own | contraction.factors[1].own);
    let lies_along_batch = |factor: &Factor| {
        let along = largest_load(group, factor.value).and_then(|load| load.contiguous_axis());
        along.is_some_and(|axis| contraction.batch.contains(axis) && group.axes[axis].extent >= LONG_BATCH)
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
    let axes = &Axes::choose(&mut group, contraction);
    let kernel = &microkernel::choose(&mut group, contraction, axes, cpu, overrides, &mut choices)?;
    let epilogue = &Epilogue::new(&mut group, contraction, kernel, cpu);
    let scheduler = Scheduler { group: &group, cpu, axes, kernel, epilogue };
    let mut tiling = Tiling::whole(&group);
    scheduler.divide_depth(overrides, forced_tile.as_deref(), &mut tiling, &mut choices)?;
    scheduler.tile_result(overrides, forced_tile, extents.len(), &mut tiling, &mut choices);
    let (group, launches) = stages::build(scheduler, &tiling, buffers);
    Ok(Kernel { group, choices, launches })
}

/// A contraction whose microkernel has been chosen.
#[derive(Clone, Copy)]
struct Scheduler<'a> {
    group: &'a Group,
    cpu: &'a Cpu,
    axes: &'a Axes,
    kernel: &'a Microkernel,
    epilogue: &'a Epilogue,
}

impl Scheduler<'_> {
    /// The rows (`role` 0) or the columns (1) of one matrix.
    fn positions(&self, role: usize) -> usize {
        self.group.volume(self.axes.own[self.kernel.sides[role].number])
    }

    /// Their axes, other than the one that registers cover.
    fn outer_axes(&self, role: usize) -> AxisSet {
        let side = &self.kernel.sides[role];
        self.axes.own[side.number] - AxisSet::of(side.axis)
    }

    /// The bytes that they read, in the whole batch.
    fn bytes(&self, role: usize) -> usize {
        self.kernel.sides[role].source.as_ref().map_or(0, |source| self.group.bytes(source))
    }

    /// The cycles of the whole product on one core.
    fn cycles(&self) -> f64 {
        let Microkernel { cycles, fetch_cycles: [rows, columns], .. } = self.kernel;
        (cycles + rows + columns) * self.group.volume(self.axes.batch) as f64
    }
}
