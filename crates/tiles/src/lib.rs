//! Plans, shards and simulates kernels for tile arrays: grids of cores that each have a small memory of their own.
//!
//! A [`Chip`] is plain data. [`plan`] fuses a graph within its limits, and chooses for each group the sharding, tiles
//! and buffers with the least estimated time. A plan becomes one program for each core, which a [`Simulation`] runs on
//! real data. The arithmetic of a program is small groups over local buffers, which the [`Host`] compiles.

mod boxes;
mod chip;
mod code;
mod generate;
mod memory;
mod nest;
mod pattern;
mod plan;
mod pooling;
mod program;
mod report;
mod simulate;
mod time;

pub use chip::{Chip, Workload};
pub use plan::{Kernel, Plan, plan};
pub use report::{BufferReport, Report, Share, svg, ttnn};
pub use simulate::{Host, Routine, Simulation};
pub use time::Estimate;
