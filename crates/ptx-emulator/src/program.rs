//! Decoded kernels: what the parser makes and the interpreter runs.

use crate::types::Type;

pub(crate) const LANES: usize = 32;

/// One register in every lane of a warp.
pub(crate) type Row = [u64; LANES];

/// An index into [`Kernel::registers`].
pub(crate) type RegisterId = usize;

/// A pure function of up to four registers, applied to every lane.
pub(crate) type RowFunction = Box<dyn Fn([&Row; 4]) -> Row + Send + Sync>;

/// Merges two values: the old and the new for an atomic, or two lanes' for a reduction.
pub(crate) type Merge = Box<dyn Fn(u64, u64) -> u64 + Send + Sync>;

/// A parsed PTX module, ready to launch any number of times.
pub struct Module {
    pub(crate) kernels: Vec<Kernel>,
}

#[derive(Default)]
pub(crate) struct Kernel {
    pub name: String,
    /// The module's variables, then the kernel's parameters and its own.
    pub variables: Vec<Variable>,
    pub parameter_bytes: usize,
    pub required_block: Option<[u32; 3]>,
    pub max_threads: Option<u64>,
    pub registers: Vec<Register>,
    pub code: Vec<Instruction>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Space {
    Global,
    Shared,
    Local,
    Const,
    Param,
}

impl Space {
    /// Where the space starts among generic addresses.
    pub fn window(self) -> u64 {
        (self as u64) << 32
    }
}

#[derive(Clone)]
pub(crate) struct Variable {
    pub name: String,
    pub space: Space,
    /// The address within `space`.
    pub address: u64,
    /// Absent for dynamic shared memory.
    pub size: Option<usize>,
    pub contents: Contents,
}

impl Variable {
    /// Variable `i` lies just above `(i + 1) * SPACING`, so an overrun never lands in another.
    pub const SPACING: u64 = 1 << 20;
    pub const MAX_BYTES: u64 = Self::SPACING / 4;
    /// As many as 32-bit addresses have room for.
    pub const MAX_COUNT: usize = 4094;
}

#[derive(Clone)]
pub(crate) enum Contents {
    Undefined,
    /// These bytes, then zeros.
    Bytes(Vec<u8>),
    /// The launch's parameter bytes from this offset.
    Parameter(usize),
}

/// Immediates and special registers get a row too, so that every operand is read in one way.
pub(crate) struct Register {
    pub name: String,
    pub bits: u32,
    pub preset: Option<Preset>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Preset {
    Constant(u64),
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
    DynamicSharedBytes,
}

pub(crate) struct Instruction {
    pub line: u32,
    /// A predicate, and the value for which a lane takes part.
    pub guard: Option<(RegisterId, bool)>,
    pub operation: Operation,
    pub outputs: Vec<RegisterId>,
    /// In written order, with the base register standing for an address.
    pub inputs: Vec<RegisterId>,
}

pub(crate) enum Operation {
    /// One function for each output.
    Compute(Vec<RowFunction>),
    Move,
    Select,
    Branch(usize),
    Exit,
    Trap,
    /// A hint with no effect on results.
    Nothing,
    Load(Transfer),
    Store(Transfer),
    Atomic(Transfer, Update),
    Fence(Scope),
    /// The last input is the number of bytes that are read, or a predicate to read none. The rest are zeros.
    CopyAsync {
        to: Address,
        from: Address,
        bytes: usize,
    },
    CommitCopies,
    /// Completes all but this many of the newest groups.
    WaitForCopies(usize),
    WaitForAllCopies,
    BlockBarrier,
    ActiveMask,
    /// The last input is the mask of member lanes.
    Collective(Collective),
    LoadMatrix {
        address: Address,
        transposed: bool,
    },
    MatrixMultiply {
        left: Type,
        right: Type,
        saturate: bool,
    },
}

pub(crate) enum Update {
    Merge(Merge),
    CompareAndSwap,
}

pub(crate) enum Collective {
    Barrier,
    Shuffle(Shuffle),
    Vote { mode: Vote, negated: bool },
    Reduce(Merge),
}

#[derive(Clone, Copy)]
pub(crate) enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Vote {
    All,
    Any,
    Uniform,
    Ballot,
}

#[derive(Clone, Copy)]
pub(crate) struct Address {
    /// Absent for a generic address.
    pub space: Option<Space>,
    pub base: RegisterId,
    pub offset: u64,
}

pub(crate) struct Transfer {
    pub address: Address,
    pub element: Type,
    pub strength: Strength,
    pub acquire: bool,
    pub release: bool,
}

/// The threads with which an access or fence can synchronise.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Scope {
    Block,
    Device,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Strength {
    #[default]
    Weak,
    /// Atomic, volatile or ordered: it does not race with another such access within the scope.
    Strong(Scope),
    /// Read through a cache that may miss any write of the same launch.
    NonCoherent,
    /// The write of a `cp.async` that has not been waited for.
    InFlight,
}
