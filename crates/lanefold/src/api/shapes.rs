//! The operations that inspect, rearrange, join and create tensors.

use lanefold_graph::{DType, Operand, PadMode, Result, View, resolve_axis};

use super::arguments::{to_indices, to_shape};
use super::data::copy_of;
use super::trace::{TraceId, record, with_builder};
use super::{Input, Int, Ints, Over, Subscript, Tensor, Value};

/// Type and shape, which are known while tracing. Once an operation has failed, the answers are placeholders.
impl Tensor {
    /// The element type.
    pub fn dtype(self) -> DType {
        with_builder(|b, trace| Ok(b[trace.node(self)?].dtype)).unwrap_or(DType::F32)
    }

    /// The extents.
    pub fn shape(self) -> Vec<usize> {
        with_builder(|b, trace| Ok(b[trace.node(self)?].shape.to_vec())).unwrap_or_default()
    }

    /// The extent of one axis, which may count from the end.
    pub fn extent(self, axis: impl Int) -> usize {
        let axis = axis.to_i64();
        let extent = with_builder(|b, trace| {
            let shape = &b[trace.node(self)?].shape;
            Ok(shape[resolve_axis("extent", axis, shape)?])
        });
        extent.unwrap_or(1)
    }
}

/// Layout. None of these moves data by itself: each fuses into whatever reads it.
impl Tensor {
    /// The elements in row-major order, in a shape of which one extent may be -1 for "the rest".
    pub fn reshape(self, shape: impl Ints) -> Tensor {
        let shape = shape.to_list();
        self.derive(|b, x| b.reshape(x, &shape))
    }

    /// The tensor whose axis `i` is axis `axes[i]` of this one.
    pub fn permute_dims(self, axes: impl Ints) -> Tensor {
        let axes = axes.to_list();
        self.rearrange(|view| view.permute_dims(&axes))
    }

    /// With the axes reversed.
    #[doc(alias = "transpose")]
    pub fn t(self) -> Tensor {
        self.rearrange(|view| Ok(view.transpose()))
    }

    /// With the last two axes swapped.
    #[doc(alias = "matrix_transpose")]
    pub fn mt(self) -> Tensor {
        self.rearrange(View::matrix_transpose)
    }

    /// Repeated along new leading axes and along axes of extent one.
    pub fn broadcast_to(self, shape: impl Ints) -> Tensor {
        let shape = shape.to_list();
        self.rearrange(|view| view.broadcast_to(&to_shape("broadcast_to", &shape)?))
    }

    /// With new axes of extent one, at these places in the result.
    pub fn expand_dims(self, axes: impl Ints) -> Tensor {
        let axes = axes.to_list();
        self.rearrange(|view| view.expand_dims(&axes))
    }

    /// Without these axes of extent one; `..` drops all such axes.
    pub fn squeeze(self, axes: impl Into<Over>) -> Tensor {
        let axes = axes.into().0.axes;
        self.rearrange(|view| view.squeeze(axes.as_deref()))
    }

    /// Reversed along these axes; `..` is all of them.
    pub fn flip(self, axes: impl Into<Over>) -> Tensor {
        let axes = axes.into().0.axes;
        self.rearrange(|view| view.flip(axes.as_deref()))
    }

    /// NumPy's `x[subscript]`: `x.slice((1.., step(.., 2), -1))`.
    #[doc(alias = "index")]
    pub fn slice(self, subscript: impl Subscript) -> Tensor {
        let items = subscript.into_items();
        record(|b, trace| b.index(trace.node(self)?, &to_indices(trace, items)?))
    }

    /// The tensor after NumPy's `x[subscript] = value`.
    pub fn assign(self, subscript: impl Subscript, value: impl Into<Value>) -> Tensor {
        let (items, value) = (subscript.into_items(), value.into());
        record(|b, trace| b.assign(trace.node(self)?, &to_indices(trace, items)?, trace.operand(value)?))
    }

    /// With `fill` before and after each axis. One pair of widths serves for every axis.
    pub fn pad<I: Int>(self, widths: &[(I, I)], fill: impl Into<Value>) -> Tensor {
        let widths: Vec<_> = widths.iter().map(|(before, after)| (before.to_i64(), after.to_i64())).collect();
        let fill = fill.into();
        record(|b, trace| b.pad(trace.node(self)?, &widths, PadMode::Constant(trace.operand(fill)?)))
    }

    /// The elements at `indices` along an axis. An index out of range makes the call fail.
    pub fn take(self, indices: Tensor, axis: impl Int) -> Tensor {
        let axis = Some(axis.to_i64());
        record(|b, trace| b.take(trace.node(self)?, trace.node(indices)?, axis))
    }

    /// For each position in `indices`, the element that it names along an axis. Other axes broadcast.
    pub fn take_along_axis(self, indices: Tensor, axis: impl Int) -> Tensor {
        let axis = Some(axis.to_i64());
        record(|b, trace| b.take_along_axis(trace.node(self)?, trace.node(indices)?, axis))
    }

    /// A tensor of this type and shape that holds `value`.
    pub fn full_like(self, value: impl Into<Value>) -> Tensor {
        full(self.shape(), value, self.dtype())
    }

    /// Zeros of this type and shape.
    pub fn zeros_like(self) -> Tensor {
        self.full_like(0)
    }

    /// Ones of this type and shape.
    pub fn ones_like(self) -> Tensor {
        self.full_like(1)
    }

    fn rearrange(self, operation: impl FnOnce(&View) -> Result<View>) -> Tensor {
        self.derive(|b, x| b.rearrange(x, operation))
    }
}

fn operands(trace: TraceId, parts: &[Tensor]) -> Result<Vec<Operand>> {
    parts.iter().map(|&part| trace.operand(part.into())).collect()
}

/// `parts` joined along an axis.
pub fn concat(parts: &[Tensor], axis: impl Int) -> Tensor {
    let axis = axis.to_i64();
    record(|b, trace| b.concat(&operands(trace, parts)?, Some(axis)))
}

/// `parts`, which have one shape, joined along a new axis.
pub fn stack(parts: &[Tensor], axis: impl Int) -> Tensor {
    let axis = axis.to_i64();
    record(|b, trace| b.stack(&operands(trace, parts)?, axis))
}

/// The numbers from `start` in steps of `step` that come before `stop`.
pub fn arange(start: impl Into<Value>, stop: impl Into<Value>, step: impl Into<Value>, dtype: DType) -> Tensor {
    let [start, stop, step] = [start.into(), stop.into(), step.into()];
    record(|b, trace| b.arange(trace.operand(start)?, trace.operand(stop)?, trace.operand(step)?, Some(dtype)))
}

/// A tensor that holds `value` everywhere.
pub fn full(shape: impl Ints, value: impl Into<Value>, dtype: DType) -> Tensor {
    let (shape, value) = (shape.to_list(), value.into());
    record(|b, trace| b.full(&to_shape("full", &shape)?, trace.operand(value)?, Some(dtype)))
}

/// A tensor of zeros.
pub fn zeros(shape: impl Ints, dtype: DType) -> Tensor {
    full(shape, 0, dtype)
}

/// A tensor of ones.
pub fn ones(shape: impl Ints, dtype: DType) -> Tensor {
    full(shape, 1, dtype)
}

/// A copy of `data` that becomes part of the compiled function. Pass large or changing data as an input instead.
pub fn constant(data: &dyn Input) -> Tensor {
    let copy = copy_of(data);
    record(|b, _| copy.and_then(|copy| b.literal(copy.dtype, &copy.shape, copy.bytes)))
}
