//! The CPU targets: the whole pipeline, in order.

mod machine;
mod run;

use lanefold_graph::{Graph, Result};
use lanefold_plan::{Buffers, Cpu, Fused, Group, Schedule, cpu, fuse};

pub(crate) use self::machine::CpuTarget;
pub use self::machine::warm_up;
use self::run::{CpuProgram, Step};
use crate::program::Runnable;
use crate::target::Backend;
use crate::{Explanation, KernelReport};

impl Backend for CpuTarget {
    fn limits(&self) -> Vec<(&'static str, usize)> {
        let cpu = self.description();
        vec![
            ("vector_bits", cpu.vector_bits),
            ("vector_registers", cpu.vector_registers),
            ("l1_bytes", cpu.l1_bytes),
            ("l2_bytes", cpu.l2_bytes),
            ("l3_bytes", cpu.l3_bytes),
            ("threads", lanefold_runtime::pool().threads()),
        ]
    }

    fn compile(&self, graph: &Graph, schedule: &Schedule) -> Result<Box<dyn Runnable>> {
        self.compile_fused(fuse(graph, Cpu::FUSION_LIMITS), schedule)
    }
}

impl CpuTarget {
    /// Schedules the groups of `fused`, and makes their code.
    pub(crate) fn compile_fused(self, fused: Fused, schedule: &Schedule) -> Result<Box<dyn Runnable>> {
        let Fused { groups, mut buffers, outputs } = fused;
        let work = groups.iter().map(Group::work).fold(0, usize::saturating_add);
        let mut steps = Vec::new();
        for kernel in self.schedule(groups, schedule, &mut buffers)? {
            for launch in &kernel.launches {
                let (lowered, tasks) = lanefold_lower::cpu::lower(&kernel.group, launch, self.features());
                let code = self.code(lowered.kernel)?;
                steps.push(Step::new(code, lowered.pointers, lowered.parameters, tasks, launch.scratch_bytes));
            }
        }
        Ok(Box::new(CpuProgram::new(self, steps, buffers, outputs, work)))
    }

    fn schedule(self, groups: Vec<Group>, schedule: &Schedule, buffers: &mut Buffers) -> Result<Vec<cpu::Kernel>> {
        let machine = self.description();
        schedule.apply(
            groups,
            |group, forced| cpu::schedule(group, &machine, forced, buffers),
            |kernel| &kernel.choices,
        )
    }

    fn explain(self, graph: &Graph, schedule: &Schedule) -> Result<Explanation> {
        let Fused { groups, mut buffers, .. } = fuse(graph, Cpu::FUSION_LIMITS);
        let mut kernels: Vec<KernelReport> = groups.iter().map(KernelReport::new).collect();
        for (report, kernel) in kernels.iter_mut().zip(self.schedule(groups, schedule, &mut buffers)?) {
            for launch in &kernel.launches {
                let (lowered, tasks) = lanefold_lower::cpu::lower(&kernel.group, launch, self.features());
                report
                    .steps
                    .push(format!("launch: {tasks} tasks, each with {} bytes of scratch", launch.scratch_bytes));
                report.steps.extend(launch.triangle.map(|[rows, columns]| {
                    format!("  only the triangle i{rows} >= i{columns}, which is mirrored as it is stored")
                }));
                report.steps.extend(launch.stages.iter().map(|stage| format!("  {stage}")));
                report.ir += &lowered.kernel.to_string();
                report.code += &self.code(lowered.kernel)?.assembly();
            }
            report.choices = kernel.choices;
        }
        Ok(Explanation { target: self.target().to_string(), kernels })
    }
}
