"""Traces one call from start to end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy._core.umath import _extobj_contextvar

from lanefold._native import Array, Graph, Options, Regions, Script, Specialisation, UnsupportedError, ops, views
from lanefold._tracing.outside import History, Outside, has_quiet_errors
from lanefold._tracing.results import Results
from lanefold._tracing.trace import ACTIVE, Trace, current, refuse


class Abandoned(Exception):
    """A trace that did not reach its end. The cause says why."""

    def __init__(self, fallback: Specialisation | None) -> None:
        self.fallback = fallback
        """What recognises the calls that would end the same way, if that can be told from the checks so far."""


class _Attempt(NamedTuple):
    """How to trace a call, from what its earlier traces found."""

    regions: Regions | None
    through_copy: bool


class Specialiser:
    """Makes the specialisations of one function."""

    def __init__(self, function: Callable[..., Any], options: Options, *, owns_out: bool, heeds_errstate: bool) -> None:
        """`owns_out` says that the keyword `out` is the function's own, and no place for its result."""
        self.function = function
        self.options = options
        self.owns_out = owns_out
        self.heeds_errstate = heeds_errstate
        self._history = History()

    def specialise(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Specialisation:
        """Traces and compiles a call. It is traced again if it turns out to matter that some arrays are shared."""
        attempt: Specialisation | _Attempt = _Attempt(None, through_copy=False)
        while isinstance(attempt, _Attempt):
            script = Script(args, kwargs)
            trace = Trace(script, Graph(script, attempt.regions))
            outside, token = Outside(trace, self._history), ACTIVE.set(trace)
            try:
                attempt = self._trace(outside, args, kwargs, attempt)
            finally:
                ACTIVE.reset(token)
                trace.graph.refusal = None
                outside.release()
        return attempt

    def _trace(
        self, outside: Outside, args: tuple[Any, ...], kwargs: dict[str, Any], attempt: _Attempt
    ) -> Specialisation | _Attempt:
        script, graph = outside.script, outside.trace.graph
        try:
            result = self._run(outside, args, kwargs, attempt.through_copy)
        except Exception as error:
            raise Abandoned(Specialisation(script, args, None)) from (graph.refusal or error)
        if outside.blurs_identity and self._history.compares_identity:
            return attempt
        try:
            regions = graph.overlaps()
        except UnsupportedError as error:
            if self.owns_out or kwargs.get("out") is None or attempt.through_copy:
                raise Abandoned(None) from error
            return _Attempt(None, through_copy=True)
        if regions is not None:
            if attempt.regions is not None:
                raise Abandoned(None) from UnsupportedError("jit: the arrays that overlap differ from trace to trace")
            return _Attempt(regions, attempt.through_copy)
        try:
            body = Results(outside.trace).compile(result, self.options)
        except UnsupportedError as error:
            raise Abandoned(Specialisation(script, args, None)) from error
        for change, *operands in outside.once:
            change(*operands)
        return Specialisation(script, args, body)

    def _run(self, outside: Outside, args: tuple[Any, ...], kwargs: dict[str, Any], through_copy: bool) -> Any:
        if self.heeds_errstate:
            _require_quiet_errors(outside.script)
        values = [outside.stand_in(slot, value, True) for slot, value in enumerate((*args, *kwargs.values()))]
        keywords = dict(zip(kwargs, values[len(args) :], strict=True))
        out = None if self.owns_out else keywords.pop("out", None)
        result = outside.constant(self.function)(*values[: len(args)], **keywords)
        if out is not None:
            result = trace_delivery(result, out, through_copy or outside.trace.graph.may_fail())
        outside.settle()
        if outside.trace.graph.refusal:
            raise outside.trace.graph.refusal
        return result


def _has_loud_errors() -> bool:
    return not has_quiet_errors()


def _require_quiet_errors(script: Script) -> None:
    # Asking NumPy takes a microsecond, so a call asks only if the settings are not the very ones seen here.
    is_quiet = has_quiet_errors()
    predicate = has_quiet_errors if is_quiet else _has_loud_errors
    script.require_is_or(script.call(_extobj_contextvar.get), _extobj_contextvar.get(), predicate)
    if not is_quiet:
        refuse("errstate: kernels cannot raise or report floating-point errors", "Set them to 'warn' or 'ignore'")


def _pairs(result: Any, out: Any) -> list[tuple[Any, Any]]:
    """Each array of `result` with its place in `out`, which is nested as that is."""
    if isinstance(result, dict) and isinstance(out, dict):
        if set(result) != set(out):
            raise ValueError(f"out: keys {list(out)} were given for results {list(result)}")
        return [pair for key in result for pair in _pairs(result[key], out[key])]
    if isinstance(out, tuple | list):
        results = result if isinstance(result, tuple | list) else [result]
        if len(results) != len(out):
            raise ValueError(f"out: {len(out)} arrays were given for {len(results)} results")
        return [pair for value, place in zip(results, out, strict=True) for pair in _pairs(value, place)]
    if not hasattr(out, "__setitem__") or not hasattr(out, "shape") or isinstance(result, tuple | list | dict):
        raise TypeError(f"out: type {out.__class__.__name__} cannot hold a result of type {result.__class__.__name__}")
    if (shape := tuple(getattr(result, "shape", ()))) != tuple(out.shape):
        raise ValueError(f"out: a result of shape {shape} does not fit shape {tuple(out.shape)}")
    return [(result, out)]


def trace_delivery(result: Any, out: Any, through_copy: bool = False) -> Any:
    """Writes a traced result to `out`: in the program, or if `through_copy` only once that has run to its end."""
    for value, place in [(ops.copy(value), place) for value, place in _pairs(result, out)]:
        assert isinstance(place, Array)
        if through_copy and place._writable:
            staged = ops.copy(place)
            views.store("out", staged, value)
            current().effects.append((deliver, (staged, place)))
        else:
            views.store("out", place, value)
    return out


def deliver(result: Any, out: Any) -> Any:
    """Writes a result that has been computed to `out`."""
    for value, place in _pairs(result, out):
        if isinstance(place, np.ndarray):
            np.copyto(place, value)
        else:
            place[...] = value
    return out
