//! NumPy's conveniences that are a few other operations in a row.

use super::axes::resolve_axis;
use super::formulas::{self, replace_nan};
use super::reduction::reduced_axes;
use super::{Operand, ReduceOptions, Reduction};
use crate::ScalarOp::*;
use crate::error::ensure;
use crate::{Builder, DType, NodeId, Reducer, Result, Scalar, Tuple};

impl Builder {
    /// The differences between neighbours along an axis, taken `order` times over.
    pub fn diff(&mut self, x: NodeId, order: i64, axis: i64) -> Result<NodeId> {
        ensure!(order >= 0, Value, "diff: the order must not be negative, but is {order}");
        let axis = resolve_axis("diff", axis, &self[x].shape)?;
        let (extent, op) = (self[x].shape[axis], if self[x].dtype == DType::Bool { Ne } else { Sub });
        (0..extent).rev().take(order as usize).try_fold(x, |x, count| {
            let neighbours = [self.run_along(x, axis, 1, 1, count)?, self.run_along(x, axis, 0, 1, count)?];
            self.map(op, &neighbours)
        })
    }

    /// The sum of a diagonal; see [`View::diagonal`](super::View::diagonal).
    pub fn trace(&mut self, x: NodeId, offset: i64, axes: [i64; 2], dtype: Option<DType>) -> Result<NodeId> {
        let diagonal = self.rearrange(x, |view| view.diagonal(offset, axes))?;
        self.reduction(Reduction::Sum, diagonal, &ReduceOptions { axes: Some(vec![-1]), dtype, ..Default::default() })
    }

    /// `sum(abs(x) ** order) ** (1 / order)` over `axes`, or over all. The order may be zero or infinite.
    pub fn vector_norm(&mut self, x: NodeId, order: f64, axes: Option<&[i64]>, keepdims: bool) -> Result<NodeId> {
        let (dtype, shape) = (self[x].dtype.float_or_double(), self[x].shape.clone());
        let axes = reduced_axes("vector_norm", axes, &shape)?;
        let has_least = order != f64::NEG_INFINITY || axes.iter().all(|&axis| shape[axis] > 0);
        ensure!(has_least, Value, "vector_norm: shape {} has no elements along axes {}", Tuple(&shape), Tuple(&axes));
        let x = self.cast(x, dtype)?;
        let x = self.widen(x)?;
        let magnitude = if order == 2.0 { x } else { self.map(Abs, &[x])? };
        let norm = match order {
            f64::NEG_INFINITY => self.reduce(Reducer::Min, magnitude, &axes)?,
            f64::INFINITY => {
                let greatest = self.reduce(Reducer::Max, magnitude, &axes)?;
                formulas::relu(self, &[greatest])?
            }
            0.0 => {
                let is_nonzero = self.cast(x, DType::Bool)?;
                let ones = self.cast(is_nonzero, dtype.compute())?;
                self.reduce(Reducer::Sum, ones, &axes)?
            }
            _ => {
                let powers = self.elementwise("pow", &[magnitude.into(), Operand::Float(order)])?;
                let total = self.reduce(Reducer::Sum, powers, &axes)?;
                self.elementwise("pow", &[total.into(), Operand::Float(order.recip())])?
            }
        };
        let norm = self.relabel(norm, dtype)?;
        if keepdims { self.keep_axes(norm, &axes, &shape) } else { Ok(norm) }
    }

    /// `x` rounded to this many decimal places, or for a negative count to a power of ten.
    pub fn round_to(&mut self, x: NodeId, decimals: i32) -> Result<NodeId> {
        let dtype = self[x].dtype;
        if decimals == 0 || (decimals > 0 && !dtype.is_float()) {
            return self.elementwise("round", &[x.into()]);
        }
        let factor = 10f64.powi(decimals.saturating_abs());
        let [there, back] = if decimals > 0 { [Mul, Div] } else { [Div, Mul] };
        let x = self.cast(x, dtype.float_or_double())?;
        let scaled = self.map_constant(there, x, factor)?;
        let whole = self.map(Round, &[scaled])?;
        let rounded = self.map_constant(back, whole, factor)?;
        self.cast(rounded, dtype)
    }

    /// `x` with NaN and the two infinities replaced. By default an infinity becomes the nearest finite value.
    pub fn nan_to_num(
        &mut self,
        x: NodeId,
        nan: Operand,
        posinf: Option<Operand>,
        neginf: Option<Operand>,
    ) -> Result<NodeId> {
        let (dtype, shape) = (self[x].dtype, self[x].shape.clone());
        if !dtype.is_float() {
            return Ok(x);
        }
        let infinity = Scalar::highest(dtype);
        let greatest = Scalar { bits: infinity.bits - 1, dtype }.to_f64();
        let nan = self.full(&shape, nan, Some(dtype))?;
        let mut result = replace_nan(self, x, nan)?;
        for (sign, replacement) in [(1.0, posinf), (-1.0, neginf)] {
            let replacement = self.full(&shape, replacement.unwrap_or(Operand::Float(sign * greatest)), Some(dtype))?;
            let is_infinite = self.map_constant(Eq, x, sign * f64::INFINITY)?;
            result = self.map(Select, &[is_infinite, replacement, result])?;
        }
        Ok(result)
    }
}
