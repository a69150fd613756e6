"""`x[mask]`, for the uses in which its length never matters."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import attrgetter
from typing import Any, Self

import numpy as np

from lanefold import _array
from lanefold._native import Array, ops, views
from lanefold._tracing.library import call_library
from lanefold._tracing.trace import graph, refuse

_MASKED_REDUCTIONS = frozenset("sum prod mean var std max min any all count_nonzero".split())


class Selection:
    """The elements under a mask, kept in place among the others.

    Elementwise work is done on all of them. The result can be assigned under the same mask, or reduced.
    """

    __slots__ = ("_dtype", "_gathered", "axis", "dtype", "mask", "ndim", "source", "values")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, values: Any, mask: Any, axis: int, source: Any = None) -> None:
        """The mask covers the leading axes of `values`. In NumPy's result, what it selects lies along `axis`."""
        self.values = values
        self.mask = mask
        self.axis = axis
        self.source = source
        self._gathered: Any = None
        self.dtype = self._dtype = values._dtype
        self.ndim = values.ndim - mask.ndim + 1

    @classmethod
    def of(cls, source: Array, mask: Array, axis: int) -> Self:
        """`source[mask]`, as both are now."""
        if source.shape[: mask.ndim] != mask.shape:
            raise IndexError(f"index: a mask of shape {mask.shape} does not match shape {source.shape}")
        return cls(ops.copy(source), ops.copy(mask), axis, source)

    def _spread(self, operand: Any) -> Any:
        """What to use for `operand` in work on all the elements, or `None` if it depends on the selection's length."""
        if type(operand) is not Selection:
            rank = operand.ndim if hasattr(operand, "ndim") else self.ndim if hasattr(operand, "__len__") else 0
            return operand if rank < self.ndim - self.axis else None
        is_alike = (operand.ndim, operand.axis, operand._gathered is None) == (self.ndim, self.axis, True)
        return operand.values if is_alike and graph().value_id(operand.mask) == graph().value_id(self.mask) else None

    def _blend(self, chosen: Any, others: Any) -> Any:
        return ops.where(views.expand_dims(self.mask, range(1 - self.ndim, 0)), chosen, others)

    @staticmethod
    def map(function: Callable[..., Any], name: str, operands: tuple[Any, ...]) -> Any:
        """`function(name, *operands)` for an elementwise function, where some operands are selections."""
        first = next(operand for operand in operands if type(operand) is Selection)
        spread = [first._spread(operand) for operand in operands]
        if name == "matmul" or any(operand is None for operand in spread):
            return function(name, *(value.gather() if type(value) is Selection else value for value in operands))
        if name == "pow" and getattr(spread[1], "_type", "").startswith("int"):
            # A negative power of an integer is an error only among the selected elements.
            spread[1] = first._blend(spread[1], 0)
        return Selection(function(name, *spread), first.mask, first.axis)

    def updated(self, name: str, result: Any) -> Self:
        """This selection after an in-place operator gave `result`."""
        if type(result) is Selection:
            views.store(name, self.values, result.values)
        else:
            views.store(name, self.gather(), result)
        return self

    def takes(self, value: Any) -> bool:
        """Whether `value` can be assigned without knowing the selection's length."""
        return self._spread(value) is not None

    def assign(self, value: Any) -> None:
        """`source[mask] = value`."""
        views.assign(self.source, self._blend(ops.copy(self._spread(value), self.dtype), self.source))

    def reduce(self, name: str, axis: Any, keepdims: bool, dtype: Any, correction: float) -> Any:
        """The reduction `name`, which needs no gathering if it is over the selected axis or over all."""
        is_selected_axis = axis in (None, self.axis, self.axis - self.ndim)
        if name not in _MASKED_REDUCTIONS or not is_selected_axis or self._gathered is not None:
            return ops.reduce(name, self.gather(), axis, keepdims, dtype, correction)
        over_all = axis is None or self.ndim == 1
        axes = None if over_all else range(self.mask.ndim)
        if name in ("mean", "var", "std"):
            result = self._statistic(name, axes, dtype, correction)
        else:
            if name in ("max", "min"):
                _array.require_none(~ops.reduce("any", self.mask), ValueError, f"{name}: the mask selects no elements")
            result = self._total(name, self.values, axes, dtype)
        return views.expand_dims(result, range(self.ndim) if over_all else self.axis) if keepdims else result

    def _total(self, name: str, values: Any, axes: range | None, dtype: Any = None) -> Any:
        neutral: float = name in ("prod", "all", "min")
        if name in ("max", "min") and values._type != "bool":
            limits = (
                (-math.inf, math.inf) if "float" in values._type else attrgetter("min", "max")(np.iinfo(self.dtype))
            )
            neutral = limits[name == "min"]
        return ops.reduce(name, self._blend(values, ops.full((), neutral, values._type)), axes, False, dtype)

    def _statistic(self, name: str, axes: range | None, dtype: Any, correction: float) -> Any:
        dtype = ops.reduce("mean", self.values, dtype=dtype)._dtype
        values = ops.copy(self.values, dtype if dtype.itemsize >= 4 else "float32")
        width = math.prod(values.shape[self.mask.ndim :]) if axes is None else 1
        count = (ops.reduce("count_nonzero", self.mask) * width).astype(values.dtype)
        result = self._total("sum", values, axes) / count
        if name != "mean":
            result = self._total("sum", (values - result) ** 2, axes) / ops.clip(count - correction, 0, None)
        return (ops.elementwise("sqrt", result) if name == "std" else result).astype(dtype)

    def astype(self, dtype: Any) -> Any:
        return Selection.map(lambda _, values: ops.copy(values, dtype), "astype", (self,))

    def gather(self) -> Any:
        """The array that this is from now on, which it can be only if the mask is the same on every call."""
        if self._gathered is None:
            if not graph().is_constant(self.mask):
                refuse("index: the shape of a selection by mask depends on its values", "Use np.where")
            positions = self.mask.concrete("index").reshape(-1).nonzero()[0]
            rows = views.reshape(self.values, (math.prod(self.mask.shape), *self.values.shape[self.mask.ndim :]))
            self._gathered = views.moveaxis(ops.take(rows, positions, 0), 0, self.axis)
        return self._gathered

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.gather(), name)

    def __getitem__(self, key: Any) -> Any:
        return self.gather()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.gather()[key] = value

    def __len__(self) -> int:
        return len(self.gather())

    def __bool__(self) -> bool:
        return bool(self.gather())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.gather().__array__(dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return call_library(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)
