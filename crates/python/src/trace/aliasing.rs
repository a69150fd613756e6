//! The operations that give views, and assignment through them.

use std::sync::Arc;

use lanefold_graph::{Error, ErrorKind, Index, Result, Tuple, View, broadcast_shapes, resolve_axis, resolve_shape};
use pyo3::prelude::*;

use super::array::{Alias, Extents, Integers, Item, Kind, Subscript, Tensor, Value};
use super::change;
use super::state::{Order, State};

fn rearrange(py: Python<'_>, x: Tensor, operation: impl FnOnce(&View) -> Result<View>) -> PyResult<Alias> {
    change(py, |state| state.view(&x.0, x.0.lens.with_view(operation(x.0.lens.view())?)))
}

impl Subscript {
    fn indices(&self, state: &mut State) -> Result<Vec<Index>> {
        let index = |item: &Item| match item {
            &Item::Basic(index) => Ok(index),
            Item::Array(array) => state.read(array).map(Index::Array),
        };
        self.0.iter().map(index).collect()
    }

    fn arrays(&self) -> impl Iterator<Item = &Arc<Alias>> {
        self.0.iter().filter_map(|item| if let Item::Array(array) = item { Some(array) } else { None })
    }
}

/// Views and assignments on the graph of the trace in progress.
#[pymodule(submodule, module = "lanefold._native")]
pub mod views {
    use super::*;

    /// `x[subscript]`.
    #[pyfunction]
    fn index(py: Python<'_>, x: Tensor, subscript: Subscript) -> PyResult<Alias> {
        change(py, |state| {
            let (Tensor(x), indices) = (x, subscript.indices(state)?);
            let is_element = |rank| rank == 0 && x.kind != Kind::Tensor && !indices.contains(&Index::Ellipsis);
            if subscript.arrays().next().is_none() {
                let view = state.view(&x, x.lens.with_view(x.lens.view().index(&indices)?))?;
                if !is_element(view.layout.shape.len()) {
                    return Ok(view);
                }
                let node = state.read(&view)?;
                return Ok(state.result(node, &[], Order::RowMajor, Kind::Scalar));
            }
            let source = state.read(&x)?;
            let node = state.builder.index(source, &indices)?;
            let result = state.result(node, &[Value::Array(x.clone())], Order::RowMajor, Kind::Scalar);
            let is_integer = |array: &Arc<Alias>| array.layout.shape.is_empty() && array.kind != Kind::Array;
            if result.kind != Kind::Scalar && subscript.arrays().all(is_integer) {
                state.tie(&result, &x);
            }
            Ok(result)
        })
    }

    /// `x[subscript] = value` for a subscript without arrays, or with none `x[...] = value`.
    #[pyfunction]
    #[pyo3(signature = (x, value, subscript=None))]
    fn assign(py: Python<'_>, x: Tensor, value: Value, subscript: Option<Subscript>) -> PyResult<()> {
        change(py, |state| {
            let (Tensor(x), mut part) = (x, None);
            if let Some(subscript) = subscript {
                let indices = subscript.indices(state)?;
                part = Some(state.view(&x, x.lens.with_view(x.lens.view().index(&indices)?))?);
            }
            let target = part.as_ref().unwrap_or(&x);
            // `x[i] += y` ends by assigning a view to itself.
            let is_target = |other: &Alias| {
                (other.graph, other.storage, other.offset) == (target.graph, target.storage, target.offset)
                    && other.layout == target.layout
            };
            if target.writable && value.alias().is_some_and(|other| is_target(other)) {
                return Ok(());
            }
            let value = state.operand(&value)?;
            state.write(target, value)
        })
    }

    /// Writes the result of the operation `name` to `out`, by the rules for a ufunc's `out=`.
    #[pyfunction]
    fn store(py: Python<'_>, name: &str, out: Tensor, result: Tensor) -> PyResult<()> {
        change(py, |state| {
            let (from, to) = (&result.0.layout, &out.0.layout);
            if !from.dtype.casts_within_kind(to.dtype) {
                let message = format!("{name}: cannot cast the result from {} to {}", from.dtype, to.dtype);
                return Err(Error::new(ErrorKind::Type, message + " under the rule 'same_kind'"));
            }
            if broadcast_shapes(name, &[&from.shape, &to.shape])? != to.shape {
                let (from, to) = (Tuple(&from.shape), Tuple(&to.shape));
                return Err(Error::new(
                    ErrorKind::Value,
                    format!("{name}: a result of shape {from} does not fit {to}"),
                ));
            }
            let value = state.read(&result.0)?;
            state.write(&out.0, value.into())
        })
    }

    /// Marks `copy` as standing for a view of `source`.
    #[pyfunction]
    fn tie(py: Python<'_>, copy: Tensor, source: Tensor) -> PyResult<()> {
        change(py, |state| state.read(&copy.0).and(state.read(&source.0)).map(|_| state.tie(&copy.0, &source.0)))
    }

    /// Whether the two arrays are views of one allocation.
    #[pyfunction]
    fn share_storage(first: Tensor, second: Tensor) -> bool {
        first.0.storage == second.0.storage
    }

    #[pyfunction]
    fn reshape(py: Python<'_>, x: Tensor, shape: Integers) -> PyResult<Alias> {
        change(py, |state| state.view(&x.0, x.0.lens.reshaped(resolve_shape(&x.0.layout.shape, &shape.0)?)))
    }

    #[pyfunction]
    fn permute_dims(py: Python<'_>, x: Tensor, axes: Option<Integers>) -> PyResult<Alias> {
        rearrange(py, x, |view| axes.map_or_else(|| Ok(view.transpose()), |axes| view.permute_dims(&axes.0)))
    }

    #[pyfunction]
    fn matrix_transpose(py: Python<'_>, x: Tensor) -> PyResult<Alias> {
        rearrange(py, x, View::matrix_transpose)
    }

    #[pyfunction]
    fn swapaxes(py: Python<'_>, x: Tensor, first: i64, second: i64) -> PyResult<Alias> {
        rearrange(py, x, |view| view.swapaxes(first, second))
    }

    #[pyfunction]
    fn moveaxis(py: Python<'_>, x: Tensor, sources: Integers, destinations: Integers) -> PyResult<Alias> {
        rearrange(py, x, |view| view.moveaxis(&sources.0, &destinations.0))
    }

    #[pyfunction]
    fn expand_dims(py: Python<'_>, x: Tensor, axes: Integers) -> PyResult<Alias> {
        rearrange(py, x, |view| view.expand_dims(&axes.0))
    }

    #[pyfunction]
    fn squeeze(py: Python<'_>, x: Tensor, axes: Option<Integers>) -> PyResult<Alias> {
        rearrange(py, x, |view| view.squeeze(axes.as_ref().map(|axes| &axes.0[..])))
    }

    #[pyfunction]
    fn flip(py: Python<'_>, x: Tensor, axes: Option<Integers>) -> PyResult<Alias> {
        rearrange(py, x, |view| view.flip(axes.as_ref().map(|axes| &axes.0[..])))
    }

    #[pyfunction]
    fn broadcast_to(py: Python<'_>, x: Tensor, shape: Extents) -> PyResult<Alias> {
        Ok(Alias { writable: false, ..rearrange(py, x, |view| view.broadcast_to(&shape.0))? })
    }

    #[pyfunction]
    fn diagonal(py: Python<'_>, x: Tensor, offset: i64, axes: [i64; 2], writable: bool) -> PyResult<Alias> {
        let diagonal = rearrange(py, x, |view| view.diagonal(offset, axes))?;
        Ok(Alias { writable: writable && diagonal.writable, ..diagonal })
    }

    /// Each run of `size` neighbours along `axis`, as a new last axis.
    #[pyfunction]
    fn windows(py: Python<'_>, x: Tensor, axis: usize, size: usize) -> PyResult<Alias> {
        let windows = rearrange(py, x, |view| {
            let View { mut shape, mut map } = View::whole(&view.shape);
            let Some(rest) = shape.get(axis).and_then(|extent| extent.checked_sub(size)) else {
                let message = format!("sliding_window_view: a window of {size} does not fit shape {}", Tuple(&shape));
                return Err(Error::new(ErrorKind::Value, message));
            };
            map[axis].add_term(shape.len(), 1);
            shape[axis] = rest + 1;
            shape.push(size);
            Ok(view.then(&shape, &map))
        });
        Ok(Alias { writable: false, ..windows? })
    }

    /// The extents along `axis` of so many pieces of `x`, which must be equal if `even` is set.
    #[pyfunction]
    fn split(py: Python<'_>, x: Tensor, pieces: i64, axis: i64, even: bool) -> PyResult<Vec<usize>> {
        change(py, |state| {
            let (node, along) = (state.read(&x.0)?, resolve_axis("split", axis, &x.0.layout.shape)?);
            let builder = &mut state.builder;
            let parts = if even { builder.split(node, pieces, axis) } else { builder.array_split(node, pieces, axis) }?;
            Ok(parts.into_iter().map(|part| builder[part].shape[along]).collect())
        })
    }

    /// The axis of `x` that `axis` names, for the operation `name`.
    #[pyfunction]
    fn axis(py: Python<'_>, name: &str, x: Tensor, axis: i64) -> PyResult<usize> {
        change(py, |_| resolve_axis(name, axis, &x.0.layout.shape))
    }
}
