"""What makes a function on traced arrays one of the package's public ones."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any, ParamSpec, Self, TypeVar, cast

import numpy as np

from lanefold._jit import Jitted
from lanefold._tracing.specialise import Abandoned

P = ParamSpec("P")
R = TypeVar("R")


class Operation(Jitted[Any]):
    """One of Lanefold's own functions. It has no plain Python form: outside `jit` it is compiled on its own."""

    _heeds_errstate = False

    def _call_new(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # So that a function which falls back for an odd array can still use these.
        plain = tuple(map(_plain_array, args))
        return super()._call_new(args, kwargs) if all(map(operator.is_, plain, args)) else self(*plain, **kwargs)

    def _located(self, abandoned: Abandoned) -> BaseException:
        error = cast(BaseException, abandoned.__cause__)
        # Converting an argument fails with a message that cannot know the operation.
        if isinstance(error, TypeError) and not re.match(r"\w+[:(]", message := str(error).removeprefix("jit: ")):
            error.args = (f"{self.__wrapped__.__name__}: {message}",)
        return error

    def __get__(self, instance: object, owner: type | None = None) -> Self:  # type: ignore[override]
        return self


def operation(fn: Callable[P, R]) -> Callable[P, R]:
    """`fn`, traced inside `jit` and compiled on its own outside it."""
    wrapped = Operation(fn, strict=True)
    wrapped.__module__ = "lanefold"
    return wrapped


def _plain_array(value: object) -> object:
    if not isinstance(value, np.ndarray) or hasattr(value, "mask"):
        return value
    return np.asarray(value, None if value.dtype.isnative else value.dtype.newbyteorder("="))
