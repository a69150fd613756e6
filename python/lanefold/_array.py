"""Traced arrays with NumPy's operators and methods, and the conversion of other objects to them.

The extension module looks up `Tracer`, `ScalarTracer`, `operand`, `asarray` and `graph` here.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from lanefold._native import Array, Memory, ops, views
from lanefold._order import Flags, axes_in, has_order
from lanefold._selection import Selection
from lanefold._subscripts import Subscript, is_basic
from lanefold._tracing.library import IMPLEMENTATIONS, call_library, call_on_constants, invoke, is_sequence
from lanefold._tracing.number import Number, derive, is_constant_number
from lanefold._tracing.objects import apparent_type
from lanefold._tracing.trace import current, graph, refuse

BINARY_OPERATORS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
    "matmul": "matmul",
}
COMPARISONS = {
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
}
UNARY_OPERATORS = {"neg": "negative", "pos": "positive", "abs": "abs", "invert": "bitwise_invert"}
METHODS = (
    "all any argmax argmin clip conj conjugate diagonal dot max mean min prod ravel repeat round squeeze std"
    " sum swapaxes take trace var"
).split()
"""The array methods that are NumPy's functions of the same name."""


def elementwise(name: str, *operands: Any) -> Any:
    """NumPy's ufunc `name`."""
    if Selection in map(type, operands):
        return Selection.map(elementwise, name, operands)
    if name == "matmul":
        return ops.matmul(*operands)
    result = ops.elementwise(name, *operands)
    if name in ("pow", "power") and result._type.startswith("int") and type(operands[1]) is not int:
        is_number = type(operands[1]) is Number
        is_negative = derive(operator.lt, operands[1], 0) if is_number else ops.elementwise("less", operands[1], 0)
        require_none(is_negative, ValueError, "pow: integers cannot be raised to negative integer powers")
    return result


def require_none(faults: Any, kind: type[Exception], message: str) -> None:
    """Makes a call raise an exception if any of `faults` is true: after the run, unless that is known before."""

    def check(has_fault: object) -> None:
        if has_fault:
            raise kind(message)

    if isinstance(faults, Array) and not graph().is_constant(faults):
        current().effects.insert(0, (check, (ops.reduce("any", faults),)))
    else:
        check(ops.reduce("any", faults) if isinstance(faults, Array) else faults)


class Traced(Array):
    """What traced arrays, scalars and tensors have in common."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]
    _real_type: Any = np.ndarray

    def concrete(self, purpose: str) -> Any:
        """The elements, which only an array that is the same on every call has while it is traced."""
        trace = current()
        if not trace.graph.is_constant(self):
            refuse(f"{purpose}: Python needs an array's value here", "Use np.where for a branch, or return the array")
        key = ("elements", type(self), trace.graph.value_id(self))
        if key not in trace.derived:
            trace.derived[key] = trace.graph.evaluate(self)
        return trace.derived[key]

    @property
    def T(self) -> Any:
        return views.permute_dims(self, None)

    @property
    def mT(self) -> Any:
        return views.matrix_transpose(self)

    def __bool__(self) -> bool:
        return bool(self.concrete("bool"))

    def __int__(self) -> int:
        return int(self.concrete("int"))

    def __float__(self) -> float:
        return float(self.concrete("float"))

    def __complex__(self) -> complex:
        return complex(self.concrete("complex"))

    def __index__(self) -> int:
        if self.ndim or self._dtype.kind not in "iu":
            raise TypeError(f"index: an array of shape {self.shape} and dtype {self._dtype} is not an integer")
        return operator.index(self.concrete("index"))

    def __str__(self) -> str:
        return str(self.concrete("str"))

    def __format__(self, spec: str) -> str:
        return format(self.concrete("format"), spec)

    def __repr__(self) -> str:
        return f"<traced {self._type} array of shape {self.shape}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        elements = np.array(self.concrete("asarray"), dtype)
        elements.flags.writeable = False
        return elements

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return call_library(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)

    def __array_function__(self, function: Any, kinds: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return call_library(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._real_type, name):
            raise AttributeError(f"{self._real_type.__name__!r} object has no attribute {name!r}")
        if (
            self._real_type is np.ndarray
            and callable(method := getattr(np.ndarray, name))
            and graph().is_constant(self)
        ):
            return lambda *args, **kwargs: call_on_constants(method, (self, *args), kwargs)
        refuse(f"{name}: this attribute of an array is not supported", "Use the operations that docs/python.md lists")

    def __setattr__(self, name: str, value: object) -> NoReturn:
        refuse(f"{name}: assigning to an attribute of an array is not supported", "Make a new array instead")

    def __getitem__(self, key: Any) -> Any:
        return views.index(self, key) if is_basic(key) else Subscript(self, key).read()

    def item(self, *position: Any) -> Any:
        return self.concrete("item").item(*position)

    def tolist(self) -> Any:
        return self.concrete("tolist").tolist()


class Elements(Traced):
    """The operations of an array that a scalar lacks."""

    __slots__ = ()

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        positions = range(len(self))
        if self.ndim == 1 and self._dtype.kind in "iu" and type(self) is Tracer and graph().is_constant(self):
            # Such a loop is mostly over indices, whose values Python then needs.
            return (self.concrete("iter")[at] if graph().is_constant(self) else self[at] for at in positions)
        return (self[at] for at in positions)

    def __contains__(self, value: object) -> bool:
        return bool(ops.reduce("any", ops.elementwise("equal", self, value)))

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(value) in (list, tuple):
            value = asarray(value, self._type)
        elif value.__class__ is float and type(self) is Tracer and self._dtype.kind in "iu":
            # NumPy raises for a float that no integer of this type stands for.
            value = derive(self._dtype.type, derive(int, value))
        if is_basic(key):
            views.assign(self, value, key)
        else:
            Subscript(self, key).write(value)


class NumPyMethods(Traced):
    """The attributes and methods that NumPy's arrays and scalars share."""

    __slots__ = ()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self._itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        return self._strides

    @property
    def flags(self) -> Any:
        return Flags(self)

    @property
    def real(self) -> Any:
        return self

    @property
    def imag(self) -> Any:
        return ops.full(self.shape, 0, self._dtype, self)

    def astype(
        self, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
    ) -> Any:
        dtype = np.float64 if dtype is None else dtype
        if not np.can_cast(self._dtype, dtype, casting):
            raise TypeError(f"astype: cannot cast from {self._dtype} to {np.dtype(dtype)} under the rule {casting!r}")
        if not copy and self._dtype == dtype and has_order(self, order):
            return self
        return ops.copy(self, dtype, axes_in(order, self), type(self) is ScalarTracer)

    def copy(self, order: str = "C") -> Any:
        return self.astype(self._dtype, order)

    def __copy__(self) -> Any:
        return self.copy("K")

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Any:
        return IMPLEMENTATIONS["numpy"]["reshape"](self, shape[0] if len(shape) == 1 else shape, order, copy=copy)

    def transpose(self, *axes: Any) -> Any:
        return views.permute_dims(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return ops.copy(IMPLEMENTATIONS["numpy"]["ravel"](self, order))

    def view(self, dtype: Any = None) -> Any:
        if dtype is None or self._dtype == dtype:
            return self[...]
        if np.dtype(dtype).itemsize != self.itemsize:
            refuse("view: a type of another size is not supported")
        bits = ops.bitcast(self, dtype)
        views.tie(bits, self)
        return bits if self.ndim or type(self) is Tracer else bits[()]

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return elementwise("floor_divide", self, other), elementwise("remainder", self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return NumPyMethods.__divmod__(other, self)

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return current().constant(np)


class Tracer(Elements, NumPyMethods):
    """Stands for a `numpy.ndarray`."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def fill(self, value: Any) -> None:
        self[...] = value


class ScalarTracer(NumPyMethods):
    """Stands for a NumPy scalar that is computed from arrays."""

    __slots__ = ()
    __iter__ = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._dtype.type

    def __mul__(self, other: Any) -> Any:
        if self._dtype.kind in "iu" and is_sequence(other):
            return other * operator.index(self)
        return elementwise("multiply", self, other)

    __rmul__ = __mul__

    def __round__(self, decimals: int | None = None) -> Any:
        return round(self.concrete("round")) if decimals is None else ops.round_to(self, decimals)


def define_operators(kind: type, mutable: type, apply: Callable[..., Any]) -> None:
    """Gives `kind` the operators, and `mutable` their in-place forms, through `apply(function name, *operands)`."""

    def in_place(name: str) -> Callable[[Any, Any], Any]:
        def method(self: Any, other: Any) -> Any:
            result = apply(name, self, other)
            if type(self) is Selection:
                return self.updated(name, result)
            if current().is_rebound(self):
                return result
            views.store(name, self, result)
            return self

        return method

    for short, name in (BINARY_OPERATORS | COMPARISONS).items():
        setattr(kind, f"__{short}__", lambda self, other, name=name: apply(name, self, other))
    for short, name in BINARY_OPERATORS.items():
        setattr(kind, f"__r{short}__", lambda self, other, name=name: apply(name, other, self))
        setattr(mutable, f"__i{short}__", in_place(name))
    for short, name in UNARY_OPERATORS.items():
        setattr(kind, f"__{short}__", lambda self, name=name: apply(name, self))


def _method(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: invoke(name, IMPLEMENTATIONS["numpy"][name], args, kwargs)


define_operators(NumPyMethods, Tracer, elementwise)
define_operators(Selection, Selection, elementwise)
for _name in METHODS:
    setattr(NumPyMethods, _name, _method(_name))
    setattr(Selection, _name, _method(_name))


def literal(array: Any) -> Any:
    """A real array or NumPy scalar as a constant of the graph."""
    if Memory.of(np.asarray(array)) is None:
        refuse(f"jit: dtype {array.dtype} is not supported", "Use a real type in native byte order")
    return ops.literal(array.dtype, array.shape, array.tobytes())


def operand(value: Any) -> Any:
    """`value` as a traced array, or as a Python number, which is weak."""
    kind = type(value)
    if kind is Number:
        return value.operand()
    if kind in (bool, int, float) or issubclass(kind, Array):
        return value
    if kind is np.ndarray or is_constant_number(value) or issubclass(kind, int):
        return literal(np.asarray(value))
    if kind is Selection:
        return value.gather()
    if kind is range or is_sequence(value):
        return asarray(value)
    refuse(f"jit: an operand of type {apparent_type(value).__name__} is not supported", "Use an array or a number")


def asarray(value: Any, dtype: Any = None) -> Any:
    """`value` as a traced array: itself if it is one of this type."""
    if type(value) is range or is_sequence(value):
        items = list(value)
        if _are_constants(items):
            return literal(np.array(items, dtype))
        return ops.join("stack", [asarray(item, dtype) for item in items])
    array = operand(value)
    is_kept = isinstance(array, Elements) and (dtype is None or array._dtype == dtype)
    return array if is_kept else ops.copy(array, dtype)


def _are_constants(items: list[Any] | tuple[Any, ...]) -> bool:
    return all(is_constant_number(item) or (type(item) in (list, tuple) and _are_constants(item)) for item in items)
