//! The operations that the reader knows, under all their names.

use lanefold_graph::{DType, Reducer, ScalarOp};

/// What an operation does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// `return` or `yield`.
    Terminator,
    Call,
    Assert,
    Constant,
    /// A constant behind an optimisation barrier.
    OpaqueConstant,
    Barrier,
    GlobalLoad,
    GlobalStore,
    GlobalAddress,
    LoadIndirect,
    StoreIndirect,
    /// `affine.apply`, `min` or `max`, with what combines the results of the map.
    Affine(ScalarOp),
    /// `linalg.index`.
    LoopIndex,
    Elementwise(Elementwise),
    Tensor(TensorOp),
    Linalg(LinalgOp),
    Check(CheckOp),
}

/// An `arith` or `math` operation, on scalars or on tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Elementwise {
    /// One of the graph's, on operands read in this way.
    Plain(ScalarOp, Reading),
    /// `Max` or `Min`, but of the other operand where one is NaN.
    IgnoringNan(ScalarOp),
    CeilDiv(Reading),
    /// From the operand read in the first way to the result read in the second.
    Convert(Reading, Reading),
    Bitcast,
    CompareFloats,
    CompareIntegers,
    Select,
    /// Ties go away from zero.
    RoundAway,
    Fma,
    Clamp,
    /// A float to an integer power.
    IntegerPower,
    IsNan,
    IsInfinite,
    IsFinite,
    Reciprocal,
    Square,
}

/// How an operation reads a value. MLIR's integers have no sign of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    Float,
    Signed,
    Unsigned,
    /// As an integer whose sign makes no difference.
    Bits,
}

/// An operation that makes, measures or rearranges tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TensorOp {
    Empty,
    /// `linalg.init_tensor`, which `tensor.empty` replaced.
    Init,
    Splat,
    FromElements,
    Generate,
    Dim,
    Cast,
    TieShape,
    Bitcast,
    /// `flow.tensor.reshape`.
    Reshape,
    /// `tensor.reshape`, whose shape is a tensor.
    ReshapeTo,
    Expand,
    Collapse,
    Extract,
    Insert,
    ExtractSlice,
    InsertSlice,
    Pad,
    Concat,
    Pack,
    Unpack,
}

/// An operation with `ins` and `outs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LinalgOp {
    Generic,
    Map,
    Reduce,
    Fill,
    Copy,
    Transpose,
    Broadcast,
    Softmax,
    /// The function is in an attribute, or else in the operation's name.
    Elementwise,
    /// The loops that index each operand, a letter for each, where `indexing_maps` does not give them.
    Contraction(&'static str, Reading),
    /// A contraction whose third and fourth inputs are zero points.
    QuantizedContraction(&'static str),
    /// The layout is `n`, `c` and the spatial axes.
    Pooling(&'static str, Reducer, Reading),
}

/// A `check.expect_*` operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CheckOp {
    Equal { almost: bool, constant: bool },
    Truth(bool),
}

impl Kind {
    /// The operation with this full name.
    pub fn named(name: &str) -> Option<Self> {
        let equal = |almost, constant| Self::Check(CheckOp::Equal { almost, constant });
        Some(match name {
            "return" | "func.return" | "util.return" | "linalg.yield" | "tensor.yield" => Self::Terminator,
            "call" | "func.call" | "util.call" => Self::Call,
            "cf.assert" => Self::Assert,
            "arith.constant" => Self::Constant,
            "util.unfoldable_constant" | "flow.tensor.dynamic_constant" | "flow.tensor.constant" => {
                Self::OpaqueConstant
            }
            "util.optimization_barrier" | "util.do_not_optimize" => Self::Barrier,
            "util.global.load" => Self::GlobalLoad,
            "util.global.store" => Self::GlobalStore,
            "util.global.address" => Self::GlobalAddress,
            "util.global.load.indirect" => Self::LoadIndirect,
            "util.global.store.indirect" => Self::StoreIndirect,
            "affine.apply" => Self::Affine(ScalarOp::Add),
            "affine.min" => Self::Affine(ScalarOp::Min),
            "affine.max" => Self::Affine(ScalarOp::Max),
            "linalg.index" => Self::LoopIndex,
            "check.expect_eq" => equal(false, false),
            "check.expect_eq_const" => equal(false, true),
            "check.expect_almost_eq" => equal(true, false),
            "check.expect_almost_eq_const" => equal(true, true),
            "check.expect_true" | "check.expect_all_true" => Self::Check(CheckOp::Truth(true)),
            "check.expect_false" => Self::Check(CheckOp::Truth(false)),
            _ => {
                return (TensorOp::named(name).map(Self::Tensor))
                    .or_else(|| Elementwise::named(name).map(Self::Elementwise))
                    .or_else(|| LinalgOp::named(name.strip_prefix("linalg.")?).map(Self::Linalg));
            }
        })
    }
}

impl TensorOp {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "tensor.empty" => Self::Empty,
            "linalg.init_tensor" => Self::Init,
            "tensor.splat" => Self::Splat,
            "tensor.from_elements" => Self::FromElements,
            "tensor.generate" => Self::Generate,
            "tensor.dim" => Self::Dim,
            "tensor.cast" => Self::Cast,
            "flow.tensor.tie_shape" => Self::TieShape,
            "tensor.bitcast" | "flow.tensor.bitcast" | "iree_tensor_ext.bitcast" => Self::Bitcast,
            "flow.tensor.reshape" => Self::Reshape,
            "tensor.reshape" => Self::ReshapeTo,
            "tensor.expand_shape" => Self::Expand,
            "tensor.collapse_shape" => Self::Collapse,
            "tensor.extract" => Self::Extract,
            "tensor.insert" => Self::Insert,
            "tensor.extract_slice" => Self::ExtractSlice,
            "tensor.insert_slice" => Self::InsertSlice,
            "tensor.pad" => Self::Pad,
            "tensor.concat" => Self::Concat,
            "linalg.pack" | "tensor.pack" => Self::Pack,
            "linalg.unpack" | "tensor.unpack" => Self::Unpack,
            _ => return None,
        })
    }
}

impl LinalgOp {
    fn named(name: &str) -> Option<Self> {
        let contraction = |loops| Self::Contraction(loops, Reading::Signed);
        Some(match name {
            "generic" => Self::Generic,
            "map" => Self::Map,
            "reduce" => Self::Reduce,
            "fill" => Self::Fill,
            "copy" => Self::Copy,
            "transpose" => Self::Transpose,
            "broadcast" => Self::Broadcast,
            "softmax" => Self::Softmax,
            "contract" => contraction(""),
            "dot" => contraction("k,k,"),
            "matvec" => contraction("mk,k,m"),
            "vecmat" => contraction("k,kn,n"),
            "matmul" => contraction("mk,kn,mn"),
            "matmul_transpose_a" => contraction("km,kn,mn"),
            "matmul_transpose_b" => contraction("mk,nk,mn"),
            "matmul_unsigned" => Self::Contraction("mk,kn,mn", Reading::Unsigned),
            "batch_matvec" => contraction("bmk,bk,bm"),
            "batch_vecmat" => contraction("bk,bkn,bn"),
            "batch_matmul" => contraction("bmk,bkn,bmn"),
            "batch_matmul_transpose_a" => contraction("bkm,bkn,bmn"),
            "batch_matmul_transpose_b" => contraction("bmk,bnk,bmn"),
            "batch_reduce_matmul" => contraction("bmk,bkn,mn"),
            "mmt4d" => contraction("MKmk,NKnk,MNmn"),
            "batch_mmt4d" => contraction("bMKmk,bNKnk,bMNmn"),
            "quantized_matmul" => Self::QuantizedContraction("mk,kn,,,mn"),
            "quantized_batch_matmul" => Self::QuantizedContraction("bmk,bkn,,,bmn"),
            "elementwise" | "elemwise_unary" | "elemwise_binary" => Self::Elementwise,
            _ if Elementwise::of_linalg(name, DType::F32).is_some() => Self::Elementwise,
            _ => {
                let (layout, function) = name.strip_prefix("pooling_")?.split_once('_')?;
                let layouts = ["nwc", "ncw", "nhwc", "nchw", "ndhwc", "ncdhw"];
                let (reducer, reading) = match function {
                    "sum" => (Reducer::Sum, Reading::Signed),
                    "max" => (Reducer::Max, Reading::Signed),
                    "min" => (Reducer::Min, Reading::Signed),
                    "max_unsigned" => (Reducer::Max, Reading::Unsigned),
                    "min_unsigned" => (Reducer::Min, Reading::Unsigned),
                    _ => return None,
                };
                Self::Pooling(layouts.into_iter().find(|&known| known == layout)?, reducer, reading)
            }
        })
    }
}

impl Elementwise {
    fn named(name: &str) -> Option<Self> {
        use Reading::*;
        use ScalarOp::*;
        let Some(name) = name.strip_prefix("arith.") else { return Self::of_math(name.strip_prefix("math.")?) };
        Some(match name {
            "addf" => Self::Plain(Add, Float),
            "subf" => Self::Plain(Sub, Float),
            "mulf" => Self::Plain(Mul, Float),
            "divf" => Self::Plain(Div, Float),
            "remf" => Self::Plain(Fmod, Float),
            "negf" => Self::Plain(Neg, Float),
            "maximumf" | "maxf" => Self::Plain(Max, Float),
            "minimumf" | "minf" => Self::Plain(Min, Float),
            "maxnumf" | "maximumnumf" => Self::IgnoringNan(Max),
            "minnumf" | "minimumnumf" => Self::IgnoringNan(Min),
            "addi" => Self::Plain(Add, Bits),
            "subi" => Self::Plain(Sub, Bits),
            "muli" => Self::Plain(Mul, Bits),
            "andi" => Self::Plain(And, Bits),
            "ori" => Self::Plain(Or, Bits),
            "xori" => Self::Plain(Xor, Bits),
            "shli" => Self::Plain(Shl, Signed),
            "shrsi" => Self::Plain(Shr, Signed),
            "shrui" => Self::Plain(Shr, Unsigned),
            "divsi" => Self::Plain(Div, Signed),
            "divui" => Self::Plain(Div, Unsigned),
            "floordivsi" => Self::Plain(FloorDiv, Signed),
            "ceildivsi" => Self::CeilDiv(Signed),
            "ceildivui" => Self::CeilDiv(Unsigned),
            "remsi" => Self::Plain(Fmod, Signed),
            "remui" => Self::Plain(Fmod, Unsigned),
            "maxsi" => Self::Plain(Max, Signed),
            "maxui" => Self::Plain(Max, Unsigned),
            "minsi" => Self::Plain(Min, Signed),
            "minui" => Self::Plain(Min, Unsigned),
            "extf" | "truncf" | "convertf" => Self::Convert(Float, Float),
            "extsi" | "trunci" | "index_cast" => Self::Convert(Signed, Signed),
            "extui" | "index_castui" => Self::Convert(Unsigned, Signed),
            "sitofp" => Self::Convert(Signed, Float),
            "uitofp" => Self::Convert(Unsigned, Float),
            "fptosi" => Self::Convert(Float, Signed),
            "fptoui" => Self::Convert(Float, Unsigned),
            "bitcast" => Self::Bitcast,
            "cmpf" => Self::CompareFloats,
            "cmpi" => Self::CompareIntegers,
            "select" => Self::Select,
            _ => return None,
        })
    }

    fn of_math(name: &str) -> Option<Self> {
        use ScalarOp::*;
        let same_names = [
            Acos, Acosh, Asin, Asinh, Atan, Atan2, Atanh, Cbrt, Ceil, CopySign, Cos, Cosh, Erf, Erfc, Exp, Exp2, Expm1,
            Floor, Log, Log10, Log1p, Log2, Rsqrt, Sin, Sinh, Sqrt, Tan, Tanh, Trunc,
        ];
        Some(match name {
            "absf" | "abs" => Self::Plain(Abs, Reading::Float),
            "absi" => Self::Plain(Abs, Reading::Signed),
            "powf" => Self::Plain(Pow, Reading::Float),
            "ipowi" => Self::Plain(Pow, Reading::Signed),
            "fpowi" => Self::IntegerPower,
            "roundeven" => Self::Plain(Round, Reading::Float),
            "round" => Self::RoundAway,
            "fma" => Self::Fma,
            "clampf" => Self::Clamp,
            "isnan" => Self::IsNan,
            "isinf" => Self::IsInfinite,
            "isfinite" => Self::IsFinite,
            _ => Self::Plain(same_names.into_iter().find(|op| op.name() == name)?, Reading::Float),
        })
    }

    /// The function that `linalg.elementwise` calls `name`, for operands of type `dtype`.
    pub fn of_linalg(name: &str, dtype: DType) -> Option<Self> {
        use ScalarOp::*;
        let either = |op, integer| Self::Plain(op, if dtype.is_float() { Reading::Float } else { integer });
        Some(match name {
            // Unlike `arith.addi`, this does not wrap on `i1`.
            "add" if dtype == DType::Bool => Self::Plain(Or, Reading::Bits),
            "add" => either(Add, Reading::Bits),
            "sub" => either(Sub, Reading::Bits),
            "mul" => either(Mul, Reading::Bits),
            "div" => either(Div, Reading::Signed),
            "div_unsigned" => Self::Plain(Div, Reading::Unsigned),
            "max" | "max_signed" => either(Max, Reading::Signed),
            "min" | "min_signed" => either(Min, Reading::Signed),
            "max_unsigned" => either(Max, Reading::Unsigned),
            "min_unsigned" => either(Min, Reading::Unsigned),
            "negf" => Self::Plain(Neg, Reading::Float),
            "reciprocal" => Self::Reciprocal,
            "square" => Self::Square,
            "select" => Self::Select,
            _ => Self::of_math(name)?,
        })
    }

    /// The number of operands.
    pub fn arity(self) -> usize {
        match self {
            Self::Plain(op, _) | Self::IgnoringNan(op) => op.arity(),
            Self::CeilDiv(_) | Self::CompareFloats | Self::CompareIntegers | Self::IntegerPower => 2,
            Self::Select | Self::Fma | Self::Clamp => 3,
            _ => 1,
        }
    }

    /// Whether the first operand must be a float.
    pub fn takes_floats(self) -> bool {
        match self {
            Self::Plain(_, reading) | Self::CeilDiv(reading) | Self::Convert(reading, _) => reading == Reading::Float,
            Self::Bitcast | Self::CompareIntegers | Self::Select | Self::Square => false,
            _ => true,
        }
    }

    /// Whether the result is `i1`, whatever the operands are.
    pub fn is_predicate(self) -> bool {
        matches!(self, Self::CompareFloats | Self::CompareIntegers | Self::IsNan | Self::IsInfinite | Self::IsFinite)
    }
}
