//! Has the driver compile PTX.

use std::ffi::{CStr, CString, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUjit_option};
use lanefold_graph::{Error, ErrorKind, Result};

use super::{Device, check, get};

/// The most of the compiler's log that an error shows.
const LOG_BYTES: usize = 8192;
/// The shared memory that a kernel may have without asking.
const DEFAULT_SHARED_BYTES: usize = 48 << 10;

static COMPILE_NANOSECONDS: AtomicU64 = AtomicU64::new(0);

/// How long the driver has spent compiling PTX for this process.
pub fn compile_time() -> Duration {
    Duration::from_nanos(COMPILE_NANOSECONDS.load(Ordering::Relaxed))
}

/// Compiled code on one device.
#[derive(Debug)]
pub struct Module {
    device: &'static Device,
    handle: sys::CUmodule,
}

/// One entry of a module, which it keeps loaded.
#[derive(Debug)]
pub struct Function {
    _module: Arc<Module>,
    pub(super) handle: sys::CUfunction,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Module {}
// SAFETY: as for `Send`.
unsafe impl Sync for Module {}
// SAFETY: as for a module.
unsafe impl Send for Function {}
// SAFETY: as for a module.
unsafe impl Sync for Function {}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::new(ErrorKind::Value, "cuda: PTX may not hold a zero byte"))
}

impl Module {
    /// Compiles `ptx` for `device`. An error has the compiler's log.
    pub fn load(device: &'static Device, ptx: &str) -> Result<Self> {
        let (ptx, mut log, start) = (c_string(ptx)?, vec![0u8; LOG_BYTES], Instant::now());
        let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        // A number is passed in place of a pointer.
        let mut values = [log.as_mut_ptr().cast(), LOG_BYTES as *mut c_void];
        // SAFETY: the text ends in a zero, both lists have two entries, and the call writes its first argument.
        let handle = device.outside_capture(|| unsafe {
            get("compile PTX", |it| {
                sys::cuModuleLoadDataEx(it, ptx.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr())
            })
        });
        COMPILE_NANOSECONDS.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        let with_log = |error: Error| Error::new(error.kind, format!("{error}\n{log}").trim_end());
        Ok(Self { device, handle: handle.map_err(with_log)? })
    }

    /// The entry called `name`, which will be launched with `shared_bytes`.
    pub fn function(self: Arc<Self>, name: &str, shared_bytes: usize) -> Result<Function> {
        let symbol = c_string(name)?;
        // SAFETY: the module is loaded, the name ends in a zero, and the first call writes its first argument.
        let handle = self.device.outside_capture(|| unsafe {
            let handle =
                get(format_args!("find {name}"), |it| sys::cuModuleGetFunction(it, self.handle, symbol.as_ptr()))?;
            if shared_bytes > DEFAULT_SHARED_BYTES {
                let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                let allowed = sys::cuFuncSetAttribute(handle, attribute, shared_bytes as i32);
                check(format_args!("give {name} {shared_bytes} bytes of shared memory"), allowed)?;
            }
            Ok(handle)
        })?;
        Ok(Function { _module: self, handle })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: no function of the module is left.
        _ = self.device.outside_capture(|| check("unload a module", unsafe { sys::cuModuleUnload(self.handle) }));
    }
}
