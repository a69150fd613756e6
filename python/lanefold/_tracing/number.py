"""Scalars that may change between calls without a new trace."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanefold._native import MISSING, Array, is_scalar
from lanefold._tracing.trace import current
from lanefold._tracing.values import is_value


class Number:
    """A Python or NumPy scalar that each call reads again.

    Arithmetic among numbers is repeated by Python before each run, so it has Python's exact results and errors. Only
    what Python must know to go on, such as the outcome of a comparison, becomes a condition of the trace.
    """

    __slots__ = ("_operand", "_pinned", "slot", "value")

    def __init__(self, slot: int, value: Any) -> None:
        current().script.require_type(slot, type(value))
        self.slot = slot
        self.value = value
        self._operand: Array | None = None
        self._pinned = False

    def pin(self) -> Any:
        """The value, which from now on is a condition of the trace."""
        if not self._pinned:
            self._pinned = True
            script, value = current().script, self.value
            if isinstance(value, int | float):
                script.require_equal(self.slot, value)
            else:
                script.require_equal(script.call(type(value).item, self.slot), value.item())
        return self.value

    def operand(self) -> Array | int:
        """What stands for this number in the graph. The value of a Python integer decides types and errors."""
        if type(self.value) is int:
            return int(self.pin())
        if self._operand is None:
            self._operand = current().graph.scalar(self.slot, self.value)
        return self._operand

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name in ("dtype", "shape", "ndim", "size", "itemsize"):
            return getattr(self.value, name)
        if not callable(getattr(self.value, name)):
            return (
                derive(operator.attrgetter(name), self) if name in ("real", "imag", "T") else getattr(self.pin(), name)
            )

        def method(*args: Any, **kwargs: Any) -> Any:
            call = operator.methodcaller(name, *pin_all(args), **kwargs)
            return call(self.pin()) if (result := derive(call, self)) is MISSING else result

        return method

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.pin(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        from lanefold._tracing.library import call_library

        return call_library(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)

    def __bool__(self) -> bool:
        return bool(derive(bool, self))

    def __repr__(self) -> str:
        return repr(self.pin())

    def __format__(self, spec: str) -> str:
        return format(self.pin(), spec)


def is_constant_number(value: object) -> bool:
    """Whether `value` is a Python or NumPy number itself, and no stand-in for one."""
    return type(value) in (bool, int, float, complex) or issubclass(type(value), np.generic)


def derive(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`, for a pure function of numbers and constants, computed again on each call.

    It gives `MISSING` if the result is something else than a number or another immutable value.
    """
    if all(operand._pinned for operand in operands if type(operand) is Number):
        value = function(*pin_all(operands))
        return value if is_value(value) else MISSING
    trace = current()
    key = (function, *(operand.slot if type(operand) is Number else repr(operand) for operand in operands))
    if key not in trace.derived:
        script = trace.script
        slots = [operand.slot if type(operand) is Number else script.constant(operand) for operand in operands]
        try:
            value = function(*(operand.value if type(operand) is Number else operand for operand in operands))
        except Exception:
            pin_all(operands)
            raise
        if not is_value(value):
            return MISSING
        slot = script.call(function, *slots)
        if type(value) is int or (is_scalar(value) and type(value) is not np.bool):
            value = Number(slot, value)
        else:
            script.require_equal(slot, value)
        trace.derived[key] = value
    return trace.derived[key]


def pin_all(values: tuple[Any, ...]) -> list[Any]:
    """`values`, with each number replaced by its value."""
    return [value.pin() if type(value) is Number else value for value in values]


def _binary(function: Callable[[Any, Any], Any], reflected: bool) -> Callable[[Number, Any], Any]:
    def method(self: Number, other: Any) -> Any:
        if type(other) is Number or is_constant_number(other):
            return derive(function, *((other, self) if reflected else (self, other)))
        if isinstance(other, Array):
            return NotImplemented
        return function(other, self.pin()) if reflected else function(self.pin(), other)

    return method


def _define_operators() -> None:
    arithmetic = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()
    for name, function in {"divmod": divmod, **{name: getattr(operator, f"__{name}__") for name in arithmetic}}.items():
        setattr(Number, f"__{name}__", _binary(function, reflected=False))
        setattr(Number, f"__r{name}__", _binary(function, reflected=True))
    for name in "lt le gt ge eq ne".split():
        setattr(Number, f"__{name}__", _binary(getattr(operator, name), reflected=False))
    for unary in (operator.neg, operator.pos, operator.invert, abs, round, math.floor, math.ceil, math.trunc):
        setattr(Number, f"__{unary.__name__}__", lambda self, *digits, unary=unary: derive(unary, self, *digits))
    for convert in (int, float, complex, str, hash, operator.index):
        setattr(Number, f"__{convert.__name__}__", lambda self, convert=convert: convert(self.pin()))


_define_operators()
