//! A list of launches, each of which is printed and loaded for the pointers that it meets.

use std::fmt::Write;
use std::sync::{Arc, PoisonError, RwLock};

use cranelift_entity::SecondaryMap;
use lanefold_cuda::driver::{Device, Function, Grid};
use lanefold_cuda::ptx::{self, Pointer, Signature};
use lanefold_graph::{Error, ErrorKind, Graph, Layout, Result};
use lanefold_kernel::Kernel;
use lanefold_lower::Lowered;
use lanefold_plan::gpu::Launch;
use lanefold_plan::{Arena, Buffer, BufferId, Buffers, Schedule};
use lanefold_runtime::Executor;

use super::CudaTarget;
use super::launch::Literals;
use crate::Explanation;
use crate::program::Runnable;

/// The entry of each module that is printed for running. One name for all lets equal kernels share their code.
const ENTRY: &str = "lanefold";
/// The most modules that are kept for programs to share, on devices and again in the emulator.
pub(super) const CACHED_MODULES: usize = 1024;
/// Copying or emulating makes any run this long, in the units of [`crate::Program::work`].
const LEAST_WORK: usize = 1 << 24;

/// What has been made so far for each of a few keys.
pub(super) struct Variants<K, V>(RwLock<Vec<(K, V)>>);

impl<K, V> Default for Variants<K, V> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<K, V: Clone> Variants<K, V> {
    /// The value of the key that `matches`, which `make` provides with that key if there is none.
    pub fn get_or_make(&self, matches: impl Fn(&K) -> bool, make: impl FnOnce() -> Result<(K, V)>) -> Result<V> {
        if let Some(known) = self.0.read().unwrap_or_else(PoisonError::into_inner).iter().find(|it| matches(&it.0)) {
            return Ok(known.1.clone());
        }
        let (key, value) = make()?;
        self.0.write().unwrap_or_else(PoisonError::into_inner).push((key, value.clone()));
        Ok(value)
    }
}

/// One launch.
pub(super) struct Step {
    /// Its entry in the program's listing.
    pub name: String,
    pub kernel: Kernel,
    pub pointers: Vec<BufferId>,
    /// The parameters that follow the pointers.
    pub bounds: Vec<u64>,
    written: Vec<BufferId>,
    pub grid: Grid,
    /// Its code for each device and kinds of pointers.
    pub functions: Variants<(usize, Vec<Pointer>), Arc<Function>>,
    /// The same for the emulator.
    pub emulated: Variants<Vec<Pointer>, Arc<lanefold_ptx_emulator::Module>>,
}

/// The kind of pointer that `address` is, to `buffer`.
pub(super) fn pointer_kind(buffer: &Buffer, address: u64) -> Pointer {
    match buffer {
        Buffer::Status => Pointer::Contended,
        _ => Pointer::Aligned(1 << (address | u64::from(ptx::ACCESS_BYTES)).trailing_zeros()),
    }
}

impl Step {
    pub fn new(name: String, Lowered { kernel, pointers, parameters }: Lowered, launch: &Launch) -> Self {
        let [blocks, threads, shared_bytes] = [launch.blocks, launch.threads, launch.shared_bytes].map(|it| it as u32);
        let grid = Grid { blocks, threads, shared_bytes };
        let written = launch.stores.iter().filter_map(|store| store.access.buffer()).collect();
        let (bounds, (functions, emulated)) = (bytemuck::cast_vec(parameters), Default::default());
        Self { name, kernel, pointers, bounds, written, grid, functions, emulated }
    }

    fn entry(&self, name: &str, pointers: Vec<Pointer>) -> Result<String> {
        let Grid { blocks, threads, .. } = self.grid;
        let signature = Signature { blocks, threads, pointers, bounds: self.bounds.len() };
        ptx::entry(name, &self.kernel, &signature).map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))
    }

    fn aligned(&self, buffers: &Buffers) -> Vec<Pointer> {
        self.pointers.iter().map(|&buffer| pointer_kind(&buffers[buffer], 0)).collect()
    }

    /// Its entry for aligned pointers, under a note of how it is launched.
    pub fn listing(&self, buffers: &Buffers) -> Result<String> {
        let Grid { blocks, threads, shared_bytes } = self.grid;
        let mut text = format!("\n// {blocks} blocks of {threads} threads, with {shared_bytes} bytes of scratch");
        for (number, &buffer) in self.pointers.iter().enumerate() {
            _ = match &buffers[buffer] {
                Buffer::Input(input) => write!(text, "\n// pointer{number}: input {input}"),
                Buffer::Output { number: output, .. } => write!(text, "\n// pointer{number}: output {output}"),
                Buffer::Literal(_) => write!(text, "\n// pointer{number}: constant {buffer}"),
                Buffer::Temporary(_) => write!(text, "\n// pointer{number}: temporary {buffer}"),
                Buffer::Status => write!(text, "\n// pointer{number}: where an index out of range is reported"),
            };
        }
        self.bounds.iter().enumerate().for_each(|(number, bound)| _ = write!(text, "\n// bound{number}: {bound}"));
        Ok(text + &self.entry(&self.name, self.aligned(buffers))?)
    }
}

pub(crate) struct CudaProgram {
    pub(super) target: CudaTarget,
    pub(super) steps: Vec<Step>,
    pub(super) buffers: Buffers,
    pub(super) is_written: SecondaryMap<BufferId, bool>,
    pub(super) arena: Arena,
    /// Those of the inputs and of the outputs.
    pub(super) layouts: [Vec<Layout>; 2],
    pub(super) literals: Literals,
    /// A module that takes the place of every step's own.
    pub(super) edited: Option<String>,
    work: usize,
}

impl CudaProgram {
    pub(super) fn new(
        target: CudaTarget,
        steps: Vec<Step>,
        buffers: Buffers,
        layouts: [Vec<Layout>; 2],
        work: usize,
    ) -> Self {
        let arena = Arena::new(&buffers, steps.iter().map(|step| &step.pointers[..]));
        let mut is_written = SecondaryMap::new();
        steps.iter().flat_map(|step| &step.written).for_each(|&buffer| is_written[buffer] = true);
        Self { target, steps, buffers, is_written, arena, layouts, literals: Literals::default(), edited: None, work }
    }

    /// The module that runs `step` on these kinds of `pointers`.
    pub(super) fn source(&self, step: &Step, pointers: &[Pointer]) -> Result<String> {
        match &self.edited {
            None => Ok(ptx::HEADER.to_owned() + &step.entry(ENTRY, pointers.into())?),
            Some(edited) if pointers == step.aligned(&self.buffers) => Ok(edited.clone()),
            Some(_) => {
                let text =
                    format!("run: edited PTX needs each tensor on the device, at a multiple of {}", ptx::ACCESS_BYTES);
                Err(Error::new(ErrorKind::Value, text))
            }
        }
    }

    /// The name of the entry for `step` in the module that runs it.
    pub(super) fn entry_name<'a>(&self, step: &'a Step) -> &'a str {
        if self.edited.is_some() { &step.name } else { ENTRY }
    }
}

impl Runnable for CudaProgram {
    fn outputs(&self) -> &[Layout] {
        &self.layouts[1]
    }

    fn work(&self) -> usize {
        self.work.max(LEAST_WORK)
    }

    unsafe fn run(&self, inputs: &[*mut u8], outputs: &[*mut u8], executor: &dyn Executor) -> Result<()> {
        // SAFETY: the caller's promises are the ones that both need.
        unsafe {
            match self.target.device {
                Some(device) => self.run_on_copies(Device::get(device.ordinal)?, [inputs, outputs]),
                None => self.emulate([inputs, outputs], executor).map(drop),
            }
        }
    }

    fn explain(&self, graph: &Graph, schedule: &Schedule) -> Result<Explanation> {
        let mut explanation = self.target.explain(graph, schedule)?;
        if let Some(edited) = &self.edited {
            let mut code = edited.clone();
            explanation.kernels.iter_mut().for_each(|kernel| kernel.code = std::mem::take(&mut code));
        }
        Ok(explanation)
    }

    fn replace_source(&mut self, source: &str) -> Result<()> {
        self.edited = Some(source.into());
        // Loading it now reports a mistake in the text before anything runs.
        self.steps.iter().try_for_each(|step| match self.target.device {
            Some(device) => self.function(step, Device::get(device.ordinal)?, &step.aligned(&self.buffers)).map(drop),
            None => self.emulated_module(step, &step.aligned(&self.buffers)).map(drop),
        })
    }

    fn as_cuda(&self) -> Option<&CudaProgram> {
        Some(self)
    }
}
