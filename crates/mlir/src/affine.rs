//! MLIR's affine maps, which may also divide and take remainders.

use lanefold_graph::{Affine, ScalarOp};

/// One step of an expression in postfix order, which needs no recursion to evaluate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// A dimension, or a symbol, which is numbered after them.
    Variable(usize),
    Number(i64),
    Negate,
    /// `Add`, `Mul`, `FloorDiv` or `Rem`.
    Binary(ScalarOp),
}

/// One result of an affine map.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Expression(pub Vec<Step>);

/// `(dimensions)[symbols] -> (results)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AffineMap {
    pub variables: usize,
    pub results: Vec<Expression>,
}

impl AffineMap {
    /// The map that picks these of its variables.
    pub fn picking(variables: usize, picked: impl IntoIterator<Item = usize>) -> Self {
        Self { variables, results: picked.into_iter().map(|at| Expression(vec![Step::Variable(at)])).collect() }
    }
}

impl Expression {
    /// The variable that this is, if it is nothing more.
    pub fn as_variable(&self) -> Option<usize> {
        if let [Step::Variable(variable)] = self.0[..] { Some(variable) } else { None }
    }

    /// This as a sum of multiples of its variables, if it is one and nothing overflows.
    pub fn linear(&self) -> Option<Affine> {
        let mut stack: Vec<Affine> = Vec::new();
        for &step in &self.0 {
            let value = match step {
                Step::Variable(variable) => Affine::axis(variable),
                Step::Number(number) => Affine::constant(number),
                Step::Negate => combine(ScalarOp::Mul, &stack.pop()?, &Affine::constant(-1))?,
                Step::Binary(op) => {
                    let (right, left) = (stack.pop()?, stack.pop()?);
                    combine(op, &left, &right)?
                }
            };
            stack.push(value);
        }
        stack.pop()
    }
}

/// The sum, difference or product of two functions, if it is affine and nothing overflows.
pub(crate) fn combine(op: ScalarOp, left: &Affine, right: &Affine) -> Option<Affine> {
    let (mut sum, addend, scale) = match op {
        ScalarOp::Add => (left.clone(), right, 1),
        ScalarOp::Sub => (left.clone(), right, -1),
        ScalarOp::Mul if right.terms().is_empty() => (Affine::default(), left, right.offset),
        ScalarOp::Mul if left.terms().is_empty() => (Affine::default(), right, left.offset),
        _ => return None,
    };
    sum.offset = sum.offset.checked_add(addend.offset.checked_mul(scale)?)?;
    for &(axis, coefficient) in addend.terms() {
        let scaled = coefficient.checked_mul(scale)?;
        scaled.checked_neg().and(scaled.checked_add(sum.coefficient(axis)))?;
        sum.add_term(axis, scaled);
    }
    Some(sum)
}
