//! What the scheduler knows of a processor.

use crate::FusionLimits;

/// A processor, as plain data.
///
/// The cores and the sizes of caches may steer what is kept, blocked or streamed, but never the order of a sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    /// Bits in a vector register.
    pub vector_bits: usize,
    /// The number of vector registers.
    pub vector_registers: usize,
    /// The cores that this process may use, however many threads it is asked to run.
    pub cores: usize,
    /// Bytes in each core's first-level data cache.
    pub l1_bytes: usize,
    /// Bytes in each core's second-level cache.
    pub l2_bytes: usize,
    /// Bytes in the last-level cache, which cores share.
    pub l3_bytes: usize,
    /// Whether one instruction sums products of bf16 pairs.
    pub dot_bf16: bool,
    /// Whether one instruction sums products of four bytes.
    pub dot_u8_i8: bool,
    /// Whether one instruction sums products of 16-bit integer pairs.
    pub dot_i16: bool,
}

impl Cpu {
    /// Bytes in a cache line.
    pub const LINE_BYTES: usize = 64;

    /// How much one kernel may hold: its loop should stay in the instruction cache, and its streams within what the
    /// hardware prefetches.
    pub const FUSION_LIMITS: FusionLimits =
        FusionLimits { cost: 400, operands: 32, pieces: 27, nested_reductions: true };
}
