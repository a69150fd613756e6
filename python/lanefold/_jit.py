"""`jit`, and what happens on a call that native dispatch cannot serve."""

from __future__ import annotations

import functools
import inspect
import operator
import os
import sys
import types
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, Self, TypeVar, cast, overload

import numpy as np

from lanefold._native import MISSING, Dispatcher, Options, Specialisation, UnsupportedError
from lanefold._plan import Plan
from lanefold._tracing.library import REPLACEMENTS
from lanefold._tracing.objects import Globals
from lanefold._tracing.specialise import Abandoned, Specialiser, deliver, trace_delivery

R = TypeVar("R")
Schedule = Mapping[str, Any] | Sequence[Mapping[str, Any]]

MAX_SIGNATURES = 256
"""How many specialisations a function keeps. The one that has gone unused for longest makes room for a new one."""


class FallbackWarning(UserWarning):
    """A jitted function cannot be compiled, and runs as plain Python."""


class Jitted(Dispatcher, Generic[R]):
    """A function that is compiled for each signature that it is called with."""

    __wrapped__: Callable[..., R]
    _heeds_errstate = True

    def __init__(
        self, fn: Callable[..., R], target: str | None = None, schedule: Schedule | None = None, strict: bool = False
    ) -> None:
        if not callable(fn):
            raise TypeError(f"jit: expected a function, not {type(fn).__name__}")
        functools.update_wrapper(self, fn, updated=())
        self._settings = (target, schedule, strict)
        self._options = Options(target, None if schedule is None else _to_json(schedule))
        self._is_strict = strict or target is not None
        self._warned: set[tuple[str, int]] = set()

    @functools.cached_property
    def _specialiser(self) -> Specialiser:
        fn = self.__wrapped__
        return Specialiser(fn, self._options, owns_out=_has_out_parameter(fn), heeds_errstate=self._heeds_errstate)

    def explain(self, /, *args: Any, **kwargs: Any) -> Plan:
        """The plan for a call with these arguments. Nothing is run or written."""
        compiled = self._compiled_for(args, kwargs).compiled
        assert compiled is not None
        return Plan(compiled)

    def check(self, /, *args: Any, **kwargs: Any) -> None:
        """Runs the target and the reference on copies of the arguments; raises `MismatchError` if they differ."""
        repeat = f"{_name_of(self.__wrapped__)}.check(...) on the same arguments"
        if not self._compiled_for(args, kwargs).check(args, kwargs, repeat):
            raise _unsteady()

    def _compiled_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Specialisation:
        found = self._find(args, kwargs)
        if found is not None and found.compiled is not None:
            return found
        try:
            return self._remember(self._specialiser.specialise(args, kwargs))
        except Abandoned as abandoned:
            error = self._located(abandoned)
        raise error

    def _remember(self, specialisation: Specialisation) -> Specialisation:
        self._specialisations.insert(0, specialisation)
        del self._specialisations[MAX_SIGNATURES:]
        return specialisation

    def _call_new(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Serves a call that no specialisation does."""
        try:
            result = self._remember(self._specialiser.specialise(args, kwargs)).run(args, kwargs)
            if result is MISSING:
                raise Abandoned(None) from _unsteady()
            return result
        except Abandoned as abandoned:
            error, place, fallback = self._located(abandoned), self._place_of(abandoned), abandoned.fallback
        try:
            return self._call_abandoned(args, kwargs, error, place, fallback)
        finally:
            # The traceback holds this frame, and with it the caller's arrays.
            del error

    def _call_abandoned(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        error: BaseException,
        place: tuple[str, int],
        fallback: Specialisation | None,
    ) -> Any:
        try:
            if self._is_strict:
                raise error
            if isinstance(error, UnsupportedError):
                self._warn(str(error), place, fallback)
                return self._call_plain(args, kwargs)
            # Only running it can tell a mistake in the function from one that the stand-ins caused.
            try:
                result = self._call_plain(args, kwargs)
            except Exception as plain:
                if not isinstance(plain, type(error)) or not _comes_from_lanefold(error):
                    raise
            else:
                self._warn(f"tracing it raised {error!r} at {place[0]}:{place[1]}", place, fallback)
                return result
            raise error
        finally:
            del error

    def _call_plain(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs the function as it was written."""
        out = None if self._specialiser.owns_out else kwargs.get("out")
        if not self._specialiser.owns_out:
            kwargs = {name: value for name, value in kwargs.items() if name != "out"}
        result = self.__wrapped__(*args, **kwargs)
        return result if out is None else deliver(result, out)

    def _inlined(self, stand_in: Callable[..., Any]) -> Callable[..., Any]:
        """What another jitted function calls in place of this one, given the stand-in for the function within."""

        def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
            result = stand_in(*args, **kwargs)
            return result if out is None else trace_delivery(result, out)

        return stand_in if self._specialiser.owns_out else call

    def _warn(self, reason: str, place: tuple[str, int], fallback: Specialisation | None) -> None:
        if place not in self._warned:
            remedy = "To compile the rest, change that line or move it out; strict=True makes this an error"
            message = f"{_name_of(self.__wrapped__)} runs as plain Python: {reason}. {remedy}."
            warnings.warn_explicit(message, FallbackWarning, *place)
            self._warned.add(place)
        if fallback is not None:
            self._remember(fallback)

    def _place_of(self, abandoned: Abandoned) -> tuple[str, int]:
        """The user's line at which a trace ended, or else where the function starts."""
        frames = _frames_of(cast(BaseException, abandoned.__cause__))
        places = [(frame.f_code.co_filename, line) for frame, line in frames if type(frame.f_globals) is Globals]
        libraries = (os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(np.__file__)), "<frozen")
        own = [place for place in places if not place[0].startswith(libraries)]
        code = getattr(self.__wrapped__, "__code__", None) or getattr(type(self.__wrapped__).__call__, "__code__", None)
        return (own or places[:1] or [(code.co_filename, code.co_firstlineno) if code else ("<unknown>", 0)])[-1]

    def _located(self, abandoned: Abandoned) -> BaseException:
        """Why a trace ended; a refusal names the user's line."""
        error = cast(BaseException, abandoned.__cause__)
        if isinstance(error, UnsupportedError):
            error.args = ("{} (at {}:{})".format(error, *self._place_of(abandoned)),)
        return error

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Method[R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Self | Method[R]:
        return self if instance is None else Method(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        module, name = getattr(self, "__module__", ""), getattr(self, "__qualname__", "<unnamed>")
        try:
            is_importable = operator.attrgetter(name)(sys.modules[module]) is self
        except (AttributeError, KeyError):
            is_importable = False
        if not is_importable:
            return type(self), (self.__wrapped__, *self._settings)
        if module != "__main__" or not isinstance(self.__wrapped__, types.FunctionType):
            return name
        return type(self), (self._portable, *self._settings)

    @functools.cached_property
    def _portable(self) -> types.FunctionType:
        """A script's function, under a name by which `pickle` finds it. `cloudpickle` sends it by value instead."""
        fn = cast(types.FunctionType, self.__wrapped__)
        copy = types.FunctionType(fn.__code__, fn.__globals__, fn.__name__, fn.__defaults__, fn.__closure__)
        copy.__kwdefaults__, copy.__qualname__ = fn.__kwdefaults__, f"{fn.__qualname__}._portable"
        return copy

    def __repr__(self) -> str:
        return f"<jitted function {_name_of(self.__wrapped__)}>"


class Method(functools.partial[R]):
    """A jitted function that is bound to an instance."""

    @property
    def __func__(self) -> Jitted[R]:
        return cast(Jitted[R], self.func)

    @property
    def __self__(self) -> object:
        return self.args[0]

    @property
    def __name__(self) -> str:
        return _name_of(self.func)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Method) and self.func is other.func and self.__self__ is other.__self__

    def __hash__(self) -> int:
        return hash((self.func, id(self.__self__)))

    def explain(self, /, *args: Any, **kwargs: Any) -> Plan:
        """As `Jitted.explain`."""
        return self.__func__.explain(*self.args, *args, **kwargs)

    def check(self, /, *args: Any, **kwargs: Any) -> None:
        """As `Jitted.check`."""
        self.__func__.check(*self.args, *args, **kwargs)


@overload
def jit(
    fn: Callable[..., R], *, target: str | None = None, schedule: Schedule | None = None, strict: bool = False
) -> Jitted[R]: ...
@overload
def jit(
    fn: None = None, *, target: str | None = None, schedule: Schedule | None = None, strict: bool = False
) -> Callable[[Callable[..., R]], Jitted[R]]: ...
def jit(
    fn: Callable[..., R] | None = None,
    *,
    target: str | None = None,
    schedule: Schedule | None = None,
    strict: bool = False,
) -> Any:
    """Compiles `fn`, a function of NumPy arrays or torch tensors, into fused kernels. It is also a decorator.

    Args:
        target: One of `targets()`. By default it follows the arrays' device.
        schedule: Choices to force: a dict for every kernel, or a list with a dict for each.
        strict: Whether a function that cannot be compiled is an error, and not run as plain Python with a warning.
            Naming a target implies it.
    """
    if fn is None:
        return functools.partial(jit, target=target, schedule=schedule, strict=strict)
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(Jitted(fn.__func__, target, schedule, strict))
    return Jitted(fn, target, schedule, strict)


# What is being traced already needs no `jit` of its own.
REPLACEMENTS[jit] = lambda fn=None, **settings: fn or (lambda fn: fn)


def _has_out_parameter(fn: Callable[..., Any]) -> bool:
    if type(fn) is types.FunctionType and not hasattr(fn, "__wrapped__"):
        code = fn.__code__
        return "out" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    try:
        return "out" in inspect.signature(fn).parameters
    except ValueError:
        return False


def _frames_of(error: BaseException) -> Iterator[tuple[types.FrameType, int]]:
    import traceback

    return traceback.walk_tb(error.__traceback__)


def _comes_from_lanefold(error: BaseException) -> bool:
    *_, (frame, _) = _frames_of(error)
    return str(frame.f_globals.get("__name__")).startswith("lanefold.")


def _to_json(schedule: Schedule) -> str:
    import json

    return json.dumps(schedule, default=operator.index)


def _name_of(fn: object) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__))


def _unsteady() -> UnsupportedError:
    return UnsupportedError("jit: state that the function reads changed while it was being traced")
