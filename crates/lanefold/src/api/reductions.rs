//! The operations that combine elements: reductions, norms, pooling and contractions.

use lanefold_graph::{DType, Pool, Reduction};

use super::trace::record;
use super::{Int, Ints, Over, Tensor, Value};

macro_rules! reductions {
    ($($name:ident $reduction:ident $summary:literal;)*) => {
        /// Reductions. Each takes an axis, a list of axes, `..` for all, or an [`Over`].
        impl Tensor {$(
            #[doc = $summary]
            pub fn $name(self, axes: impl Into<Over>) -> Tensor {
                let Over(options) = axes.into();
                self.derive(|b, x| b.reduction(Reduction::$reduction, x, &options))
            }
        )*}
    };
}

reductions! {
    sum Sum "The sum. Integers are added in 64 bits.";
    prod Prod "The product. Integers are multiplied in 64 bits.";
    mean Mean "The mean. Integers give `f64`.";
    var Var "The variance.";
    std Std "The standard deviation.";
    max Max "The greatest element, or NaN if there is one.";
    min Min "The least element, or NaN if there is one.";
    argmax ArgMax "The position of the first greatest element, or of the first NaN.";
    argmin ArgMin "The position of the first least element, or of the first NaN.";
    any Any "Whether some element is non-zero.";
    all All "Whether every element is non-zero.";
    logsumexp LogSumExp "`log(sum(exp(x)))`, without overflow.";
    count_nonzero CountNonzero "The number of non-zero elements.";
}

/// Normalisation and matrix products.
impl Tensor {
    /// `exp(x) / sum(exp(x))` over `axes`, without overflow.
    pub fn softmax(self, axes: impl Ints) -> Tensor {
        let axes = axes.to_list();
        self.derive(|b, x| b.softmax(x, &axes))
    }

    /// `x - logsumexp(x)` over `axes`.
    pub fn log_softmax(self, axes: impl Ints) -> Tensor {
        let axes = axes.to_list();
        self.derive(|b, x| b.log_softmax(x, &axes))
    }

    /// `(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`, over the weight's axes, or else the last.
    pub fn layer_norm(
        self,
        weight: impl Into<Option<Tensor>>,
        bias: impl Into<Option<Tensor>>,
        eps: impl Into<Value>,
    ) -> Tensor {
        let (affine, eps) = ([weight.into(), bias.into()], eps.into());
        record(|b, trace| {
            let [weight, bias] = affine.map(|tensor| tensor.map(|tensor| trace.node(tensor)).transpose());
            b.layer_norm(trace.node(self)?, weight?, bias?, trace.operand(eps)?)
        })
    }

    /// `x / sqrt(mean(x * x) + eps) * weight`, over the weight's axes, or else the last.
    pub fn rms_norm(self, weight: impl Into<Option<Tensor>>, eps: impl Into<Value>) -> Tensor {
        let (weight, eps) = (weight.into(), eps.into());
        record(|b, trace| {
            let weight = weight.map(|weight| trace.node(weight)).transpose()?;
            b.rms_norm(trace.node(self)?, weight, trace.operand(eps)?)
        })
    }

    /// The matrix product over the last two axes, with the others broadcast.
    pub fn matmul(self, other: Tensor) -> Tensor {
        record(|b, trace| b.matmul(trace.node(self)?, trace.node(other)?, None))
    }

    /// [`Tensor::matmul`] with a result of type `dtype`: `i8` into `i32`, or halves into `f32`.
    pub fn matmul_as(self, other: Tensor, dtype: DType) -> Tensor {
        record(|b, trace| b.matmul(trace.node(self)?, trace.node(other)?, Some(dtype)))
    }
}

/// NumPy's `einsum`: `einsum("bij,bjk->bik", &[a, b])`.
pub fn einsum(subscripts: &str, operands: &[Tensor]) -> Tensor {
    record(|b, trace| b.einsum(subscripts, &trace.nodes(operands.iter().copied())?, None))
}

/// The windows of a pooling, with PyTorch's arguments. Each takes one number for all axes, or one for each.
///
/// A kernel size alone converts into windows that lie side by side.
#[derive(Clone, Debug)]
#[must_use]
pub struct Window(Pool);

impl Window {
    /// Windows of this size, side by side.
    pub fn new(kernel_size: impl Ints) -> Self {
        Self(Pool::new(kernel_size.to_list()))
    }

    /// Sets the step between windows.
    pub fn stride(self, stride: impl Ints) -> Self {
        Self(Pool { stride: stride.to_list(), ..self.0 })
    }

    /// Sets how far windows may reach before and after the tensor.
    pub fn padding(self, padding: impl Ints) -> Self {
        Self(Pool { padding: padding.to_list(), ..self.0 })
    }

    /// Sets the step between the elements of a maximum's window.
    pub fn dilation(self, dilation: impl Ints) -> Self {
        Self(Pool { dilation: dilation.to_list(), ..self.0 })
    }

    /// Sets whether a last window may run past the padding.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self(Pool { ceil_mode, ..self.0 })
    }

    /// Sets whether an average counts the padding, as it does by default.
    pub fn count_include_pad(self, count_include_pad: bool) -> Self {
        Self(Pool { count_include_pad, ..self.0 })
    }

    /// Sets what an average divides by in place of the count.
    pub fn divisor_override(self, divisor: impl Int) -> Self {
        Self(Pool { divisor_override: Some(divisor.to_i64()), ..self.0 })
    }
}

impl<K: Ints> From<K> for Window {
    fn from(kernel_size: K) -> Self {
        Self::new(kernel_size)
    }
}

macro_rules! poolings {
    ($($method:ident($argument:ident: $accepted:ty => $converted:expr) $summary:literal: $($dims:literal $name:ident),+;)*) => {
        /// Pooling over the last one, two or three axes. Channels-last is a matter of strides.
        impl Tensor {$($(
            #[doc = $summary]
            pub fn $name(self, $argument: $accepted) -> Tensor {
                let converted = $converted;
                self.derive(|b, x| b.$method(x, $dims, &converted))
            }
        )+)*}
    };
}

fn extents(output_size: impl Ints) -> Vec<Option<i64>> {
    output_size.to_list().into_iter().map(Some).collect()
}

poolings! {
    max_pool(window: impl Into<Window> => window.into().0) "The maximum of each window.":
        1 max_pool1d, 2 max_pool2d, 3 max_pool3d;
    max_pool_indices(window: impl Into<Window> => window.into().0) "Where in its plane each window's maximum lies.":
        1 max_pool1d_indices, 2 max_pool2d_indices, 3 max_pool3d_indices;
    avg_pool(window: impl Into<Window> => window.into().0) "The mean of each window.":
        1 avg_pool1d, 2 avg_pool2d, 3 avg_pool3d;
    adaptive_max_pool(size: impl Ints => extents(size)) "The maxima of windows that give a result of this size.":
        1 adaptive_max_pool1d, 2 adaptive_max_pool2d, 3 adaptive_max_pool3d;
    adaptive_max_pool_indices(size: impl Ints => extents(size)) "Where in its plane each adaptive maximum lies.":
        1 adaptive_max_pool1d_indices, 2 adaptive_max_pool2d_indices, 3 adaptive_max_pool3d_indices;
    adaptive_avg_pool(size: impl Ints => extents(size)) "The means of windows that give a result of this size.":
        1 adaptive_avg_pool1d, 2 adaptive_avg_pool2d, 3 adaptive_avg_pool3d;
}
