"""Tensors made from no data. Their keywords give the type, device and layout, which the result already has."""

from typing import Any

from lanefold._dynamo.lowerings.table import Result, Role, add, cast, lowers, scaled
from lanefold._native import ops


@lowers("full", Role.POINTWISE)
def _full(out: Result, size: Any, value: Any, **options: Any) -> Any:
    return ops.full(size, cast(value, out.dtype), out.dtype)


@lowers("full_like fill.Scalar,Tensor", Role.POINTWISE)
def _full_like(out: Result, x: Any, value: Any, **options: Any) -> Any:
    return _full(out, x.shape, value)


@lowers("new_full")
def _new_full(out: Result, x: Any, size: Any, value: Any, **options: Any) -> Any:
    return _full(out, size, value)


@lowers("scalar_tensor", Role.POINTWISE)
def _scalar_tensor(out: Result, value: Any, **options: Any) -> Any:
    return cast(value, out.dtype)


def _filled(value: int, plain: str, like: str, new: str) -> None:
    lowers(plain)(lambda out, size, *layout, **options: _full(out, size, value))
    lowers(like)(lambda out, x, **options: _full(out, x.shape, value))
    lowers(new)(lambda out, x, size, *layout, **options: _full(out, size, value))


_filled(1, "ones", "ones_like", "new_ones")
_filled(0, "zeros", "zeros_like zero", "new_zeros")
_filled(0, "empty.memory_format empty_strided empty_permuted", "empty_like", "new_empty new_empty_strided")


@lowers("arange.start,start_step")
def _arange(out: Result, start: Any, end: Any, step: Any = 1, **options: Any) -> Any:
    # For a narrower integer type, PyTorch counts the elements before it truncates the bounds.
    convert = int if out.dtype == "int64" else float
    (count,) = ops.arange([convert(start), convert(end), convert(step)], "float64").shape
    positions = ops.arange([0, count, 1], "int64")
    if out.is_float and not all(type(bound) is int for bound in (start, step)):
        return add(scaled(cast(positions, "float64"), step), start)
    steps = scaled(positions, int(step))
    return add(steps, int(start)) if start else steps


@lowers("arange")
def _arange_from_zero(out: Result, end: Any, **options: Any) -> Any:
    return _arange(out, 0, end)


@lowers("prims::iota")
def _iota(out: Result, length: int, *, start: int, step: int, **options: Any) -> Any:
    return _arange(out, start, start + length * step, step)


def _has_integer_type(*args: Any, dtype: Any = None, **options: Any) -> str | None:
    return "an integer type" if dtype is not None and not dtype.is_floating_point else None


@lowers("linspace", obstacle=_has_integer_type)
def _linspace(out: Result, start: Any, end: Any, steps: int, **options: Any) -> Any:
    return ops.linspace([float(start), float(end)], steps, True, out.dtype)


@lowers("eye.default,m")
def _eye(out: Result, n: int, m: int | None = None, **options: Any) -> Any:
    return ops.diagonal_mask([n, n if m is None else m], 0, out.dtype, False)
