//! Runs a program's PTX in the emulator.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use lanefold_cuda::driver::Grid;
use lanefold_cuda::ptx::{ACCESS_BYTES, Pointer};
use lanefold_graph::{Error, ErrorKind, Result};
use lanefold_plan::{Buffer, BufferId};
use lanefold_ptx_emulator::{Allocation, Counters, Launch, LaunchError, Module};
use lanefold_runtime::{Executor, Serial};

use super::host::{HostTensor, status_words, zeros};
use super::program::{CACHED_MODULES, CudaProgram, Step, pointer_kind};
use crate::cache::Cache;
use crate::check::{Order, Tensor, evaluate, run_guarded};
use crate::program::check_status;
use crate::{Program, check};

static MODULES: Cache<String, Arc<Module>> = Cache::new(CACHED_MODULES);
/// Each launch runs its blocks and warps in another order.
static SEED: AtomicU64 = AtomicU64::new(0);

/// What one buffer is to the emulator.
struct Image<'a> {
    /// Borrowed if it is only read.
    bytes: Cow<'a, [u8]>,
    has_values: bool,
    /// Where the pointer to it points.
    origin: usize,
    /// The tensor that it must be copied back to, and where that starts.
    home: Option<(HostTensor<'a>, usize)>,
}

/// What each launch of `program`, which is for `cuda:emulated`, does on `inputs`. A wrong result is an error.
pub fn count_traffic(program: &Program, inputs: &[Tensor]) -> Result<Vec<Counters>> {
    let emulated = program.as_cuda().filter(|it| it.target.device.is_none());
    let wrong_target = || format!("count_traffic: the program is for {}, not cuda:emulated", program.options().target);
    let emulated = emulated.ok_or_else(|| Error::new(ErrorKind::Target, wrong_target()))?;
    let (expected, mut counters) = (evaluate(program.graph(), inputs, Order::Blocked)?, Vec::new());
    let run = |inputs: &mut [check::Buffer], outputs: &mut [check::Buffer]| {
        let [inputs, outputs] =
            [inputs, outputs].map(|it| it.iter_mut().map(check::Buffer::address).collect::<Vec<_>>());
        // SAFETY: each buffer is a separate allocation that holds the layout which the program was built for.
        unsafe { emulated.emulate([&inputs, &outputs], &Serial) }.map(|counted| counters = counted)
    };
    run_guarded(&expected, program.outputs(), run)?.verdict.into_result("")?;
    Ok(counters)
}

impl CudaProgram {
    pub(super) fn emulated_module(&self, step: &Step, pointers: &[Pointer]) -> Result<Arc<Module>> {
        let parse = |text: &String| {
            Module::parse(text).map(Arc::new).map_err(|error| Error::new(ErrorKind::Value, error.to_string()))
        };
        let make = || Ok((pointers.into(), MODULES.get_or_make(self.source(step, pointers)?, parse)?));
        step.emulated.get_or_make(|known| known == pointers, make)
    }

    /// # Safety
    /// As for [`Program::run`].
    unsafe fn image<'a>(&'a self, buffer: BufferId, tensors: [&[*mut u8]; 2]) -> Result<Image<'a>> {
        let own = |bytes, has_values| Ok(Image { bytes, has_values, origin: 0, home: None });
        let Some(tensor) = self.host_tensor(&self.buffers[buffer], tensors) else {
            return match &self.buffers[buffer] {
                Buffer::Literal(bytes) => own(bytes[..].into(), true),
                &Buffer::Temporary(bytes) => own(zeros(bytes)?.into(), false),
                _ => own(zeros(8 * Buffer::STATUS_WORDS)?.into(), true),
            };
        };
        // The copy is as badly aligned as the tensor, as it would be on a device.
        let misalignment = if self.edited.is_some() { 0 } else { tensor.address.addr() % usize::from(ACCESS_BYTES) };
        let ((start, origin), is_written) =
            (tensor.placement(misalignment, ACCESS_BYTES.into()), self.is_written[buffer]);
        // SAFETY: nothing else writes an input during the run.
        let values = if tensor.is_input { unsafe { tensor.span() } } else { &[] };
        let mut bytes = Cow::Borrowed(values);
        if is_written || start > 0 {
            bytes = zeros(start + tensor.bytes())?.into();
            bytes.to_mut()[start..][..values.len()].copy_from_slice(values);
        }
        Ok(Image { bytes, has_values: tensor.is_input, origin, home: is_written.then_some((tensor, start)) })
    }

    /// # Safety
    /// As for [`Program::run`].
    pub(super) unsafe fn emulate(&self, tensors: [&[*mut u8]; 2], executor: &dyn Executor) -> Result<Vec<Counters>> {
        // SAFETY: the caller vouches for the tensors.
        let mut images =
            self.buffers.keys().map(|it| unsafe { self.image(it, tensors) }).collect::<Result<Vec<_>>>()?;
        let addresses: Vec<u64> =
            images.iter().enumerate().map(|(at, it)| Allocation::address(at) + it.origin as u64).collect();
        let mut allocations: Vec<Allocation> = (images.iter_mut())
            .map(|image| match (&mut image.bytes, image.has_values) {
                (Cow::Borrowed(bytes), _) => Allocation::read_only(bytes),
                (Cow::Owned(bytes), true) => Allocation::writable(bytes),
                (Cow::Owned(bytes), false) => Allocation::uninitialised(bytes),
            })
            .collect();
        let launch = |step: &Step| match executor.is_cancelled() {
            true => Err(Error::new(ErrorKind::Target, "run: cancelled")),
            false => self.emulate_step(step, &addresses, &mut allocations),
        };
        let counters = self.steps.iter().map(launch).collect::<Result<_>>()?;
        for (image, buffer) in images.iter().zip(self.buffers.values()) {
            match image.home {
                // SAFETY: the caller lets the run write this tensor.
                Some((tensor, start)) => unsafe { tensor.copy_from(&image.bytes[start..]) },
                None if *buffer == Buffer::Status => check_status(&status_words(&image.bytes))?,
                None => {}
            }
        }
        Ok(counters)
    }

    fn emulate_step(&self, step: &Step, addresses: &[u64], allocations: &mut [Allocation<'_>]) -> Result<Counters> {
        let address = |buffer: &BufferId| addresses[buffer.as_u32() as usize];
        let kinds: Vec<Pointer> =
            step.pointers.iter().map(|it| pointer_kind(&self.buffers[*it], address(it))).collect();
        let words = step.pointers.iter().map(address).chain(step.bounds.iter().copied());
        let parameters: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
        let Grid { blocks, threads, shared_bytes } = step.grid;
        let launch = Launch {
            grid: [blocks, 1, 1],
            block: [threads, 1, 1],
            dynamic_shared_bytes: shared_bytes,
            parameters: &parameters,
            seed: SEED.fetch_add(1, Ordering::Relaxed),
            instruction_limit: u32::MAX,
        };
        self.emulated_module(step, &kinds)?.launch(self.entry_name(step), &launch, allocations).map_err(|error| {
            // A kernel that breaks a rule is wrong, whatever it has written.
            let kind = if matches!(error, LaunchError::Fault(_)) { ErrorKind::Mismatch } else { ErrorKind::Target };
            Error::new(kind, format!("{error}, in {}", step.name))
        })
    }
}
