//! Max and average pooling over the last one, two or three axes, with PyTorch's arguments and refusals.

use crate::ScalarOp::*;
use crate::error::ensure;
use crate::{
    Axes, Builder, DType, MAX_TENSOR_BYTES, NodeId, Reducer, Result, Scalar, Shape, Tuple, WindowAxis, WindowSpan,
};

/// The windows of a pooling. Each list has one entry for every pooled axis, or one for all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    /// The elements in a window.
    pub kernel_size: Vec<i64>,
    /// The step between windows; if empty, the kernel's size.
    pub stride: Vec<i64>,
    /// The positions before and after the tensor that windows may cover.
    pub padding: Vec<i64>,
    /// The step between a window's elements. Averages have none.
    pub dilation: Vec<i64>,
    /// Whether a last window may run past the padding.
    pub ceil_mode: bool,
    /// Whether an average counts the padding.
    pub count_include_pad: bool,
    /// What an average divides by in place of the count.
    pub divisor_override: Option<i64>,
}

impl Pool {
    /// Windows of this size, side by side.
    pub fn new(kernel_size: impl Into<Vec<i64>>) -> Self {
        Self {
            kernel_size: kernel_size.into(),
            stride: Vec::new(),
            padding: vec![0],
            dilation: vec![1],
            ceil_mode: false,
            count_include_pad: true,
            divisor_override: None,
        }
    }
}

/// The longest axis of an adaptive average whose windows differ in size: their sizes are stored as a table.
const MAX_UNEVEN_WINDOWS: usize = 1 << 24;

/// A pooling's windows over one tensor.
struct Geometry {
    name: String,
    source: Shape,
    result: Shape,
    windows: Vec<WindowAxis>,
}

impl Geometry {
    /// No windows yet, over the last `dims` axes of `shape`.
    fn new(kind: &str, shape: &[usize], dims: usize) -> Result<Self> {
        let name = format!("{kind}_pool{dims}d");
        ensure!((1..=3).contains(&dims), Value, "{name}: pooling has 1, 2 or 3 dimensions");
        let (unbatched, shown) = (dims + 1, Tuple(shape));
        let rank_fits = shape.len() == unbatched || shape.len() == unbatched + 1;
        ensure!(rank_fits, Value, "{name}: shape {shown} must have {unbatched} or {} axes", unbatched + 1);
        let is_filled = !shape[shape.len() - unbatched..].contains(&0);
        ensure!(is_filled, Value, "{name}: only the batch axis of shape {shown} may be empty");
        Ok(Self { name, source: shape.into(), result: shape.into(), windows: Vec::new() })
    }

    fn sliding(kind: &str, shape: &[usize], dims: usize, pool: &Pool) -> Result<Self> {
        let mut geometry = Self::new(kind, shape, dims)?;
        let name = &geometry.name;
        let each = |argument: &str, values: &[i64], least: i64| -> Result<Shape> {
            let shown = Tuple(values);
            ensure!(
                values.len() == 1 || values.len() == dims,
                Value,
                "{name}: {argument} {shown} must have 1 or {dims} entries"
            );
            let in_range = values.iter().all(|value| (least..=i32::MAX.into()).contains(value));
            ensure!(in_range, Value, "{name}: {argument} {shown} must be at least {least} and less than 2^31");
            Ok(values.iter().cycle().take(dims).map(|&value| value as usize).collect())
        };
        let sizes = each("kernel_size", &pool.kernel_size, 1)?;
        let strides = if pool.stride.is_empty() { sizes.clone() } else { each("stride", &pool.stride, 1)? };
        let (paddings, dilations) = (each("padding", &pool.padding, 0)?, each("dilation", &pool.dilation, 1)?);
        for (at, axis) in (shape.len() - dims..shape.len()).enumerate() {
            let (size, stride, padding, dilation) = (sizes[at], strides[at], paddings[at], dilations[at]);
            let (kernel, margins) = (Tuple(&sizes), Tuple(&paddings));
            ensure!(
                padding <= size / 2,
                Value,
                "{name}: padding {margins} must be at most half of kernel_size {kernel}"
            );
            let room = shape[axis] + 2 * padding + if pool.ceil_mode { stride - 1 } else { 0 };
            let reach = dilation * (size - 1) + 1;
            ensure!(
                reach <= room,
                Value,
                "{name}: kernel_size {kernel} with dilation {} and padding {margins} is too large for shape {}",
                Tuple(&dilations),
                Tuple(shape)
            );
            let count = (room - reach) / stride + 1;
            let last_starts_outside = pool.ceil_mode && (count - 1) * stride >= shape[axis] + padding;
            geometry.result[axis] = count - usize::from(last_starts_outside);
            geometry.windows.push(WindowAxis { axis, span: WindowSpan::Sliding { size, stride, dilation, padding } });
        }
        Ok(geometry)
    }

    fn adaptive(kind: &str, shape: &[usize], dims: usize, output_size: &[Option<i64>]) -> Result<Self> {
        let mut geometry = Self::new(kind, shape, dims)?;
        let (name, given) = (&geometry.name, output_size.len());
        ensure!(given == 1 || given == dims, Value, "{name}: output_size must have 1 or {dims} entries, not {given}");
        for (axis, wanted) in (shape.len() - dims..shape.len()).zip(output_size.iter().cycle()) {
            let wanted = wanted.unwrap_or(shape[axis] as i64);
            ensure!(wanted >= 0, Value, "{name}: output_size must not be negative, but has {wanted}");
            let count = wanted as usize;
            let fits = count.saturating_mul(shape[axis]) as u64 <= MAX_TENSOR_BYTES;
            ensure!(fits, Memory, "{name}: output_size {count} is past the limit for shape {}", Tuple(shape));
            let span = match shape[axis].checked_div(count) {
                Some(size) if size * count == shape[axis] => {
                    WindowSpan::Sliding { size, stride: size, dilation: 1, padding: 0 }
                }
                _ => WindowSpan::Adaptive,
            };
            geometry.result[axis] = count;
            geometry.windows.push(WindowAxis { axis, span });
        }
        Ok(geometry)
    }

    /// Whether one window covers every pooled axis, so that the pooling is a plain reduction.
    fn is_global(&self) -> bool {
        self.windows.iter().all(|&WindowAxis { axis, span }| {
            let covers = matches!(span, WindowSpan::Sliding { size, dilation: 1, padding, .. } if size >= self.source[axis] + padding);
            covers && self.result[axis] == 1
        })
    }
}

impl Builder {
    /// The maximum of each window over the last `dims` axes.
    pub fn max_pool(&mut self, x: NodeId, dims: usize, pool: &Pool) -> Result<NodeId> {
        self.pool(Reducer::Max, x, &Geometry::sliding("max", &self[x].shape, dims, pool)?)
    }

    /// Where in its plane each maximum of [`Builder::max_pool`] lies.
    pub fn max_pool_indices(&mut self, x: NodeId, dims: usize, pool: &Pool) -> Result<NodeId> {
        self.pool(Reducer::ArgMax, x, &Geometry::sliding("max", &self[x].shape, dims, pool)?)
    }

    /// The mean of each window over the last `dims` axes.
    pub fn avg_pool(&mut self, x: NodeId, dims: usize, pool: &Pool) -> Result<NodeId> {
        let geometry = Geometry::sliding("avg", &self[x].shape, dims, pool)?;
        let name = &geometry.name;
        ensure!(pool.dilation.iter().all(|&step| step == 1), Value, "{name}: an average takes no dilation");
        // PyTorch refuses this in three dimensions only.
        let fits = |(&extent, &size): (&usize, &i64)| extent as i64 >= size;
        let fits =
            dims < 3 || geometry.source.iter().rev().zip(pool.kernel_size.iter().rev().cycle()).take(dims).all(fits);
        let (shape, kernel) = (Tuple(&geometry.source), Tuple(&pool.kernel_size));
        ensure!(fits, Value, "{name}: shape {shape} is smaller than kernel_size {kernel}");
        ensure!(pool.divisor_override != Some(0), Value, "{name}: divisor_override must not be zero");
        self.average(x, &geometry, pool.count_include_pad, pool.divisor_override)
    }

    /// The maxima of windows that give the last `dims` axes these extents; `None` keeps an extent.
    pub fn adaptive_max_pool(&mut self, x: NodeId, dims: usize, output_size: &[Option<i64>]) -> Result<NodeId> {
        self.pool(Reducer::Max, x, &Geometry::adaptive("adaptive_max", &self[x].shape, dims, output_size)?)
    }

    /// Where in its plane each maximum of [`Builder::adaptive_max_pool`] lies.
    pub fn adaptive_max_pool_indices(&mut self, x: NodeId, dims: usize, output_size: &[Option<i64>]) -> Result<NodeId> {
        self.pool(Reducer::ArgMax, x, &Geometry::adaptive("adaptive_max", &self[x].shape, dims, output_size)?)
    }

    /// The means of windows that give the last `dims` axes these extents; `None` keeps an extent.
    pub fn adaptive_avg_pool(&mut self, x: NodeId, dims: usize, output_size: &[Option<i64>]) -> Result<NodeId> {
        self.average(x, &Geometry::adaptive("adaptive_avg", &self[x].shape, dims, output_size)?, false, None)
    }

    fn pool(&mut self, reducer: Reducer, x: NodeId, geometry: &Geometry) -> Result<NodeId> {
        let dtype = self[x].dtype;
        let accepted = if reducer == Reducer::Sum { dtype.is_float() } else { dtype != DType::Bool };
        ensure!(accepted, Type, "{}: not defined for {dtype}", geometry.name);
        // Positions stay with the window, which chooses among NaNs as PyTorch does.
        if geometry.is_global() && !reducer.gives_positions() {
            let axes: Axes = geometry.windows.iter().map(|window| window.axis).collect();
            let reduced = self.reduce(reducer, x, &axes)?;
            return self.unreduce(reduced, &axes, &geometry.result);
        }
        // An axis that is left alone can merge with its neighbours, unless positions count through it.
        let mut windows = geometry.windows.clone();
        let identity = WindowSpan::Sliding { size: 1, stride: 1, dilation: 1, padding: 0 };
        if !reducer.gives_positions() && windows.iter().any(|window| window.span != identity) {
            windows.retain(|window| window.span != identity);
        }
        self.window(reducer, x, windows, &geometry.result)
    }

    fn average(&mut self, x: NodeId, geometry: &Geometry, count_padding: bool, divisor: Option<i64>) -> Result<NodeId> {
        let total = self.pool(Reducer::Sum, x, geometry)?;
        if self[total].elements() == 0 {
            return Ok(total);
        }
        let total = self.widen(total)?;
        let mean = match divisor {
            Some(divisor) => self.map_constant(Div, total, divisor as f64)?,
            None => {
                let counts = self.window_sizes(geometry, count_padding, self[total].dtype)?;
                self.map(Div, &[total, counts])?
            }
        };
        self.relabel(mean, self[x].dtype)
    }

    /// The number of elements in each window, in the result's shape.
    fn window_sizes(&mut self, geometry: &Geometry, count_padding: bool, dtype: DType) -> Result<NodeId> {
        let first = geometry.windows[0].axis;
        let plane = &geometry.result[first..];
        let (mut constant, mut factors) = (1.0, Vec::new());
        for &WindowAxis { axis, span } in &geometry.windows {
            let (source, count) = (geometry.source[axis], geometry.result[axis]);
            let sizes = match span {
                WindowSpan::Adaptive => self.adaptive_sizes(&geometry.name, source, count, dtype)?,
                WindowSpan::Sliding { size, stride, padding, .. } => {
                    // What counts, measured from the start of the padding.
                    let counted = if count_padding { 0..source + 2 * padding } else { padding..source + padding };
                    if counted.start == 0 && (count - 1) * stride + size <= counted.end {
                        constant *= size as f64;
                        continue;
                    }
                    self.sliding_sizes(count, size, stride, counted, dtype)?
                }
            };
            factors.push(self.spread(sizes, plane, [axis - first])?);
        }
        if constant != 1.0 || factors.is_empty() {
            factors.push(self.splat(Scalar::from_f64(dtype, constant), plane)?);
        }
        let sizes = factors[1..].iter().try_fold(factors[0], |product, &factor| self.map(Mul, &[product, factor]))?;
        self.stretch(&geometry.name, sizes, &geometry.result)
    }

    fn sliding_sizes(
        &mut self,
        count: usize,
        size: usize,
        stride: usize,
        counted: std::ops::Range<usize>,
        dtype: DType,
    ) -> Result<NodeId> {
        // 64-bit lanes are slow, so they are used only where positions need them.
        let position_type = if counted.end + size <= i32::MAX as usize { DType::I32 } else { DType::I64 };
        let positions = self.iota(&[count], 0)?;
        let positions = self.cast(positions, position_type)?;
        let start = self.map_constant(Mul, positions, stride as f64)?;
        let end = self.map_constant(Add, start, size as f64)?;
        let bounds =
            [self.map_constant(Min, end, counted.end as f64)?, self.map_constant(Max, start, counted.start as f64)?];
        let sizes = self.map(Sub, &bounds)?;
        self.cast(sizes, dtype)
    }

    fn adaptive_sizes(&mut self, name: &str, source: usize, count: usize, dtype: DType) -> Result<NodeId> {
        ensure!(
            count <= MAX_UNEVEN_WINDOWS,
            Limit,
            "{name}: {count} uneven windows are past the limit of {MAX_UNEVEN_WINDOWS}"
        );
        let sizes = (0..count).map(|at| ((at + 1) * source).div_ceil(count) - at * source / count);
        let stored = |size| Scalar::from_i64(dtype, size as i64).le_bytes();
        self.literal(dtype, &[count], sizes.flat_map(stored).collect::<Vec<u8>>())
    }
}
