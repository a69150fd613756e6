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
mod symmetry;
mod tiles;
mod unbatch;

use lanefold_graph::{Result, Scalar, ScalarOp};

use self::epilogue::Epilogue;
use self::factors::{Axes, largest_load};
use self::microkernel::Microkernel;
pub use self::product::{Correction, Form, Operand, Panel, Prefetch, Product};
use self::tiles::Tiling;
use self::unbatch::{Unbatching, long_batch_axis};
use super::Kernel;
use crate::{Anchor, AxisSet, Buffers, Choices, Contraction, Cpu, Factor, Group, Overrides};

/// The cycles of work that are worth handing to another thread.
const TASK_CYCLES: f64 = 4000.0;
/// Matrices with fewer results than this are better vectorised along the batch, if both factors lie along that.
const SMALL_MATRIX: usize = 256;

/// Whether a tile of registers would use some element twice, and so beat a plain reduction.
pub(super) fn has_reuse(group: &Group, contraction: &Contraction) -> bool {
    let results = group.volume(contraction.factors[0].own | contraction.factors[1].own);
    let lies_along_batch = |factor: &Factor| {
        largest_load(group, factor.value).is_some_and(|load| long_batch_axis(group, contraction, load).is_some())
    };
    !contraction.depth.is_empty()
        && results > 1
        && (results >= SMALL_MATRIX || !contraction.factors.iter().all(lies_along_batch))
}

/// Makes `group`, a contraction with one term in each sum, elementwise.
pub(super) fn drop_sum(group: &mut Group, contraction: &Contraction) {
    let (exprs, sum) = (&mut group.exprs, contraction.sum);
    let (product, dtype) = (exprs[sum].operands[0], exprs[sum].dtype);
    // A sum starts from +0, so it is never -0.
    let zero = exprs.constant(Scalar::zero(exprs[product].dtype));
    let total = exprs.map(ScalarOp::Add, &[zero, product], dtype);
    group.replace(&[(sum, total)].into_iter().collect());
    group.anchor = Anchor::None;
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
    let is_tiled_freely = forced_tile.is_none() && overrides.sharding.is_none();
    let unbatching = is_tiled_freely.then(|| Unbatching::new(&mut group, contraction, cpu)).flatten();
    let contraction = &Contraction::of(&group).expect("only the addresses of its reads have changed");
    let axes = &Axes::choose(&mut group, contraction);
    let kernel = &microkernel::choose(&mut group, contraction, axes, cpu, overrides, &mut choices)?;
    let mirrored = symmetry::mirrored_stores(&mut group, contraction, axes);
    let is_symmetric = mirrored.is_some();
    group.stores.extend(mirrored.into_iter().flatten());
    let epilogue = &Epilogue::new(&mut group, contraction, kernel, cpu);
    let scheduler =
        Scheduler { group: &group, cpu, axes, kernel, epilogue, unbatching: unbatching.as_ref(), is_symmetric };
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
    unbatching: Option<&'a Unbatching>,
    /// Whether only one triangle of the sums is computed, and the stores include its mirror image.
    is_symmetric: bool,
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

    /// The bytes that they read from a tensor, in the whole batch.
    fn bytes(&self, role: usize) -> usize {
        let source = self.kernel.sides[role].source.as_ref();
        source.filter(|source| source.buffer().is_some()).map_or(0, |source| self.group.bytes(source))
    }

    /// The cycles of the whole product on one core.
    fn cycles(&self) -> f64 {
        let Microkernel { cycles, fetch_cycles: [rows, columns], .. } = self.kernel;
        (cycles + rows + columns) * self.group.volume(self.axes.batch) as f64
    }
}
