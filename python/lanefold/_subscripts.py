"""`x[key]` and `x[key] = value` for keys with masks and lists. The extension module serves the others by itself."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from lanefold import _array
from lanefold._native import Array, ops, views
from lanefold._selection import Selection
from lanefold._tracing.library import is_sequence
from lanefold._tracing.objects import apparent_type
from lanefold._tracing.trace import graph, refuse

MAX_LISTED_WRITES = 4096
"""The most positions that one assignment may list, since each becomes a write of its own."""
_BASIC = frozenset({int, slice, type(None), type(...)})


def _item(item: Any) -> Any:
    """One item of a subscript, as an integer, a slice, `None`, `...` or a traced array."""
    kind = type(item)
    if kind in _BASIC:
        return item
    if issubclass(kind, Array):
        is_position = kind is _array.ScalarTracer and item._dtype.kind in "iu" and graph().is_constant(item)
        return operator.index(item) if is_position else item
    if issubclass(apparent_type(item), bool | np.bool):
        refuse("index: a lone truth value as a subscript is not supported")
    if kind in (np.ndarray, range, Selection) or is_sequence(item):
        array = _array.asarray(item)
        return array if math.prod(array.shape) or array._type == "bool" else ops.copy(array, np.int64)
    if not hasattr(apparent_type(item), "__index__"):
        raise IndexError(f"index: a {apparent_type(item).__name__} is not an integer, a slice or an array of integers")
    return operator.index(item)


class Subscript:
    """A subscript that is not known to be basic."""

    def __init__(self, x: Array, key: Any) -> None:
        self.x = x
        self.items = tuple(map(_item, key if type(key) is tuple else (key,)))
        self.arrays = [item for item in self.items if isinstance(item, Array)]
        self.masks = [array for array in self.arrays if array._type == "bool"]

    def _axes_before(self, at: int) -> int:
        """How many axes of the result the items before this one make."""
        return sum(self._span(item) if item is ... else type(item) is not int for item in self.items[:at])

    def _axes_used(self, at: int) -> int:
        """How many axes of `x` the items before this one cover."""
        return sum(map(self._span, self.items[:at]))

    def _span(self, item: Any) -> int:
        if item is ...:
            return self.x.ndim - sum(self._span(other) for other in self.items if other is not ...)
        return item.ndim if isinstance(item, Array) and item._type == "bool" else int(item is not None)

    def _first_array_axis(self) -> int:
        """Where the arrays' axes lie in the result: in place if arrays and integers stand together, else first."""
        picks = [at for at, item in enumerate(self.items) if type(item) is int or isinstance(item, Array)]
        return self._axes_before(picks[0]) if picks[-1] - picks[0] < len(picks) else 0

    def _selection(self) -> Selection:
        (mask,) = self.masks
        at = next(at for at, item in enumerate(self.items) if item is mask)
        rest = () if any(item is ... for item in self.items) else (...,)
        whole = views.index(self.x, (*self.items[:at], *[slice(None)] * mask.ndim, *self.items[at + 1 :], *rest))
        first = self._axes_before(at)
        source = views.moveaxis(whole, range(first, first + mask.ndim), range(mask.ndim))
        return Selection.of(source, mask, self._first_array_axis())

    def _is_selection(self) -> bool:
        return len(self.masks) == len(self.arrays) == 1

    def _without_masks(self) -> Subscript:
        """The same subscript with positions for masks, which must then be constant."""
        if not all(mask.ndim and graph().is_constant(mask) for mask in self.masks):
            refuse("index: a mask beside another array is not supported", "Use np.where")
        masks = set(map(id, self.masks))
        for at, item in enumerate(self.items):
            if id(item) in masks and self.x.shape[self._axes_used(at) :][: item.ndim] != item.shape:
                raise IndexError(f"index: a mask of shape {item.shape} does not match shape {self.x.shape}")
        expanded = (item.concrete("index").nonzero() if id(item) in masks else (item,) for item in self.items)
        return Subscript(self.x, tuple(part for parts in expanded for part in parts))

    def read(self) -> Any:
        if self._is_selection():
            return self._selection()
        if self.masks:
            return self._without_masks().read()
        result = views.index(self.x, self.items)
        rank = max((array.ndim for array in self.arrays), default=0)
        if rank in (0, result.ndim) or type(result) is not _array.Tracer or not result.size:
            return result
        # NumPy lays the arrays' axes outermost, and the others as they lie in `x`.
        first = self._first_array_axis()
        strides = views.index(self.x, tuple(0 if isinstance(item, Array) else item for item in self.items))._strides
        others = sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
        return ops.copy(
            result, None, [*range(first, first + rank), *(axis + rank * (axis >= first) for axis in others)]
        )

    def write(self, value: Any) -> None:
        if not self.arrays:
            views.assign(self.x, value, self.items)
        elif self._is_selection() and (selection := self._selection()).takes(value):
            selection.assign(value)
        elif all(map(graph().is_constant, self.arrays)):
            (self._without_masks() if self.masks else self)._write_each(value)
        else:
            refuse("assign: writing at positions that depend on an array's values is a scatter", "Use np.where")

    def _write_each(self, value: Any) -> None:
        shape, first = views.index(self.x, self.items).shape, self._first_array_axis()
        positions = np.broadcast(*(array.concrete("index") for array in self.arrays))  # type: ignore[attr-defined]
        if positions.size > MAX_LISTED_WRITES:
            refuse(f"assign: {positions.size} listed positions are past the limit of {MAX_LISTED_WRITES}")
        values = ops.full(shape, 0, self.x._type)
        views.assign(values, value)
        values = views.moveaxis(values, range(first, first + positions.ndim), range(positions.ndim))
        for place, chosen in zip(np.ndindex(positions.shape), map(iter, positions), strict=True):
            items = tuple(int(next(chosen)) if isinstance(item, Array) else item for item in self.items)
            views.assign(self.x, views.index(values, place), items)


def is_basic(key: Any) -> bool:
    """Whether `key` has only integers, slices, `None` and `...`."""
    return _BASIC.issuperset(map(type, key)) if type(key) is tuple else type(key) in _BASIC
