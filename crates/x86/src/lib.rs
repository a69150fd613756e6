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
use lanefold_kernel::{CodeError, Kernel};

/// Builds the encoder's tables, which otherwise adds most of a millisecond to the first [`compile`] of a process.
pub fn warm_up() {
    _ = iced_x86::Encoder::new(64);
}

/// Turns `kernel` into machine code for `isa`.
pub fn compile(kernel: &Kernel, isa: Isa) -> Result<Executable, CodeError> {
    kernel.verify(isa.features())?;
    let function = select::select(kernel, isa);
    let image = allocate::allocate(&function, isa).finish().map_err(|error| CodeError::Encoding(error.to_string()))?;
    Ok(Executable::new(&image)?)
}
