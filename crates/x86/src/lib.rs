//! Lanefold's AVX2 and AVX-512 back end.
//!
//! [`compile`] selects instructions over virtual registers, allocates registers in one walk, and encodes the result
//! into executable memory. Code follows the System V calling convention.

mod allocate;
mod assemble;
mod executable;
mod isa;
mod machine;
mod opcodes;
mod select;

#[cfg(test)]
mod tests;

pub use executable::Executable;
pub use isa::Isa;
use lanefold_kernel::{Kernel, VerifyError};

/// Why a kernel has no machine code.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The kernel breaks a rule of the IR, or needs more than the instruction set has.
    #[error(transparent)]
    Invalid(#[from] VerifyError),
    /// An instruction has no encoding.
    #[error("compile: {0}")]
    Encoding(#[from] iced_x86::IcedError),
    /// The system refused executable memory.
    #[error("compile: no executable memory: {0}")]
    Memory(#[from] std::io::Error),
}

/// Builds the encoder's tables, which otherwise adds most of a millisecond to the first [`compile`] of a process.
pub fn warm_up() {
    _ = iced_x86::Encoder::new(64);
}

/// Turns `kernel` into machine code for `isa`.
pub fn compile(kernel: &Kernel, isa: Isa) -> Result<Executable, Error> {
    kernel.verify(isa.features())?;
    let function = select::select(kernel, isa);
    let image = allocate::allocate(&function, isa).finish()?;
    Ok(Executable::new(&image)?)
}
