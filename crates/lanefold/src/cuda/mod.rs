//! The CUDA targets, and what it takes to keep data on a GPU.
//!
//! [`crate::Program::run`] takes host memory on every target, and on `cuda` copies it over and back.
//! [`crate::Program::launch`] takes device memory and does not wait.

mod emulated;
mod host;
mod launch;
pub(crate) mod limits;
mod program;

use lanefold_cuda::driver::Properties;
pub use lanefold_cuda::driver::{Device, Event, Memory, Stream, compile_time as driver_compile_time};
use lanefold_cuda::ptx;
use lanefold_graph::{Graph, Result};
use lanefold_plan::gpu::{self, Gpu};
use lanefold_plan::{Buffers, Fused, Group, Schedule, fuse};
pub use lanefold_ptx_emulator::{Counters, Traffic};

pub use self::emulated::count_traffic;
pub use self::launch::{Input, synchronize};
pub use self::limits::time;
pub(crate) use self::program::CudaProgram;
use self::program::Step;
use crate::program::Runnable;
use crate::target::Backend;
use crate::{Explanation, KernelReport, Target};

/// A real GPU, or the emulator.
#[derive(Clone, Copy)]
pub(crate) struct CudaTarget {
    /// Absent for the emulator.
    device: Option<Properties>,
    gpu: Gpu,
}

impl CudaTarget {
    pub const EMULATED: Self = Self { device: None, gpu: Gpu::H100 };

    /// The device whose context is current, or else the first.
    pub fn current() -> Result<Self> {
        let device @ Properties { warp_threads, multiprocessors, resident_threads, shared_bytes, .. } =
            Properties::current()?;
        Ok(Self { device: Some(device), gpu: Gpu { warp_threads, multiprocessors, resident_threads, shared_bytes } })
    }

    fn schedule(self, groups: Vec<Group>, schedule: &Schedule, buffers: &mut Buffers) -> Result<Vec<gpu::Kernel>> {
        schedule.apply(
            groups,
            |group, forced| gpu::schedule(group, &self.gpu, forced, buffers),
            |kernel| &kernel.choices,
        )
    }

    /// The launches of the kernel of this `number`.
    fn steps(self, number: usize, kernel: &gpu::Kernel) -> impl Iterator<Item = Step> {
        kernel.launches.iter().enumerate().map(move |(at, launch)| {
            let lowered = lanefold_lower::gpu::lower(&kernel.group, launch, self.gpu.warp_threads, ptx::FEATURES);
            Step::new(format!("kernel{number}_{at}"), lowered, launch)
        })
    }

    fn explain(self, graph: &Graph, schedule: &Schedule) -> Result<Explanation> {
        let Fused { groups, mut buffers, .. } = fuse(graph, Gpu::FUSION_LIMITS);
        let mut kernels: Vec<KernelReport> = groups.iter().map(KernelReport::new).collect();
        let scheduled = self.schedule(groups, schedule, &mut buffers)?;
        // Laid end to end, the kernels' code is one module.
        kernels.iter_mut().take(1).for_each(|first| first.code = ptx::HEADER.into());
        for (number, (report, kernel)) in kernels.iter_mut().zip(scheduled).enumerate() {
            for (launch, step) in kernel.launches.iter().zip(self.steps(number, &kernel)) {
                report.steps.extend(launch.to_string().lines().map(String::from));
                report.ir += &step.kernel.to_string();
                report.code += &step.listing(&buffers)?;
            }
            report.choices = kernel.choices;
        }
        let target = if self.device.is_some() { Target::Cuda } else { Target::CudaEmulated };
        Ok(Explanation { target: target.to_string(), kernels })
    }
}

impl Backend for CudaTarget {
    fn limits(&self) -> Vec<(&'static str, usize)> {
        let Gpu { warp_threads, multiprocessors, resident_threads, shared_bytes } = self.gpu;
        let mut limits = vec![
            ("vector_bits", 8 * Gpu::ACCESS_BYTES),
            ("warp_threads", warp_threads),
            ("multiprocessors", multiprocessors),
            ("resident_threads", resident_threads),
            ("threads_per_block", Gpu::MAX_THREADS),
            ("shared_bytes", shared_bytes),
        ];
        limits.extend(
            self.device.iter().flat_map(|it| [("compute_capability", it.capability), ("l2_bytes", it.l2_bytes)]),
        );
        limits
    }

    fn compile(&self, graph: &Graph, schedule: &Schedule) -> Result<Box<dyn Runnable>> {
        let Fused { groups, mut buffers, outputs } = fuse(graph, Gpu::FUSION_LIMITS);
        let work = groups.iter().map(Group::work).fold(0, usize::saturating_add);
        let kernels = self.schedule(groups, schedule, &mut buffers)?;
        let steps = kernels.iter().enumerate().flat_map(|(number, kernel)| self.steps(number, kernel)).collect();
        Ok(Box::new(CudaProgram::new(*self, steps, buffers, [graph.inputs.clone(), outputs], work)))
    }
}
