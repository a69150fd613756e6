//! The machines that programs can be compiled for.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use lanefold_graph::{Error, ErrorKind, Graph, Result};
use lanefold_plan::Schedule;

use crate::cpu::CpuTarget;
use crate::cuda::CudaTarget;
use crate::program::Runnable;
use crate::tiles::Chip;

/// What a program is compiled for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// `cpu`: the best of the next three that runs here.
    #[default]
    Cpu,
    /// `cpu:avx512`.
    Avx512,
    /// `cpu:avx2`.
    Avx2,
    /// `cpu:portable`: 128-bit vectors, on any processor.
    Portable,
    /// `cuda`: an NVIDIA GPU from sm_80 on. It is the one whose context is current, or else the first.
    Cuda,
    /// `cuda:emulated`: the same PTX, planned for an H100, run on the CPU with race and bounds checks.
    CudaEmulated,
    /// `npu1`, `npu4`, `wormhole`, `blackhole` or the path of a `.toml` description: a simulator of that tile array.
    TileArray(Arc<Chip>),
}

/// One family of machines: all that the rest of the crate knows of a target.
pub(crate) trait Backend {
    /// The machine's limits, by name.
    fn limits(&self) -> Vec<(&'static str, usize)>;

    /// Plans `graph` and makes its code.
    fn compile(&self, graph: &Graph, schedule: &Schedule) -> Result<Box<dyn Runnable>>;
}

impl Target {
    const NATIVE: [Self; 6] = [Self::Cpu, Self::Avx512, Self::Avx2, Self::Portable, Self::Cuda, Self::CudaEmulated];

    /// Every built-in target, whether or not it runs here.
    pub fn all() -> Vec<Self> {
        Self::NATIVE.into_iter().chain(Chip::built_in().iter().cloned().map(Self::TileArray)).collect()
    }

    /// The name that users write.
    pub fn name(&self) -> &str {
        match self {
            Self::Cpu => "cpu",
            Self::Avx512 => "cpu:avx512",
            Self::Avx2 => "cpu:avx2",
            Self::Portable => "cpu:portable",
            Self::Cuda => "cuda",
            Self::CudaEmulated => "cuda:emulated",
            Self::TileArray(chip) => &chip.name,
        }
    }

    /// The machine's limits by name, or why the target does not run here.
    pub fn limits(&self) -> Result<Vec<(&'static str, usize)>> {
        Ok(self.backend()?.limits())
    }

    pub(crate) fn backend(&self) -> Result<Box<dyn Backend>> {
        Ok(match self {
            Self::Cuda => Box::new(CudaTarget::current()?),
            Self::CudaEmulated => Box::new(CudaTarget::EMULATED),
            Self::TileArray(chip) => Box::new(chip.clone()),
            _ => Box::new(CpuTarget::new(self)?),
        })
    }
}

/// The targets that run here.
pub fn targets() -> Vec<Target> {
    Target::all().into_iter().filter(|target| target.backend().is_ok()).collect()
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if name.ends_with(".toml") {
            return Ok(Self::TileArray(Arc::new(Chip::read(name.as_ref())?)));
        }
        // The chips' descriptions are parsed only for a name that may be one of theirs.
        let native = Self::NATIVE.into_iter().find(|target| target.name() == name);
        native.or_else(|| Self::all().into_iter().find(|target| target.name() == name)).ok_or_else(|| {
            let known: Vec<String> = Self::all().iter().map(Self::to_string).collect();
            Error::new(
                ErrorKind::Target,
                format!("target: {name:?} is not one of {}, or a .toml file", known.join(", ")),
            )
        })
    }
}
