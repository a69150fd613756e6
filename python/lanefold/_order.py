"""NumPy's memory orders, "C", "F", "A" and "K", for traced arrays."""

from __future__ import annotations

from typing import NoReturn

from lanefold._native import Array, views
from lanefold._tracing.trace import refuse


def is_contiguous(x: Array) -> bool:
    """Whether `x` is dense in row-major order."""
    expected = x._itemsize
    for extent, stride in zip(reversed(x.shape), reversed(x._strides), strict=True):
        if extent > 1 and stride != expected:
            return 0 in x.shape
        expected *= extent
    return True


def has_order(x: Array, order: str | None) -> bool:
    """Whether `x` needs no copy to be in NumPy's memory `order`."""
    return order in (None, "K", "A") or is_contiguous(views.permute_dims(x, None) if order == "F" else x)


def axes_in(order: str | None, like: Array | int) -> list[int] | None:
    """The axes of an array like this, or of this rank, from outermost to innermost; `None` keeps their order."""
    if order == "A" and isinstance(like, Array):
        order = "F" if has_order(like, "F") and not has_order(like, "C") else "C"
    if order not in (None, "K", "C", "F"):
        raise ValueError(f"order: expected 'C', 'F', 'A' or 'K', not {order!r}")
    axes = list(range(like.ndim if isinstance(like, Array) else like))
    return {"C": axes, "F": axes[::-1]}.get(order or "K")


class Flags:
    """The `flags` of a traced array, as far as its signature fixes them."""

    _array: Array

    def __init__(self, array: Array) -> None:
        vars(self)["_array"] = array

    def __getitem__(self, name: str) -> bool:
        order = {"C": "C", "C_CONTIGUOUS": "C", "CONTIGUOUS": "C", "F": "F", "F_CONTIGUOUS": "F", "FORTRAN": "F"}
        if name not in order:
            refuse(f"flags: {name} may differ from call to call")
        return has_order(self._array, order[name])

    def __getattr__(self, name: str) -> bool:
        return self[name.upper()]

    def __setattr__(self, name: str, value: object) -> NoReturn:
        refuse(f"flags: assigning to `{name}` is not supported")
