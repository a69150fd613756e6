"""`x[mask]`, for the uses in which its length never matters."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn, Self

from lanefold._native import Array, ops, views
from lanefold._tracing.library import call_library
from lanefold._tracing.trace import graph, refuse


class Selection:
    """The elements under a mask, kept in place among the others.

    Elementwise work is done on all of them. The result can be assigned under the same mask, or reduced.
    """

    __slots__ = ("_dtype", "axis", "dtype", "mask", "ndim", "source", "values")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, values: Any, mask: Any, axis: int, source: Any = None) -> None:
        """The mask covers the leading axes of `values`. In NumPy's result, what it selects lies along `axis`."""
        self.values = values
        self.mask = mask
        self.axis = axis
        self.source = source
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
        if type(operand) is Selection:
            is_alike = (operand.ndim, operand.axis) == (self.ndim, self.axis)
            return (
                operand.values if is_alike and graph().value_id(operand.mask) == graph().value_id(self.mask) else None
            )
        rank = operand.ndim if hasattr(operand, "ndim") else self.ndim if hasattr(operand, "__len__") else 0
        return operand if rank < self.ndim - self.axis else None

    def _blend(self, chosen: Any, others: Any) -> Any:
        return ops.where(views.expand_dims(self.mask, range(1 - self.ndim, 0)), chosen, others)

    @staticmethod
    def map(function: Callable[..., Any], name: str, operands: tuple[Any, ...]) -> Any:
        """`function(name, *operands)` for an elementwise function, where some operands are selections."""
        first = next(operand for operand in operands if type(operand) is Selection)
        spread = [first._spread(operand) for operand in operands]
        if name == "matmul" or any(operand is None for operand in spread):
            return function(name, *(value.gather() if type(value) is Selection else value for value in operands))
        return Selection(function(name, *spread), first.mask, first.axis)

    def updated(self, name: str, result: Any) -> Self:
        """This selection after an in-place operator gave `result`."""
        if (values := self._spread(result)) is None:
            self._refuse()
        views.store(name, self.values, values)
        return self

    def takes(self, value: Any) -> bool:
        """Whether `value` can be assigned without knowing the selection's length."""
        return self._spread(value) is not None

    def assign(self, value: Any) -> None:
        """`source[mask] = value`."""
        views.assign(self.source, self._blend(ops.copy(self._spread(value), self.dtype), self.source))

    def reduce(self, name: str, axis: Any, keepdims: bool, dtype: Any, correction: float) -> Any:
        """The reductions that have a value for no elements, over the selected axis or over all."""
        over_all = axis is None or self.ndim == 1
        if name not in ("sum", "prod", "mean", "var", "std", "any", "all", "count_nonzero") or axis not in (
            None,
            self.axis,
        ):
            return ops.reduce(name, self.gather(), axis, keepdims, dtype, correction)
        axes = None if over_all else tuple(range(self.mask.ndim))

        def total(name: str, values: Any, dtype: Any = None) -> Any:
            neutral = ops.full((), name in ("prod", "all"), values._dtype)
            return ops.reduce(name, self._blend(values, neutral), axes, False, dtype)

        if name in ("mean", "var", "std"):
            dtype = ops.reduce("mean", self.values, dtype=dtype)._dtype
            working = dtype if dtype.itemsize >= 4 else "float32"
            width = math.prod(self.values.shape[self.mask.ndim :]) if over_all else 1
            count, values = (
                ops.copy(ops.reduce("count_nonzero", self.mask) * width, working),
                ops.copy(self.values, working),
            )
            result = total("sum", values) / count
            if name != "mean":
                result = total("sum", (values - result) ** 2) / ops.elementwise("maximum", count - correction, 0)
            result = (ops.elementwise("sqrt", result) if name == "std" else result).astype(dtype)
        else:
            result = total(name, self.values, dtype)
        return views.expand_dims(result, range(self.ndim) if over_all else self.axis) if keepdims else result

    def astype(self, dtype: Any) -> Selection:
        return Selection(ops.copy(self.values, dtype), self.mask, self.axis)

    def gather(self) -> Any:
        """The selection as an array, which it can be only if the mask is the same on every call."""
        if not graph().is_constant(self.mask):
            self._refuse()
        positions = self.mask.concrete("index").reshape(-1).nonzero()[0]
        rows = views.reshape(self.values, (math.prod(self.mask.shape), *self.values.shape[self.mask.ndim :]))
        return views.moveaxis(ops.take(rows, positions, 0), 0, self.axis)

    def _refuse(self) -> NoReturn:
        refuse("index: the shape of a selection by mask depends on its values", "Use np.where")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.gather(), name)

    def __getitem__(self, key: Any) -> Any:
        return ops.copy(self.gather()[key], scalar=True)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        self._refuse()

    def __len__(self) -> int:
        return len(self.gather())

    def __bool__(self) -> bool:
        return bool(self.gather())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.gather().__array__(dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return call_library(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)
