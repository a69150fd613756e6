//! Runs a list of launches on an executor's threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lanefold_graph::{Error, ErrorKind, Graph, Layout, Result};
use lanefold_kernel::{Code, Entry};
use lanefold_plan::{Arena, Buffer, BufferId, Buffers, Schedule};
use lanefold_runtime::{Executor, with_scratch};

use super::CpuTarget;
use crate::Explanation;
use crate::program::{Runnable, check_status};

/// One launch.
pub(super) struct Step {
    entry: Entry,
    /// Keeps `entry` callable.
    _code: Arc<dyn Code>,
    pointers: Vec<BufferId>,
    parameters: Vec<i64>,
    tasks: usize,
    scratch_bytes: usize,
}

impl Step {
    pub fn new(
        code: Arc<dyn Code>,
        pointers: Vec<BufferId>,
        parameters: Vec<i64>,
        tasks: usize,
        scratch_bytes: usize,
    ) -> Self {
        Self { entry: code.entry(), _code: code, pointers, parameters, tasks, scratch_bytes }
    }
}

pub(super) struct CpuProgram {
    target: CpuTarget,
    steps: Vec<Step>,
    buffers: Buffers,
    arena: Arena,
    /// The most pointers that a step takes.
    most_pointers: usize,
    has_status: bool,
    outputs: Vec<Layout>,
    work: usize,
}

/// The most pointers that a call keeps on its stack.
const STACK_POINTERS: usize = 16;

/// The pointers of one launch, which its tasks share.
struct Pointers(*const *mut u8);

// SAFETY: tasks only read the table, and the plan gives each its own part of every buffer that is written.
unsafe impl Sync for Pointers {}

impl Pointers {
    fn table(&self) -> *const *mut u8 {
        self.0
    }
}

fn out_of_memory(bytes: usize) -> Error {
    Error::new(ErrorKind::Memory, format!("run: cannot allocate {bytes} bytes of working memory"))
}

impl CpuProgram {
    pub fn new(target: CpuTarget, steps: Vec<Step>, buffers: Buffers, outputs: Vec<Layout>, work: usize) -> Self {
        let arena = Arena::new(&buffers, steps.iter().map(|step| &step.pointers[..]));
        let most_pointers = steps.iter().map(|step| step.pointers.len()).max().unwrap_or(0);
        let has_status = buffers.values().any(|buffer| *buffer == Buffer::Status);
        Self { target, steps, buffers, arena, most_pointers, has_status, outputs, work }
    }

    /// # Safety
    /// As for [`crate::Program::run`]; `temporaries` must hold the arena, and `table` any step's pointers.
    unsafe fn run_steps(
        &self,
        [inputs, outputs]: [&[*mut u8]; 2],
        temporaries: *mut u8,
        table: *mut *mut u8,
        executor: &dyn Executor,
    ) -> Result<()> {
        let mut status = [0; Buffer::STATUS_WORDS];
        for (number, step) in self.steps.iter().enumerate() {
            if number > 0 && executor.is_cancelled() {
                return Err(Error::new(ErrorKind::Target, "run: cancelled"));
            }
            for (slot, &buffer) in step.pointers.iter().enumerate() {
                let pointer = match &self.buffers[buffer] {
                    &Buffer::Input(input) => inputs[input],
                    &Buffer::Output { number, .. } => outputs[number],
                    Buffer::Literal(bytes) => bytes.as_ptr().cast_mut(),
                    Buffer::Temporary(_) => temporaries.wrapping_add(self.arena.offsets[buffer]),
                    Buffer::Status => status.as_mut_ptr().cast(),
                };
                // SAFETY: the table has room for this step's pointers.
                unsafe { table.add(slot).write(pointer) };
            }
            // SAFETY: the table now holds the buffers that the step was planned for.
            unsafe { step.run(&Pointers(table), executor) }?;
            if self.has_status {
                check_status(&status)?;
            }
        }
        Ok(())
    }
}

impl Step {
    /// # Safety
    /// `pointers` must address buffers of the layouts that the step was planned for.
    unsafe fn run(&self, pointers: &Pointers, executor: &dyn Executor) -> Result<()> {
        let failed = AtomicBool::new(false);
        let task = |task: usize| {
            let table = pointers.table();
            // SAFETY: the kernel stays within those layouts, its parameters and `scratch_bytes` of scratch.
            let call = |scratch| unsafe { (self.entry)(table, self.parameters.as_ptr(), task, scratch) };
            if self.scratch_bytes == 0 {
                call(std::ptr::null_mut());
            } else if with_scratch(self.scratch_bytes, call).is_err() {
                failed.store(true, Ordering::Relaxed);
            }
        };
        if self.tasks == 1 {
            task(0)
        } else {
            executor.run(self.tasks, &task)
        }
        if failed.into_inner() { Err(out_of_memory(self.scratch_bytes)) } else { Ok(()) }
    }
}

impl Runnable for CpuProgram {
    fn outputs(&self) -> &[Layout] {
        &self.outputs
    }

    fn work(&self) -> usize {
        self.work
    }

    unsafe fn run(&self, inputs: &[*mut u8], outputs: &[*mut u8], executor: &dyn Executor) -> Result<()> {
        // SAFETY: the caller vouches for the buffers, and both calls below pass an arena and a table that are large
        // enough.
        let run = |temporaries, table| unsafe { self.run_steps([inputs, outputs], temporaries, table, executor) };
        if self.arena.bytes == 0 && self.most_pointers <= STACK_POINTERS {
            return run(std::ptr::null_mut(), [std::ptr::null_mut(); STACK_POINTERS].as_mut_ptr());
        }
        let bytes = self.arena.bytes.saturating_add(self.most_pointers * size_of::<usize>());
        with_scratch(bytes, |memory| run(memory, memory.wrapping_add(self.arena.bytes).cast()))
            .map_err(|_| out_of_memory(bytes))?
    }

    fn explain(&self, graph: &Graph, schedule: &Schedule) -> Result<Explanation> {
        self.target.explain(graph, schedule)
    }
}
