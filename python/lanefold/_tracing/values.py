"""Tells the objects that traced code may hold as they are from those that need a stand-in."""

from __future__ import annotations

import enum
import functools
import sys
import types

import numpy as np

_IMMUTABLE = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range, types.EllipsisType, types.NotImplementedType}
)
_IMMUTABLE_NAMES = frozenset(
    {"numpy.finfo", "numpy.iinfo", "torch.dtype", "torch.device", "torch.finfo", "torch.iinfo", "torch.memory_format"}
    | {"decimal.Decimal", "fractions.Fraction", "re.Pattern", "types.UnionType"}
    | {"logging.Logger", "logging.RootLogger", "operator.itemgetter"}
)

GENERIC_MODULES = frozenset(
    (
        "builtins operator _operator itertools functools _functools collections numbers typing warnings logging abc"
    ).split()
)
"""Their functions and classes reach an object only through its special methods, and so can be given stand-ins."""
NUMERIC_MODULES = frozenset("math cmath numpy scipy ml_dtypes torch lanefold".split())
"""Their functions are known by name, or else are pure."""


@functools.cache
def package_of(module: str | None) -> str:
    """The library that a module belongs to. The stateful parts of the numeric ones count as libraries of their own."""
    root, _, rest = (module or "").partition(".")
    part = rest.partition(".")[0]
    stateful = {
        "numpy": part in ("random", "ma", "testing", "ctypeslib"),
        "scipy": part not in ("", "special", "constants"),
        "torch": part not in ("", "_C", "special", "linalg", "functional") and rest not in ("nn", "nn.functional"),
    }
    return f"{root}.{part}" if stateful.get(root) else root


def is_library(module: str | None) -> bool:
    """Whether what this module defines can be trusted not to change."""
    package = package_of(module)
    return package in GENERIC_MODULES or package in NUMERIC_MODULES


def is_value(value: object) -> bool:
    """Whether `value` is immutable all the way down, and has no code of the user's."""
    kind = type(value)
    if kind in _IMMUTABLE or value is sys.stdout or value is sys.stderr:
        return True
    if kind is tuple or kind is frozenset or (issubclass(kind, tuple) and is_plain_class(kind)):
        return all(map(is_value, value))  # type: ignore[call-overload]
    if kind is slice:
        return is_value((value.start, value.stop, value.step))  # type: ignore[attr-defined]
    if issubclass(kind, type):
        return is_plain_class(value)  # type: ignore[arg-type]
    if issubclass(kind, enum.Enum):
        return is_plain_class(kind)
    if kind.__module__ == "typing" or kind is types.GenericAlias:
        return is_value((getattr(value, "__origin__", None), getattr(value, "__args__", ())))
    if issubclass(kind, np.generic | np.dtype):
        return not issubclass(kind, np.void) and is_library(kind.__module__)
    return f"{kind.__module__}.{kind.__name__}" in _IMMUTABLE_NAMES


def is_plain_class(kind: type) -> bool:
    """Whether traced code may hold this class, and so make and use real instances of it."""
    if kind in (type, super, object, np.ndarray, np.errstate, np.memmap):
        return False
    if is_library(kind.__module__) or issubclass(kind, BaseException) or kind is types.SimpleNamespace:
        return package_of(kind.__module__) != "torch" or kind.__name__ in ("Size", "dtype", "device", "finfo", "iinfo")
    if kind.__module__ == "torch.return_types":
        return True
    if not (issubclass(kind, enum.Enum) or (issubclass(kind, tuple) and hasattr(kind, "_fields"))):
        return False
    if issubclass(kind, enum.Enum):
        constants = [member.value for member in kind]
        own_names = [name for member in kind for name in vars(member)]
    else:
        constants = list(getattr(kind, "_field_defaults", {}).values())
        own_names = [
            name for base in kind.__mro__[:-2] for name in vars(base) if name not in getattr(kind, "_fields", ())
        ]
    if not all(map(is_value, constants)) or not all(name.startswith("_") for name in own_names):
        return False
    members = (member for base in kind.__mro__ for member in vars(base).values())
    functions = (getattr(member, "fget", None) or getattr(member, "__func__", member) for member in members)
    modules = {f.__globals__.get("__name__", "") for f in functions if isinstance(f, types.FunctionType)}
    return all(module in ("enum", "collections") or module.startswith("namedtuple_") for module in modules)
