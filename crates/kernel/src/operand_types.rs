//! Which element types each operation takes.

use crate::Elem::{self, *};
use crate::{Binary, Compare, Convert, Unary};

impl Elem {
    /// Whether this is an integer lane of a vector, which `Index` is not.
    pub const fn is_int(self) -> bool {
        matches!(self, I8 | I16 | I32 | I64)
    }

    /// Whether this is an integer lane or a float.
    pub const fn is_number(self) -> bool {
        self.is_int() || self.is_float()
    }
}

impl Unary {
    /// Every operation on one operand.
    pub const ALL: [Self; 8] = {
        use Unary::*;
        [Neg, Abs, Not, Sqrt, Floor, Ceil, Trunc, RoundEven]
    };

    /// Whether it is defined on `elem`.
    pub fn takes(self, elem: Elem) -> bool {
        match self {
            Self::Neg | Self::Abs => !elem.is_mask(),
            Self::Not => !elem.is_float(),
            Self::Sqrt | Self::Floor | Self::Ceil | Self::Trunc | Self::RoundEven => elem.is_float(),
        }
    }
}

impl Binary {
    /// Every operation on two operands.
    pub const ALL: [Self; 15] = {
        use Binary::*;
        [Add, Sub, Mul, Div, Min, Max, MinUnsigned, MaxUnsigned, And, Or, Xor, Shl, Shr, ShrUnsigned, Scale]
    };

    /// Whether it is defined on `elem`.
    pub fn takes(self, elem: Elem) -> bool {
        use Binary::*;
        match self {
            Add | Sub | Mul | Min | Max => !elem.is_mask(),
            Div => elem.is_float() || elem == Index,
            MinUnsigned | MaxUnsigned | Shl | Shr | ShrUnsigned => elem.is_int() || elem == Index,
            And | Or | Xor => true,
            Scale => elem.is_float(),
        }
    }
}

impl Compare {
    /// Every comparison.
    pub const ALL: [Self; 7] = {
        use Compare::*;
        [Eq, Ne, Lt, Le, LtUnsigned, LeUnsigned, Unordered]
    };

    /// Whether it is defined on `elem`.
    pub fn takes(self, elem: Elem) -> bool {
        match self {
            Self::Eq | Self::Ne | Self::Lt | Self::Le => !elem.is_mask(),
            Self::LtUnsigned | Self::LeUnsigned => elem.is_int() || elem == Index,
            Self::Unordered => elem.is_float(),
        }
    }
}

impl Convert {
    /// Every conversion.
    pub const ALL: [Self; 11] = {
        use Convert::*;
        [
            Bitcast,
            SignExtend,
            ZeroExtend,
            Truncate,
            Float,
            IntToFloat,
            FloatToInt,
            FromF16,
            ToF16,
            Self::Mask,
            FromIndex,
        ]
    };

    /// Whether it turns `from` into `to`.
    pub fn takes(self, from: Elem, to: Elem) -> bool {
        match self {
            Self::Bitcast => from.is_number() && to.is_number(),
            Self::SignExtend | Self::ZeroExtend => from.is_int() && to.is_int() && from.bits() < to.bits(),
            Self::Truncate => from.is_int() && to.is_int() && from.bits() > to.bits(),
            Self::Float => matches!((from, to), (F32, F64) | (F64, F32)),
            Self::IntToFloat => matches!((from, to), (I32 | I64, F32 | F64)),
            Self::FloatToInt => matches!((from, to), (F32 | F64, I32 | I64)),
            Self::FromF16 => (from, to) == (I16, F32),
            Self::ToF16 => (from, to) == (F32, I16),
            Self::Mask => from.is_mask() && to.is_mask(),
            Self::FromIndex => from == Index && to.is_int(),
        }
    }
}
