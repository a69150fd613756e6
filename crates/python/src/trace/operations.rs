//! The operations that give new arrays. Each passes its arguments on to the builder, which has the rules.

use lanefold_graph::{
    Builder, Error, ErrorKind, Layout, NodeId, Operand, PadMode, Pool, ReduceOptions, Reduction, Result, Scalar,
};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;

use super::array::{Alias, Extents, Integers, Kind, Tensor, Value};
use super::change;
use super::state::{Order, Origin, common_order, is_dense};
use crate::arrays::Dtype;

/// As a ufunc's result: in its operands' order, and a scalar at rank zero.
const UFUNC: (Order, Kind) = (Order::OfOperands, Kind::Scalar);
/// As `np.where`'s: an array at any rank.
const LIKE_OPERANDS: (Order, Kind) = (Order::OfOperands, Kind::Array);
const ROW_MAJOR: (Order, Kind) = (Order::RowMajor, Kind::Array);

/// A new array, which `build` computes from `values`.
fn compute(
    py: Python<'_>,
    values: &[Value],
    (order, rank_zero): (Order, Kind),
    build: impl FnOnce(&mut Builder, &[Operand]) -> Result<NodeId>,
) -> PyResult<Alias> {
    change(py, |state| {
        let operands = values.iter().map(|value| state.operand(value)).collect::<Result<SmallVec<[_; 3]>>>()?;
        let node = build(&mut state.builder, &operands)?;
        Ok(state.result(node, values, order, rank_zero))
    })
}

/// As [`compute`], for an operation on arrays alone that gives a scalar at rank zero.
fn compute_on<const N: usize>(
    py: Python<'_>,
    arrays: [Tensor; N],
    order: Order,
    build: impl FnOnce(&mut Builder, [NodeId; N]) -> Result<NodeId>,
) -> PyResult<Alias> {
    compute(py, &arrays.map(Value::from), (order, Kind::Scalar), |builder, operands| {
        build(builder, std::array::from_fn(|at| node_of(operands[at])))
    })
}

/// The node of an operand that came from a [`Tensor`].
fn node_of(operand: Operand) -> NodeId {
    match operand {
        Operand::Node(node) | Operand::Weak(node) => node,
        _ => unreachable!("a tensor is read as a node"),
    }
}

fn unsupported(name: &str, what: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("{name}: {what} is not supported"))
}

fn values(tensors: impl IntoIterator<Item = Tensor>) -> Vec<Value> {
    tensors.into_iter().map(Value::from).collect()
}

/// Hands out `operands` again for the arguments that were given, in their order.
fn given<const N: usize>(operands: &[Operand], present: [bool; N]) -> [Option<Operand>; N] {
    let mut operands = operands.iter().copied();
    present.map(|is_given| is_given.then(|| operands.next()).flatten())
}

/// The order that `x`'s axes keep when those of `axes` are reduced.
fn reduced_order(x: &Alias, axes: Option<&[i64]>, keepdims: bool) -> Order {
    let rank = x.layout.shape.len();
    let is_kept = |axis: &usize| {
        let is_named = |named: &i64| [*axis as i64, *axis as i64 - rank as i64].contains(named);
        keepdims || axes.is_some_and(|axes| !axes.iter().any(is_named))
    };
    let kept = common_order(rank, [&x.layout].into_iter()).into_iter().filter(is_kept);
    Order::Given(kept.map(|axis| (0..axis).filter(is_kept).count()).collect())
}

/// Operations on the graph of the trace in progress.
#[pymodule(submodule, module = "lanefold._native")]
pub mod ops {
    use super::*;

    #[pyfunction]
    #[pyo3(signature = (name, *operands))]
    fn elementwise(name: &str, operands: &Bound<'_, PyTuple>) -> PyResult<Alias> {
        let values = operands.iter_borrowed().map(|value| value.extract()).collect::<PyResult<SmallVec<[_; 3]>>>()?;
        compute(operands.py(), &values, UFUNC, |b, operands| b.elementwise(name, operands))
    }

    #[pyfunction]
    fn r#where(py: Python<'_>, condition: Value, if_true: Value, if_false: Value) -> PyResult<Alias> {
        compute(py, &[condition, if_true, if_false], LIKE_OPERANDS, |b, x| b.r#where(x[0], x[1], x[2]))
    }

    #[pyfunction]
    fn clip(py: Python<'_>, x: Tensor, min: Option<Value>, max: Option<Value>) -> PyResult<Alias> {
        let present = [min.is_some(), max.is_some()];
        let values: Vec<_> = [Some(x.into()), min, max].into_iter().flatten().collect();
        compute(py, &values, UFUNC, |b, operands| {
            let [min, max] = given(&operands[1..], present);
            b.clip(operands[0], min, max)
        })
    }

    #[pyfunction]
    fn round_to(py: Python<'_>, x: Tensor, decimals: i32) -> PyResult<Alias> {
        compute_on(py, [x], Order::OfOperands, |b, [x]| b.round_to(x, decimals))
    }

    #[pyfunction]
    fn nan_to_num(py: Python<'_>, x: Tensor, nan: Value, infinities: [Option<Value>; 2]) -> PyResult<Alias> {
        let present = infinities.each_ref().map(Option::is_some);
        let values: Vec<_> = [x.into(), nan].into_iter().chain(infinities.into_iter().flatten()).collect();
        compute(py, &values, UFUNC, |b, operands| {
            let [positive, negative] = given(&operands[2..], present);
            b.nan_to_num(node_of(operands[0]), operands[1], positive, negative)
        })
    }

    /// A copy of `x` in the type `dtype`, with its axes in `order` or else as they are. It is a scalar if `scalar`.
    #[pyfunction]
    #[pyo3(signature = (x, dtype=None, order=None, scalar=false))]
    fn copy(
        py: Python<'_>,
        x: Value,
        dtype: Option<Dtype>,
        order: Option<Vec<usize>>,
        scalar: bool,
    ) -> PyResult<Alias> {
        let order = order.map_or(Order::OfOperands, |order| Order::Given(order.into()));
        let style = (order, if scalar { Kind::Scalar } else { Kind::Array });
        compute(py, &[x], style, |b, x| b.asarray(x[0], dtype.map(|dtype| dtype.0)))
    }

    /// A copy of `x` that stands for a tensor.
    #[pyfunction]
    fn as_tensor(py: Python<'_>, x: Tensor) -> PyResult<Alias> {
        Ok(Alias { kind: Kind::Tensor, ..compute_on(py, [x], Order::OfOperands, |_, [x]| Ok(x))? })
    }

    /// A copy of `x` that stands for a tensor with these strides, in elements, which leave no gaps.
    #[pyfunction]
    fn strided(py: Python<'_>, x: Tensor, strides: Vec<i64>) -> PyResult<Alias> {
        let bytes = x.0.layout.dtype.bytes() as i64;
        let strides = strides.iter().map(|&stride| stride * bytes).collect();
        let layout = Layout { strides, ..x.0.layout.clone() };
        change(py, |state| {
            if !is_dense(&layout) {
                return Err(unsupported("strided", "a layout with gaps or overlaps"));
            }
            let node = state.read(&x.0)?;
            Ok(state.allocate(node, layout, Origin::Local, Kind::Tensor))
        })
    }

    /// A 16-bit float as `float32` or the reverse, with no rounding.
    #[pyfunction]
    fn relabel(py: Python<'_>, x: Tensor, dtype: Dtype) -> PyResult<Alias> {
        compute(py, &[x.into()], LIKE_OPERANDS, |b, x| b.relabel(node_of(x[0]), dtype.0))
    }

    #[pyfunction]
    fn bitcast(py: Python<'_>, x: Tensor, dtype: Dtype) -> PyResult<Alias> {
        compute(py, &[x.into()], LIKE_OPERANDS, |b, x| b.bitcast(node_of(x[0]), dtype.0))
    }

    #[pyfunction]
    fn result_type(py: Python<'_>, values: Vec<Value>) -> PyResult<Dtype> {
        change(py, |state| {
            let operands = values.iter().map(|value| state.operand(value)).collect::<Result<Vec<_>>>()?;
            Ok(Dtype(state.builder.result_type(&operands)))
        })
    }

    #[pyfunction]
    #[pyo3(signature = (name, x, axis=None, keepdims=false, dtype=None, correction=0.0))]
    fn reduce(
        py: Python<'_>,
        name: &str,
        x: Tensor,
        axis: Option<Integers>,
        keepdims: bool,
        dtype: Option<Dtype>,
        correction: f64,
    ) -> PyResult<Alias> {
        let options = ReduceOptions { axes: axis.map(|axes| axes.0), keepdims, dtype: dtype.map(|d| d.0), correction };
        let order =
            if name.contains("arg") { Order::RowMajor } else { reduced_order(&x.0, options.axes.as_deref(), keepdims) };
        compute_on(py, [x], order, |b, [x]| {
            b.reduction(Reduction::find(name).ok_or_else(|| unsupported(name, "this reduction"))?, x, &options)
        })
    }

    #[pyfunction]
    fn vector_norm(py: Python<'_>, x: Tensor, order: f64, axis: Option<Integers>, keepdims: bool) -> PyResult<Alias> {
        let axes = axis.as_ref().map(|axes| &axes.0[..]);
        let layout = reduced_order(&x.0, axes, keepdims);
        compute_on(py, [x], layout, |b, [x]| b.vector_norm(x, order, axes, keepdims))
    }

    #[pyfunction]
    fn softmax(py: Python<'_>, x: Tensor, axis: Integers, log: bool) -> PyResult<Alias> {
        let operation = if log { Builder::log_softmax } else { Builder::softmax };
        compute_on(py, [x], Order::OfOperands, |b, [x]| operation(b, x, &axis.0))
    }

    /// `layer_norm` if `centred`, and else `rms_norm`, with its weight and bias.
    #[pyfunction]
    fn normalise(py: Python<'_>, x: Tensor, eps: Value, affine: [Option<Tensor>; 2], centred: bool) -> PyResult<Alias> {
        let present = affine.each_ref().map(Option::is_some);
        let values = [vec![x.into(), eps], values(affine.into_iter().flatten())].concat();
        compute(py, &values, UFUNC, |b, operands| {
            let (x, [weight, bias]) = (node_of(operands[0]), given(&operands[2..], present).map(|x| x.map(node_of)));
            if centred { b.layer_norm(x, weight, bias, operands[1]) } else { b.rms_norm(x, weight, operands[1]) }
        })
    }

    /// Pools the last `dims` axes. `kind` is "max", "indices" or "avg"; `windows` are kernel, stride, padding, dilation.
    #[pyfunction]
    #[pyo3(signature = (kind, x, dims, windows, ceil_mode, divisor=(true, None)))]
    fn pool(
        py: Python<'_>,
        kind: &str,
        x: Tensor,
        dims: usize,
        windows: [Integers; 4],
        ceil_mode: bool,
        divisor: (bool, Option<i64>),
    ) -> PyResult<Alias> {
        let ([kernel_size, stride, padding, dilation], (count_include_pad, divisor_override)) =
            (windows.map(|list| list.0), divisor);
        let pool = Pool { kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, divisor_override };
        let operation = match kind {
            "max" => Builder::max_pool,
            "indices" => Builder::max_pool_indices,
            _ => Builder::avg_pool,
        };
        compute_on(py, [x], Order::OfOperands, |b, [x]| operation(b, x, dims, &pool))
    }

    #[pyfunction]
    fn adaptive_pool(
        py: Python<'_>,
        kind: &str,
        x: Tensor,
        dims: usize,
        size: Integers<Option<i64>>,
    ) -> PyResult<Alias> {
        let operation = match kind {
            "max" => Builder::adaptive_max_pool,
            "indices" => Builder::adaptive_max_pool_indices,
            _ => Builder::adaptive_avg_pool,
        };
        compute_on(py, [x], Order::OfOperands, |b, [x]| operation(b, x, dims, &size.0))
    }

    #[pyfunction]
    #[pyo3(signature = (left, right, dtype=None))]
    fn matmul(py: Python<'_>, left: Tensor, right: Tensor, dtype: Option<Dtype>) -> PyResult<Alias> {
        compute_on(py, [left, right], Order::RowMajor, |b, [x, y]| b.matmul(x, y, dtype.map(|dtype| dtype.0)))
    }

    #[pyfunction]
    fn dot(py: Python<'_>, left: Tensor, right: Tensor) -> PyResult<Alias> {
        compute_on(py, [left, right], Order::RowMajor, |b, [x, y]| b.dot(x, y))
    }

    #[pyfunction]
    fn tensordot(py: Python<'_>, left: Tensor, right: Tensor, axes: [Integers; 2]) -> PyResult<Alias> {
        compute(py, &values([left, right]), ROW_MAJOR, |b, x| {
            b.tensordot(node_of(x[0]), node_of(x[1]), [&axes[0].0, &axes[1].0])
        })
    }

    /// The elementwise function `name` of every pair of elements.
    #[pyfunction]
    fn outer(py: Python<'_>, name: &str, left: Tensor, right: Tensor) -> PyResult<Alias> {
        compute_on(py, [left, right], Order::RowMajor, |b, [x, y]| b.apply_outer(name, x, y))
    }

    #[pyfunction]
    fn einsum(py: Python<'_>, subscripts: &str, operands: Vec<Tensor>, dtype: Option<Dtype>) -> PyResult<Alias> {
        compute(py, &values(operands), (Order::RowMajor, Kind::Scalar), |b, operands| {
            let nodes: Vec<NodeId> = operands.iter().copied().map(node_of).collect();
            b.einsum(subscripts, &nodes, dtype.map(|dtype| dtype.0))
        })
    }

    /// Joins `parts` as the function `name` does: "concat", "stack", "hstack" or "vstack".
    #[pyfunction]
    #[pyo3(signature = (name, parts, axis=None))]
    fn join(py: Python<'_>, name: &str, parts: Vec<Tensor>, axis: Option<i64>) -> PyResult<Alias> {
        let keeps_axes = parts.iter().all(|part| part.0.layout.shape.len() > 1) && name != "stack";
        compute(py, &values(parts), if keeps_axes { LIKE_OPERANDS } else { ROW_MAJOR }, |b, parts| match name {
            "stack" => b.stack(parts, axis.unwrap_or(0)),
            "hstack" => b.hstack(parts),
            "vstack" => b.vstack(parts),
            _ => b.concat(parts, axis),
        })
    }

    #[pyfunction]
    fn pad(py: Python<'_>, x: Tensor, widths: Vec<[i64; 2]>, mode: &str, fill: Value) -> PyResult<Alias> {
        let widths: Vec<_> = widths.into_iter().map(Into::into).collect();
        compute(py, &[x.into(), fill], LIKE_OPERANDS, |b, operands| {
            let mode = match mode {
                "constant" => PadMode::Constant(operands[1]),
                "edge" => PadMode::Edge,
                "reflect" => PadMode::Reflect,
                "symmetric" => PadMode::Symmetric,
                "wrap" => PadMode::Wrap,
                _ => return Err(unsupported("pad", &format!("mode '{mode}'"))),
            };
            b.pad(node_of(operands[0]), &widths, mode)
        })
    }

    #[pyfunction]
    fn repeat(py: Python<'_>, x: Tensor, counts: Integers, axis: Option<i64>) -> PyResult<Alias> {
        compute_on(py, [x], Order::RowMajor, |b, [x]| b.repeat(x, &counts.0, axis))
    }

    #[pyfunction]
    fn tile(py: Python<'_>, x: Tensor, counts: Integers) -> PyResult<Alias> {
        compute_on(py, [x], Order::RowMajor, |b, [x]| b.tile(x, &counts.0))
    }

    #[pyfunction]
    fn roll(py: Python<'_>, x: Tensor, shifts: Vec<(i64, Option<i64>)>) -> PyResult<Alias> {
        compute_on(py, [x], Order::OfOperands, |b, [x]| b.roll(x, &shifts))
    }

    #[pyfunction]
    fn diff(py: Python<'_>, x: Tensor, order: i64, axis: i64) -> PyResult<Alias> {
        compute_on(py, [x], Order::OfOperands, |b, [x]| b.diff(x, order, axis))
    }

    #[pyfunction]
    fn take(py: Python<'_>, x: Tensor, indices: Tensor, axis: Option<i64>) -> PyResult<Alias> {
        compute_on(py, [x, indices], Order::RowMajor, |b, [x, indices]| b.take(x, indices, axis))
    }

    #[pyfunction]
    fn take_along_axis(py: Python<'_>, x: Tensor, indices: Tensor, axis: Option<i64>) -> PyResult<Alias> {
        compute_on(py, [x, indices], Order::RowMajor, |b, [x, indices]| b.take_along_axis(x, indices, axis))
    }

    /// An array of `value`. It is of `like`'s kind, and has its axes in `order`, or else as those of `like` lie.
    #[pyfunction]
    #[pyo3(signature = (shape, value, dtype, like=None, order=None))]
    fn full(
        py: Python<'_>,
        shape: Extents,
        value: Value,
        dtype: Option<Dtype>,
        like: Option<Tensor>,
        order: Option<Vec<usize>>,
    ) -> PyResult<Alias> {
        let own = like.as_ref().map(|like| &like.0.layout).filter(|like| like.shape.len() == shape.0.len());
        let order = order.map_or_else(|| common_order(shape.0.len(), own.into_iter()), Into::into);
        let values = [vec![value], values(like)].concat();
        compute(py, &values, (Order::Given(order), Kind::Array), |b, x| b.full(&shape.0, x[0], dtype.map(|d| d.0)))
    }

    /// A constant with these row-major bytes.
    #[pyfunction]
    fn literal(py: Python<'_>, dtype: Dtype, shape: Vec<usize>, bytes: &[u8]) -> PyResult<Alias> {
        compute(py, &[], ROW_MAJOR, |builder, _| {
            if !shape.is_empty() {
                return builder.literal(dtype.0, &shape, bytes.to_vec());
            }
            builder.splat(Scalar::from_le_bytes(dtype.0, bytes), &[])
        })
    }

    #[pyfunction]
    fn arange(py: Python<'_>, bounds: [Value; 3], dtype: Option<Dtype>) -> PyResult<Alias> {
        compute(py, &bounds, ROW_MAJOR, |b, x| b.arange(x[0], x[1], x[2], dtype.map(|dtype| dtype.0)))
    }

    #[pyfunction]
    fn linspace(
        py: Python<'_>,
        ends: [Value; 2],
        count: usize,
        endpoint: bool,
        dtype: Option<Dtype>,
    ) -> PyResult<Alias> {
        compute(py, &ends, ROW_MAJOR, |b, x| b.linspace([x[0], x[1]], count, endpoint, dtype.map(|dtype| dtype.0)))
    }

    /// `tri` if `below` is set, and else `eye`.
    #[pyfunction]
    fn diagonal_mask(py: Python<'_>, shape: [usize; 2], offset: i64, dtype: Dtype, below: bool) -> PyResult<Alias> {
        let operation = if below { Builder::tri } else { Builder::eye };
        compute(py, &[], ROW_MAJOR, |b, _| operation(b, shape, offset, dtype.0))
    }

    /// `tril` if `lower` is set, and else `triu`.
    #[pyfunction]
    fn triangle(py: Python<'_>, x: Tensor, offset: i64, lower: bool) -> PyResult<Alias> {
        let operation = if lower { Builder::tril } else { Builder::triu };
        compute_on(py, [x], Order::RowMajor, |b, [x]| operation(b, x, offset))
    }
}
