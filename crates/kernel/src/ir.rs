//! Instructions and the kernel that holds them.

use cranelift_entity::PrimaryMap;

use crate::{Gpu, Type};

/// An instruction, and the value that it defines.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);
cranelift_entity::entity_impl!(Value, "v");

/// Instructions in the order that they run.
pub type Block = Vec<Value>;

/// The work of one task. Equal kernels share machine code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// Every instruction. Those that no block lists are constants, arguments, bound by a loop or branch, or dead.
    pub insts: PrimaryMap<Value, Inst>,
    /// The outermost block.
    pub body: Block,
}

/// An operation and the type of its result.
#[allow(missing_docs)]
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inst {
    pub op: Op,
    pub ty: Type,
}

/// An operation. Operands have the result's type unless a variant says otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// These bits in every lane; a mask is 0 or 1. It is in no block: a back end makes it where it suits.
    Const(u64),
    /// The bits of each lane. Like `Const`, it is in no block.
    Lanes(Box<[u64]>),
    /// An `Index` that the launch supplies. It is in no block, and may be read again at any point.
    Argument(Argument),
    /// A counter, carried value or result that a `Loop` or `If` defines.
    Bound,

    /// An operation on each lane.
    Unary(Unary, Value),
    /// An operation on each pair of lanes.
    Binary(Binary, Value, Value),
    /// `a * b + c`, rounded once.
    Fma(Value, Value, Value),
    /// The mask of the operands' width. Not for masks or `Index`.
    Compare(Compare, Value, Value),
    /// `(mask, if_true, if_false)`, with a mask of the result's width. Not for masks or `Index`.
    Select(Value, Value, Value),
    /// A change of element type.
    Convert(Convert, Value),
    /// Lane 0 of the operand, which may have any number of lanes, in every lane. Not for masks.
    Splat(Value),
    /// Lanes picked from the two operands laid end to end. The result has as many lanes as the pattern, and
    /// [`ANY_LANE`] leaves one undefined. Not for masks.
    Shuffle(Value, Value, Box<[u8]>),
    /// `(accumulator, a, b)`: each 32-bit lane gains the products of the elements packed in that `I32` lane of `a`
    /// and `b`.
    Dot(Dot, Value, Value, Value),
    /// One lane as an `Index`: an integer extended by its sign.
    Extract(Value, u8),
    /// An `Index` that is not zero exactly when some lane of the mask is set. A branch on that is taken to be rare.
    Any(Value),

    /// Reads this many leading lanes from any alignment, and touches no other byte. The rest are zero.
    Load(Address, u8),
    /// Reads each lane from the address plus that lane of the second operand, a signed `I32` or `I64` byte offset.
    Gather(Address, Value),
    /// Writes the leading lanes of a value to any alignment, and touches no other byte.
    Store(Store),
    /// Asks for a cache line. The address need not be valid.
    Prefetch(Address, CacheLevel),

    /// A counted loop.
    Loop(Box<Loop>),
    /// A branch.
    If(Box<If>),
    /// An operation that only a GPU has.
    Gpu(Box<Gpu>),
}

/// In a shuffle's pattern, a lane whose value does not matter.
pub const ANY_LANE: u8 = u8::MAX;

/// What a launch supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    /// The address of this buffer.
    Pointer(u32),
    /// This size, stride or offset.
    Parameter(u32),
    /// The number of the task.
    Task,
    /// The address of the task's scratch memory.
    Scratch,
}

/// Operations on one operand.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// Floats and integers.
    Neg,
    /// Floats and signed integers.
    Abs,
    /// Integers and masks.
    Not,
    // Floats.
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    RoundEven,
}

/// Operations on two operands. `Index` has all those of signed integers.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Floats, and `Index`, where it is unsigned and the divisor is never zero.
    Div,
    /// Signed, or for floats `if a < b { a } else { b }`, so that a NaN on either side gives `b`.
    Min,
    /// Signed, or for floats `if a > b { a } else { b }`.
    Max,
    MinUnsigned,
    MaxUnsigned,
    /// The bitwise operations take every type, floats and masks too.
    And,
    Or,
    Xor,
    /// Shifts take a count below the lane's width.
    Shl,
    Shr,
    ShrUnsigned,
    /// `a * 2^b` for floats with an integral `b`, rounded once.
    Scale,
}

/// Comparisons. With a NaN, only `Ne` and `Unordered` hold.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
    LtUnsigned,
    LeUnsigned,
    Unordered,
}

/// Changes of element type. All but `Bitcast` and `FromIndex` keep the number of lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Convert {
    /// The same bits as another vector type of the same total size. Not for masks.
    Bitcast,
    /// To a wider integer, by the sign.
    SignExtend,
    /// To a wider integer, with zeros.
    ZeroExtend,
    /// To a narrower integer, dropping the high bits.
    Truncate,
    /// Between `F32` and `F64`, to nearest even.
    Float,
    /// From a signed `I32` or `I64` to either float, to nearest even.
    IntToFloat,
    /// From either float to a signed `I32` or `I64`, towards zero. A lane out of range is undefined, and never traps.
    FloatToInt,
    /// From the bits of an f16 in `I16` to `F32`.
    FromF16,
    /// From `F32` to the bits of an f16 in `I16`, to nearest even.
    ToF16,
    /// To a mask of another width.
    Mask,
    /// The low bits of an `Index` in every lane of an integer vector.
    FromIndex,
}

/// The packed elements of [`Op::Dot`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dot {
    /// Two bf16 into `F32`; subnormals may be flushed.
    BF16,
    /// Four unsigned by four signed bytes into `I32`, wrapping.
    U8I8,
    /// Two signed 16-bit integers into `I32`, wrapping.
    I16,
}

/// The memory that an address points into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// Tensors.
    Global,
    /// The scratch memory of a task: cache on a CPU, shared memory on a GPU.
    Scratch,
}

/// `base + index * scale + offset`, in bytes.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub space: Space,
    pub base: Value,
    /// An `Index`, and a scale of 1, 2, 4 or 8.
    pub index: Option<(Value, u8)>,
    pub offset: i32,
}

impl Address {
    /// The address `base` itself.
    pub fn new(space: Space, base: Value) -> Self {
        Self { space, base, index: None, offset: 0 }
    }

    /// This address, `bytes` further on.
    pub fn plus(self, bytes: i32) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

/// The operands of [`Op::Store`].
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    pub address: Address,
    pub value: Value,
    /// How many leading lanes are written.
    pub lanes: u8,
    /// A hint to bypass the cache, which promises a whole vector aligned to its size. Other threads see the bytes once
    /// the kernel has returned.
    pub streaming: bool,
}

/// How near to the core a prefetch brings its line.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CacheLevel {
    L1,
    L2,
}

/// `for counter in (start..end).step_by(step)`, which may run no times.
#[allow(missing_docs)]
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    pub start: Value,
    pub end: Value,
    /// Positive.
    pub step: Value,
    pub counter: Value,
    pub carried: Vec<Carried>,
    pub body: Block,
}

/// A value that one trip of a loop hands to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Carried {
    /// Its value before the first trip.
    pub initial: Value,
    /// Its name inside the body.
    pub current: Value,
    /// Its value after a trip.
    pub next: Value,
    /// Its name after the loop.
    pub result: Value,
}

/// A two-way branch on a comparison of two `Index` values.
#[allow(missing_docs)]
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct If {
    pub condition: Condition,
    pub then: Block,
    pub otherwise: Block,
    pub merged: Vec<Merged>,
}

/// A comparison of two `Index` values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Condition(pub Compare, pub Value, pub Value);

/// A value that depends on which side of a branch ran.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Merged {
    pub then: Value,
    pub otherwise: Value,
    pub result: Value,
}

impl Op {
    /// Whether the value is available everywhere, and so listed in no block.
    pub fn is_floating(&self) -> bool {
        matches!(self, Op::Const(_) | Op::Lanes(_) | Op::Argument(_))
    }

    /// Calls `visit` on each value that the operation reads, leaving out what only its inner blocks read or yield.
    pub fn for_each_operand(&self, mut visit: impl FnMut(Value)) {
        let mut address = |address: &Address, more: Option<Value>| {
            [Some(address.base), address.index.map(|index| index.0), more].into_iter().flatten().for_each(&mut visit)
        };
        match self {
            Op::Const(_) | Op::Lanes(_) | Op::Argument(_) | Op::Bound => {}
            Op::Load(at, _) | Op::Prefetch(at, _) => address(at, None),
            Op::Gather(at, offsets) => address(at, Some(*offsets)),
            Op::Store(store) => address(&store.address, Some(store.value)),
            &(Op::Unary(_, a) | Op::Convert(_, a) | Op::Splat(a) | Op::Extract(a, _) | Op::Any(a)) => visit(a),
            &(Op::Binary(_, a, b) | Op::Compare(_, a, b) | Op::Shuffle(a, b, _)) => [a, b].into_iter().for_each(visit),
            &(Op::Fma(a, b, c) | Op::Select(a, b, c) | Op::Dot(_, a, b, c)) => [a, b, c].into_iter().for_each(visit),
            Op::Loop(it) => {
                [it.start, it.end, it.step].into_iter().chain(it.carried.iter().map(|c| c.initial)).for_each(visit)
            }
            Op::If(it) => [it.condition.1, it.condition.2].into_iter().for_each(visit),
            Op::Gpu(it) => {
                let (addresses, values) = it.operands();
                addresses.iter().for_each(|at| address(at, None));
                values.iter().copied().for_each(visit)
            }
        }
    }
}
