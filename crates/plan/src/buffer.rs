//! The memory that kernels read and write.

use std::sync::Arc;

use cranelift_entity::PrimaryMap;
use lanefold_graph::{Affine, DType};

/// A buffer's place in its plan.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(u32);
cranelift_entity::entity_impl!(BufferId, "b");

/// Every buffer of a plan.
pub type Buffers = PrimaryMap<BufferId, Buffer>;

/// Buffers that Lanefold allocates start at a multiple of this many bytes.
pub const BUFFER_ALIGNMENT: usize = 64;

/// Memory that outlives a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Buffer {
    /// The caller's input of this number.
    Input(usize),
    /// The caller's buffer for an output.
    Output {
        /// Its number.
        number: usize,
        /// Whether it starts at a multiple of [`BUFFER_ALIGNMENT`].
        aligned: bool,
    },
    /// Constant data.
    Literal(Arc<Vec<u8>>),
    /// This many bytes that pass from one launch to another.
    Temporary(usize),
    /// Where a kernel reports an index out of range, in 64-bit words that start as zeros: one more than the axis's
    /// extent, then the lanes of a vector in which the bad indices are kept and the others are zero.
    Status,
}

impl Buffer {
    /// Words in [`Buffer::Status`].
    pub const STATUS_WORDS: usize = 17;

    /// Whether the buffer starts at a multiple of [`BUFFER_ALIGNMENT`].
    pub fn is_aligned(&self) -> bool {
        matches!(self, Self::Output { aligned: true, .. } | Self::Temporary(_))
    }
}

/// Where an [`Access`] points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    /// A buffer, addressed by positions in the whole domain.
    Global(BufferId),
    /// The task's scratch, addressed by positions within the tile.
    Scratch,
}

/// One element for each position of the loop axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// The memory.
    pub memory: Memory,
    /// The type as stored.
    pub dtype: DType,
    /// In bytes, over the loop axes.
    pub address: Affine,
}

impl Access {
    /// The bytes between neighbours along `axis`.
    pub fn stride(&self, axis: usize) -> i64 {
        self.address.coefficient(axis)
    }

    /// The axis along which elements are adjacent.
    pub fn contiguous_axis(&self) -> Option<usize> {
        self.address.terms().iter().rfind(|term| term.1 == self.dtype.bytes() as i64).map(|term| term.0)
    }

    /// The same elements, `bytes` further on.
    pub fn moved(&self, bytes: i64) -> Self {
        let mut moved = self.clone();
        moved.address.offset += bytes;
        moved
    }

    /// The buffer, unless this is scratch.
    pub fn buffer(&self) -> Option<BufferId> {
        match self.memory {
            Memory::Global(buffer) => Some(buffer),
            Memory::Scratch => None,
        }
    }
}
