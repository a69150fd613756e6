//! Runs a plan on real data, with every core confined to its own memory and to the chip's limits.

mod array;
mod core;
#[cfg(test)]
mod faults;

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use lanefold_graph::{Error, ErrorKind, Result};
use lanefold_plan::{Arena, Buffer, BufferId, Buffers, Group};
use lanefold_runtime::{Executor, with_scratch};

use self::array::Array;
use crate::Plan;
use crate::generate::Steps;

/// Compiles compute steps for the machine that the simulator runs on.
pub trait Host: Send + Sync {
    /// The code for `group`, whose `buffers` are inputs and a status.
    fn compile(&self, group: Group, buffers: Buffers) -> Result<Box<dyn Routine>>;
}

/// A compute step as the host's code.
pub trait Routine: Send + Sync {
    /// Runs it on the calling thread.
    ///
    /// # Safety
    /// There must be a pointer for each input, from which every access of the group is valid.
    unsafe fn run(&self, inputs: &[*mut u8]) -> Result<()>;
}

/// A tensor in DRAM.
#[derive(Clone)]
struct Tensor {
    pointer: *mut u8,
    /// The offsets from `pointer` that belong to it.
    span: Range<i64>,
}

/// A plan that is ready to run.
pub struct Simulation {
    /// The plan.
    pub plan: Plan,
    host: Box<dyn Host>,
    arena: Arena,
    /// For each kernel.
    steps: Mutex<Vec<Steps>>,
}

impl Simulation {
    /// A simulation of `plan`, whose compute steps `host` compiles when they are first reached.
    pub fn new(plan: Plan, host: Box<dyn Host>) -> Self {
        let touched: Vec<Vec<BufferId>> = plan.kernels.iter().map(|kernel| kernel.group.buffers().collect()).collect();
        let arena = Arena::new(&plan.buffers, touched.iter().map(Vec::as_slice));
        let steps = Mutex::new(plan.kernels.iter().map(|_| Steps::default()).collect());
        Self { plan, host, arena, steps }
    }

    /// Runs every kernel on the calling thread; `executor` is only asked whether to stop.
    ///
    /// # Safety
    /// There must be a pointer for each of the graph's inputs and outputs, to the element at index zero of memory that
    /// holds its layout and that nothing else uses during the call.
    pub unsafe fn run(&self, inputs: &[*mut u8], outputs: &[*mut u8], executor: &dyn Executor) -> Result<()> {
        let plan = &self.plan;
        let run = |temporaries: *mut u8| {
            let tensor = |(id, buffer): (BufferId, &Buffer)| {
                let (pointer, span) = match *buffer {
                    Buffer::Input(number) => (inputs[number], plan.input_spans[number].clone()),
                    Buffer::Output { number, .. } => (outputs[number], plan.outputs[number].span()),
                    Buffer::Literal(ref bytes) => (bytes.as_ptr().cast_mut(), 0..bytes.len() as i64),
                    Buffer::Temporary(bytes) => (temporaries.wrapping_add(self.arena.offsets[id]), 0..bytes as i64),
                    Buffer::Status => (std::ptr::null_mut(), 0..0),
                };
                Tensor { pointer, span }
            };
            let dram: Vec<Tensor> = plan.buffers.iter().map(tensor).collect();
            let mut steps = self.steps.lock().unwrap_or_else(PoisonError::into_inner);
            for (kernel, steps) in plan.kernels.iter().zip(steps.iter_mut()) {
                let chosen = &kernel.chosen;
                // SAFETY: the caller vouches for the inputs and outputs, and the arena holds the temporaries.
                let mut array =
                    unsafe { Array::new(&plan.chip, &chosen.memory, chosen.grid.cores(), &dram, &*self.host) }?;
                for slice in 0..chosen.slices {
                    if executor.is_cancelled() {
                        return Err(Error::new(ErrorKind::Target, "run: cancelled"));
                    }
                    array.run(&kernel.programs(&plan.chip, slice, steps).collect::<Vec<_>>())?;
                }
            }
            Ok(())
        };
        with_scratch(self.arena.bytes, run).map_err(|_| out_of_memory(self.arena.bytes))?
    }
}

fn out_of_memory(bytes: usize) -> Error {
    Error::new(ErrorKind::Memory, format!("run: cannot allocate {bytes} bytes for the simulator"))
}
