//! Lanefold's portable back end: the kernel IR on Cranelift, with 128-bit vectors.

mod executable;
mod translate;

#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_module::ModuleError;
pub use executable::Executable;
use lanefold_kernel::{CodeError, Features, Kernel};

static HOST: LazyLock<Result<OwnedTargetIsa, &'static str>> =
    LazyLock::new(|| cranelift_native::builder().map(configure));

/// What kernels for this processor may use.
pub fn features() -> Features {
    Features {
        vector_bits: 128,
        fma: HOST.as_ref().is_ok_and(|isa| isa.has_native_fma()),
        f16_convert: false,
        scale: false,
        dot_bf16: false,
        dot_u8_i8: false,
        dot_i16: true,
        gpu: false,
    }
}

/// Turns `kernel` into machine code for this processor.
pub fn compile(kernel: &Kernel) -> Result<Executable, CodeError> {
    kernel.verify(features())?;
    let isa = HOST.clone().map_err(|reason| CodeError::Encoding(reason.into()))?;
    Executable::new(kernel, isa).map_err(|error| match error {
        ModuleError::Allocation { err } => CodeError::Memory(err),
        error => CodeError::Encoding(error.to_string()),
    })
}

/// Cranelift's optimiser stays off: the kernel builder has already shared and hoisted what it could.
fn configure(isa: isa::Builder) -> OwnedTargetIsa {
    let mut flags = settings::builder();
    let verify = if cfg!(test) { "true" } else { "false" };
    for (name, value) in [("enable_verifier", verify), ("enable_probestack", "true"), ("probestack_strategy", "inline")]
    {
        flags.set(name, value).expect("Cranelift has this setting");
    }
    isa.finish(settings::Flags::new(flags)).expect("these settings suit every processor")
}
