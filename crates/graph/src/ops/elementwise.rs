//! The table of elementwise functions, and the promotion and broadcasting that they share.

use smallvec::SmallVec;

use super::{Operand, broadcast_shapes, formulas};
use crate::error::{ensure, error};
use crate::{Builder, DType, NodeId, Result, Scalar, ScalarOp, Shape};

/// Calls a macro with one row for each elementwise function.
///
/// A row reads `name(parameters) [other names] Types body, "summary";`.
#[macro_export]
macro_rules! elementwise_functions {
    ($callback:ident) => {
        $callback! {
            abs(x) ["absolute"] Any Formula(formulas::abs), "The absolute value.";
            acos(x) ["arccos"] Float Op(Acos), "The inverse cosine.";
            acosh(x) ["arccosh"] Float Op(Acosh), "The inverse hyperbolic cosine.";
            add(x, y) [] Any OpOrLogic(Add, Or), "`x + y`.";
            asin(x) ["arcsin"] Float Op(Asin), "The inverse sine.";
            asinh(x) ["arcsinh"] Float Op(Asinh), "The inverse hyperbolic sine.";
            atan(x) ["arctan"] Float Op(Atan), "The inverse tangent.";
            atan2(y, x) ["arctan2"] Float Op(Atan2), "The angle of the point `(x, y)`.";
            atanh(x) ["arctanh"] Float Op(Atanh), "The inverse hyperbolic tangent.";
            bitwise_and(x, y) [] Any Op(And), "`x & y`.";
            bitwise_invert(x) ["invert" "bitwise_not"] Any Op(Not), "Every bit flipped.";
            bitwise_left_shift(x, y) ["left_shift"] Number Op(Shl), "`x << y`.";
            bitwise_or(x, y) [] Any Op(Or), "`x | y`.";
            bitwise_right_shift(x, y) ["right_shift"] Number Op(Shr), "`x >> y`.";
            bitwise_xor(x, y) [] Any Op(Xor), "`x ^ y`.";
            cbrt(x) [] Float Op(Cbrt), "The cube root.";
            ceil(x) [] Any Rounding(Ceil), "The least integer that is not below `x`.";
            conj(x) ["conjugate"] Number Identity, "The complex conjugate, which for real `x` is `x`.";
            copysign(x, y) [] Float Op(CopySign), "The magnitude of `x` with the sign of `y`.";
            cos(x) [] Float Op(Cos), "The cosine.";
            cosh(x) [] Float Op(Cosh), "The hyperbolic cosine.";
            deg2rad(x) ["radians"] Float Formula(formulas::deg2rad), "Degrees as radians.";
            divide(x, y) ["true_divide"] Quotient Op(Div), "`x / y`; integers give `float64`.";
            equal(x, y) [] Any Compare(Eq), "`x == y`.";
            erf(x) [] Float Op(Erf), "The error function.";
            erfc(x) [] Float Op(Erfc), "`1 - erf(x)`, accurate for large `x`.";
            exp(x) [] Float Op(Exp), "The exponential.";
            exp2(x) [] Float Op(Exp2), "Two to the power `x`.";
            expm1(x) [] Float Op(Expm1), "`exp(x) - 1`, accurate near zero.";
            fabs(x) [] Float Op(Abs), "The absolute value, as a float.";
            float_power(x, y) [] Double Formula(formulas::pow), "`x` to the power `y`, in `float64`.";
            floor(x) [] Any Rounding(Floor), "The greatest integer that is not above `x`.";
            floor_divide(x, y) [] Number Op(FloorDiv), "The quotient, rounded down.";
            fmax(x, y) [] Any Formula(formulas::fmax), "The greater value, passing over NaN.";
            fmin(x, y) [] Any Formula(formulas::fmin), "The lesser value, passing over NaN.";
            fmod(x, y) [] Number Op(Fmod), "The remainder with the sign of `x`.";
            gelu(x) [] Float Op(Gelu), "`x` times the normal distribution function of `x`.";
            gelu_tanh(x) [] Float Op(GeluTanh), "The approximation of `gelu` by `tanh`.";
            greater(x, y) [] Any CompareSwapped(Lt), "`x > y`.";
            greater_equal(x, y) [] Any CompareSwapped(Le), "`x >= y`.";
            heaviside(x, at_zero) [] Float Formula(formulas::heaviside), "0 below zero, 1 above it, and `at_zero` between.";
            hypot(x, y) [] Float Op(Hypot), "`sqrt(x * x + y * y)` without overflow.";
            isfinite(x) [] Any Formula(formulas::isfinite), "Whether `x` is neither infinite nor NaN.";
            isinf(x) [] Any Formula(formulas::isinf), "Whether `x` is infinite.";
            isnan(x) [] Any Formula(formulas::isnan), "Whether `x` is NaN.";
            less(x, y) [] Any Compare(Lt), "`x < y`.";
            less_equal(x, y) [] Any Compare(Le), "`x <= y`.";
            log(x) [] Float Op(Log), "The natural logarithm.";
            log10(x) [] Float Op(Log10), "The logarithm to base 10.";
            log1p(x) [] Float Op(Log1p), "`log(1 + x)`, accurate near zero.";
            log2(x) [] Float Op(Log2), "The logarithm to base 2.";
            logaddexp(x, y) [] Float Op(LogAddExp), "`log(exp(x) + exp(y))` without overflow.";
            logical_and(x, y) [] Truth Op(And), "Whether both are non-zero.";
            logical_not(x) [] Truth Op(Not), "Whether `x` is zero.";
            logical_or(x, y) [] Truth Op(Or), "Whether either is non-zero.";
            logical_xor(x, y) [] Truth Op(Xor), "Whether exactly one is non-zero.";
            maximum(x, y) [] Any Op(Max), "The greater value, or NaN if either is.";
            minimum(x, y) [] Any Op(Min), "The lesser value, or NaN if either is.";
            multiply(x, y) [] Any OpOrLogic(Mul, And), "`x * y`.";
            ndtr(x) [] Float Formula(formulas::ndtr), "The normal distribution function.";
            negative(x) [] Any Op(Neg), "`-x`.";
            nextafter(x, y) [] Float Op(NextAfter), "The float next to `x` in the direction of `y`.";
            not_equal(x, y) [] Any Compare(Ne), "`x != y`.";
            positive(x) [] Any Identity, "`+x`.";
            pow(x, y) ["power"] Number Formula(formulas::pow), "`x` to the power `y`.";
            rad2deg(x) ["degrees"] Float Formula(formulas::rad2deg), "Radians as degrees.";
            real(x) [] Any Identity, "The real part, which for real `x` is `x`.";
            reciprocal(x) [] Number Formula(formulas::reciprocal), "`1 / x`, in the type of `x`.";
            relu(x) [] Any Formula(formulas::relu), "`maximum(x, 0)`.";
            remainder(x, y) ["mod"] Number Op(Rem), "The remainder with the sign of `y`.";
            rint(x) [] Float Op(Round), "The nearest integer, as a float; ties go to even.";
            round(x) [] Rounded Rounding(Round), "The nearest integer; ties go to even.";
            rsqrt(x) [] Float Op(Rsqrt), "`1 / sqrt(x)`.";
            sigmoid(x) ["expit"] Float Op(Sigmoid), "`1 / (1 + exp(-x))`.";
            sign(x) [] Any Op(Sign), "-1, 0 or 1, or NaN for NaN.";
            signbit(x) [] Float Op(SignBit), "Whether the sign bit is set.";
            silu(x) [] Float Op(Silu), "`x * sigmoid(x)`.";
            sin(x) [] Float Op(Sin), "The sine.";
            sinh(x) [] Float Op(Sinh), "The hyperbolic sine.";
            sqrt(x) [] Float Op(Sqrt), "The square root.";
            square(x) [] Number Formula(formulas::square), "`x * x`.";
            subtract(x, y) [] Any Op(Sub), "`x - y`.";
            tan(x) [] Float Op(Tan), "The tangent.";
            tanh(x) [] Float Op(Tanh), "The hyperbolic tangent.";
            trunc(x) [] Any Rounding(Trunc), "The nearest integer towards zero.";
        }
    };
}

/// An elementwise function, for [`Builder::apply`].
#[derive(Debug)]
pub struct Elementwise {
    /// Its name, which is the Array API standard's where that has one.
    pub name: &'static str,
    /// Its other names in NumPy and SciPy.
    pub aliases: &'static [&'static str],
    /// The names of its operands.
    pub parameters: &'static [&'static str],
    /// One line on what it computes.
    pub summary: &'static str,
    types: Types,
    body: Body,
}

/// How the type that the operands are converted to follows from their promoted type.
#[derive(Clone, Copy, Debug)]
enum Types {
    /// It is that type.
    Any,
    /// `bool` becomes `int8`.
    Number,
    /// `bool` becomes `float16`.
    Rounded,
    /// The smallest float that holds each operand.
    Float,
    /// Integers become `float64`.
    Quotient,
    /// Always `float64`.
    Double,
    /// Always `bool`.
    Truth,
}

/// What is computed from operands of one type and shape.
#[derive(Clone, Copy, Debug)]
enum Body {
    Identity,
    Op(ScalarOp),
    /// The first operation for numbers, the second for `bool`.
    OpOrLogic(ScalarOp, ScalarOp),
    /// An operation that leaves integers as they are.
    Rounding(ScalarOp),
    Compare(ScalarOp),
    CompareSwapped(ScalarOp),
    Formula(fn(&mut Builder, &[NodeId]) -> Result<NodeId>),
}

macro_rules! table {
    ($($name:ident($($parameter:ident),+) [$($alias:literal)*] $types:ident $body:expr, $summary:literal;)*) => {
        &[$(Elementwise {
            name: stringify!($name),
            aliases: &[$($alias),*],
            parameters: &[$(stringify!($parameter)),+],
            summary: $summary,
            types: Types::$types,
            body: $body,
        }),*]
    };
}

impl Elementwise {
    /// Every function, sorted by name.
    pub const ALL: &[Elementwise] = {
        use Body::*;
        use ScalarOp::*;
        elementwise_functions!(table)
    };

    /// The function with this name or alias.
    pub fn find(name: &str) -> Option<&'static Elementwise> {
        let named = Self::ALL.binary_search_by_key(&name, |function| function.name).ok().map(|at| &Self::ALL[at]);
        named.or_else(|| Self::ALL.iter().find(|function| function.aliases.contains(&name)))
    }
}

type Nodes = SmallVec<[NodeId; 3]>;

impl Builder {
    /// Applies the function of [`Elementwise::ALL`] that has this name or alias.
    pub fn elementwise(&mut self, name: &str, operands: &[Operand]) -> Result<NodeId> {
        let function = Elementwise::find(name).ok_or_else(|| error!(Unsupported, "{name}: no such function"))?;
        self.apply(function, operands)
    }

    /// Applies `function` to operands that are promoted and broadcast together.
    pub fn apply(&mut self, function: &Elementwise, operands: &[Operand]) -> Result<NodeId> {
        let (name, arity) = (function.name, function.parameters.len());
        ensure!(operands.len() == arity, Type, "{name}: takes {arity} operands, not {}", operands.len());
        let dtype = self.operand_type(function.types, operands);
        let op = match function.body {
            Body::Compare(op) => return self.compare(name, op, [operands[0], operands[1]]),
            Body::CompareSwapped(op) => return self.compare(name, op, [operands[1], operands[0]]),
            Body::Formula(formula) => {
                let nodes = self.align(name, operands, dtype)?;
                return formula(self, &nodes);
            }
            Body::OpOrLogic(_, op) if dtype == DType::Bool => op,
            Body::Rounding(op) if dtype.is_float() => op,
            Body::Op(op) | Body::OpOrLogic(op, _) => op,
            Body::Identity | Body::Rounding(_) => return self.coerce(name, operands[0], dtype),
        };
        if !op.accepts(dtype) {
            let types: Vec<&str> = operands.iter().map(|&operand| self.default_type(operand).name()).collect();
            return Err(error!(Type, "{name}: not defined for {}", types.join(" and ")));
        }
        let nodes = self.align(name, operands, dtype)?;
        self.map(op, &nodes)
    }

    /// `if_true` where `condition` is non-zero, and `if_false` elsewhere.
    pub fn r#where(&mut self, condition: Operand, if_true: Operand, if_false: Operand) -> Result<NodeId> {
        let dtype = self.result_type(&[if_true, if_false]);
        // Here alone NumPy wraps an integer that does not fit.
        let wrapped = |operand| match operand {
            Operand::Int(value) => Scalar::from_i128(dtype, value).to_i128().map_or(operand, Operand::Int),
            _ => operand,
        };
        let mut nodes = [
            self.coerce("where", condition, DType::Bool)?,
            self.coerce("where", wrapped(if_true), dtype)?,
            self.coerce("where", wrapped(if_false), dtype)?,
        ];
        self.broadcast_together("where", &mut nodes)?;
        self.map(ScalarOp::Select, &nodes)
    }

    /// `x`, raised to at least `min` and then lowered to at most `max`.
    pub fn clip(&mut self, x: Operand, min: Option<Operand>, max: Option<Operand>) -> Result<NodeId> {
        let operands: SmallVec<[Operand; 3]> = [Some(x), min, max].into_iter().flatten().collect();
        let dtype = self.result_type(&operands);
        let mut result = self.coerce("clip", x, dtype)?;
        for (op, bound) in [(ScalarOp::Max, min), (ScalarOp::Min, max)] {
            let Some(mut bound) = bound else { continue };
            // An integer bound that no value can pass need not fit the type.
            if let (Operand::Int(value), Some(range)) = (&mut bound, dtype.range()) {
                *value = if op == ScalarOp::Max { (*value).max(*range.start()) } else { (*value).min(*range.end()) };
            }
            let nodes = self.align("clip", &[result.into(), bound], dtype)?;
            result = self.map(op, &nodes)?;
        }
        Ok(result)
    }

    fn operand_type(&self, types: Types, operands: &[Operand]) -> DType {
        let common = self.result_type(operands);
        match types {
            Types::Number if common == DType::Bool => DType::I8,
            Types::Rounded if common == DType::Bool => DType::F16,
            Types::Any | Types::Number | Types::Rounded => common,
            Types::Float => match (self.strong_type(operands[0]), self.strong_type(operands[operands.len() - 1])) {
                (Some(x), Some(y)) if !common.is_float() => x.smallest_float().promote(y.smallest_float()),
                _ => common.smallest_float(),
            },
            Types::Quotient => common.float_or_double(),
            Types::Double => DType::F64,
            Types::Truth => DType::Bool,
        }
    }

    /// The operands as tensors of one type and shape.
    fn align(&mut self, name: &str, operands: &[Operand], dtype: DType) -> Result<Nodes> {
        let mut nodes = operands.iter().map(|&operand| self.coerce(name, operand, dtype)).collect::<Result<Nodes>>()?;
        self.broadcast_together(name, &mut nodes)?;
        Ok(nodes)
    }

    pub(super) fn broadcast_together(&mut self, name: &str, nodes: &mut [NodeId]) -> Result<()> {
        let shapes: SmallVec<[&[usize]; 3]> = nodes.iter().map(|&node| &self[node].shape[..]).collect();
        let shape = broadcast_shapes(name, &shapes)?;
        drop(shapes);
        for node in nodes {
            *node = self.stretch(name, *node, &shape)?;
        }
        Ok(())
    }

    /// A comparison, which is exact for integers even where no one type holds both sides.
    fn compare(&mut self, name: &str, op: ScalarOp, operands: [Operand; 2]) -> Result<NodeId> {
        let operands = match operands {
            [Operand::Int(x), Operand::Int(y)] => [Operand::Int(x.cmp(&y) as i128), Operand::Int(0)],
            _ => operands,
        };
        let mut dtype = self.result_type(&operands);
        // The answer when the operand on this side is known to be the lesser.
        let if_lesser =
            |side| Scalar::from_i64(DType::Bool, (op == ScalarOp::Ne || (op != ScalarOp::Eq && side == 0)).into());
        for (side, operand) in operands.into_iter().enumerate() {
            match (operand, dtype.range()) {
                (Operand::Int(value), Some(range)) if !range.contains(&value) => {
                    let shape = Shape::from(self.shape_of(operands[1 - side]));
                    return self.splat(if_lesser(if value < 0 { side } else { 1 - side }), &shape);
                }
                (Operand::Weak(node), Some(_)) => dtype = dtype.promote(self[node].dtype),
                _ => {}
            }
        }
        let types = operands.map(|operand| self.default_type(operand));
        if !(dtype.is_float() && types.iter().all(|dtype| dtype.is_integer())) {
            let nodes = self.align(name, &operands, dtype)?;
            return self.map(op, &nodes);
        }
        // One side is signed and the other is uint64.
        let side = usize::from(types[1].is_signed());
        let unsigned = self.align(name, &operands, DType::U64)?;
        let answer = self.map(op, &unsigned)?;
        let signed = self.align(name, &operands, DType::I64)?[side];
        let is_negative = self.map_constant(ScalarOp::Lt, signed, 0.0)?;
        let settled = self.constant(answer, if_lesser(side).to_f64())?;
        self.map(ScalarOp::Select, &[is_negative, settled, answer])
    }
}
