//! Scalar operations on sets of possible values.

mod cast;
mod compare;
mod float;
mod function;
mod integer;

use lanefold_graph::{DType, Graph, Node, ScalarOp};

pub(crate) use cast::cast;
pub(crate) use float::arithmetic;
pub(crate) use function::FUNCTION_ULPS;
pub(crate) use integer::apply as integer_op;

use crate::values::Cell;

/// One map node's operation, ready to be applied to each element.
#[derive(Clone, Copy)]
pub(crate) struct Rule {
    op: ScalarOp,
    /// The type of the last operand.
    operand: DType,
    result: DType,
    /// The two operands are one value, so they vary together.
    twice: bool,
    function: Option<function::Function>,
}

impl Rule {
    pub fn new(graph: &Graph, node: &Node, op: ScalarOp) -> Self {
        let operand = graph[node.operands[node.operands.len() - 1]].dtype;
        let twice = matches!(node.operands[..], [a, b] if a == b);
        Self { op, operand, result: node.dtype, twice, function: function::Function::of(op) }
    }

    /// The same operation in `f64`, if it is basic arithmetic in a narrower float type.
    pub fn in_double(self) -> Option<Self> {
        use ScalarOp::*;
        let is_basic = matches!(self.op, Add | Sub | Mul | Div | Sqrt) && self.operand.compute() == DType::F32;
        is_basic.then_some(Self { operand: DType::F64, result: DType::F64, ..self })
    }

    /// The result for `operands`, whose last is repeated to make three. Sets `overflowed` if finite operands overflow.
    #[inline]
    pub fn apply(&self, operands: [Cell; 3], overflowed: &mut bool) -> Cell {
        let result = self.result_of(operands);
        if self.result.is_float() && result.real().value.is_infinite() {
            *overflowed |= self.is_overflow(operands);
        }
        result
    }

    #[inline]
    fn result_of(&self, [a, b, c]: [Cell; 3]) -> Cell {
        use ScalarOp::*;
        let Self { op, operand, result, twice, .. } = *self;
        match op {
            Cast => cast(a, operand, result),
            Relabel => a,
            Bitcast => cast::bitcast(a, operand, result),
            Select => {
                let condition = a.integer(DType::Bool);
                let (chosen, other) = if condition.value != 0 { (b, c) } else { (c, b) };
                if condition.is_exact() { chosen } else { chosen.or(other, result) }
            }
            Eq | Ne | Lt | Le if operand.is_float() => compare::floats(op, a.real(), b.real(), twice).into(),
            Eq | Ne | Lt | Le => compare::integers(op, a.integer(operand), b.integer(operand)).into(),
            SignBit => compare::sign_bit(a.real()).into(),
            _ if !operand.is_float() => integer::apply(op, a.integer(operand), b.integer(operand), operand).into(),
            _ => match &self.function {
                Some(function) => function.apply(a.real(), operand).into(),
                None => float::apply(op, a.real(), b.real(), twice, operand).into(),
            },
        }
    }

    /// Whether an infinite result is an overflow, rather than an infinite operand or a pole such as `1 / 0`.
    #[cold]
    fn is_overflow(&self, [a, b, _]: [Cell; 3]) -> bool {
        use ScalarOp::*;
        let ordinary = |cell: Cell| cell.real().value.is_finite() && cell.real().value != 0.0;
        !matches!(self.op, Select | Bitcast | Log1p | Atanh) && (!self.operand.is_float() || ordinary(a) && ordinary(b))
    }
}
