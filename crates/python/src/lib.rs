//! Lanefold's Python extension module, `lanefold._native`.
//!
//! The package in `python/lanefold` traces a function into a [`trace::Graph`] and a [`script::Script`]. From then on
//! a call stays in [`dispatch`]: it replays the script's checks and runs the [`program`].

mod arrays;
mod cuda;
mod dispatch;
mod error;
mod program;
mod script;
mod torch_threads;
mod trace;

use pyo3::prelude::*;

// The checks of a call and its run are not atomic with respect to other threads' Python code without the GIL.
#[pymodule(name = "_native", gil_used = true)]
mod native {
    use lanefold::{Target, limits};
    use lanefold_graph::Elementwise;
    use pyo3::prelude::*;

    use crate::arrays::Dtype;
    use crate::error::Raise;

    #[pymodule_export]
    use crate::{
        arrays::{DLPackArray, Memory},
        dispatch::{Dispatcher, Specialisation},
        error::{MismatchError, ScheduleError, TargetError, UnsupportedError},
        program::{Compiled, Options},
        script::Script,
        torch_threads::TorchThreads,
        trace::{Array, Graph, Regions, ops, views},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const MAX_THREADS: usize = lanefold_runtime::MAX_THREADS;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        // The tables of the code generator and of NumPy's C API would otherwise be built during the first call.
        lanefold::warm_up();
        Dtype(lanefold::DType::F64).into_pyobject(module.py())?;
        let row = |function: &Elementwise| (function.name, (function.aliases, function.parameters, function.summary));
        module.add("ELEMENTWISE", Elementwise::ALL.iter().map(row).collect::<std::collections::BTreeMap<_, _>>())?;
        module.add("MISSING", crate::script::missing(module.py()))
    }

    /// Whether `value` is a Python float, or a NumPy scalar of a supported type.
    #[pyfunction]
    fn is_scalar(value: &Bound<'_, PyAny>) -> bool {
        crate::arrays::numpy::scalar_dtype(value).is_some()
    }

    /// Sets how many threads kernels run on; 0 restores the default.
    #[pyfunction]
    fn set_num_threads(py: Python<'_>, threads: usize) {
        py.detach(|| lanefold_runtime::set_num_threads(threads));
    }

    /// The names of the targets that run on this machine.
    #[pyfunction]
    fn targets() -> Vec<String> {
        lanefold::targets().iter().map(ToString::to_string).collect()
    }

    /// The least time in which this machine can move these bytes and do these operations, measured now.
    #[pyfunction]
    fn limit_seconds(read: usize, written: usize, operations: f64, dtype: Dtype) -> PyResult<f64> {
        let bytes = read + written;
        let moving = bytes as f64 / limits::best_bandwidth(&Target::Cpu, read, written, bytes).raise()?;
        let computing = if operations > 0.0 { operations / limits::peak(&Target::Cpu, dtype.0).raise()? } else { 0.0 };
        Ok(moving.max(computing))
    }

    /// How long NVIDIA's driver has spent compiling this process's PTX.
    #[pyfunction]
    fn driver_compile_seconds() -> f64 {
        lanefold::cuda::driver_compile_time().as_secs_f64()
    }

    /// Runs the `lanefold` command, and gives its exit status.
    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
        py.detach(|| lanefold_cli::run(arguments))
    }
}
