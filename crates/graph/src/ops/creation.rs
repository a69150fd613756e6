//! Tensors made from no data: fills, ranges and triangles.

use super::Operand;
use crate::ScalarOp::*;
use crate::error::{ensure, error};
use crate::{Builder, DType, MAX_TENSOR_BYTES, NodeId, Result, Scalar, ScalarOp, Tuple};

impl Builder {
    /// A tensor of this shape that holds `value`, in type `dtype` or else its own.
    pub fn full(&mut self, shape: &[usize], value: Operand, dtype: Option<DType>) -> Result<NodeId> {
        let value = self.coerce("full", value, dtype.unwrap_or(self.default_type(value)))?;
        self.stretch("full", value, shape)
    }

    /// The values from `start` in steps of `step` that come before `stop`. All three must be constants.
    pub fn arange(&mut self, start: Operand, stop: Operand, step: Operand, dtype: Option<DType>) -> Result<NodeId> {
        let (count, second) = match (start, stop, step) {
            (Operand::Int(start), Operand::Int(stop), Operand::Int(step)) if step != 0 => {
                let distance = if (stop > start) == (step > 0) { stop.abs_diff(start) } else { 0 };
                (distance.div_ceil(step.unsigned_abs()) as f64, Operand::Int(start.saturating_add(step)))
            }
            _ => {
                let [start, stop, step] = [known_float(start)?, known_float(stop)?, known_float(step)?];
                let count = ((stop - start) / step).ceil();
                ensure!(step != 0.0 && !count.is_nan(), Value, "arange: cannot step from {start} to {stop} by {step}");
                (count, Operand::Float(start + step))
            }
        };
        ensure!(
            count <= MAX_TENSOR_BYTES as f64,
            Memory,
            "arange: {count} elements are past the limit on a tensor's size"
        );
        let dtype = dtype.unwrap_or(self.result_type(&[start, stop, step]));
        let shape = [count as usize];
        let first = self.coerce("arange", start, dtype)?;
        if count <= 1.0 {
            return self.stretch("arange", first, &shape);
        }
        // As in NumPy, the step is the difference of the first two values in the result's type.
        let second = self.coerce("arange", second, dtype)?;
        let working = if dtype.is_float() { dtype.compute() } else { DType::I64 };
        let [first, second] = [first, second].map(|node| match self[node].op {
            crate::Op::Splat(value) => value.cast(working),
            _ => unreachable!("a constant operand becomes a splat"),
        });
        let delta = match (first.to_i128(), second.to_i128()) {
            (Some(first), Some(second)) => Scalar::from_i128(working, second - first),
            _ => Scalar::from_f64(working, second.to_f64() - first.to_f64()),
        };
        let positions = self.iota(&shape, 0)?;
        let mut values = self.cast(positions, working)?;
        for (op, operand, neutral) in [(Mul, delta, Scalar::one(working)), (Add, first, Scalar::zero(working))] {
            if operand != neutral {
                let operand = self.splat(operand, &shape)?;
                values = self.map(op, &[values, operand])?;
            }
        }
        self.cast(values, dtype)
    }

    /// `count` evenly spaced values from `start` to `stop`, which is the last of them if `endpoint` is set.
    pub fn linspace(
        &mut self,
        [start, stop]: [Operand; 2],
        count: usize,
        endpoint: bool,
        dtype: Option<DType>,
    ) -> Result<NodeId> {
        let name = "linspace";
        let are_scalars = self.shape_of(start).is_empty() && self.shape_of(stop).is_empty();
        ensure!(are_scalars, Unsupported, "{name}: the ends must be scalars");
        let working = self.result_type(&[start, stop]).float_or_double();
        let (start, stop) = (self.coerce(name, start, working)?, self.coerce(name, stop, working)?);
        let intervals = count.saturating_sub(endpoint.into());
        let distance = self.map(Sub, &[stop, start])?;
        let step = self.map_constant(Div, distance, intervals.max(1) as f64)?;
        let positions = self.iota(&[count], 0)?;
        let [start, stop, step] = [start, stop, step].map(|scalar| self.stretch(name, scalar, &[count]));
        let steps = self.cast(positions, working)?;
        let offsets = self.map(Mul, &[steps, step?])?;
        let mut values = self.map(Add, &[offsets, start?])?;
        if endpoint && count > 1 {
            let is_last = self.map_constant(Eq, positions, intervals as f64)?;
            values = self.map(Select, &[is_last, stop?, values])?;
        }
        let dtype = dtype.unwrap_or(working);
        let values = if dtype.is_integer() { self.map(Floor, &[values])? } else { values };
        self.cast(values, dtype)
    }

    /// A matrix with ones on the diagonal that lies `offset` above the main one.
    pub fn eye(&mut self, shape: [usize; 2], offset: i64, dtype: DType) -> Result<NodeId> {
        let mask = self.beside_diagonal(Eq, &shape, offset)?;
        self.cast(mask, dtype)
    }

    /// A matrix with ones on and below the diagonal that lies `offset` above the main one.
    pub fn tri(&mut self, shape: [usize; 2], offset: i64, dtype: DType) -> Result<NodeId> {
        let mask = self.beside_diagonal(Le, &shape, offset)?;
        self.cast(mask, dtype)
    }

    /// `x` with zeros above that diagonal of its last two axes.
    pub fn tril(&mut self, x: NodeId, offset: i64) -> Result<NodeId> {
        let (x, lower, zero) = self.triangle("tril", Le, x, offset)?;
        self.map(Select, &[lower, x, zero])
    }

    /// `x` with zeros below that diagonal of its last two axes.
    pub fn triu(&mut self, x: NodeId, offset: i64) -> Result<NodeId> {
        let (x, lower, zero) = self.triangle("triu", Lt, x, offset)?;
        self.map(Select, &[lower, zero, x])
    }

    /// `x`, with a vector repeated as the rows of a square; then its lower triangle's mask, and zeros.
    fn triangle(&mut self, name: &str, op: ScalarOp, x: NodeId, offset: i64) -> Result<(NodeId, NodeId, NodeId)> {
        let mut shape = self[x].shape.clone();
        ensure!(!shape.is_empty(), Value, "{name}: shape {} has no rows or columns", Tuple(&shape));
        if let [extent] = shape[..] {
            shape.push(extent);
        }
        let x = self.stretch(name, x, &shape)?;
        let mask = self.beside_diagonal(op, &shape[shape.len() - 2..], offset)?;
        Ok((x, self.stretch(name, mask, &shape)?, self.constant(x, 0.0)?))
    }

    /// `op(column - row, offset)` over a matrix.
    fn beside_diagonal(&mut self, op: ScalarOp, shape: &[usize], offset: i64) -> Result<NodeId> {
        let (row, column) = (self.iota(shape, 0)?, self.iota(shape, 1)?);
        let operands = [self.map(Sub, &[column, row])?, self.splat(Scalar::from_i64(DType::I64, offset), shape)?];
        self.map(op, &operands)
    }
}

fn known_float(operand: Operand) -> Result<f64> {
    match operand {
        Operand::Bool(value) => Ok(u8::from(value).into()),
        Operand::Int(value) => Ok(value as f64),
        Operand::Float(value) => Ok(value),
        Operand::Node(_) | Operand::Weak(_) => Err(error!(Unsupported, "arange: the shape would depend on a value")),
    }
}
