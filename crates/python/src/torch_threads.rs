//! PyTorch's own thread pool as an [`Executor`], through the stable C interface of `libtorch_cpu`.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::path::PathBuf;

use lanefold::Executor;
use libloading::Library;
use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;

type Work<'a> = &'a (dyn Fn(usize) + Sync);
type Share = unsafe extern "C" fn(begin: i64, end: i64, context: *mut c_void);

/// The threads that PyTorch's operations run on, as many as `torch.set_num_threads` says at each launch.
#[pyclass(frozen, from_py_object, module = "lanefold._native")]
#[derive(Clone, Copy)]
pub struct TorchThreads {
    parallel_for: unsafe extern "C" fn(begin: i64, end: i64, grain: i64, Share, context: *mut c_void) -> i32,
    get_num_threads: unsafe extern "C" fn(*mut u32) -> i32,
}

#[pymethods]
impl TorchThreads {
    /// `path` is that of the `libtorch_cpu` which this process has loaded.
    #[new]
    fn new(path: PathBuf) -> PyResult<Self> {
        // SAFETY: the library is loaded already and never closed, and the types are those of `torch/csrc/stable/c/shim.h`.
        let find = || unsafe {
            let library = ManuallyDrop::new(Library::new(&path)?);
            Ok(Self {
                parallel_for: *library.get("torch_parallel_for")?,
                get_num_threads: *library.get("torch_get_num_threads")?,
            })
        };
        find().map_err(|error: libloading::Error| {
            PyImportError::new_err(format!("torch.compile: Lanefold needs PyTorch 2.10 or later ({error})"))
        })
    }
}

// SAFETY: `torch_parallel_for` divides the range into one share for each thread, and returns when all are done.
unsafe impl Executor for TorchThreads {
    fn threads(&self) -> usize {
        let mut threads = 1;
        // SAFETY: the pointer is valid for the one write.
        unsafe { (self.get_num_threads)(&mut threads) };
        threads as usize
    }

    fn run(&self, tasks: usize, mut work: Work<'_>) {
        unsafe extern "C" fn share(begin: i64, end: i64, context: *mut c_void) {
            // SAFETY: the context is the `work` below, which outlives every share.
            (begin as usize..end as usize).for_each(unsafe { *context.cast::<Work<'_>>() });
        }
        // SAFETY: `share` expects this context, and never unwinds.
        let status = unsafe { (self.parallel_for)(0, tasks as i64, 1, share, (&raw mut work).cast()) };
        assert_eq!(status, 0, "torch_parallel_for failed");
    }
}
