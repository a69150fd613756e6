"""Enters functions in the table of what is traced in place of a library's own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from lanefold._array import Elements
from lanefold._native import views
from lanefold._selection import Selection
from lanefold._tracing.library import CREATORS, IMPLEMENTATIONS
from lanefold._tracing.trace import refuse

F = TypeVar("F", bound=Callable[..., Any])


def implements(names: str, module: str = "numpy", *, creates: bool = False) -> Callable[[F], F]:
    """Enters a function under each of these names. One that `creates` an array is traced whatever its arguments."""

    def enter(function: F) -> F:
        IMPLEMENTATIONS.setdefault(module, {}).update(dict.fromkeys(names.split(), function))
        if creates:
            CREATORS.add(function)
        return function

    return enter


def into(out: Any, name: str, result: Any, *, broadcasts: bool = False) -> Any:
    """`result`, or `out` once the result is written to it."""
    if out is None:
        return result
    if not isinstance(out, Elements | Selection):
        refuse(f"{name}: a {out.__class__.__name__} that is not traced cannot be `out`", "Use an array from np.empty")
    if not broadcasts and out.shape != result.shape:
        raise ValueError(f"{name}: a result of shape {result.shape} does not fit shape {out.shape}")
    views.store(name, out, result)
    return out
