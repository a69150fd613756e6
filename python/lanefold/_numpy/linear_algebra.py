"""Products and norms."""

from __future__ import annotations

import functools
import math
from typing import Any

from lanefold._array import asarray
from lanefold._native import ops, views
from lanefold._numpy.manipulation import ravel
from lanefold._numpy.table import implements, into
from lanefold._tracing.trace import refuse


@implements("dot")
def _dot(a: Any, b: Any, out: Any = None) -> Any:
    product = ops.dot(a, b)
    if out is not None and (out.shape, out.dtype, out.flags.c_contiguous) != (product.shape, product.dtype, True):
        raise ValueError(f"dot: out must be a C-contiguous {product.dtype} array of shape {product.shape}")
    return into(out, "dot", product)


@implements("vdot")
def _vdot(a: Any, b: Any, /) -> Any:
    return ops.dot(ravel(a), ravel(b))


@implements("inner")
def _inner(a: Any, b: Any, /) -> Any:
    a, b = asarray(a), asarray(b)
    return ops.tensordot(a, b, [-1, -1])[()] if a.ndim and b.ndim else a * b


@implements("outer")
def _outer(a: Any, b: Any, out: Any = None) -> Any:
    return into(out, "outer", ops.outer("multiply", ravel(a), ravel(b)))


@implements("tensordot")
@implements("tensordot", "numpy.linalg")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    return ops.tensordot(a, b, list(axes) if hasattr(axes, "__len__") else [range(-axes, 0), range(axes)])


@implements("vecdot")
@implements("vecdot", "numpy.linalg")
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    row, column = views.moveaxis(x1, axis, -1)[..., None, :], views.moveaxis(x2, axis, -1)[..., None]
    return ops.matmul(row, column)[..., 0, 0][()]


@implements("multi_dot", "numpy.linalg")
def _multi_dot(arrays: Any) -> Any:
    return functools.reduce(ops.dot, arrays)


@implements("einsum")
def einsum(subscripts: Any, *operands: Any, out: Any = None, dtype: Any = None, optimize: Any = False) -> Any:
    if type(subscripts) is not str:
        refuse("einsum: subscripts as lists of numbers are not supported", "Write them as a string")
    result = ops.einsum(subscripts, list(operands), dtype)
    inputs, _, output = subscripts.partition("->")
    sums = set(inputs) - set(output) - set(". ") if output else len(set(inputs)) < len(inputs.replace("...", "."))
    if len(operands) == 1 and result.ndim and not sums and out is None:
        views.tie(result, operands[0])
    return into(out, "einsum", result)


@implements("trace")
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Any:
    return into(out, "trace", ops.reduce("sum", views.diagonal(a, offset, [axis1, axis2], False), -1, False, dtype))


@implements("kron")
def _kron(a: Any, b: Any) -> Any:
    a, b = asarray(a), asarray(b)
    rank = max(a.ndim, b.ndim)
    a, b = (views.expand_dims(x, range(rank - x.ndim)) for x in (a, b))
    blocks = views.expand_dims(a, range(1, 2 * rank, 2)) * views.expand_dims(b, range(0, 2 * rank, 2))
    return views.reshape(blocks, [outer * inner for outer, inner in zip(a.shape, b.shape, strict=True)])


@implements("cross")
def _cross(a: Any, b: Any, *, axis: int = -1) -> Any:
    a, b = views.moveaxis(a, axis, -1), views.moveaxis(b, axis, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        refuse("cross: only vectors of three elements are supported")
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return views.moveaxis(ops.join("stack", parts, -1), -1, axis)


@implements("norm", "numpy.linalg")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = asarray(x)
    axes = range(x.ndim) if axis is None else axis if type(axis) is tuple else (axis,)
    if len(axes) not in (1, 2) and not (axis is None and ord is None):
        raise ValueError(f"norm: shape {x.shape} with axis {axis} is neither a vector nor a matrix")
    if ord is None or (len(axes) == 2 and ord in ("fro", "f")):
        return ops.vector_norm(x, 2, axes, keepdims)
    if len(axes) == 1:
        if type(ord) is str:
            raise ValueError(f"norm: order {ord!r} is not one for vectors")
        return ops.vector_norm(x, ord, axes, keepdims)
    if ord not in (1, -1, math.inf, -math.inf):
        refuse(f"norm: a matrix norm of order {ord!r} is not supported")
    sums = ops.vector_norm(x, 1, axes[0] if abs(ord) == 1 else axes[1], True)
    return ops.reduce("max" if ord > 0 else "min", sums, axes, keepdims)


@implements("vector_norm", "numpy.linalg")
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Any:
    return ops.vector_norm(x, ord, axis, keepdims)


@implements("trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = views.moveaxis(y, axis, -1)
    if x is not None:
        x = asarray(x)
        dx = ops.diff(x if x.ndim == 1 else views.moveaxis(x, axis, -1), 1, -1)
    return ops.reduce("sum", dx * (y[..., 1:] + y[..., :-1]) / 2.0, -1)
