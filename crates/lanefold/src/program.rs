//! A compiled graph, on any target.

use lanefold_graph::{Error, ErrorKind, Graph, Layout, Result};
use lanefold_plan::{Buffer, Schedule};
use lanefold_runtime::Executor;

use crate::cuda::CudaProgram;
use crate::{Explanation, Target};

/// What to compile for, and the choices to force.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// The machine.
    pub target: Target,
    /// The forced choices.
    pub schedule: Schedule,
}

/// A graph as one target runs it.
pub(crate) trait Runnable: Send + Sync {
    /// See [`Program::outputs`].
    fn outputs(&self) -> &[Layout];

    /// See [`Program::work`].
    fn work(&self) -> usize;

    /// # Safety
    /// As for [`Program::run`], which has checked the numbers of pointers.
    unsafe fn run(&self, inputs: &[*mut u8], outputs: &[*mut u8], executor: &dyn Executor) -> Result<()>;

    /// The plan, which is made again from what this was compiled from, so that programs need not keep theirs.
    fn explain(&self, graph: &Graph, schedule: &Schedule) -> Result<Explanation>;

    /// See [`Program::with_source`].
    fn replace_source(&mut self, _source: &str) -> Result<()> {
        Err(Error::new(ErrorKind::Target, "kernel source: only cuda and cuda:emulated run edited code"))
    }

    /// Itself, if it is for a CUDA target.
    fn as_cuda(&self) -> Option<&CudaProgram> {
        None
    }
}

/// A graph that is ready to run on buffers of the layouts that it was built for.
pub struct Program {
    graph: Graph,
    options: Options,
    runnable: Box<dyn Runnable>,
}

/// Fuses, schedules and generates code for `graph`.
pub fn compile(graph: Graph, options: &Options) -> Result<Program> {
    if cfg!(debug_assertions) {
        graph.verify()?;
    }
    let runnable = options.target.backend()?.compile(&graph, &options.schedule)?;
    Ok(Program { graph, options: options.clone(), runnable })
}

impl Program {
    /// What it computes.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// What it was compiled with.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The layout of each of the graph's outputs. One that is written over an input has that input's.
    pub fn outputs(&self) -> &[Layout] {
        self.runnable.outputs()
    }

    /// Roughly the scalar instructions in one run, of which a core does some tens in a nanosecond.
    pub fn work(&self) -> usize {
        self.runnable.work()
    }

    /// The kernels, their schedules and their code.
    pub fn explain(&self) -> Explanation {
        self.runnable.explain(&self.graph, &self.options.schedule).expect("the same plan has been made before")
    }

    /// This program with an edited copy of its [`Explanation::code`] in place of its own. Each entry keeps its name and
    /// parameters, and is launched as before. Only the CUDA targets take one.
    ///
    /// # Safety
    /// On `cuda`, the code must access nothing but the program's buffers. The emulator checks that itself.
    pub unsafe fn with_source(mut self, source: &str) -> Result<Self> {
        self.runnable.replace_source(source).map(|()| self)
    }

    pub(crate) fn as_cuda(&self) -> Option<&CudaProgram> {
        self.runnable.as_cuda()
    }

    /// Refuses to `operate` on these numbers of inputs and outputs, unless they are the graph's.
    pub(crate) fn check_counts(&self, operate: &str, given: (usize, usize)) -> Result<()> {
        let wanted = (self.graph.inputs.len(), self.graph.outputs.len());
        let refusal =
            || Error::new(ErrorKind::Value, format!("{operate}: got {given:?} inputs and outputs, not {wanted:?}"));
        if given == wanted { Ok(()) } else { Err(refusal()) }
    }

    /// Runs the program, with one pointer for each input and for each output of the graph. The pointer for an output
    /// that is written over an input is not used.
    ///
    /// After an index out of range, or a cancellation, the outputs may be partly written.
    ///
    /// # Safety
    /// Each pointer must address the element at index zero of memory that holds its whole layout, and that nothing
    /// else writes, or for an output reads, during the call. What is written must overlap neither itself nor any other
    /// buffer, and a fresh output must be aligned to 64 bytes.
    pub unsafe fn run(&self, inputs: &[*mut u8], outputs: &[*mut u8], executor: &dyn Executor) -> Result<()> {
        self.check_counts("run", (inputs.len(), outputs.len()))?;
        // SAFETY: the caller's promises are the ones that this needs, and the counts match.
        unsafe { self.runnable.run(inputs, outputs, executor) }
    }
}

/// The error that kernels have left in [`Buffer::Status`], if any.
pub(crate) fn check_status(status: &[i64; Buffer::STATUS_WORDS]) -> Result<()> {
    if status[0] == 0 {
        return Ok(());
    }
    let (extent, index) = (status[0] - 1, status[1..].iter().copied().find(|&index| index != 0).unwrap_or(0));
    Err(Error::new(ErrorKind::Index, format!("take: index {index} is out of bounds for an axis with size {extent}")))
}
