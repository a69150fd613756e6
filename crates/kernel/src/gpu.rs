//! The operations that only a GPU has.

use crate::{Address, Binary, Builder, Elem, Op, Space, Type, Value};

/// An operation of a GPU. [`crate::Argument::Task`] numbers its blocks, and scratch is a block's shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Gpu {
    /// The `Index` of this thread in its block.
    Thread,
    /// Waits for the whole block, and makes each thread's writes visible to the others.
    Barrier,
    /// The operand of the thread in this warp whose number differs by these bits. The whole warp must take part.
    Butterfly(Value, u8),
    /// From `F32` to the bits of a bf16 in `I16`, to nearest even.
    ToBF16(Value),
    /// From the bits of a bf16 in `I16` to `F32`.
    FromBF16(Value),
    /// The `Binary::Min` or `Binary::Max` of two `F32`, but NaN if either is.
    Extreme(Binary, [Value; 2]),
    /// Starts a copy of `bytes`, 4, 8 or 16, from a tensor to scratch.
    Copy {
        /// The destination.
        to: Address,
        /// The source.
        from: Address,
        /// How much.
        bytes: u8,
        /// A mask of one lane. Where it is clear nothing is read, and zeros are written.
        present: Value,
    },
    /// Makes one group of the copies that this thread has started since the last.
    CommitCopies,
    /// Waits until at most this many of the thread's latest groups are unfinished.
    AwaitCopies(u8),
    /// The warp reads four 8x8 matrices of 16-bit elements from scratch, each thread giving the address of one row.
    /// Each `I32` lane of the result is the thread's pair of elements from one matrix.
    LoadMatrices {
        /// This thread's row.
        row: Address,
        /// Whether the pairs lie along columns.
        transposed: bool,
    },
    /// `[sums, left, right]`, the thread's fragments of a product that the warp makes: 16 rows by 8 columns, over 32
    /// bytes of each factor. They have 4, 4 and 2 lanes, and the factors are `I32`.
    Mma([MmaFactor; 2], [Value; 3]),
}

/// The elements of one factor of [`Gpu::Mma`].
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MmaFactor {
    F16,
    BF16,
    S8,
    U8,
}

impl MmaFactor {
    /// The type of sums of products of such elements.
    pub fn sum(self) -> Elem {
        if matches!(self, Self::F16 | Self::BF16) { Elem::F32 } else { Elem::I32 }
    }
}

impl Gpu {
    /// Whether it is run for its effect, and gives no value.
    pub fn is_effect(&self) -> bool {
        matches!(self, Self::Barrier | Self::Copy { .. } | Self::CommitCopies | Self::AwaitCopies(_))
    }

    /// The addresses and the other values that it reads.
    pub(crate) fn operands(&self) -> (Vec<Address>, &[Value]) {
        match self {
            Self::Thread | Self::Barrier | Self::CommitCopies | Self::AwaitCopies(_) => (Vec::new(), &[]),
            Self::Butterfly(value, _) | Self::ToBF16(value) | Self::FromBF16(value) => {
                (Vec::new(), std::slice::from_ref(value))
            }
            Self::Extreme(_, values) => (Vec::new(), values),
            Self::Copy { to, from, present, .. } => (vec![*to, *from], std::slice::from_ref(present)),
            Self::LoadMatrices { row, .. } => (vec![*row], &[]),
            Self::Mma(_, fragments) => (Vec::new(), fragments),
        }
    }

    /// Its name in the text form.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::Thread => "thread".into(),
            Self::Barrier => "barrier".into(),
            Self::Butterfly(_, bits) => format!("butterfly({bits})"),
            Self::ToBF16(_) => "to_bf16".into(),
            Self::FromBF16(_) => "from_bf16".into(),
            Self::Extreme(op, _) => format!("{op:?}_or_nan").to_lowercase(),
            Self::Copy { bytes, .. } => format!("copy({bytes})"),
            Self::CommitCopies => "commit_copies".into(),
            Self::AwaitCopies(pending) => format!("await_copies({pending})"),
            Self::LoadMatrices { transposed: false, .. } => "load_matrices".into(),
            Self::LoadMatrices { transposed: true, .. } => "load_matrices_transposed".into(),
            Self::Mma([left, right], _) => format!("mma_{left:?}_{right:?}").to_lowercase(),
        }
    }

    /// Whether it gives `result` from operands of the types that `ty` tells.
    pub(crate) fn has_right_types(&self, result: Type, ty: impl Fn(Value) -> Type) -> bool {
        let words = |lanes| Type::new(Elem::I32, lanes);
        match *self {
            Self::Thread | Self::Barrier | Self::CommitCopies | Self::AwaitCopies(_) => result == Type::INDEX,
            Self::Butterfly(value, bits) => ty(value) == result && result.elem != Elem::Index && bits < 32,
            Self::ToBF16(value) => ty(value).elem == Elem::F32 && result == ty(value).with(Elem::I16),
            Self::FromBF16(value) => ty(value).elem == Elem::I16 && result == ty(value).with(Elem::F32),
            Self::Extreme(op, values) => {
                matches!(op, Binary::Min | Binary::Max) && result.elem == Elem::F32 && values.map(ty) == [result; 2]
            }
            Self::Copy { to, from, bytes, present } => {
                (to.space, from.space) == (Space::Scratch, Space::Global)
                    && matches!(bytes, 4 | 8 | 16)
                    && matches!(ty(present), Type { elem: Elem::Mask(_), lanes: 1 })
            }
            Self::LoadMatrices { row, .. } => row.space == Space::Scratch && result == words(4),
            Self::Mma([left, right], fragments) => {
                (left == right || [left.sum(), right.sum()] == [Elem::I32; 2])
                    && result == Type::new(left.sum(), 4)
                    && fragments.map(ty) == [result, words(4), words(2)]
            }
        }
    }
}

impl Builder {
    /// Adds an operation of a GPU.
    pub fn gpu(&mut self, op: Gpu) -> Value {
        let ty = match op {
            Gpu::Butterfly(value, _) | Gpu::Mma(_, [value, ..]) | Gpu::Extreme(_, [value, _]) => self.ty(value),
            Gpu::FromBF16(value) => self.ty(value).with(Elem::F32),
            Gpu::ToBF16(value) => self.ty(value).with(Elem::I16),
            Gpu::LoadMatrices { .. } => Type::new(Elem::I32, 4),
            _ => Type::INDEX,
        };
        match op {
            Gpu::Thread | Gpu::ToBF16(_) | Gpu::FromBF16(_) | Gpu::Extreme(..) => self.pure(Op::Gpu(Box::new(op)), ty),
            _ => self.pinned(Op::Gpu(Box::new(op)), ty),
        }
    }
}
