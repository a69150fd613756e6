//! The operations on single elements, and one table of facts about them.

use crate::DType;

/// An operation on single elements. Operands have equal types unless a variant says otherwise.
///
/// Meanings are NumPy's. Integers wrap, and division by zero gives 0.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScalarOp {
    /// Converts to the node's type, rounding to it even if that is a 16-bit float.
    Cast,
    /// Changes between a 16-bit float and `f32` without rounding: the `f32` that holds the value stays as it is.
    Relabel,
    /// Reads the stored bits as the node's type, which has the same size.
    Bitcast,
    /// `(condition: bool, if_true, if_false)`.
    Select,

    // Any number type.
    Neg,
    Abs,
    Sign,
    Add,
    Sub,
    Mul,
    /// True division of floats; for integers it rounds towards zero.
    Div,
    FloorDiv,
    /// The remainder with the divisor's sign.
    Rem,
    /// The remainder with the dividend's sign.
    Fmod,
    /// An integer to a negative power gives 0, unless the base is 1 or -1.
    Pow,

    // Any type. `Max` and `Min` propagate NaN; comparisons give `bool`.
    Max,
    Min,
    Eq,
    Ne,
    Lt,
    Le,

    // Integers, and `bool` but for the shifts. A shift by the width or more, or by a negative count, shifts all out.
    Not,
    And,
    Or,
    Xor,
    Shl,
    Shr,

    // Floats.
    Floor,
    Ceil,
    Trunc,
    /// Ties go to even.
    Round,
    CopySign,
    NextAfter,
    /// Gives `bool`.
    SignBit,
    Sqrt,
    Rsqrt,
    Cbrt,
    Hypot,
    Exp,
    Exp2,
    Expm1,
    Log,
    Log2,
    Log10,
    Log1p,
    LogAddExp,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Atan2,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Erfc,
    Sigmoid,
    Silu,
    Gelu,
    /// The tanh form of `Gelu`.
    GeluTanh,
}

/// A set of element types that an operation accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Accepts {
    All,
    /// All but `bool`.
    Numbers,
    /// Integers and `bool`.
    Bits,
    Integers,
    Floats,
}

impl Accepts {
    pub(crate) fn contains(self, dtype: DType) -> bool {
        match self {
            Self::All => true,
            Self::Numbers => dtype != DType::Bool,
            Self::Bits => !dtype.is_float(),
            Self::Integers => dtype.is_integer(),
            Self::Floats => dtype.is_float(),
        }
    }
}

struct Facts {
    name: &'static str,
    arity: usize,
    accepts: Accepts,
    cost: u32,
}

macro_rules! facts {
    ($($op:ident $name:literal $arity:literal $accepts:ident $cost:literal,)*) => {
        impl ScalarOp {
            /// Every operation.
            pub const ALL: &[ScalarOp] = &[$(Self::$op),*];

            const fn facts(self) -> Facts {
                match self {
                    $(Self::$op => Facts { name: $name, arity: $arity, accepts: Accepts::$accepts, cost: $cost },)*
                }
            }
        }
    };
}

// Operation, name, operands, their types, cost.
facts! {
    Cast       "cast"       1 All      1,
    Relabel    "relabel"    1 Floats   0,
    Bitcast    "bitcast"    1 Numbers  0,
    Select     "select"     3 All      1,
    Neg        "neg"        1 Numbers  1,
    Abs        "abs"        1 Numbers  1,
    Sign       "sign"       1 Numbers  4,
    Add        "add"        2 Numbers  1,
    Sub        "sub"        2 Numbers  1,
    Mul        "mul"        2 Numbers  1,
    Div        "div"        2 Numbers  6,
    FloorDiv   "floor_div"  2 Numbers  40,
    Rem        "rem"        2 Numbers  40,
    Fmod       "fmod"       2 Numbers  35,
    Pow        "pow"        2 Numbers  70,
    Max        "max"        2 All      3,
    Min        "min"        2 All      3,
    Eq         "eq"         2 All      1,
    Ne         "ne"         2 All      1,
    Lt         "lt"         2 All      1,
    Le         "le"         2 All      1,
    Not        "not"        1 Bits     1,
    And        "and"        2 Bits     1,
    Or         "or"         2 Bits     1,
    Xor        "xor"        2 Bits     1,
    Shl        "shl"        2 Integers 2,
    Shr        "shr"        2 Integers 2,
    Floor      "floor"      1 Floats   1,
    Ceil       "ceil"       1 Floats   1,
    Trunc      "trunc"      1 Floats   1,
    Round      "round"      1 Floats   1,
    CopySign   "copysign"   2 Floats   3,
    NextAfter  "nextafter"  2 Floats   12,
    SignBit    "signbit"    1 Floats   1,
    Sqrt       "sqrt"       1 Floats   8,
    Rsqrt      "rsqrt"      1 Floats   14,
    Cbrt       "cbrt"       1 Floats   35,
    Hypot      "hypot"      2 Floats   25,
    Exp        "exp"        1 Floats   15,
    Exp2       "exp2"       1 Floats   13,
    Expm1      "expm1"      1 Floats   22,
    Log        "log"        1 Floats   25,
    Log2       "log2"       1 Floats   25,
    Log10      "log10"      1 Floats   25,
    Log1p      "log1p"      1 Floats   30,
    LogAddExp  "logaddexp"  2 Floats   50,
    Sin        "sin"        1 Floats   30,
    Cos        "cos"        1 Floats   30,
    Tan        "tan"        1 Floats   40,
    Asin       "asin"       1 Floats   30,
    Acos       "acos"       1 Floats   30,
    Atan       "atan"       1 Floats   30,
    Atan2      "atan2"      2 Floats   45,
    Sinh       "sinh"       1 Floats   35,
    Cosh       "cosh"       1 Floats   30,
    Tanh       "tanh"       1 Floats   25,
    Asinh      "asinh"      1 Floats   55,
    Acosh      "acosh"      1 Floats   55,
    Atanh      "atanh"      1 Floats   45,
    Erf        "erf"        1 Floats   30,
    Erfc       "erfc"       1 Floats   45,
    Sigmoid    "sigmoid"    1 Floats   25,
    Silu       "silu"       1 Floats   25,
    Gelu       "gelu"       1 Floats   35,
    GeluTanh   "gelu_tanh"  1 Floats   30,
}

impl ScalarOp {
    /// The name that printed graphs use.
    pub const fn name(self) -> &'static str {
        self.facts().name
    }

    /// The number of operands.
    pub const fn arity(self) -> usize {
        self.facts().arity
    }

    /// Whether the operands, apart from a condition, may have this type.
    pub fn accepts(self, dtype: DType) -> bool {
        self.facts().accepts.contains(dtype)
    }

    /// An estimate of the instructions spent on one vector of `f32`.
    pub const fn cost(self) -> u32 {
        self.facts().cost
    }

    /// Whether this compares two values.
    pub const fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le)
    }

    /// The result's type for operands of type `operand`; `None` for a conversion, whose node chooses it.
    pub const fn result_dtype(self, operand: DType) -> Option<DType> {
        match self {
            Self::Cast | Self::Relabel | Self::Bitcast => None,
            Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::SignBit => Some(DType::Bool),
            _ => Some(operand),
        }
    }
}
