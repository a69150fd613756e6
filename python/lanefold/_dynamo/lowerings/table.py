"""The rows of the table, and the conversions between types that they share.

PyTorch has already decided each result's type, so no lowering promotes: it converts its operands to that type.
"""

import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from lanefold._native import Array, ops

F = TypeVar("F", bound=Callable[..., Any])

_HALVES = ("float16", "bfloat16")


class Result(NamedTuple):
    """What PyTorch says of an operation's first result."""

    dtype: str
    is_cpu: bool

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


class Role(enum.Enum):
    """What the partitioner must know of an operation."""

    COMPUTE = enum.auto()
    POINTWISE = enum.auto()
    """A number among its first two arguments is an operand, which may change without a new trace."""
    CONTRACTION = enum.auto()
    ATTENTION = enum.auto()
    """Products after which a region ends, so that a model's equal layers are equal regions."""
    LOOKUP = enum.auto()
    """A run fails if an index is out of range."""
    VIEW = enum.auto()
    """It shows the memory of its first argument."""
    WRITE = enum.auto()
    """It writes to its first argument."""


class Lowering(NamedTuple):
    """One row."""

    function: Callable[..., Any]
    """Takes a `Result` and then the operation's arguments. What it returns is converted to the results' types."""
    role: Role
    obstacle: Callable[..., str | None] | None
    """Takes the operation's arguments, as fake tensors, and says what in them is not supported."""


TABLE: dict[str, Lowering] = {}
"""By the name that an overload prints as, such as "aten.add.Tensor"."""


def lowers(
    names: str, role: Role = Role.COMPUTE, obstacle: Callable[..., str | None] | None = None
) -> Callable[[F], F]:
    """Enters a function for these overloads. "add.Tensor,Scalar" is two; "aten." and ".default" are understood."""

    def enter(function: F) -> F:
        for name in names.split():
            namespace, _, name = name.rpartition("::")
            packet, _, overloads = name.partition(".")
            for overload in (overloads or "default").split(","):
                TABLE[f"{namespace or 'aten'}.{packet}.{overload}"] = Lowering(function, role, obstacle)
        return function

    return enter


def cast(x: Any, dtype: str) -> Any:
    """A new array with the elements of `x`, which may be a number, rounded or wrapped to `dtype`."""
    return ops.copy(ops.copy(x) if type(x) is int else x, dtype)


def wide_type(dtype: str) -> str:
    """The type in which arithmetic on `dtype` is done."""
    return "float32" if dtype in _HALVES else dtype


def wide(x: Any, dtype: str) -> Any:
    """`x` in the wide type of `dtype`. A 16-bit float is not rounded on the way."""
    dtype = wide_type(dtype)
    if not isinstance(x, Array):
        return cast(x, dtype)
    if x._type == dtype:
        return x
    return ops.relabel(x, dtype) if dtype == "float32" and x._type in _HALVES else cast(x, dtype)


def settle(x: Any, dtype: str) -> Any:
    """A new array of type `dtype` for a lowering's result, which undoes `wide`."""
    is_widened = dtype in _HALVES and isinstance(x, Array) and x._type == "float32"
    return ops.relabel(x, dtype) if is_widened else cast(x, dtype)


def is_constant(x: Any, value: float) -> bool:
    """Whether `x` is this Python number."""
    return not isinstance(x, Array) and x == value


apply = ops.elementwise
add, subtract, multiply, divide = (functools.partial(apply, name) for name in ("add", "subtract", "multiply", "divide"))


def scaled(x: Any, factor: Any) -> Any:
    """`x * factor`, in the type of `x`."""
    return x if is_constant(factor, 1) else multiply(x, cast(factor, x._type))
