//! From a plan to kernel IR.
//!
//! The body of a kernel (index maps, casts, maths, reducers) is lowered by one [`emitter::Emitter`] for every target.
//! Each family of machines adds only its loop skeleton.

#![forbid(unsafe_code)]

mod body;
pub mod cpu;
mod emitter;
pub mod gpu;
mod loops;
mod memory;
mod reducer;
mod shuffle;

pub use emitter::Lowered;
