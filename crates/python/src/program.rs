//! A compiled program, and how one run of it gets its results' memory and its threads.

use std::ops::Range;
use std::slice;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use lanefold::check::{Tensor, check};
use lanefold::{Executor, Program, Schedule, Target, pool};
use lanefold_graph::{Graph, Layout, Result, Tuple};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use smallvec::{SmallVec, smallvec};

use crate::arrays::{Library, numpy};
use crate::cuda::Placement;
use crate::error::Raise;
use crate::script::Frame;
use crate::torch_threads::TorchThreads;

/// The work, a few microseconds of it, below which taking the GIL back would cost more than holding it does.
const HOLDS_GIL_BELOW: usize = 1 << 17;
/// How long a run goes before it looks for Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// What `jit` was asked for.
#[pyclass(frozen, module = "lanefold._native")]
#[derive(Default)]
pub struct Options {
    /// Where there is none, it follows the arrays' device.
    target: Option<Target>,
    schedule: Schedule,
    threads: Option<TorchThreads>,
}

#[pymethods]
impl Options {
    /// `schedule` is JSON text. Kernels run on `threads`, or else on Lanefold's pool.
    #[new]
    #[pyo3(signature = (target, schedule, threads=None))]
    fn new(target: Option<&str>, schedule: Option<&str>, threads: Option<TorchThreads>) -> PyResult<Self> {
        let target = target.map(str::parse::<Target>).transpose().raise()?;
        let schedule = schedule.map(Schedule::from_json).transpose().raise()?.unwrap_or_default();
        Ok(Self { target, schedule, threads })
    }
}

/// Where one output goes.
#[derive(Clone, Copy)]
pub enum Sink {
    /// Into a new array of this library.
    Array(Library),
    /// Into a new NumPy scalar.
    Scalar,
    /// Over the input of this number.
    Input(usize),
}

/// A program, with what a call must know of its inputs and outputs.
#[pyclass(frozen, module = "lanefold._native")]
pub struct Compiled {
    program: Program,
    inputs: Vec<(Layout, Range<i64>)>,
    outputs: Vec<(Layout, Sink)>,
    threads: Option<TorchThreads>,
    placement: Option<Placement>,
}

impl Compiled {
    /// Compiles `graph`, whose outputs go to `outputs`. Each input that is not a scalar has one of `libraries`.
    pub fn new(
        graph: Graph,
        libraries: &[(usize, Library)],
        outputs: Vec<(Layout, Sink)>,
        options: &Options,
    ) -> Result<Self> {
        let mut sources: Vec<_> = graph.inputs.iter().map(|layout| (layout, None)).collect();
        libraries.iter().for_each(|&(input, library)| sources[input].1 = Some(library));
        let placement = Placement::of(&sources, &outputs, options.target.as_ref())?;
        let target = if placement.is_some() { Target::Cuda } else { options.target.clone().unwrap_or_default() };
        let inputs = graph.inputs.iter().map(|layout| (layout.clone(), layout.span())).collect();
        let program = lanefold::compile(graph, &lanefold::Options { target, schedule: options.schedule.clone() })?;
        Ok(Self { program, inputs, outputs, threads: options.threads, placement })
    }

    /// How many inputs it has.
    pub fn inputs(&self) -> usize {
        self.inputs.len()
    }

    /// Whether no input that is written, with the inputs at these addresses, overlaps another.
    #[inline]
    pub fn is_disjoint(&self, addresses: &[*mut u8]) -> bool {
        let span = |input: usize| {
            let (address, span) = (addresses[input] as i64, &self.inputs[input].1);
            address + span.start..address + span.end
        };
        self.outputs.iter().all(|output| {
            let Sink::Input(written) = output.1 else { return true };
            let own = span(written);
            let mut others = (0..self.inputs.len()).filter(|&other| other != written).map(span);
            others.all(|other| other.start.max(own.start) >= other.end.min(own.end))
        })
    }

    /// Runs on the frame's inputs, which its checks found, and adds each new result to it.
    #[inline]
    pub fn run<'py>(&self, py: Python<'py>, frame: &mut Frame<'py>) -> PyResult<()> {
        let (first_result, mut addresses) = (frame.objects.len(), SmallVec::<[*mut u8; 8]>::new());
        let mut words: SmallVec<[u64; 8]> = smallvec![0; self.outputs.len()];
        for ((layout, sink), word) in self.outputs.iter().zip(&mut words) {
            let (result, address) = match *sink {
                Sink::Array(library) => {
                    library.allocate(py, layout, &frame.objects).map_err(|error| name_result(py, error, layout))?
                }
                Sink::Scalar => (py.None().into_bound(py), std::ptr::from_mut(word).cast()),
                Sink::Input(number) => {
                    addresses.push(frame.inputs[number]);
                    continue;
                }
            };
            frame.objects.push(result);
            addresses.push(address);
        }
        if let Some(placement) = &self.placement {
            // SAFETY: the checks found each input with its layout on its device, and the outputs are new there.
            return unsafe { placement.launch(py, &self.program, frame, &addresses) };
        }
        let launch = Launch { program: &self.program, inputs: &frame.inputs, outputs: &addresses };
        let threads = self.threads.as_ref().map_or(pool(), |threads| threads);
        match self.program.work() {
            ..HOLDS_GIL_BELOW => launch.run(threads)?,
            _ => py.detach(move || launch.run_interruptibly(threads))?,
        }

        let results = self.outputs.iter().zip(&words).filter(|((_, sink), _)| !matches!(sink, Sink::Input(_)));
        for (((layout, sink), word), slot) in results.zip(&mut frame.objects[first_result..]) {
            if let Sink::Scalar = sink {
                *slot = numpy::new_scalar(py, layout.dtype, word)?;
            }
        }
        Ok(())
    }

    /// Compares the program with the reference on copies of the frame's inputs.
    pub fn check(&self, py: Python<'_>, frame: &Frame<'_>, repeat: &str) -> PyResult<()> {
        let copy = |(number, (layout, span)): (usize, &(Layout, Range<i64>))| {
            let address = frame.inputs[number];
            let (start, length) = (address.wrapping_offset(span.start as isize), (span.end - span.start) as usize);
            // SAFETY: the frame holds the array whose elements lie in this span, on the host unless it is downloaded.
            unsafe {
                let downloaded =
                    self.placement.as_ref().map_or(Ok(None), |it| it.download(py, frame, number, layout))?;
                let read =
                    || Tensor::read(layout, if length == 0 { &[] } else { slice::from_raw_parts(start, length) });
                Ok(downloaded.unwrap_or_else(read))
            }
        };
        let inputs: Vec<Tensor> = self.inputs.iter().enumerate().map(copy).collect::<PyResult<_>>()?;
        py.detach(|| check(&self.program, &inputs)?.into_result(repeat)).raise().map(drop)
    }
}

#[pymethods]
impl Compiled {
    /// The plan as text.
    fn explain(&self) -> String {
        self.program.explain().to_string()
    }

    /// The plan as JSON.
    fn to_json(&self) -> String {
        self.program.explain().to_json()
    }

    /// The kernels' assembly or PTX.
    fn code(&self) -> String {
        self.program.explain().code()
    }
}

/// Adds to a lack of memory what it was wanted for.
#[cold]
fn name_result(py: Python<'_>, error: PyErr, layout: &Layout) -> PyErr {
    if !error.is_instance_of::<PyMemoryError>(py) {
        return error;
    }
    let (dtype, shape) = (layout.dtype, Tuple(&layout.shape));
    PyMemoryError::new_err(format!("{}, for a {dtype} result of shape {shape}", error.value(py)))
}

/// A program with the addresses for one run.
struct Launch<'a> {
    program: &'a Program,
    inputs: &'a [*mut u8],
    outputs: &'a [*mut u8],
}

// SAFETY: releasing the GIL demands `Send`, but the launch stays on its thread.
unsafe impl Send for Launch<'_> {}

impl Launch<'_> {
    #[inline]
    fn run(self, executor: &dyn Executor) -> PyResult<()> {
        // SAFETY: the checks found each input with its layout, writable and disjoint where it is written. The outputs
        // are new, and the frame keeps all of them alive.
        unsafe { self.program.run(self.inputs, self.outputs, executor) }.raise()
    }

    fn run_interruptibly(self, threads: &dyn Executor) -> PyResult<()> {
        let executor = Interruptible { threads, polled: Mutex::new(Instant::now()), raised: OnceLock::new() };
        let outcome = self.run(&executor);
        executor.raised.into_inner().map_or(outcome, Err)
    }
}

/// A pool, for a run that lets Python's signal handlers run between its kernels.
struct Interruptible<'a> {
    threads: &'a dyn Executor,
    polled: Mutex<Instant>,
    raised: OnceLock<PyErr>,
}

// SAFETY: the tasks go to the pool, which keeps the contract.
unsafe impl Executor for Interruptible<'_> {
    fn threads(&self) -> usize {
        self.threads.threads()
    }

    fn run(&self, tasks: usize, work: &(dyn Fn(usize) + Sync)) {
        self.threads.run(tasks, work);
    }

    fn is_cancelled(&self) -> bool {
        let mut polled = self.polled.lock().unwrap_or_else(PoisonError::into_inner);
        if polled.elapsed() < SIGNAL_INTERVAL {
            return false;
        }
        let raised = Python::attach(|py| py.check_signals()).err();
        *polled = Instant::now();
        raised.map(|error| self.raised.set(error)).is_some()
    }
}
