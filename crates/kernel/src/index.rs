//! Arithmetic on `Index` values, folded while it is built so that lowering can treat known and unknown sizes alike.

use crate::{Binary, Builder, Compare, Condition, Op, Type, Value};

impl Builder {
    /// A constant `Index`.
    pub fn index(&mut self, number: i64) -> Value {
        self.constant(Type::INDEX, number as u64)
    }

    /// The number in `value`, if it is a constant `Index`.
    pub fn known(&self, value: Value) -> Option<i64> {
        match *self.op(value) {
            Op::Const(bits) if self.ty(value) == Type::INDEX => Some(bits as i64),
            _ => None,
        }
    }

    /// `value op number`, on `Index`.
    pub fn index_op(&mut self, op: Binary, value: Value, number: i64) -> Value {
        let number = self.index(number);
        self.binary(op, value, number)
    }

    /// The outcome of `condition`, if it is the same on every run.
    pub fn decide(&self, Condition(compare, a, b): Condition) -> Option<bool> {
        let (a, b) = if a == b { (0, 0) } else { (self.known(a)?, self.known(b)?) };
        Some(match compare {
            Compare::Eq => a == b,
            Compare::Ne => a != b,
            Compare::Lt => a < b,
            Compare::Le => a <= b,
            Compare::LtUnsigned => (a as u64) < b as u64,
            Compare::LeUnsigned => a as u64 <= b as u64,
            Compare::Unordered => false,
        })
    }

    pub(crate) fn fold_index(&mut self, op: Binary, a: Value, b: Value) -> Option<Value> {
        use Binary::*;
        if self.ty(a) != Type::INDEX {
            return None;
        }
        Some(match (op, self.known(a), self.known(b)) {
            (Add, Some(a), Some(b)) => self.index(a.wrapping_add(b)),
            (Sub, Some(a), Some(b)) => self.index(a.wrapping_sub(b)),
            (Mul, Some(a), Some(b)) => self.index(a.wrapping_mul(b)),
            (Div, Some(a), Some(b)) => self.index((a as u64 / b as u64) as i64),
            (Min, Some(a), Some(b)) => self.index(a.min(b)),
            (Max, Some(a), Some(b)) => self.index(a.max(b)),
            (And, Some(a), Some(b)) => self.index(a & b),
            (Add | Mul | Min | Max | And, Some(_), None) => self.binary(op, b, a),
            (Add | Sub, _, Some(0)) | (Mul | Div, _, Some(1)) | (And, _, Some(-1)) => a,
            (Mul, _, Some(0)) => b,
            (Min | Max, ..) if a == b => a,
            (Sub, ..) if a == b => self.index(0),
            (Div, _, Some(divisor)) if divisor.count_ones() == 1 => {
                self.index_op(ShrUnsigned, a, divisor.trailing_zeros().into())
            }
            _ => return None,
        })
    }
}
