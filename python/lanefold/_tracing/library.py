"""Calls of built-in and library functions from traced code."""

from __future__ import annotations

import builtins
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from lanefold._native import MISSING, Array, ops, views
from lanefold._tracing.number import Number, derive, is_constant_number
from lanefold._tracing.objects import apparent_type, is_instance, real_class, refuse_native
from lanefold._tracing.proxy import Model, is_proxy, model_of, new_proxy
from lanefold._tracing.trace import current, graph, refuse
from lanefold._tracing.values import GENERIC_MODULES, is_library, is_value, package_of

IMPLEMENTATIONS: dict[str, dict[str, Callable[..., Any]]] = {}
"""What is traced in place of each library function, by its module and its name."""
CREATORS: set[Callable[..., Any]] = set()
"""The implementations that are used even if no argument is a traced array."""

_NUMPYS_NAMES = frozenset(np.__all__)
_NUMBER_TYPES = frozenset(np.dtype(code).type for code in np.typecodes["AllInteger"] + "efd")
_IMPURE = frozenset(
    (
        "breakpoint compile eval exec globals id input __import__ from_dlpack frombuffer fromfile fromregex"
        " genfromtxt geterr load loadtxt memmap save savetxt savez savez_compressed seterr seterrcall"
        " get_printoptions set_printoptions may_share_memory shares_memory"
    ).split()
)


def _module_of(value: Any) -> str | None:
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.FunctionType):
        module: str | None = value.__globals__.get("__name__")
        # What a library's decorator returns has the library's globals, but closes over a function of the user's.
        is_decorator = not is_library(value.__module__) or (value.__closure__ and package_of(module) == "functools")
        return None if is_decorator else module
    if isinstance(value, types.BuiltinFunctionType):
        return value.__module__ or _module_of(value.__self__)
    if isinstance(value, np.ufunc):
        # One that `np.frompyfunc` made has a single loop, over objects.
        return None if value.ntypes == 1 and "O" in value.types[0] else "numpy"
    is_numpys = type(value) is type(np.sum) or type(value).__module__ == type(np.mgrid).__module__
    return "numpy" if is_numpys else None


def defines(value: object) -> bool:
    """Whether `value` is a module or function that is trusted to stay as it is, and to read no state of the user's."""
    return is_library(_module_of(value))


class Library(Model):
    """A trusted module or function. What is read from it needs no check, so one model serves every trace."""

    def __init__(self, real: object) -> None:
        self.real = real
        self.kind = type(real)

    def get(self, name: str) -> Any:
        value = getattr(self.real, name)
        if self.real is np and name not in _NUMPYS_NAMES and not defines(value):
            refuse(f"jit: `np.{name}` is not NumPy's own, and cannot be tracked", "Keep it in a module of yours")
        return current().constant(value)

    def special(self, name: str) -> Callable[..., Any]:
        if name == "__call__":
            return lambda *args, **kwargs: call_library(self.real, args, kwargs)
        if name == "__getitem__":
            return self._subscript
        return lambda *others: getattr(self.real, name)(*map(real_class, others))

    def _subscript(self, key: Any) -> Any:
        parts = key if type(key) is tuple else (key,)
        if self.real in (np.r_, np.c_) and _has_array(parts) and not {slice, str} & set(map(type, parts)):
            dtype = ops.result_type(list(parts))
            arrays = [IMPLEMENTATIONS["numpy"]["atleast_1d"](ops.copy(part, dtype)) for part in parts]
            if self.real is np.r_:
                return ops.join("concat", arrays, 0)
            return ops.join("concat", [array[:, None] if array.ndim == 1 else array for array in arrays], -1)
        return call_on_constants(self.real.__getitem__, (key,), {})


def stand_in(value: Any) -> Any:
    """What stands for something that a library `defines`."""
    package = package_of(_module_of(value))
    takes_stand_ins = package in GENERIC_MODULES or package == "lanefold"
    if callable(value) and takes_stand_ins and getattr(value, "__name__", "") not in _IMPURE:
        return REPLACEMENTS.get(value, value)
    return _proxy_for(value)


class Converter(type):
    """The class of a subclass that passes for one of NumPy's scalar types, and that can be called on traced values."""

    def __call__(cls, value: Any = 0) -> Any:
        if type(value) is Number:
            return derive(cls.__mro__[1], value)
        if _has_array([value]) or is_sequence(value):
            return ops.copy(IMPLEMENTATIONS["numpy"]["asarray"](value, cls), scalar=True)
        return cls.__mro__[1](value)

    def __eq__(cls, other: object) -> Any:
        return cls is other or cls.__mro__[1] == other

    def __hash__(cls) -> int:
        return hash(cls.__mro__[1])

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, cls.__mro__[1])


@functools.lru_cache(maxsize=256)
def converter(kind: type) -> type | None:
    """What stands for `kind`, if it is a NumPy type of integers or floats."""
    if kind not in _NUMBER_TYPES:
        return None
    return Converter(kind.__name__, (kind,), {"__module__": "numpy"})


@functools.lru_cache(maxsize=4096)
def _proxy_for(value: object) -> Any:
    return new_proxy(Library(value))


@functools.lru_cache(maxsize=4096)
def _implementation(function: Callable[..., Any]) -> Callable[..., Any] | None:
    if package_of(_module_of(function)) == "torch":
        import lanefold._torch  # noqa: F401
    name = getattr(function, "__name__", "")
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return getattr(_implementation(ufunc), name, None)
    owners = (module for module in IMPLEMENTATIONS if vars(sys.modules.get(module, builtins)).get(name) is function)
    return next((IMPLEMENTATIONS[module][name] for module in owners if name in IMPLEMENTATIONS[module]), None)


def call_library(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Traces a call of a numeric library's function."""
    implementation = _implementation(function)
    if implementation and (implementation in CREATORS or _has_array(args) or _has_array(kwargs.values())):
        return invoke(function.__name__, implementation, args, kwargs)
    name = getattr(function, "__name__", "")
    if package_of(getattr(function, "__module__", None)) == "torch":
        refuse(f"torch.{name}: this function is not supported", "torch.compile(backend='lanefold') runs any model")
    if name in _IMPURE:
        refuse_native(name, None)
    are_numbers = all(type(operand) is Number or is_constant_number(operand) for operand in args)
    if are_numbers and Number in map(type, args) and is_value(tuple(kwargs.values())):
        result = derive(functools.partial(function, **kwargs) if kwargs else function, *args)
        if result is not MISSING:
            return result
    return call_on_constants(function, args, kwargs)


def invoke(name: str, implementation: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls what is traced in place of the function `name`. Arguments that it has no parameter for end the trace."""
    try:
        return implementation(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next:
            raise
        complaint = str(error).partition("() ")[2]
    refuse(f"{name}: the traced form of this function {complaint}", "Express the same without that argument")


def is_sequence(value: object) -> bool:
    """Whether `value` is a list or a tuple, or stands for one."""
    return issubclass(apparent_type(value), list | tuple)


def _has_array(values: Any) -> bool:
    # Of all stand-ins, only traced arrays and selections have this attribute on their class.
    return any(hasattr(type(value), "_dtype") or (is_sequence(value) and _has_array(value)) for value in values)


def call_on_constants(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs the function now, if all that it is given is the same on every call."""
    from lanefold._array import literal, operand

    # Each traced array, the real one that the function gets in its place, and that one's bytes beforehand.
    lent: list[tuple[Array, np.ndarray[Any, Any], bytes]] = []

    def constant(value: Any) -> Any:
        if type(value) is Number:
            return value.pin()
        if is_value(value) or type(value) is types.FunctionType:
            return value
        if is_sequence(value):
            return (list if issubclass(apparent_type(value), list) else tuple)(map(constant, value))
        if is_proxy(value) and callable(value):
            return value
        array = operand(value)
        if not isinstance(array, Array) or not graph().is_constant(array):
            refuse(
                f"{function.__name__}: this function is not supported", "Use the operations that docs/python.md lists"
            )
        elements = graph().evaluate(array)
        if isinstance(elements, np.ndarray):
            elements.flags.writeable = array is value and array._writable
            lent.append((array, elements, elements.tobytes()))
        return elements

    def traced(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(traced, value))
        if type(value) is not np.ndarray:
            return value
        copy = literal(value)
        for array, elements, _ in lent:
            if value is elements:
                return array
            if np.may_share_memory(value, elements):
                views.tie(copy, array)
        return copy

    result = function(*map(constant, args), **{name: constant(value) for name, value in kwargs.items()})
    for array, elements, before in lent:
        elements.flags.writeable = False
        if elements.tobytes() != before:
            views.assign(array, literal(elements))
    return traced(result)


def _print(*values: Any, **options: Any) -> None:
    def shown(value: Any) -> Any:
        if type(value) is Number:
            return value.value
        return repr(value) if isinstance(value, Array) else model_of(value).real if is_proxy(value) else value

    print(*map(shown, values), **options)


def _extreme(builtin: Callable[..., Any], comparison: str) -> Callable[..., Any]:
    """`max` or `min`, which need no branch for numbers, nor for scalars of one type."""

    def choose(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) < 2:
            return builtin(*args, **kwargs)
        arrays = [value for value in args if isinstance(value, Array)]
        if not arrays:
            are_numbers = all(type(value) is Number or is_constant_number(value) for value in args)
            return derive(builtin, *args) if are_numbers and Number in map(type, args) else builtin(*args)
        dtype = ops.result_type(list(args))
        if any(array.ndim or array._dtype != dtype for array in arrays):
            return builtin(*args)
        best = args[0]
        for value in args[1:]:
            best = ops.where(ops.elementwise(comparison, value, best), value, best)
        return ops.copy(best, scalar=True)

    return choose


REPLACEMENTS: dict[object, Callable[..., Any]] = {
    builtins.isinstance: is_instance,
    builtins.issubclass: lambda kind, base: issubclass(real_class(kind), real_class(base)),
    builtins.print: _print,
    builtins.max: _extreme(max, "greater"),
    builtins.min: _extreme(min, "less"),
}
"""The functions that traced code calls in place of these, whatever the arguments."""
