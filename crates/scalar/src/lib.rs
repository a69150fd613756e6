//! Lanefold's scalar operations and maths functions, expanded into kernel IR once for every target.
//!
//! A value is *held* as [`elem`] while it is computed with, and *stored* as [`stored_elem`]. Every function works at
//! any lane count at which its operands and its result fit a register, accepts a mask of any width, and may return
//! one of any width. An expansion may contain a branch, but no lane's result depends on another lane.

#![forbid(unsafe_code)]

mod activation;
mod cast;
mod coefficients;
mod erf;
mod exp;
mod float;
mod hyperbolic;
mod integer;
mod inverse_trig;
mod log;
mod pair;
mod polynomial;
mod power;
mod storage;
mod trig;
mod vector;

use lanefold_graph::{DType, Scalar, ScalarOp};
use lanefold_kernel::{Binary, Builder, Elem, Type, Unary, Value};

use crate::vector::{Vector, expand};

/// How a value is held while it is computed with: halves as `F32`, and `Bool` as a mask.
pub fn elem(dtype: DType) -> Elem {
    if dtype == DType::Bool { Elem::Mask(8) } else { stored_elem(dtype.compute()) }
}

/// How a value is loaded and stored: halves and `Bool` as integers of their size.
pub fn stored_elem(dtype: DType) -> Elem {
    match dtype {
        DType::F32 => Elem::F32,
        DType::F64 => Elem::F64,
        _ => Elem::int(8 * dtype.bytes() as u32),
    }
}

/// The held form of loaded elements.
pub fn from_stored(b: &mut Builder, dtype: DType, raw: Value) -> Value {
    expand(b, &[raw], |args| storage::from_stored(dtype, args[0]))
}

/// The stored form of a held value. Halves round to nearest even, and NaN stays NaN.
pub fn to_stored(b: &mut Builder, dtype: DType, value: Value) -> Value {
    expand(b, &[value], |args| storage::to_stored(dtype, args[0]))
}

/// The held form of the even or the `odd` elements of the bf16 pairs in the `I32` lanes of `raw`. This needs no
/// shuffle, and so is cheaper than [`from_stored`] where the order of lanes does not matter.
pub fn from_bf16_pairs(b: &mut Builder, raw: Value, odd: bool) -> Value {
    expand(b, &[raw], |args| storage::from_bf16_pairs(args[0], odd))
}

/// The pairs that [`from_bf16_pairs`] would split into `even` and `odd`, rounded as [`to_stored`] rounds.
pub fn to_bf16_pairs(b: &mut Builder, even: Value, odd: Value) -> Value {
    expand(b, &[even, odd], |args| storage::to_bf16_pairs(args[0], args[1]))
}

/// A held value as storing and loading it would leave it. Only halves change.
pub fn round(b: &mut Builder, dtype: DType, value: Value) -> Value {
    expand(b, &[value], |args| storage::round(dtype, args[0]))
}

/// The held form of `scalar` in each of `lanes` lanes.
pub fn constant(b: &mut Builder, scalar: Scalar, lanes: usize) -> Value {
    let bits = match scalar.dtype {
        DType::Bool => (scalar.bits != 0).into(),
        DType::F16 => half::f16::from_bits(scalar.bits as u16).to_f32().to_bits().into(),
        DType::BF16 => scalar.bits << 16,
        _ => scalar.bits,
    };
    b.constant(Type::new(elem(scalar.dtype), lanes), bits)
}

/// `op` on held values of type `operand` (for `Select`, the type of its last two), giving a held `result`.
///
/// Arithmetic on halves stays in f32, unrounded. A `Cast` to a half rounds, once.
///
/// # Panics
/// If `op` does not take `operand`, which the graph's verifier rules out.
pub fn apply(b: &mut Builder, op: ScalarOp, operand: DType, result: DType, args: &[Value]) -> Value {
    expand(b, args, |args| {
        let (x, y) = (args[0], args[args.len() - 1]);
        match op {
            ScalarOp::Cast => cast::cast(operand, result, x),
            ScalarOp::Bitcast => cast::bitcast(operand, result, x),
            ScalarOp::Relabel => x,
            ScalarOp::Select => x.select(args[1], y),
            _ if operand == DType::Bool => integer::apply_to_bools(op, x, y),
            _ if operand.is_integer() => integer::apply(op, operand.is_signed(), x, y),
            _ => apply_to_floats(op, operand, x, y),
        }
    })
}

/// A shorter `exp` for `F32` or `F64` lanes that are at most zero, or NaN. It gives the bits of `ScalarOp::Exp`,
/// and reaches zero with no underflow, which some processors are slow to handle.
pub fn exp_nonpositive(b: &mut Builder, x: Value) -> Value {
    expand(b, &[x], |args| exp::exp_nonpositive(args[0]))
}

/// `op` on floats. A unary operation ignores `y`.
fn apply_to_floats<'a>(op: ScalarOp, dtype: DType, x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    use ScalarOp::*;
    match op {
        Neg => -x,
        Abs => x.abs(),
        Sign => float::sign(x),
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => float::divide(x, y),
        FloorDiv => float::floor_divide(x, y).0,
        Rem => float::floor_divide(x, y).1,
        Fmod => float::fmod(x, y),
        Max => float::extreme(Binary::Max, x, y),
        Min => float::extreme(Binary::Min, x, y),
        Eq => x.eq(y),
        Ne => x.ne(y),
        Lt => x.lt(y),
        Le => y.ge(x),
        Floor => x.unary(Unary::Floor),
        Ceil => x.unary(Unary::Ceil),
        Trunc => x.unary(Unary::Trunc),
        Round => x.unary(Unary::RoundEven),
        CopySign => x.copysign(y),
        NextAfter => float::next_after(dtype, x, y),
        SignBit => x.sign_bit(),
        Sqrt => x.sqrt(),
        Rsqrt => 1.0 / x.sqrt(),
        Exp => exp::exp(x),
        Exp2 => exp::exp2(x),
        Expm1 => exp::expm1(x),
        Log => log::log(x),
        Log2 => log::log2(x),
        Log10 => log::log10(x),
        Log1p => log::log1p(x),
        LogAddExp => log::log_add_exp(x, y),
        Pow => power::pow(x, y),
        Cbrt => power::cbrt(x),
        Hypot => power::hypot(x, y),
        Sin => trig::sin(x),
        Cos => trig::cos(x),
        Tan => trig::tan(x),
        Asin => inverse_trig::asin(x),
        Acos => inverse_trig::acos(x),
        Atan => inverse_trig::atan(x),
        Atan2 => inverse_trig::atan2(x, y),
        Sinh => hyperbolic::sinh(x),
        Cosh => hyperbolic::cosh(x),
        Tanh => hyperbolic::tanh(x),
        Asinh => hyperbolic::asinh(x),
        Acosh => hyperbolic::acosh(x),
        Atanh => hyperbolic::atanh(x),
        Erf => erf::erf(x),
        Erfc => erf::erfc(x),
        Sigmoid => activation::sigmoid(x),
        Silu => activation::silu(x),
        Gelu => activation::gelu(x),
        GeluTanh => activation::gelu_tanh(x),
        Cast | Bitcast | Relabel | Select | Not | And | Or | Xor | Shl | Shr => {
            unreachable!("a verified graph has no {op:?} of {dtype}")
        }
    }
}
