"""The state of the trace in progress."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn

from lanefold._native import Array, Graph, Script, UnsupportedError, views

if TYPE_CHECKING:
    from lanefold._dlpack import Producer


class Trace:
    """One run of a function on stand-ins."""

    constant: Callable[[object], Any]
    """Gives the stand-in for an object that is the same on every call."""

    def __init__(self, script: Script, graph: Graph) -> None:
        self.script = script
        self.graph = graph
        self.effects: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        """Changes to outside state, as calls to repeat after each run."""
        self.has_tensors = False
        """Whether the function has been given a torch tensor."""
        self.device: Any = None
        """The GPU that its tensors are on, if any is."""
        self.producer: Producer | None = None
        """The library, other than NumPy and PyTorch, whose arrays the results are to be."""
        self.lenders: dict[int, int] = {}
        """For the slot of each array that is borrowed from such a library, that of the array itself."""
        self.mutable_inputs: list[Array] = []
        self.immutable_inputs: list[Array] = []
        """Those whose libraries, such as JAX, have no operators that work in place."""
        self.derived: dict[tuple[object, ...], Any] = {}
        """The results of arithmetic on numbers, by operation and operands."""

    def is_rebound(self, array: Array) -> bool:
        """Whether `array += ...` makes a new array, as it does in code for immutable ones."""
        return bool(self.immutable_inputs) and not any(views.share_storage(array, x) for x in self.mutable_inputs)


ACTIVE: ContextVar[Trace | None] = ContextVar("lanefold.trace", default=None)


def current() -> Trace:
    """The trace in progress."""
    trace = ACTIVE.get()
    if trace is None:
        raise RuntimeError("jit: a traced value was used after its function returned")
    return trace


def graph() -> Graph:
    """The graph of the trace in progress."""
    return current().graph


def refuse(reason: str, remedy: str = "Move it out of the jitted function") -> NoReturn:
    """Abandons the trace, even if the function catches the exception."""
    # A local name for the error would form a cycle with its traceback, and keep the caller's arrays alive.
    raise _remembered(UnsupportedError(f"{reason}. {remedy}"))


def _remembered(error: UnsupportedError) -> UnsupportedError:
    if (trace := ACTIVE.get()) and trace.graph.refusal is None:
        trace.graph.refusal = error
    return error
