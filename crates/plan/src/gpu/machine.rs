//! What the scheduler knows of a GPU.

use lanefold_graph::Result;

use crate::{FusionLimits, Overrides};

/// A GPU, as plain data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// Threads in a warp.
    pub warp_threads: usize,
    /// The number of multiprocessors.
    pub multiprocessors: usize,
    /// The threads that one multiprocessor holds at once.
    pub resident_threads: usize,
    /// The most shared memory that one block may have.
    pub shared_bytes: usize,
}

impl Gpu {
    /// An H100 SXM.
    pub const H100: Self =
        Self { warp_threads: 32, multiprocessors: 132, resident_threads: 2048, shared_bytes: 227 << 10 };

    /// Bytes in a thread's widest access.
    pub const ACCESS_BYTES: usize = 16;
    /// Bytes in a cache line, and in the unit that memory moves.
    pub const LINE_BYTES: usize = 128;
    /// See [`Self::LINE_BYTES`].
    pub const SECTOR_BYTES: usize = 32;
    /// The most threads in a block.
    pub const MAX_THREADS: usize = 1024;
    /// The most blocks in a grid.
    pub const MAX_BLOCKS: usize = i32::MAX as usize;
    /// The 32-bit registers that the threads of a block share.
    pub const BLOCK_REGISTERS: usize = 1 << 16;

    /// How much one kernel may hold: its operands should fit a thread's registers.
    pub const FUSION_LIMITS: FusionLimits =
        FusionLimits { cost: 400, operands: 32, pieces: 27, nested_reductions: false };

    /// The threads that the whole device holds at once.
    pub(super) fn capacity(&self) -> usize {
        self.multiprocessors * self.resident_threads
    }

    /// The registers that each of a block's `threads` can give to data, leaving as many again for its other work.
    pub(super) fn data_registers(threads: usize) -> usize {
        (Self::BLOCK_REGISTERS / threads).min(256) / 2
    }

    /// The forced size of a block, which must be whole warps, and a power of two if it `is_halved`.
    pub(super) fn forced_threads(&self, forced: &Overrides, is_halved: bool) -> Result<Option<usize>> {
        const KEY: &str = "threads_per_block";
        match Overrides::count(KEY, forced.threads_per_block, Self::MAX_THREADS, "threads in a block")? {
            Some(threads) if !threads.is_multiple_of(self.warp_threads) => {
                let why =
                    format!("is {} over a whole number of warps of {}", threads % self.warp_threads, self.warp_threads);
                Err(Overrides::refuse(KEY, threads, why, threads.next_power_of_two().max(self.warp_threads)))
            }
            Some(threads) if is_halved && !threads.is_power_of_two() => {
                let lower = 1 << threads.ilog2();
                let why = format!("is {} over a power of two, which this kernel needs", threads - lower);
                Err(Overrides::refuse(KEY, threads, why, lower))
            }
            threads => Ok(threads),
        }
    }
}
