//! Reductions over axes: their result types, empty cases and the forms that pass over NaN.

use super::axes::resolve_axes;
use super::formulas;
use crate::ScalarOp::*;
use crate::error::{ensure, error};
use crate::{Axes, Builder, DType, NodeId, Reducer, Result, Shape, Tuple};

macro_rules! reductions {
    ($($variant:ident $name:literal,)*) => {
        /// A reduction for [`Builder::reduction`], with the meaning of NumPy's function of that name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Reduction {
            $(#[doc = concat!("`", $name, "`.")] $variant,)*
        }

        impl Reduction {
            /// Every reduction.
            const ALL: &[Reduction] = &[$(Self::$variant),*];

            /// NumPy's name for it.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

reductions! {
    Sum "sum",
    Prod "prod",
    Mean "mean",
    Var "var",
    Std "std",
    Max "max",
    Min "min",
    ArgMax "argmax",
    ArgMin "argmin",
    Any "any",
    All "all",
    LogSumExp "logsumexp",
    CountNonzero "count_nonzero",
    NanSum "nansum",
    NanProd "nanprod",
    NanMean "nanmean",
    NanVar "nanvar",
    NanStd "nanstd",
    NanMax "nanmax",
    NanMin "nanmin",
}

impl Reduction {
    /// The reduction with this name.
    pub fn find(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|reduction| reduction.name() == name)
    }

    /// The reduction that this one is after NaNs are left out.
    fn plain(self) -> Self {
        self.name().strip_prefix("nan").and_then(Self::find).unwrap_or(self)
    }

    /// The type that elements of type `source` are converted to first.
    fn element_type(self, source: DType, requested: Option<DType>) -> Result<DType> {
        let name = self.name();
        Ok(match (self.plain(), requested) {
            (Self::Sum | Self::Prod | Self::Mean, Some(dtype)) => dtype,
            (Self::Var | Self::Std | Self::LogSumExp, Some(dtype)) => {
                ensure!(dtype.is_float(), Unsupported, "{name}: dtype must be a float type, not {dtype}");
                dtype
            }
            (_, Some(dtype)) => return Err(error!(Type, "{name}: takes no dtype, but was given {dtype}")),
            (Self::Sum | Self::Prod, None) if source.is_unsigned() => DType::U64,
            (Self::Sum | Self::Prod, None) if !source.is_float() => DType::I64,
            (Self::Mean | Self::Var | Self::Std | Self::LogSumExp, None) => source.float_or_double(),
            (Self::Any | Self::All | Self::CountNonzero, None) => DType::Bool,
            (Self::ArgMax | Self::ArgMin, None) if source == DType::Bool => DType::U8,
            (_, None) => source,
        })
    }
}

/// The keyword arguments of a reduction.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReduceOptions {
    /// The axes to reduce; `None` is all of them.
    pub axes: Option<Vec<i64>>,
    /// Whether the reduced axes stay, with extent one.
    pub keepdims: bool,
    /// The type to compute in and to return.
    pub dtype: Option<DType>,
    /// What a variance takes off the count before it divides: 1 for a sample's.
    pub correction: f64,
}

impl Builder {
    /// Reduces `x`.
    pub fn reduction(&mut self, reduction: Reduction, x: NodeId, options: &ReduceOptions) -> Result<NodeId> {
        use Reduction::*;
        let (name, plain, shape) = (reduction.name(), reduction.plain(), self[x].shape.clone());
        let axes = reduced_axes(name, options.axes.as_deref(), &shape)?;
        let needs_element = matches!(plain, Max | Min | ArgMax | ArgMin);
        let is_empty = axes.iter().any(|&axis| shape[axis] == 0);
        ensure!(
            !(needs_element && is_empty),
            Value,
            "{name}: shape {} has no elements along axes {}",
            Tuple(&shape),
            Tuple(&axes)
        );
        let dtype = reduction.element_type(self[x].dtype, options.dtype)?;
        let present = if reduction != plain && self[x].dtype.is_float() { Some(self.map(Eq, &[x, x])?) } else { None };
        let x = self.cast(x, dtype)?;
        let sample = Sample { x, axes: &axes, present };
        let reduced = match plain {
            Sum => sample.reduce(self, Reducer::Sum)?,
            Prod => sample.reduce(self, Reducer::Prod)?,
            Max | Any => sample.extreme(self, Reducer::Max)?,
            Min | All => sample.extreme(self, Reducer::Min)?,
            ArgMax => sample.reduce(self, Reducer::ArgMax)?,
            ArgMin => sample.reduce(self, Reducer::ArgMin)?,
            CountNonzero => self.count_true(x, &axes)?,
            _ => {
                let wide = match plain {
                    Mean => sample.mean(self)?,
                    LogSumExp => self.logsumexp(x, &axes)?,
                    _ => sample.variance(self, options.correction)?,
                };
                let wide = if plain == Std { self.map(Sqrt, &[wide])? } else { wide };
                if dtype.is_float() { self.relabel(wide, dtype)? } else { self.cast(wide, dtype)? }
            }
        };
        if options.keepdims { self.keep_axes(reduced, &axes, &shape) } else { Ok(reduced) }
    }

    /// Puts the reduced `axes` of `shape` back, with extent one.
    pub(super) fn keep_axes(&mut self, reduced: NodeId, axes: &[usize], shape: &[usize]) -> Result<NodeId> {
        let kept: Shape = (0..shape.len()).map(|axis| if axes.contains(&axis) { 1 } else { shape[axis] }).collect();
        self.unreduce(reduced, axes, &kept)
    }

    /// [`Builder::reduce`], but a sum of `bool` is "any" and a product is "all".
    pub(super) fn reduce_any_type(&mut self, reducer: Reducer, x: NodeId, axes: &[usize]) -> Result<NodeId> {
        let reducer = match (reducer, self[x].dtype) {
            (Reducer::Sum, DType::Bool) => Reducer::Max,
            (Reducer::Prod, DType::Bool) => Reducer::Min,
            _ => reducer,
        };
        self.reduce(reducer, x, axes)
    }

    fn count_true(&mut self, x: NodeId, axes: &[usize]) -> Result<NodeId> {
        let ones = self.cast(x, DType::I64)?;
        self.reduce(Reducer::Sum, ones, axes)
    }

    fn logsumexp(&mut self, x: NodeId, axes: &[usize]) -> Result<NodeId> {
        let (shape, x) = (self[x].shape.clone(), self.widen(x)?);
        let greatest = self.reduce(Reducer::Max, x, axes)?;
        let spread = self.unreduce(greatest, axes, &shape)?;
        let shifted = self.map(Sub, &[x, spread])?;
        let powers = self.map(Exp, &[shifted])?;
        let total = self.reduce(Reducer::Sum, powers, axes)?;
        let logarithm = self.map(Log, &[total])?;
        let result = self.map(Add, &[logarithm, greatest])?;
        // Subtracting an infinite maximum gives NaN, but that maximum is the answer.
        let is_infinite = formulas::isinf(self, &[greatest])?;
        self.map(Select, &[is_infinite, greatest, result])
    }
}

/// The rising axes that a reduction's `axis` argument names.
pub(super) fn reduced_axes(name: &str, axes: Option<&[i64]>, shape: &[usize]) -> Result<Axes> {
    let mut axes = match axes {
        None => (0..shape.len()).collect(),
        // NumPy lets a scalar be reduced as if it were a vector.
        Some([0 | -1]) if shape.is_empty() => Axes::new(),
        Some(axes) => resolve_axes(name, axes, shape)?,
    };
    axes.sort_unstable();
    Ok(axes)
}

/// The elements that each result of a reduction is made from. Means and variances come out in the compute type.
#[derive(Clone, Copy)]
pub(super) struct Sample<'a> {
    pub(super) x: NodeId,
    pub(super) axes: &'a [usize],
    /// Which elements count; `None` is all.
    pub(super) present: Option<NodeId>,
}

impl Sample<'_> {
    pub(super) fn mean(self, b: &mut Builder) -> Result<NodeId> {
        self.average(b, 0.0)
    }

    /// Each element less the mean.
    pub(super) fn centred(self, b: &mut Builder) -> Result<NodeId> {
        let (mean, wide, shape) = (self.mean(b)?, b.widen(self.x)?, b[self.x].shape.clone());
        let mean = b.unreduce(mean, self.axes, &shape)?;
        b.map(Sub, &[wide, mean])
    }

    /// Two passes, so that nothing cancels.
    fn variance(self, b: &mut Builder, correction: f64) -> Result<NodeId> {
        let centred = self.centred(b)?;
        let squares = formulas::square(b, &[centred])?;
        Sample { x: squares, ..self }.average(b, correction)
    }

    /// The sum over `count - correction`.
    fn average(self, b: &mut Builder, correction: f64) -> Result<NodeId> {
        let total = self.reduce(b, Reducer::Sum)?;
        let total = if b[total].dtype.is_float() { b.widen(total)? } else { b.cast(total, DType::F64)? };
        let Some(present) = self.present else {
            let count: usize = self.axes.iter().map(|&axis| b[self.x].shape[axis]).product();
            return b.map_constant(Div, total, (count as f64 - correction).max(0.0));
        };
        let count = b.count_true(present, self.axes)?;
        let count = b.cast(count, b[total].dtype)?;
        let freedom = b.map_constant(Sub, count, correction)?;
        let (too_few, nan) = (b.map_constant(Le, freedom, 0.0)?, b.constant(total, f64::NAN)?);
        let quotient = b.map(Div, &[total, freedom])?;
        b.map(Select, &[too_few, nan, quotient])
    }

    fn reduce(self, b: &mut Builder, reducer: Reducer) -> Result<NodeId> {
        let mut x = self.x;
        if let Some(present) = self.present {
            let identity = b.constant(x, reducer.identity(b[x].dtype).to_f64())?;
            x = b.map(Select, &[present, x, identity])?;
        }
        b.reduce_any_type(reducer, x, self.axes)
    }

    /// A maximum or minimum, which is NaN with no element present.
    fn extreme(self, b: &mut Builder, reducer: Reducer) -> Result<NodeId> {
        let found = self.reduce(b, reducer)?;
        let Some(present) = self.present else { return Ok(found) };
        let (any, nan) = (b.reduce(Reducer::Max, present, self.axes)?, b.constant(found, f64::NAN)?);
        b.map(Select, &[any, found, nan])
    }
}
