//! The part of the CUDA driver API that Lanefold uses. The driver's library is loaded when it is first needed.

mod device;
mod memory;
mod module;
mod stream;

use std::mem::MaybeUninit;

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;
use lanefold_graph::{Error, ErrorKind, Result};

pub use self::device::{Device, Properties};
pub use self::memory::Memory;
pub use self::module::{Function, Module, compile_time};
pub use self::stream::{Event, Grid, Stream, Workspace};

/// The error of the call that was `doing` something, if it failed.
fn check(doing: impl std::fmt::Display, result: CUresult) -> Result<()> {
    result.result().map_err(|error: DriverError| {
        let kind = if result == CUresult::CUDA_ERROR_OUT_OF_MEMORY { ErrorKind::Memory } else { ErrorKind::Target };
        let [text, name] = [error.error_string(), error.error_name()]
            .map(|text| text.map_or("unknown".into(), |text| text.to_string_lossy()));
        Error::new(kind, format!("cuda: cannot {doing}: {text} ({name})"))
    })
}

/// What `call` writes through its argument.
///
/// # Safety
/// `call` must write a value whenever it succeeds.
unsafe fn get<T>(doing: impl std::fmt::Display, call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    check(doing, call(value.as_mut_ptr()))?;
    // SAFETY: the call has succeeded.
    Ok(unsafe { value.assume_init() })
}
