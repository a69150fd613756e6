//! Schedules a group for a CPU: which axis is the vector, how the domain is tiled, and which stages a tile runs.

mod contraction;
mod maxima;
mod nest;
mod positions;
mod stages;
mod streaming;
mod tiles;
mod vector;
pub mod window;

use lanefold_graph::Result;

pub use self::contraction::{Correction, Form, Operand, Panel, Prefetch, Product};
pub use self::nest::{GridAxis, Launch, Loop, Nest, Stage, Streams, Transpose, Write};
pub use self::vector::MAX_SHUFFLED_STRIDE;
use crate::{Anchor, Buffers, Choices, Contraction, Cpu, Group, Overrides};

/// The work, in scalar instructions, that is worth handing to another thread.
pub const TASK_WORK: usize = 1 << 16;
/// Work of fewer tasks stays on one thread: waking another, and moving lines between their caches, takes microseconds.
const LEAST_TASKS: usize = 8;
/// The most trips of a loop that add into one float accumulator. It leaves room below
/// [`lanefold_graph::MAX_SUM_CHAIN`] for remainders.
pub const SUM_TRIPS: usize = 128;
/// The most scratch that one task may have.
pub const MAX_SCRATCH_BYTES: usize = 64 << 20;

/// The time that `group` takes, in scalar instructions on 32 bits: that of its arithmetic, or that of moving its bytes
/// through the second-level cache.
fn work_of(group: &Group) -> usize {
    let widest = group.exprs.iter().map(|(_, expr)| expr.dtype.compute().bytes()).max().unwrap_or(4);
    let moved = group.bytes_read().saturating_add(group.bytes_written());
    (group.work() / 4).saturating_mul(widest).max(moved.saturating_mul(2))
}

/// The tasks that `work` is worth. Past what many threads need, tasks grow too, so that starting them costs nothing.
fn tasks_for(work: usize) -> usize {
    let most = work / TASK_WORK;
    if most < LEAST_TASKS { 1 } else { most.min((64 * most).isqrt()) }
}

/// A group and how it runs.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// What it computes, with the expressions and axes that scheduling added.
    pub group: Group,
    /// What was decided, and why.
    pub choices: Choices,
    /// Each runs when the one before has finished.
    pub launches: Vec<Launch>,
}

/// Chooses how `cpu` runs `group`, adding any temporaries that it needs to `buffers`.
pub fn schedule(mut group: Group, cpu: &Cpu, overrides: &Overrides, buffers: &mut Buffers) -> Result<Kernel> {
    if group.anchor == Anchor::Window {
        return window::schedule(group, cpu, overrides, buffers);
    }
    let product = Contraction::of(&group);
    let overrides = &product.map_or_else(|| overrides.clone(), |it| it.restate(&group, overrides));
    let axes = group.axes.len();
    let kernel = if let Some(product) = product.filter(|it| contraction::has_reuse(&group, it)) {
        contraction::schedule(group, &product, cpu, overrides, buffers)?
    } else {
        if let Some(product) = product.filter(|it| it.depth.is_empty()) {
            contraction::drop_sum(&mut group, &product);
        }
        maxima::split_off_nans(&mut group);
        if overrides.tile.is_none() && overrides.split.is_none() {
            positions::narrow(&mut group);
        }
        let mut choices = Choices::default();
        let vector = vector::choose(&group, cpu, overrides, &mut choices)?;
        let tiling = tiles::choose(&group, &vector, overrides, &mut choices)?;
        stages::build(group, cpu, buffers, &vector, &tiling, choices)
    };
    match kernel.launches.iter().map(|launch| launch.scratch_bytes).max() {
        Some(bytes) if bytes > MAX_SCRATCH_BYTES => {
            let excess = bytes - MAX_SCRATCH_BYTES;
            let why = format!("needs {bytes} bytes of scratch, {excess} over the limit of {MAX_SCRATCH_BYTES}");
            Err(Overrides::refuse("tile", overrides.tile.as_deref().unwrap_or_default(), why, vec![8; axes]))
        }
        _ => Ok(kernel),
    }
}
