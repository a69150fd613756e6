"""Views, and the copies that only move elements."""

from collections.abc import Callable
from typing import Any

from lanefold._dynamo.lowerings.table import Result, Role, cast, lowers
from lanefold._native import ops, views
from lanefold._torch import expand, split


def along(x: Any, dim: int, item: Any) -> Any:
    """`x`, subscripted with `item` on one axis."""
    return views.index(x, (slice(None),) * (dim % x.ndim) + (item, ...))


@lowers("alias detach lift_fresh", Role.VIEW)
def _alias(out: Result, x: Any) -> Any:
    return x


@lowers("view _unsafe_view _reshape_alias", Role.VIEW)
def _view(out: Result, x: Any, size: Any, strides: Any = None) -> Any:
    return views.reshape(x, size)


@lowers("expand", Role.VIEW)
def _expand(out: Result, x: Any, size: Any, *, implicit: bool = False) -> Any:
    return expand(x, size)


@lowers("permute", Role.VIEW)
def _permute(out: Result, x: Any, dims: Any) -> Any:
    return views.permute_dims(x, dims)


@lowers("transpose.int t", Role.VIEW)
def _transpose(out: Result, x: Any, first: int = 0, second: int = -1) -> Any:
    return views.swapaxes(x, first, second) if x.ndim else x


@lowers("unsqueeze", Role.VIEW)
def _unsqueeze(out: Result, x: Any, dim: int) -> Any:
    return views.expand_dims(x, dim)


@lowers("squeeze.default,dim,dims", Role.VIEW)
def _squeeze(out: Result, x: Any, dim: Any = None) -> Any:
    named = range(x.ndim) if dim is None else [dim] if type(dim) is int else dim
    return views.squeeze(x, [axis for axis in named if x.shape[axis] == 1]) if x.ndim else x


@lowers("select.int", Role.VIEW)
def _select(out: Result, x: Any, dim: int, index: int) -> Any:
    return along(x, dim, index)


@lowers("slice.Tensor", Role.VIEW)
def _slice(out: Result, x: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    return along(x, dim, slice(start, end, step))


@lowers("diagonal", Role.VIEW)
def _diagonal(out: Result, x: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    return views.diagonal(x, offset, [dim1, dim2], True)


@lowers("unfold", Role.VIEW)
def _unfold(out: Result, x: Any, dim: int, size: int, step: int) -> Any:
    if x.ndim == 0:
        return views.broadcast_to(x, size)
    return along(views.windows(x, dim % x.ndim, size), dim % x.ndim, slice(None, None, step))


@lowers("split.Tensor unsafe_split.Tensor split_with_sizes unsafe_split_with_sizes", Role.VIEW)
def _split(out: Result, x: Any, sizes: Any, dim: int = 0) -> Any:
    return split(x, sizes, dim)


@lowers("unbind.int", Role.VIEW)
def _unbind(out: Result, x: Any, dim: int = 0) -> Any:
    return [_select(out, x, dim, index) for index in range(x.shape[dim])]


def _scatter(view: Callable[..., Any]) -> Callable[..., Any]:
    def scatter(out: Result, x: Any, source: Any, *args: Any) -> Any:
        result = ops.copy(x)
        views.assign(view(out, result, *args), source)
        return result

    return scatter


lowers("slice_scatter")(_scatter(_slice))
lowers("select_scatter")(_scatter(_select))
lowers("diagonal_scatter")(_scatter(_diagonal))


@lowers("cat")
def _cat(out: Result, parts: Any, dim: int = 0) -> Any:
    # An empty vector may stand among tensors of any shape.
    kept = [cast(part, out.dtype) for part in parts if part.shape != (0,)]
    return ops.join("concat", kept, dim) if kept else parts[0]


@lowers("stack")
def _stack(out: Result, parts: Any, dim: int = 0) -> Any:
    return ops.join("stack", [cast(part, out.dtype) for part in parts], dim)


@lowers("flip")
def _flip(out: Result, x: Any, dims: Any) -> Any:
    return views.flip(x, dims) if x.ndim else x


@lowers("roll")
def _roll(out: Result, x: Any, shifts: Any, dims: Any = ()) -> Any:
    return ops.roll(x, list(zip(shifts, dims or [None], strict=True))) if x.ndim else x


@lowers("repeat")
def _repeat(out: Result, x: Any, counts: Any) -> Any:
    return ops.tile(x, counts)


for _name in ("tril", "triu"):
    lowers(_name)(lambda out, x, diagonal=0, lower=_name == "tril": ops.triangle(x, diagonal, lower))


def _pad(mode: str) -> Callable[..., Any]:
    def pad(out: Result, x: Any, padding: Any, value: Any = 0) -> Any:
        last_first = [padding[at : at + 2] for at in range(0, len(padding), 2)]
        widths = [[0, 0]] * (x.ndim - len(last_first)) + last_first[::-1]
        padded = ops.pad(x, [[max(width, 0) for width in pair] for pair in widths], mode, cast(value, out.dtype))
        # A negative width cuts.
        return views.index(padded, (*(slice(max(-start, 0), min(end, 0) or None) for start, end in widths), ...))

    return pad


lowers("constant_pad_nd")(_pad("constant"))
lowers("reflection_pad1d reflection_pad2d reflection_pad3d")(_pad("reflect"))
lowers("replication_pad1d replication_pad2d replication_pad3d")(_pad("edge"))
