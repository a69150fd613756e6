//! Works out which integers are known before the run: constants, and affine functions of a tensor's own indices.
//!
//! Shapes are computed from the first kind. The second turns a gather into a view, and finds an argmax's counter.

use lanefold_graph::{Affine, Builder, DType, Node, NodeId, Op, Scalar, ScalarOp};

use crate::affine::combine;

/// The greatest magnitude in a function that is not constant, which keeps arithmetic on it far from overflow.
const MAX_MAGNITUDE: u64 = 1 << 56;

/// What is known of each node so far.
#[derive(Default)]
pub(super) struct Known(Vec<Option<Affine>>);

impl Known {
    /// The elements of `node` as a function of their indices.
    pub fn affine(&mut self, builder: &Builder, node: NodeId) -> Option<Affine> {
        while self.0.len() <= node.as_u32() as usize {
            let next = &builder[NodeId::from_u32(self.0.len() as u32)];
            self.0.push(self.derive(builder, next).filter(|function| fits(function, next)));
        }
        self.get(node).cloned()
    }

    /// The value that `node` has everywhere.
    pub fn integer(&mut self, builder: &Builder, node: NodeId) -> Option<i64> {
        self.affine(builder, node).filter(|function| function.terms().is_empty()).map(|function| function.offset)
    }

    /// Records the value of an input, if it has one.
    pub fn assume(&mut self, builder: &Builder, input: NodeId, value: Option<Scalar>) {
        self.affine(builder, input);
        self.0[input.as_u32() as usize] = value.and_then(constant);
    }

    fn get(&self, node: NodeId) -> Option<&Affine> {
        self.0[node.as_u32() as usize].as_ref()
    }

    fn derive(&self, builder: &Builder, node: &Node) -> Option<Affine> {
        if node.dtype.is_float() {
            return None;
        }
        match &node.op {
            &Op::Splat(value) => constant(value),
            &Op::Iota(axis) => Some(Affine::axis(axis)),
            Op::Barrier if node.shape.is_empty() => self.get(node.operands[0]).cloned(),
            Op::View(map) => self.viewed(builder, node.operands[0], map.clone()),
            &Op::Map(op) => {
                let operands = node.operands.iter().map(|&operand| self.get(operand)).collect::<Option<Vec<_>>>()?;
                if operands.iter().all(|operand| operand.terms().is_empty()) {
                    let values: Vec<i128> = operands.iter().map(|operand| operand.offset.into()).collect();
                    return constant(evaluate(op, &values, node.dtype)?);
                }
                match (op, &operands[..]) {
                    (ScalarOp::Cast, &[operand]) => Some(operand.clone()),
                    (ScalarOp::Neg, &[operand]) => combine(ScalarOp::Sub, &Affine::default(), operand),
                    (ScalarOp::Select, &[condition, then, otherwise]) if condition.terms().is_empty() => {
                        Some(if condition.offset == 0 { otherwise } else { then }.clone())
                    }
                    (_, [left, right]) => combine(op, left, right),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// `source` read at `map`. A single element of a list of sizes is known if that entry is.
    fn viewed(&self, builder: &Builder, mut source: NodeId, mut map: Vec<Affine>) -> Option<Affine> {
        if let [index] = &mut map[..]
            && index.terms().is_empty()
        {
            let Node { op, operands, dtype, .. } = &builder[source];
            if let Op::Literal(bytes) = op {
                return constant(Scalar::from_le_bytes(
                    *dtype,
                    bytes.chunks(dtype.bytes()).nth(index.offset as usize)?,
                ));
            }
            if matches!(op, Op::Concat(_)) && operands.len() == builder[source].elements() {
                source = operands[std::mem::take(&mut index.offset) as usize];
            }
        }
        Some(self.get(source)?.compose(&map))
    }
}

fn constant(value: Scalar) -> Option<Affine> {
    value.to_i128()?.try_into().ok().map(Affine::constant)
}

/// Whether `function` never wraps in the type of `node`.
fn fits(function: &Affine, node: &Node) -> bool {
    if function.terms().is_empty() {
        return true;
    }
    let reach = |&(axis, step): &(usize, i64)| step.unsigned_abs().saturating_mul(node.shape[axis] as u64);
    if function.terms().iter().map(reach).fold(function.offset.unsigned_abs(), u64::saturating_add) > MAX_MAGNITUDE {
        return false;
    }
    let (least, greatest) = function.bounds(|axis| node.shape[axis]);
    node.dtype.range().is_some_and(|range| range.contains(&least.into()) && range.contains(&greatest.into()))
}

/// `op` on integers, with a result of type `dtype`.
pub(super) fn evaluate(op: ScalarOp, operands: &[i128], dtype: DType) -> Option<Scalar> {
    use ScalarOp::*;
    let exact = match (op, operands) {
        (Cast, &[a]) => a,
        (Neg, &[a]) => -a,
        (Abs, &[a]) => a.abs(),
        (Not, &[a]) if dtype == DType::Bool => a ^ 1,
        (Add, &[a, b]) => a + b,
        (Sub, &[a, b]) => a - b,
        (Mul, &[a, b]) => a.wrapping_mul(b),
        (Div, &[a, b]) => a.checked_div(b)?,
        (Fmod, &[a, b]) => a.checked_rem(b)?,
        (FloorDiv, &[a, b @ 1..=i128::MAX]) => a.div_euclid(b),
        (Rem, &[a, b @ 1..=i128::MAX]) => a.rem_euclid(b),
        (Max, &[a, b]) => a.max(b),
        (Min, &[a, b]) => a.min(b),
        (And, &[a, b]) => a & b,
        (Or, &[a, b]) => a | b,
        (Xor, &[a, b]) => a ^ b,
        (Shl, &[a, b @ 0..64]) => a << b,
        (Shr, &[a, b @ 0..64]) => a >> b,
        (Eq, &[a, b]) => (a == b).into(),
        (Ne, &[a, b]) => (a != b).into(),
        (Lt, &[a, b]) => (a < b).into(),
        (Le, &[a, b]) => (a <= b).into(),
        (Select, &[0, _, otherwise]) => otherwise,
        (Select, &[_, then, _]) => then,
        _ => return None,
    };
    Some(Scalar::from_i128(dtype, exact))
}
