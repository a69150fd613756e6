//! The kernel IR: structured loops and branches over typed SSA vectors.
//!
//! No vector is wider than one of the target's registers. Lowering picks a loop's lane count from its widest type and
//! unrolls to go wider, so back ends never split a value.

#![forbid(unsafe_code)]

mod builder;
mod features;
mod gpu;
mod index;
mod interleave;
mod ir;
mod operand_types;
mod print;
mod types;
mod verify;

pub use builder::Builder;
pub use features::Features;
pub use gpu::{Gpu, MmaFactor};
pub use ir::*;
pub use types::{Elem, Type};
pub use verify::{Rule, VerifyError};

/// A compiled CPU kernel: `(pointers, parameters, task, scratch)`, with `scratch` aligned to 64 bytes.
pub type Entry = unsafe extern "C" fn(*const *mut u8, *const i64, usize, *mut u8);

/// Why a CPU back end has no [`Code`] for a kernel.
#[derive(Debug, thiserror::Error)]
pub enum CodeError {
    /// The kernel breaks a rule of the IR, or needs more than the back end has.
    #[error(transparent)]
    Invalid(#[from] VerifyError),
    /// The library that encodes instructions refused, for this reason.
    #[error("{0}")]
    Encoding(String),
    /// The system refused executable memory.
    #[error("no executable memory: {0}")]
    Memory(#[from] std::io::Error),
}

/// Machine code that stays callable for as long as this value lives.
pub trait Code: Send + Sync {
    /// The kernel's entry point.
    fn entry(&self) -> Entry;
    /// The kernel as assembly text.
    fn assembly(&self) -> String;
}
