//! What parsing and launching can report.

use thiserror::Error;

/// Text that is not PTX, or that uses something the emulator does not know.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("parse PTX: line {line}: {message}")]
pub struct ParseError {
    /// The line of the text, counted from 1.
    pub line: u32,
    /// What is wrong there.
    pub message: String,
}

/// Why a launch did not finish.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum LaunchError {
    /// The launch does not suit the kernel or the device, and nothing ran.
    #[error("launch: {0}")]
    Invalid(String),
    /// The kernel did something undefined. Memory holds what it had written by then.
    #[error(transparent)]
    Fault(#[from] Fault),
}

/// The first undefined thing that a kernel did.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("launch: {kind} at PTX line {line}, block {block:?}, thread {thread:?}: {detail}")]
pub struct Fault {
    /// The rule that was broken.
    pub kind: FaultKind,
    /// The instruction's line, counted from 1.
    pub line: u32,
    /// The block's `%ctaid`.
    pub block: [u32; 3],
    /// The thread's `%tid`.
    pub thread: [u32; 3],
    /// The address, register or other access involved.
    pub detail: String,
}

/// The rules that a kernel can break.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum FaultKind {
    /// An access that is not wholly inside one variable or allocation of its state space.
    #[error("out-of-range access")]
    OutOfRange,
    /// An access whose address is not a multiple of its size.
    #[error("misaligned access")]
    Misaligned,
    /// A write to memory that may only be read.
    #[error("write to read-only memory")]
    ReadOnly,
    /// A read of bytes that nothing has written.
    #[error("uninitialised memory")]
    UninitialisedMemory,
    /// A use of a register that has no value.
    #[error("uninitialised register")]
    UninitialisedRegister,
    /// Two accesses to a byte, one of them a write, that nothing orders.
    #[error("race")]
    Race,
    /// A barrier or warp-wide instruction that some of its threads do not reach.
    #[error("divergent barrier")]
    DivergentBarrier,
    /// A `trap` instruction.
    #[error("trap")]
    Trap,
    /// More instructions than the launch allows.
    #[error("instruction limit")]
    InstructionLimit,
}
