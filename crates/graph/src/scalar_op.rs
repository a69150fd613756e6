//! The operations on single elements.

/// An operation on single elements. Operands have equal types unless a variant says otherwise.
///
/// Meanings are NumPy's. Integers wrap, and division by zero gives 0.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScalarOp {
    /// Converts to the node's type.
    Cast,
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
