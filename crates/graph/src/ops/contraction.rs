//! Products of two tensors that sum over shared axes: `matmul`, `dot` and `tensordot`.

use super::axes::resolve_axes;
use super::{Operand, broadcast_shapes};
use crate::error::{ensure, error};
use crate::layout::without_axes;
use crate::verify::{can_contract, check_shape};
use crate::{Axes, Builder, DType, NodeId, Reducer, Result, ScalarOp, Shape, Tuple};

/// One side of a product: a tensor, and the axis of the product's domain that each of its own axes runs along.
pub(super) type Factor = (NodeId, Axes);

impl Builder {
    /// The matrix product over the last two axes, with the others broadcast. `dtype` is the result's type.
    pub fn matmul(&mut self, a: NodeId, b: NodeId, dtype: Option<DType>) -> Result<NodeId> {
        let (left, right) = (&self[a].shape, &self[b].shape);
        let refusal = |why| error!(Value, "matmul: shapes {} and {} {why}", Tuple(left), Tuple(right));
        if left.is_empty() || right.is_empty() {
            return Err(refusal("must have an axis each"));
        }
        let (left_batch, left_core) = left.split_at(left.len().saturating_sub(2));
        let (right_batch, right_core) = right.split_at(right.len().saturating_sub(2));
        let (rows, inner) = left_core.split_at(left_core.len() - 1);
        if inner[0] != right_core[0] {
            return Err(refusal("differ along the contracted axis"));
        }
        let batch = broadcast_shapes("matmul", &[left_batch, right_batch]);
        let batch = batch.map_err(|_| refusal("have batch axes that cannot be broadcast together"))?;
        let domain: Shape = [&batch, rows, &right_core[1..], inner].concat().into();
        let (first_column, summed) = (batch.len() + rows.len(), domain.len() - 1);
        let left_places = (batch.len() - left_batch.len()..first_column).chain([summed]).collect();
        let right_places = (batch.len() - right_batch.len()..batch.len()).chain([summed]).chain(first_column..summed);
        let dtype = self.product_type("matmul", &[a, b], dtype)?;
        self.product("matmul", [(a, left_places), (b, right_places.collect())], &domain, summed, dtype)
    }

    /// The sum of products over the paired axes. The result has the other axes of `a`, then those of `b`.
    pub fn tensordot(&mut self, a: NodeId, b: NodeId, axes: [&[i64]; 2]) -> Result<NodeId> {
        self.sum_over_pairs("tensordot", a, b, axes)
    }

    /// NumPy's `dot`: the last axis of `a` against the second to last of `b`, or a product with a scalar.
    pub fn dot(&mut self, a: NodeId, b: NodeId) -> Result<NodeId> {
        match (self[a].shape.len(), self[b].shape.len()) {
            (0, _) | (_, 0) => self.elementwise("multiply", &[a.into(), b.into()]),
            (_, 1) => self.sum_over_pairs("dot", a, b, [&[-1], &[0]]),
            _ => self.sum_over_pairs("dot", a, b, [&[-1], &[-2]]),
        }
    }

    /// `function(a[i...], b[j...])` for every pair of elements: a ufunc's `outer`.
    pub fn apply_outer(&mut self, function: &str, a: NodeId, b: NodeId) -> Result<NodeId> {
        let shape: Shape = self[a].shape.iter().copied().chain(self[b].shape.iter().map(|_| 1)).collect();
        let column = self.reshape_exact(a, &shape)?;
        self.elementwise(function, &[column.into(), b.into()])
    }

    /// The matrix of all products of an element of `a` with one of `b`.
    pub fn outer(&mut self, a: NodeId, b: NodeId) -> Result<NodeId> {
        let (a, b) = (self.ravel(a)?, self.ravel(b)?);
        self.apply_outer("multiply", a, b)
    }

    fn sum_over_pairs(&mut self, name: &str, a: NodeId, b: NodeId, axes: [&[i64]; 2]) -> Result<NodeId> {
        let (left, right) = (&self[a].shape, &self[b].shape);
        let (left_axes, right_axes) = (resolve_axes(name, axes[0], left)?, resolve_axes(name, axes[1], right)?);
        let inner: Shape = left_axes.iter().map(|&axis| left[axis]).collect();
        ensure!(
            right_axes.iter().map(|&axis| right[axis]).eq(inner.iter().copied()),
            Value,
            "{name}: shapes {} and {} differ along axes {} and {}",
            Tuple(left),
            Tuple(right),
            Tuple(&left_axes),
            Tuple(&right_axes)
        );
        let domain: Shape = [without_axes(left, &left_axes), without_axes(right, &right_axes), inner].concat().into();
        let kept = domain.len() - left_axes.len();
        let mut free = 0..kept;
        let mut places = |rank, summed: &Axes| -> Axes {
            let place =
                |axis| summed.iter().position(|&other| other == axis).map(|at| kept + at).or_else(|| free.next());
            (0..rank).filter_map(place).collect()
        };
        let factors = [(a, places(left.len(), &left_axes)), (b, places(right.len(), &right_axes))];
        let dtype = self.product_type(name, &[a, b], None)?;
        self.product(name, factors, &domain, kept, dtype)
    }

    /// The type of a product of `operands`: `requested` if they may be cast to it, or else their promoted type.
    pub(super) fn product_type(&self, name: &str, operands: &[NodeId], requested: Option<DType>) -> Result<DType> {
        let Some(dtype) = requested else {
            return Ok(self.result_type(&operands.iter().copied().map(Operand::Node).collect::<Vec<_>>()));
        };
        if operands.iter().all(|&operand| self[operand].dtype.casts_within_kind(dtype)) {
            return Ok(dtype);
        }
        let types: Vec<String> = operands.iter().map(|&operand| self[operand].tensor_type()).collect();
        Err(error!(Type, "{name}: {} cannot be multiplied into {dtype}", types.join(" and ")))
    }

    /// Multiplies two factors over `domain`, and sums over all but its first `kept` axes.
    pub(super) fn product(
        &mut self,
        name: &str,
        factors: [Factor; 2],
        domain: &[usize],
        kept: usize,
        dtype: DType,
    ) -> Result<NodeId> {
        let summed: Axes = (kept..domain.len()).collect();
        // A sum of products of truth values counts the matches.
        let (total, mut types) = match dtype {
            DType::Bool => (DType::I32, [DType::U8; 2]),
            _ => (dtype, [self[factors[0].0].dtype, self[factors[1].0].dtype]),
        };
        if !can_contract(types[0], types[1], total) {
            types = [types[0].promote(types[1]); 2];
        }
        if summed.is_empty() || !can_contract(types[0], types[1], total) {
            types = [total; 2];
        }
        check_shape(name, total, domain)?;
        let [left, right] = [0, 1].map(|side| {
            let converted = self.cast(factors[side].0, types[side])?;
            self.spread(converted, domain, factors[side].1.iter().copied())
        });
        // Dot products of rows use no element twice. Unless they widen, they are plain sums, and fuse as a norm does.
        let is_plain = kept > 0
            && factors.iter().all(|factor| (0..domain.len()).all(|axis| factor.1.contains(&axis)))
            && types == [total; 2]
            && !total.is_half();
        let result = if summed.is_empty() {
            self.map(ScalarOp::Mul, &[left?, right?])?
        } else if is_plain {
            let products = self.map(ScalarOp::Mul, &[left?, right?])?;
            self.reduce(Reducer::Sum, products, &summed)?
        } else {
            self.contract(left?, right?, &summed, total)?
        };
        self.cast(result, dtype)
    }
}
