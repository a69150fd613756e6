//! Softmax and the normalisation layers. 16-bit floats stay unrounded from the operand to the result.

use super::reduction::{Sample, reduced_axes};
use super::{Operand, formulas};
use crate::ScalarOp::*;
use crate::error::ensure;
use crate::{Axes, Builder, DType, NodeId, Reducer, Result, Tuple};

impl Builder {
    /// `exp(x) / sum(exp(x))` over `axes`, without overflow.
    pub fn softmax(&mut self, x: NodeId, axes: &[i64]) -> Result<NodeId> {
        self.softmax_or_its_log("softmax", x, axes, false)
    }

    /// `x - logsumexp(x)` over `axes`.
    pub fn log_softmax(&mut self, x: NodeId, axes: &[i64]) -> Result<NodeId> {
        self.softmax_or_its_log("log_softmax", x, axes, true)
    }

    /// `(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`.
    ///
    /// It normalises the trailing axes that `weight` and `bias` have, or without them the last axis.
    pub fn layer_norm(
        &mut self,
        x: NodeId,
        weight: Option<NodeId>,
        bias: Option<NodeId>,
        eps: Operand,
    ) -> Result<NodeId> {
        self.normalise("layer_norm", x, [weight, bias], eps, true)
    }

    /// `x / sqrt(mean(x * x) + eps) * weight`, over the same axes as [`Builder::layer_norm`].
    pub fn rms_norm(&mut self, x: NodeId, weight: Option<NodeId>, eps: Operand) -> Result<NodeId> {
        self.normalise("rms_norm", x, [weight, None], eps, false)
    }

    fn softmax_or_its_log(&mut self, name: &str, x: NodeId, axes: &[i64], logarithm: bool) -> Result<NodeId> {
        let (dtype, shape) = (self[x].dtype.float_or_double(), self[x].shape.clone());
        let axes = reduced_axes(name, Some(axes), &shape)?;
        let x = self.cast(x, dtype)?;
        let x = self.widen(x)?;
        let greatest = self.reduce(Reducer::Max, x, &axes)?;
        let greatest = self.unreduce(greatest, &axes, &shape)?;
        let shifted = self.map(Sub, &[x, greatest])?;
        let powers = self.map(Exp, &[shifted])?;
        let total = self.reduce(Reducer::Sum, powers, &axes)?;
        let (op, values, of_total) = match logarithm {
            true => (Sub, shifted, self.map(Log, &[total])?),
            false => (Mul, powers, formulas::reciprocal(self, &[total])?),
        };
        let of_total = self.unreduce(of_total, &axes, &shape)?;
        let result = self.map(op, &[values, of_total])?;
        self.relabel(result, dtype)
    }

    fn normalise(
        &mut self,
        name: &str,
        x: NodeId,
        affine: [Option<NodeId>; 2],
        eps: Operand,
        centre: bool,
    ) -> Result<NodeId> {
        let shape = self[x].shape.clone();
        let parameters = affine.iter().flatten().map(|&parameter| &self[parameter]);
        let dtype = parameters.clone().fold(self[x].dtype.float_or_double(), |dtype, other| dtype.promote(other.dtype));
        let count = parameters.clone().map(|parameter| parameter.shape.len()).fold(1, usize::max);
        ensure!(!shape.is_empty(), Value, "{name}: a tensor of shape () has no axis to normalise");
        let first = shape.len().saturating_sub(count);
        for parameter in parameters {
            let (own, whole) = (Tuple(&parameter.shape), Tuple(&shape));
            let fits = parameter.shape[..] == shape[first..];
            ensure!(fits, Value, "{name}: a weight or bias of shape {own} does not match the end of shape {whole}");
        }
        let axes: Axes = (first..shape.len()).collect();
        let sample = Sample { x: self.in_compute_type(x, dtype)?, axes: &axes, present: None };
        let values = if centre { sample.centred(self)? } else { sample.x };
        let squares = formulas::square(self, &[values])?;
        let variance = Sample { x: squares, ..sample }.mean(self)?;
        let eps = self.coerce(name, eps, dtype.compute())?;
        let eps = self.stretch(name, eps, &shape[..first])?;
        let padded = self.map(Add, &[variance, eps])?;
        let scale = self.map(Rsqrt, &[padded])?;
        let scale = self.unreduce(scale, &axes, &shape)?;
        let mut result = self.map(Mul, &[values, scale])?;
        for (op, parameter) in [Mul, Add].into_iter().zip(affine) {
            let Some(parameter) = parameter else { continue };
            let parameter = self.in_compute_type(parameter, dtype)?;
            let parameter = self.stretch(name, parameter, &shape)?;
            result = self.map(op, &[result, parameter])?;
        }
        self.relabel(result, dtype)
    }

    fn in_compute_type(&mut self, x: NodeId, dtype: DType) -> Result<NodeId> {
        let wide = self.widen(x)?;
        self.cast(wide, dtype.compute())
    }
}
