//! Describing a launch, checking it against the kernel, and what it returns.

use crate::program::{Kernel, Module, Space};
use crate::{LaunchError, run};

// An H100's limits, for one block or thread.
const MAX_SHARED_BYTES: usize = 227 * 1024;
const MAX_LOCAL_BYTES: usize = 512 * 1024;
const MAX_THREADS: u64 = 1024;
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
/// The emulator's own limit: it keeps a shuffled list of the blocks.
const MAX_BLOCKS: u64 = 1 << 26;

/// How to run a kernel. The default is one thread with no parameters.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    /// Blocks along x, y and z.
    pub grid: [u32; 3],
    /// Threads of a block along x, y and z.
    pub block: [u32; 3],
    /// The size of the `.extern .shared` array.
    pub dynamic_shared_bytes: u32,
    /// The parameters in order, little-endian, each padded up to its alignment. See [`Allocation::address`].
    pub parameters: &'a [u8],
    /// Chooses the order of blocks and the interleaving of warps. The same seed gives the same run.
    pub seed: u64,
    /// Warp instructions after which the launch is taken to hang.
    pub instruction_limit: u32,
}

impl Default for Launch<'_> {
    fn default() -> Self {
        Self {
            grid: [1; 3],
            block: [1; 3],
            dynamic_shared_bytes: 0,
            parameters: &[],
            seed: 0,
            instruction_limit: 1 << 30,
        }
    }
}

/// Host memory that a kernel sees as global memory. It remembers, from launch to launch, which bytes have a value.
pub struct Allocation<'a> {
    pub(crate) bytes: Bytes<'a>,
    /// Absent where every byte began with a value.
    pub(crate) written: Option<Vec<bool>>,
}

pub(crate) enum Bytes<'a> {
    ReadOnly(&'a [u8]),
    Writable(&'a mut [u8]),
}

impl<'a> Allocation<'a> {
    pub(crate) const SPACING: u64 = 1 << 40;

    /// The device address of the allocation at `index` in a launch's list. It is aligned for any access.
    pub const fn address(index: usize) -> u64 {
        (index as u64 + 1) * Self::SPACING
    }

    /// Memory that may only be read. It needs no race checks, so it is the fastest kind.
    pub fn read_only(bytes: &'a [u8]) -> Self {
        Self { bytes: Bytes::ReadOnly(bytes), written: None }
    }

    /// Memory that may be read and written.
    pub fn writable(bytes: &'a mut [u8]) -> Self {
        Self { bytes: Bytes::Writable(bytes), written: None }
    }

    /// Memory in which each byte must be written before it is read.
    pub fn uninitialised(bytes: &'a mut [u8]) -> Self {
        Self { written: Some(vec![false; bytes.len()]), bytes: Bytes::Writable(bytes) }
    }

    /// The offset of the first byte that still has no value.
    pub fn first_uninitialised(&self) -> Option<usize> {
        self.written.as_ref()?.iter().position(|&written| !written)
    }
}

/// What a launch did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Instructions issued, each counted once for its warp.
    pub instructions: u64,
    /// Reads of global memory, `cp.async` included.
    pub loads: Traffic,
    /// Writes to global memory, atomics included.
    pub stores: Traffic,
}

/// Global memory traffic with no cache: each request moves every sector that its lanes touch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Warp instructions that touched global memory.
    pub requests: u64,
    /// The distinct sectors of each request, summed.
    pub sectors: u64,
    /// The distinct bytes of each request, summed.
    pub bytes_used: u64,
}

impl Traffic {
    /// The size and alignment of a sector.
    pub const SECTOR_BYTES: u64 = 32;

    /// The share of the bytes moved that were asked for; 1 where nothing moved.
    pub fn efficiency(&self) -> f64 {
        if self.sectors == 0 { 1.0 } else { self.bytes_used as f64 / (self.sectors * Self::SECTOR_BYTES) as f64 }
    }
}

impl Module {
    /// The names of the module's entries, in written order.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.kernels.iter().map(|kernel| kernel.name.as_str())
    }

    /// Runs the entry called `name` to its end or to its first fault.
    pub fn launch(&self, name: &str, launch: &Launch, allocations: &mut [Allocation]) -> Result<Counters, LaunchError> {
        let kernel = self.kernels.iter().find(|kernel| kernel.name == name).ok_or_else(|| {
            let names: Vec<_> = self.kernel_names().collect();
            LaunchError::Invalid(format!("there is no kernel `{name}` among {names:?}"))
        })?;
        check(kernel, launch).map_err(|message| LaunchError::Invalid(format!("`{name}` {message}")))?;
        Ok(run::run(kernel, launch, allocations)?)
    }
}

pub(crate) fn volume(extents: [u32; 3]) -> u64 {
    extents.iter().fold(1, |volume, &extent| volume.saturating_mul(extent.into()))
}

fn check(kernel: &Kernel, launch: &Launch) -> Result<(), String> {
    let max_threads = kernel.max_threads.unwrap_or(MAX_THREADS).min(MAX_THREADS);
    let shapes = [("grid", launch.grid, MAX_GRID, MAX_BLOCKS), ("block", launch.block, MAX_BLOCK, max_threads)];
    for (what, extents, limits, total) in shapes {
        if !(1..=total).contains(&volume(extents)) || extents.iter().zip(limits).any(|(&extent, limit)| extent > limit)
        {
            return Err(format!("needs a {what} within {limits:?} and of 1 to {total} in all, not {extents:?}"));
        }
    }
    if let Some(required) = kernel.required_block.filter(|&required| required != launch.block) {
        return Err(format!("needs a block of {required:?}, not {:?}", launch.block));
    }
    if launch.parameters.len() != kernel.parameter_bytes {
        return Err(format!("takes {} bytes of parameters, not {}", kernel.parameter_bytes, launch.parameters.len()));
    }
    let memories = [
        ("shared", Space::Shared, launch.dynamic_shared_bytes as usize, MAX_SHARED_BYTES),
        ("local", Space::Local, 0, MAX_LOCAL_BYTES),
    ];
    for (what, space, dynamic, limit) in memories {
        let declared = kernel.variables.iter().filter(|variable| variable.space == space);
        let bytes = dynamic + declared.filter_map(|variable| variable.size).sum::<usize>();
        if bytes > limit {
            return Err(format!("may have {limit} bytes of {what} memory, not {bytes}"));
        }
    }
    Ok(())
}
