"""The functions that make or copy arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lanefold._array import Elements, ScalarTracer, asarray
from lanefold._native import ops, views
from lanefold._numpy.table import implements
from lanefold._order import axes_in, has_order
from lanefold._tracing.library import is_sequence
from lanefold._tracing.number import pin_all
from lanefold._tracing.trace import refuse


@implements("full", creates=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    rank = len(shape) if hasattr(shape, "__len__") and getattr(shape, "shape", None) != () else 1
    return ops.full(shape, fill_value, dtype, None, axes_in(order, rank))


@implements("full_like", creates=True)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Any:
    a = asarray(a)
    dtype = a._type if dtype is None else dtype
    if shape is not None and order in ("C", "F"):
        return full(shape, fill_value, dtype, order)
    return ops.full(a.shape if shape is None else shape, fill_value, dtype, a, axes_in(order, a))


def _filled(value: int) -> Callable[..., Any]:
    return lambda shape, dtype=None, order="C": full(shape, value, np.float64 if dtype is None else dtype, order)


def _filled_like(value: int) -> Callable[..., Any]:
    return lambda a, dtype=None, order="K", subok=True, shape=None: full_like(a, value, dtype, order, subok, shape)


implements("zeros empty", creates=True)(_filled(0))
implements("ones", creates=True)(_filled(1))
implements("zeros_like empty_like", creates=True)(_filled_like(0))
implements("ones_like", creates=True)(_filled_like(1))


@implements("ndarray", creates=True)
def _ndarray(shape: Any, dtype: Any = float, *, order: str | None = None) -> Any:
    return full(shape, 0, dtype, order or "C")


@implements("array", creates=True)
def _array(object: Any, dtype: Any = None, *, copy: bool | None = True, order: str | None = "K", ndmin: int = 0) -> Any:
    array = asarray(object, dtype)
    is_shared = array is object and not copy and has_order(array, order)
    if copy is False and not is_shared:
        raise ValueError("array: copy=False, but a copy cannot be avoided")
    array = array if is_shared else ops.copy(array, None, axes_in(order, array))
    return views.expand_dims(array, range(ndmin - array.ndim)) if ndmin > array.ndim else array


@implements("asarray asanyarray", creates=True)
def _asarray(a: Any, dtype: Any = None, order: str | None = None, *, copy: bool | None = None) -> Any:
    if isinstance(a, Elements) and hasattr(a, "numel"):
        refuse("asarray: turning a tensor into a NumPy array is not supported")
    return _array(a, dtype, copy=copy, order=order)


@implements("ascontiguousarray", creates=True)
def _ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return _array(a, dtype, copy=None, order="C", ndmin=1)


@implements("asfortranarray", creates=True)
def _asfortranarray(a: Any, dtype: Any = None) -> Any:
    return _array(a, dtype, copy=None, order="F", ndmin=1)


@implements("copy")
def _copy(a: Any, order: str = "K", subok: bool = False) -> Any:
    return _array(a, order=order)


@implements("astype")
def _astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    return x.astype(dtype, copy=copy)


@implements("arange", creates=True)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    given = pin_all((0, start, step) if stop is None else (start, stop, 1 if step is None else step))
    bounds = [bound.item() if hasattr(bound, "item") else bound for bound in given]
    if dtype is None and any(hasattr(bound, "dtype") for bound in given):
        dtype = np.result_type(np.int64, *(getattr(bound, "dtype", type(bound)) for bound in given))
    return ops.arange(bounds, dtype)


@implements("linspace", creates=True)
def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None
) -> Any:
    if num < 0:
        raise ValueError(f"linspace: the number of samples, {num}, must not be negative")
    if any(is_sequence(end) or getattr(end, "ndim", 0) > 0 for end in (start, stop)):
        samples = _linspace_of_arrays(start, stop, num, endpoint, dtype)
    else:
        samples = ops.linspace([start, stop], num, endpoint, dtype)
    if not retstep:
        return samples
    intervals = num - bool(endpoint)
    return samples, ops.elementwise("subtract", stop, start) / intervals if intervals > 0 else np.nan


def _linspace_of_arrays(start: Any, stop: Any, num: int, endpoint: bool, dtype: Any) -> Any:
    working = ops.result_type([start, stop, 1.0])
    start, stop = asarray(start, working), asarray(stop, working)
    step = (stop - start) / max(num - bool(endpoint), 1)
    samples = arange(num, dtype=step.dtype).reshape(num, *[1] * step.ndim) * step + start
    if endpoint and num > 1:
        samples[-1] = stop
    is_integral = dtype is not None and np.dtype(dtype).kind in "iu"
    return asarray(ops.elementwise("floor", samples) if is_integral else samples, dtype)


@implements("ix_")
def _ix(*args: Any) -> Any:
    vectors = list(map(asarray, args))
    if any(vector.ndim != 1 or vector.dtype.kind not in "iu" for vector in vectors):
        refuse("ix_: only vectors of integers are supported")
    return _meshgrid(*vectors, copy=False, sparse=True, indexing="ij")


@implements("eye", creates=True)
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Any:
    return ops.diagonal_mask([N, N if M is None else M], k, dtype, False)


@implements("identity", creates=True)
def _identity(n: int, dtype: Any = None) -> Any:
    return eye(n, dtype=dtype or float)


@implements("tri", creates=True)
def _tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Any:
    return ops.diagonal_mask([N, N if M is None else M], k, dtype, True)


@implements("tril")
def _tril(m: Any, k: int = 0) -> Any:
    return ops.triangle(m, k, True)


@implements("triu")
def _triu(m: Any, k: int = 0) -> Any:
    return ops.triangle(m, k, False)


@implements("diag")
def _diag(v: Any, k: int = 0) -> Any:
    v = asarray(v)
    if v.ndim == 2:
        return views.diagonal(v, k, [0, 1], False)
    if v.ndim != 1:
        raise ValueError(f"diag: shape {v.shape} has neither one axis nor two")
    matrix = full([len(v) + abs(k)] * 2, 0, v.dtype)
    views.assign(views.diagonal(matrix, k, [0, 1], True), v)
    return matrix


@implements("fill_diagonal")
def _fill_diagonal(a: Any, val: Any) -> None:
    diagonal = views.diagonal(a, 0, [0, 1], True)
    if a.ndim != 2 or asarray(val).shape not in ((), (1,), diagonal.shape):
        refuse("fill_diagonal: only a matrix, with one value or one for each element, is supported")
    views.assign(diagonal, val)


@implements("meshgrid", creates=True)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    grids = [
        asarray(x).reshape([-1 if own == axis else 1 for own in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    if not sparse:
        shape = np.broadcast_shapes(*(grid.shape for grid in grids))
        grids = [views.broadcast_to(grid, shape) for grid in grids]
    return tuple(grid.copy() if copy else grid for grid in grids)


@implements("indices", creates=True)
def _indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    grids = _meshgrid(*(arange(extent, dtype=dtype) for extent in dimensions), sparse=sparse, indexing="ij")
    return grids if sparse else ops.join("stack", grids)


@implements("errstate", creates=True)
def _errstate(**actions: str | None) -> Any:
    if not set(actions.values()) <= {"ignore", "warn", None}:
        refuse("errstate: kernels cannot raise or report floating-point errors", "Set them to 'warn' or 'ignore'")
    return np.errstate(**actions)  # type: ignore[arg-type]


def _inquiry(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that reads only shapes and types, which NumPy can answer for an array with no memory."""

    def hollow(value: Any) -> Any:
        if type(value) is ScalarTracer:
            return value._dtype.type(0)
        array = asarray(value) if is_sequence(value) else value
        return np.broadcast_to(np.zeros((), array._dtype), array.shape) if isinstance(array, Elements) else value

    return lambda *args: function(*pin_all(tuple(map(hollow, args))))


for _name in "shape ndim size result_type can_cast isscalar iscomplexobj isrealobj".split():
    implements(_name)(_inquiry(getattr(np, _name)))
