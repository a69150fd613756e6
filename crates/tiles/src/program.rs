//! The program of one core: transfers, and compute steps over its own buffers.

use std::fmt::{self, Display, Formatter};
use std::sync::{Arc, OnceLock};

use lanefold_graph::{Affine, Scalar};
use lanefold_plan::{Access, Buffer, BufferId, Buffers, Group};
use smallvec::SmallVec;

use crate::Routine;
use crate::boxes::Extents;
use crate::memory::Local;
use crate::pattern::Pattern;

/// Bytes of one of the core's buffers.
#[derive(Clone, Debug)]
pub struct Span {
    pub buffer: Local,
    pub pattern: Pattern,
}

/// A transfer between a tensor in DRAM and a buffer.
#[derive(Clone, Debug)]
pub struct Transfer {
    pub tensor: BufferId,
    pub dram: Pattern,
    pub local: Span,
    pub channel: usize,
    /// Whether the DMA cannot address these elements, so that the host packs them into one run, or unpacks them.
    pub is_packed: bool,
}

/// One step of a core's program.
#[derive(Clone)]
pub enum Instruction {
    Fetch(Transfer),
    Put(Transfer),
    /// Reads an element of this many `bytes` for each 64-bit offset into `tensor` that `addresses` holds.
    Gather {
        tensor: BufferId,
        addresses: Span,
        to: Span,
        bytes: usize,
    },
    /// Waits until the other core receives.
    Send {
        core: usize,
        from: Span,
    },
    /// Waits until the other core sends.
    Receive {
        core: usize,
        to: Span,
    },
    Copy {
        from: Span,
        to: Span,
    },
    Fill {
        to: Span,
        value: Scalar,
    },
    Compute {
        step: Arc<Step>,
        /// The buffer and offset of each of the step's operands.
        operands: SmallVec<[(Local, i64); 4]>,
        /// The value of each of the step's indices at the start of the tile.
        origins: SmallVec<[i64; 2]>,
    },
    /// Gives up what a buffer holds, so that it counts as unwritten.
    Release(Local),
}

/// Arithmetic on one shape of tile, as a group with no cut, gather or window.
///
/// Its input 0 is the origins of its indices, as 64-bit words, and its other inputs are the operands.
pub struct Step {
    pub name: &'static str,
    pub group: Group,
    pub buffers: Buffers,
    /// The bytes that it reads, each with its operand's number.
    pub reads: Vec<(usize, Pattern)>,
    /// The same for what it writes.
    pub writes: Vec<(usize, Pattern)>,
    /// The host's code for it, once it has run.
    pub routine: OnceLock<Box<dyn Routine>>,
}

impl Step {
    pub fn new(name: &'static str, group: Group, buffers: Buffers) -> Self {
        let extents: Extents = group.axes.iter().map(|axis| axis.extent).collect();
        let touched = |access: &Access| {
            let Buffer::Input(input) = buffers[access.buffer()?] else { return None };
            let address: &Affine = &access.address;
            let [pattern, _] = Pattern::pair([address, address], &extents, access.dtype.bytes());
            Some((input.checked_sub(1)?, pattern.at(address.offset).footprint()))
        };
        let reads = group.loads().filter_map(touched).collect();
        let writes = group.stores.iter().filter_map(|store| touched(&store.access)).collect();
        Self { name, group, buffers, reads, writes, routine: OnceLock::new() }
    }
}

impl Display for Span {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.buffer, self.pattern)
    }
}

impl Display for Transfer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{} on channel {}, ", self.tensor, self.dram, self.channel)?;
        if self.is_packed {
            f.write_str("packed by the host")
        } else {
            write!(f, "descriptors: {}", self.dram.descriptors())
        }
    }
}

impl Display for Instruction {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fetch(transfer) => write!(f, "fetch {} from {transfer}", transfer.local),
            Self::Put(transfer) => write!(f, "put {} into {transfer}", transfer.local),
            Self::Gather { tensor, addresses, to, .. } => write!(f, "gather {to} from {tensor} at {addresses}"),
            Self::Send { core, from } => write!(f, "send {from} to core {core}"),
            Self::Receive { core, to } => write!(f, "receive {to} from core {core}"),
            Self::Copy { from, to } => write!(f, "copy {from} to {to}"),
            Self::Fill { to, value } => write!(f, "fill {to} with {}", value.to_f64()),
            Self::Compute { step, operands, .. } => {
                let extents: Vec<usize> = step.group.axes.iter().map(|axis| axis.extent).collect();
                let operands: Vec<String> = operands.iter().map(|(buffer, at)| format!("{buffer}[{at}]")).collect();
                write!(f, "{} {extents:?} on {}", step.name, operands.join(", "))
            }
            Self::Release(buffer) => write!(f, "release {buffer}"),
        }
    }
}
