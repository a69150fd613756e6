//! Runs a program on a real device.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use lanefold_cuda::driver::{Device, Function, Memory, Module, Stream};
use lanefold_cuda::ptx::{ACCESS_BYTES, Pointer};
use lanefold_graph::{Error, ErrorKind, Result};
use lanefold_plan::{Buffer, BufferId};
use smallvec::SmallVec;

use super::host::{status_words, zeros};
use super::program::{CACHED_MODULES, CudaProgram, Step, Variants, pointer_kind};
use crate::Program;
use crate::cache::Cache;
use crate::program::check_status;

/// By device and text.
static MODULES: Cache<(usize, String), Arc<Module>> = Cache::new(CACHED_MODULES);

/// A program's constants, by device and buffer.
pub(super) type Literals = Variants<(usize, BufferId), Arc<Memory>>;

/// One input of [`Program::launch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// The device address of the element at index zero.
    Address(u64),
    /// The bits of the only element, which go with the launch itself.
    Scalar(u64),
}

/// Reports an index that a launch on `device` has found out of range since the last report.
fn check_mail(device: &Device) -> Result<()> {
    device.take_mail().map_or(Ok(()), |status| check_status(&status))
}

/// Waits for all that has been launched on `stream`, and reports a failed kernel or an index out of range.
pub fn synchronize(stream: Stream) -> Result<()> {
    stream.synchronize()?;
    check_mail(stream.device())
}

impl Program {
    /// Starts the program, which is for `cuda`, on `stream`, with the device address of each output. It neither waits
    /// nor copies, and may be captured in a CUDA graph, which must not outlive the program.
    ///
    /// An index out of range reads element zero, and is reported by the first later launch or [`synchronize`] that can
    /// know of it.
    ///
    /// # Safety
    /// As for [`Program::run`], of memory on the stream's device, until the stream has finished the work.
    pub unsafe fn launch(&self, inputs: &[Input], outputs: &[u64], stream: Stream) -> Result<()> {
        let wrong_target = || format!("launch: the program is for {}, not cuda", self.options().target);
        let program = self.as_cuda().filter(|it| it.target.device.is_some());
        let program = program.ok_or_else(|| Error::new(ErrorKind::Target, wrong_target()))?;
        self.check_counts("launch", (inputs.len(), outputs.len()))?;
        check_mail(stream.device())?;
        let argument = |id: BufferId| match program.buffers[id] {
            Buffer::Input(at) => match inputs[at] {
                Input::Scalar(_) if program.is_written[id] || program.layouts[0][at].elements() != 1 => {
                    Err(Error::new(ErrorKind::Value, format!("launch: input {at} must be on the device")))
                }
                input => Ok(input),
            },
            Buffer::Output { number, .. } => Ok(Input::Address(outputs[number])),
            _ => Ok(Input::Address(stream.device().mailbox())),
        };
        // SAFETY: the caller vouches for the tensors, and the mailbox is larger than the status.
        unsafe { program.launch_steps(stream, argument) }
    }
}

impl CudaProgram {
    pub(super) fn function(&self, step: &Step, device: &'static Device, pointers: &[Pointer]) -> Result<Arc<Function>> {
        let make = || {
            let key = (device.ordinal(), self.source(step, pointers)?);
            let module = MODULES.get_or_make(key, |key| Module::load(device, &key.1).map(Arc::new))?;
            let function = module.function(self.entry_name(step), step.grid.shared_bytes as usize)?;
            Ok(((device.ordinal(), pointers.into()), Arc::new(function)))
        };
        step.functions.get_or_make(|known| known.0 == device.ordinal() && known.1 == pointers, make)
    }

    /// # Safety
    /// `argument` must give valid memory for each input, output and status buffer.
    unsafe fn launch_steps(&self, stream: Stream, argument: impl Fn(BufferId) -> Result<Input>) -> Result<()> {
        let device = stream.device();
        let workspace = (self.arena.bytes > 0).then(|| stream.workspace(self.arena.bytes)).transpose()?;
        for step in &self.steps {
            let (mut kinds, mut parameters) = (SmallVec::<[Pointer; 16]>::new(), SmallVec::<[u64; 16]>::new());
            for &id in &step.pointers {
                let input = match &self.buffers[id] {
                    Buffer::Temporary(_) => {
                        Input::Address(workspace.as_ref().map_or(0, |it| it.address) + self.arena.offsets[id] as u64)
                    }
                    Buffer::Literal(bytes) => {
                        let key = (device.ordinal(), id);
                        let upload = || Ok((key, Arc::new(Memory::holding(device, 0, bytes)?)));
                        Input::Address(self.literals.get_or_make(|known| *known == key, upload)?.address())
                    }
                    _ => argument(id)?,
                };
                let (kind, parameter) = match input {
                    Input::Address(address) => (pointer_kind(&self.buffers[id], address), address),
                    Input::Scalar(bits) => (Pointer::Inline, bits),
                };
                kinds.push(kind);
                parameters.push(parameter);
            }
            parameters.extend_from_slice(&step.bounds);
            let function = self.function(step, device, &kinds)?;
            // SAFETY: the function was printed for these kinds of pointers, and stays within their layouts.
            unsafe { stream.launch(&function, step.grid, &mut parameters) }?;
        }
        Ok(())
    }

    /// Copies the caller's `tensors` to `device`, runs, and copies back what was written.
    ///
    /// # Safety
    /// As for [`Program::run`].
    pub(super) unsafe fn run_on_copies(&self, device: &'static Device, tensors: [&[*mut u8]; 2]) -> Result<()> {
        let (mut copies, mut addresses) = (Vec::new(), SecondaryMap::<BufferId, u64>::new());
        for (id, buffer) in self.buffers.iter() {
            let tensor = self.host_tensor(buffer, tensors);
            let (start, origin) = tensor.map_or((0, 0), |it| it.placement(0, ACCESS_BYTES.into()));
            let memory = match tensor {
                // SAFETY: nothing else writes an input during the run.
                Some(input) if input.is_input => Memory::holding(device, start, unsafe { input.span() })?,
                Some(output) => Memory::new(device, start + output.bytes())?,
                None if *buffer == Buffer::Status => Memory::holding(device, 0, &[0; 8 * Buffer::STATUS_WORDS])?,
                None => continue,
            };
            addresses[id] = memory.address() + origin as u64;
            copies.push((id, tensor, start, memory));
        }
        // SAFETY: each copy holds its whole span, and is freed only after the kernels have finished.
        unsafe { self.launch_steps(device.stream(), |id| Ok(Input::Address(addresses[id]))) }?;
        device.stream().synchronize()?;
        for (_, tensor, start, memory) in copies.iter().filter(|copy| copy.1.is_none() || self.is_written[copy.0]) {
            let mut bytes = zeros(tensor.map_or(8 * Buffer::STATUS_WORDS, |it| it.bytes()))?;
            memory.read(*start, &mut bytes)?;
            match tensor {
                // SAFETY: the caller lets the run write this tensor.
                Some(tensor) => unsafe { tensor.copy_from(&bytes) },
                None => check_status(&status_words(&bytes))?,
            }
        }
        Ok(())
    }
}
