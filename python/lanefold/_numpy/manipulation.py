"""The functions that rearrange, join, cut and pick elements."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from lanefold._array import Tracer, asarray
from lanefold._native import Array, ops, views
from lanefold._numpy.table import implements, into
from lanefold._order import axes_in, is_contiguous
from lanefold._tracing.library import is_sequence
from lanefold._tracing.trace import refuse


def _listed(values: Any) -> list[Any]:
    """One value, or each of a sequence's."""
    return list(values) if is_sequence(values) or getattr(values, "ndim", 0) > 0 else [values]


def allocated_like(x: Any, result: Any) -> Any:
    """`result` as many of NumPy's functions of `x` allocate it: column-major if `x` is, and else row-major."""
    return ops.copy(result, None, axes_in("A", asarray(x))) if type(result) is Tracer else result


@implements("reshape")
def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    a = a if isinstance(a, Array) else asarray(a)
    if order != "C":
        if order not in ("F", "A"):
            raise ValueError(f"reshape: order must be 'C', 'F' or 'A', not {order!r}")
        if axes_in(order, a) != axes_in("C", a) or order == "F":
            return reshape(a.T, _listed(shape)[::-1], copy=copy).T
    result = views.reshape(ops.copy(a, None, axes_in("C", a)) if copy else a, shape)
    if copy is False and not views.share_storage(result, a):
        raise ValueError(f"reshape: copy=False, but shape {a.shape} with strides {a._strides} needs a copy")
    return result


@implements("ravel")
def ravel(a: Any, order: str = "C") -> Any:
    a = asarray(a)
    axes = axes_in(order, a) or sorted(range(a.ndim), key=lambda axis: -abs(a._strides[axis]))
    ordered = views.permute_dims(a, axes)
    flat = views.reshape(ordered, -1)
    return flat if is_contiguous(ordered) else ops.copy(flat)


@implements("transpose permute_dims")
def _transpose(a: Any, axes: Any = None) -> Any:
    return views.permute_dims(a, axes)


@implements("matrix_transpose")
@implements("matrix_transpose", "numpy.linalg")
def _matrix_transpose(x: Any, /) -> Any:
    return views.matrix_transpose(x)


@implements("swapaxes")
def _swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    return views.swapaxes(a, axis1, axis2)


@implements("moveaxis")
def _moveaxis(a: Any, source: Any, destination: Any) -> Any:
    return views.moveaxis(a, source, destination)


@implements("expand_dims")
def _expand_dims(a: Any, axis: Any) -> Any:
    return views.expand_dims(a, axis)


@implements("squeeze")
def _squeeze(a: Any, axis: Any = None) -> Any:
    return views.squeeze(a, axis)


@implements("flip")
def _flip(m: Any, axis: Any = None) -> Any:
    return views.flip(m, axis)


implements("flipud")(lambda m: views.flip(m, 0))
implements("fliplr")(lambda m: views.flip(m, 1))


@implements("rot90")
def _rot90(m: Any, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Any:
    first, second = axes
    turned = views.flip(views.flip(m, axes), axes)
    for _ in range(k % 4):
        turned = views.swapaxes(views.flip(turned, second), first, second)
    return turned


@implements("broadcast_to")
def _broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    return views.broadcast_to(array, shape)


@implements("broadcast_arrays")
def broadcast_arrays(*args: Any) -> Any:
    arrays = list(map(asarray, args))
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(array if array.shape == shape else views.broadcast_to(array, shape) for array in arrays)


@implements("diagonal")
def _diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return views.diagonal(a, offset, [axis1, axis2], False)


def _at_least(new_axes: list[tuple[int, ...]]) -> Callable[..., Any]:
    """`new_axes` has, for each rank that is too low, where axes are added."""

    def one(value: Any) -> Any:
        array = asarray(value)
        return views.expand_dims(array, new_axes[array.ndim]) if array.ndim < len(new_axes) else array

    return lambda *arys: one(arys[0]) if len(arys) == 1 else tuple(map(one, arys))


_at_least_1d = implements("atleast_1d")(_at_least([(0,)]))
implements("atleast_2d")(_at_least([(0, 1), (0,)]))
_at_least_3d = implements("atleast_3d")(_at_least([(0, 1, 2), (0, 2), (2,)]))


def _join(name: str, arrays: Any, axis: int | None, out: Any, dtype: Any) -> Any:
    parts = list(map(asarray, arrays))
    if dtype is not None:
        if not all(np.can_cast(part._dtype, dtype, "same_kind") for part in parts):
            raise TypeError(f"{name}: cannot cast every part to {np.dtype(dtype)} under the rule 'same_kind'")
        parts = [asarray(part, dtype) for part in parts]
    joined = ops.join(name, parts, axis)
    if name == "stack" and not all(map(is_contiguous, parts)):
        # It is then in the memory order of a concatenation.
        joined = ops.join("concat", [views.expand_dims(part, axis or 0) for part in parts], axis)
    return into(out, name, joined)


@implements("concatenate concat")
def _concatenate(arrays: Any, /, axis: int | None = 0, out: Any = None, *, dtype: Any = None) -> Any:
    return _join("concat", arrays, axis, out, dtype)


@implements("stack")
def stack(arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None) -> Any:
    return _join("stack", arrays, axis, out, dtype)


implements("hstack")(lambda tup, *, dtype=None: _join("hstack", tup, None, None, dtype))
implements("vstack")(lambda tup, *, dtype=None: _join("vstack", tup, None, None, dtype))
implements("dstack")(lambda tup: ops.join("concat", list(map(_at_least_3d, tup)), 2))


@implements("column_stack")
def _column_stack(tup: Any) -> Any:
    return ops.join("concat", [part.reshape(-1, 1) if part.ndim < 2 else part for part in map(asarray, tup)], 1)


@implements("append")
def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return ops.join("concat", [arr, values], axis)


@implements("block")
def _block(arrays: Any) -> Any:
    def depth_of(item: Any) -> int:
        return 1 + depth_of(item[0]) if isinstance(item, list) else 0

    def join(item: Any, depth: int) -> Any:
        if isinstance(item, tuple) or isinstance(item, list) != (depth > 0):
            refuse("block: only lists that are nested to one depth are supported")
        if depth == 0:
            return asarray(item)
        parts = [join(part, depth - 1) for part in item]
        rank = max(depth, *(part.ndim for part in parts))
        return ops.join("concat", [views.expand_dims(part, range(rank - part.ndim)) for part in parts], -depth)

    return ops.copy(join(arrays, depth_of(arrays)))


@implements("delete")
def _delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    x = ravel(arr) if axis is None else asarray(arr)
    along = views.axis("delete", x, axis or 0)
    positions = obj if type(obj) is slice else asarray(obj).concrete("delete")
    kept = np.delete(np.arange(x.shape[along]), positions)
    return allocated_like(x, ops.take(x, kept, along))


@implements("insert")
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    x = ravel(arr) if axis is None else asarray(arr)
    along, values = views.axis("insert", x, axis or 0), asarray(values, x.dtype)
    if type(obj) is not int or abs(obj) > x.shape[along] or values.ndim > x.ndim:
        refuse("insert: only one position, within the axis, is supported")
    values = views.moveaxis(views.expand_dims(values, range(x.ndim - values.ndim)), 0, along)
    values = views.broadcast_to(values, (*x.shape[:along], values.shape[along], *x.shape[along + 1 :]))
    before, after = cut(x, [obj], along)
    return allocated_like(x, ops.join("concat", [before, values, after], along))


def cut(x: Any, positions: list[Any], axis: int) -> list[Any]:
    """The views of `x` between these positions along an axis."""
    before = (slice(None),) * views.axis("split", x, axis)
    return [x[(*before, slice(start, stop))] for start, stop in itertools.pairwise([None, *positions, None])]


def _splitter(even: bool) -> Callable[..., Any]:
    def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
        if hasattr(indices_or_sections, "__len__"):
            return cut(ary, list(indices_or_sections), axis)
        return cut(ary, list(itertools.accumulate(views.split(ary, indices_or_sections, axis, even)[:-1])), axis)

    return split


_split = implements("split")(_splitter(even=True))
implements("array_split")(_splitter(even=False))
implements("hsplit")(lambda ary, indices_or_sections: _split(ary, indices_or_sections, min(ary.ndim - 1, 1)))
# Counting from the end makes the axis an error for a vector, as it is in NumPy.
implements("vsplit")(lambda ary, indices_or_sections: _split(ary, indices_or_sections, min(-ary.ndim, -2)))
implements("dsplit")(lambda ary, indices_or_sections: _split(ary, indices_or_sections, 2))


@implements("unstack")
def unstack(x: Any, /, *, axis: int = 0) -> Any:
    return tuple(views.moveaxis(x, axis, 0))


@implements("repeat")
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    return ops.repeat(a, repeats, axis)


@implements("tile")
def _tile(A: Any, reps: Any) -> Any:
    return ops.tile(A, reps)


@implements("roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    shifts, axes = _listed(shift), _listed(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"roll: {len(shifts)} shifts do not match {len(axes)} axes")
    pairs = zip(itertools.cycle(shifts), itertools.cycle(axes))
    rolled = ops.roll(a, list(itertools.islice(pairs, max(len(shifts), len(axes)))))
    return ops.copy(rolled, None, axes_in("C", rolled)) if axis is None else rolled


@implements("pad")
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    array, widths = asarray(array), asarray(pad_width).concrete("pad")
    if widths.dtype.kind != "i":
        raise TypeError(f"pad: widths must be integers, not {widths.dtype}")
    if widths.shape[-1:] not in ((), (1,), (2,)) or widths.shape[:-1] not in ((), (1,), (array.ndim,)):
        raise ValueError(f"pad: widths of shape {widths.shape} do not fit shape {array.shape}")
    pairs = np.broadcast_to(widths, (array.ndim, 2)).tolist()
    if not hasattr(constant_values, "__len__"):
        # NumPy converts the value as it would an array, so an integer wraps.
        return allocated_like(array, ops.pad(array, pairs, mode, asarray(constant_values)))
    padded, fills = array, views.broadcast_to(constant_values, (array.ndim, 2))
    for axis, side in itertools.product(range(array.ndim), range(2)):
        one_side = [[pairs[axis][side] * ((own, end) == (axis, side)) for end in range(2)] for own in range(array.ndim)]
        padded = ops.pad(padded, one_side, mode, fills[axis, side])
    return allocated_like(array, padded)


@implements("diff")
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = asarray(a)
    if n == 0:
        return a
    edge = list(a.shape)
    edge[views.axis("diff", a, axis)] = 1
    parts = [asarray(part) for part in (prepend, a, append) if part is not None]
    if len(parts) > 1:
        a = ops.join("concat", [part if part.ndim else views.broadcast_to(part, edge) for part in parts], axis)
    return ops.diff(a, n, axis)


@implements("gradient")
def _gradient(f: Any, *spacings: Any, axis: Any = None) -> Any:
    f = asarray(f)
    f = f if f.dtype.kind == "f" else f.astype(np.float64)
    axes = range(f.ndim) if axis is None else _listed(axis)
    steps = list(spacings or [1.0]) * (len(axes) if len(spacings) < 2 else 1)
    if len(steps) != len(axes) or any(hasattr(step, "__len__") for step in steps):
        refuse("gradient: only one spacing for each axis is supported")

    def along(axis: int, step: Any) -> Any:
        slopes = ops.copy(f)
        x, y = views.moveaxis(f, axis, 0), views.moveaxis(slopes, axis, 0)
        y[1:-1], y[0], y[-1] = (x[2:] - x[:-2]) / (2.0 * step), (x[1] - x[0]) / step, (x[-1] - x[-2]) / step
        return slopes

    slopes = tuple(map(along, axes, steps))
    return slopes[0] if len(slopes) == 1 else slopes


@implements("take")
def _take(a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise") -> Any:
    a, indices = asarray(a), asarray(indices)
    extent = a.size if axis is None else a.shape[views.axis("take", a, axis)]
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"take: mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode != "raise":
        indices = asarray(indices, np.int64) if indices.dtype.kind in "iu" else indices
        indices = indices % extent if mode == "wrap" else ops.clip(indices, 0, extent - 1)
    return into(out, "take", ops.take(a, indices, axis))


@implements("take_along_axis")
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    return ops.take_along_axis(arr, indices, axis)


@implements("sliding_window_view", "numpy.lib.stride_tricks")
def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    x, windows = asarray(x), _listed(window_shape)
    axes = range(x.ndim) if axis is None else [views.axis("sliding_window_view", x, own) for own in _listed(axis)]
    for along, size in zip(axes, windows, strict=True):
        x = views.windows(x, along, size)
    return x
