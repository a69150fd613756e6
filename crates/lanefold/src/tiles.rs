//! The tile-array targets: a plan for a chip, simulated with this processor's code for the arithmetic.

use std::sync::Arc;

use lanefold_graph::{Error, ErrorKind, Graph, Layout, Result};
use lanefold_plan::{Buffers, Fused, Group, Schedule};
use lanefold_runtime::{Executor, Serial};
pub use lanefold_tiles::{BufferReport, Chip, Estimate, Report, Share};
use lanefold_tiles::{Host, Routine, Simulation};

use crate::cpu::CpuTarget;
use crate::program::Runnable;
use crate::target::Backend;
use crate::{Explanation, KernelReport, Target};

/// What simulating even a small kernel costs, in the unit of [`crate::Program::work`].
const KERNEL_WORK: usize = 1 << 20;

impl Backend for Arc<Chip> {
    fn limits(&self) -> Vec<(&'static str, usize)> {
        Chip::limits(self)
    }

    fn compile(&self, graph: &Graph, schedule: &Schedule) -> Result<Box<dyn Runnable>> {
        let plan = lanefold_tiles::plan(graph, self, schedule)?;
        Ok(Box::new(Simulation::new(plan, Box::new(CpuTarget::new(&Target::Cpu)?))))
    }
}

/// A compute step as a program for this processor.
struct CpuRoutine(Box<dyn Runnable>);

impl Host for CpuTarget {
    fn compile(&self, group: Group, buffers: Buffers) -> Result<Box<dyn Routine>> {
        let fused = Fused { groups: vec![group], buffers, outputs: Vec::new() };
        Ok(Box::new(CpuRoutine(self.compile_fused(fused, &Schedule::default())?)))
    }
}

impl Routine for CpuRoutine {
    unsafe fn run(&self, inputs: &[*mut u8]) -> Result<()> {
        // SAFETY: the group addresses only inputs, and the caller vouches for those.
        unsafe { self.0.run(inputs, &[], &Serial) }
    }
}

impl Runnable for Simulation {
    fn outputs(&self) -> &[Layout] {
        &self.plan.outputs
    }

    fn work(&self) -> usize {
        self.plan.kernels.iter().map(|kernel| kernel.group.work().max(KERNEL_WORK)).fold(0, usize::saturating_add)
    }

    unsafe fn run(&self, inputs: &[*mut u8], outputs: &[*mut u8], executor: &dyn Executor) -> Result<()> {
        // SAFETY: the caller's promises are the ones that the simulator needs.
        unsafe { Simulation::run(self, inputs, outputs, executor) }
    }

    fn explain(&self, _: &Graph, _: &Schedule) -> Result<Explanation> {
        let chip = &self.plan.chip;
        let kernels = self.plan.kernels.iter().map(|kernel| {
            let (report, [code, ir]) = (Report::new(kernel, chip), kernel.listing(chip));
            let (choices, steps) = (kernel.choices.clone(), report.lines());
            KernelReport { choices, steps, code, ir, tile_array: Some(report), ..KernelReport::new(&kernel.group) }
        });
        Ok(Explanation { target: chip.name.clone(), kernels: kernels.collect() })
    }
}

impl Explanation {
    /// The report of each kernel, which `stage` needs.
    fn tile_arrays(&self, stage: &str) -> Result<Vec<&Report>> {
        let refusal =
            || format!("explain: {stage} needs a tile array as the target, such as wormhole, not {}", self.target);
        let reports = self.kernels.iter().map(|kernel| kernel.tile_array.as_ref());
        reports.collect::<Option<_>>().ok_or_else(|| Error::new(ErrorKind::Target, refusal()))
    }

    /// For a tile array, the time model's estimate for all kernels.
    pub fn estimate(&self) -> Result<Estimate> {
        Ok(self.tile_arrays("an estimate")?.iter().map(|report| report.estimate).sum())
    }

    /// For a tile array, a picture of each kernel's cores, shards, halos and memory map.
    pub fn svg(&self) -> Result<String> {
        Ok(lanefold_tiles::svg(&self.target, &self.tile_arrays("svg")?))
    }

    /// For a tile array, each kernel's sharding and slice count as Python for `ttnn`.
    pub fn ttnn(&self) -> Result<String> {
        Ok(lanefold_tiles::ttnn(&self.tile_arrays("ttnn")?))
    }
}
