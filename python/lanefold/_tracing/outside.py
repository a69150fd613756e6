"""Chooses the stand-in for each value that a traced function reads, and records the checks that keep it current."""

from __future__ import annotations

import functools
import opcode
import sys
import types
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np

from lanefold._dlpack import is_producer, producer_input
from lanefold._native import MISSING, Dispatcher, Memory, is_scalar
from lanefold._tracing import library
from lanefold._tracing.containers import DictItems, ListItems, Members, Reference
from lanefold._tracing.number import Number, pin_all
from lanefold._tracing.objects import NATIVE_METHODS, Class, Function, Globals, Instance, Module, refuse_native
from lanefold._tracing.proxy import is_proxy, model_of
from lanefold._tracing.trace import Trace, refuse
from lanefold._tracing.values import is_library, is_plain_class, is_value

_ERRSTATE_WRAPPER = np.errstate()(id).__code__
_CACHED_FUNCTION = type(functools.cache(id))


class History:
    """What the earlier traces of a function have shown."""

    def __init__(self) -> None:
        self.numbers: dict[int, object] = {}
        """The outside numbers that they read, by their order; `MISSING` for one that has changed."""
        self.compares_identity = False
        """Whether its code has an `is`, so that it may matter which arrays are the same object."""


class Outside:
    """Everything outside one traced function, as far as it has been read."""

    def __init__(self, trace: Trace, history: History) -> None:
        self.trace = trace
        self.script = trace.script
        trace.constant = self.constant
        self.once: list[tuple[Callable[..., object], Any, Any]] = []
        """Changes to make if this trace succeeds, and never again."""
        self._history = history
        self._arrays: dict[int, tuple[int, Any]] = {}
        self.has_compared_objects = False
        """Whether `==` or `hash` has gone by an object's identity."""
        self.blurs_identity = False
        """Whether `is` could give a wrong answer: one array, or one of NumPy's types, has two stand-ins."""
        self._numbers_read = 0
        self.models: list[Instance] = []
        self._alive: list[object] = []
        self._mutable: dict[int, tuple[int, Instance]] = {}
        self._constants: dict[int, tuple[object, Any]] = {}
        self._globals: dict[int, Globals] = {}
        self._cells: dict[int, tuple[int, types.CellType, object]] = {}

    call_library = staticmethod(library.call_library)

    def stand_in(self, slot: int, value: Any, arguments: bool = False) -> Any:
        """What stands for `value`, which each call finds in `slot`: among its arguments, or else in outside state."""
        kind, script = type(value), self.script
        # The tables go by `id`, which only a live object keeps to itself.
        self._alive.append(value)
        if kind is np.ndarray or _is_tensor(kind):
            return self._array(slot, value)
        if is_scalar(value) if arguments or kind not in (int, float) else self._has_changed(value):
            return Number(slot, value)
        if issubclass(kind, tuple) and is_plain_class(kind) and (arguments or not is_value(value)):
            return self._tuple(slot, value, arguments)
        if is_value(value):
            script.require_equal(slot, value)
            if kind is type and issubclass(value, BaseException) and not is_library(value.__module__):
                self._require_unchanged(value)
            elif kind.__module__ == "logging":
                script.require_equal(script.attribute(slot, "level"), value.level)
            return value
        if kind is types.MethodType:
            script.require_type(slot, kind)
            parts = (
                self.stand_in(script.attribute(slot, name), getattr(value, name)) for name in ("__func__", "__self__")
            )
            return types.MethodType(*parts)
        if _has_identity(value):
            script.require_is(slot, value)
            return self.constant(value)
        return self._object(slot, value, arguments)

    def constant(self, value: Any) -> Any:
        """What stands for an object that is the same on every call."""
        if id(value) not in self._constants:
            self._constants[id(value)] = (value, self._new_constant(value))
        return self._constants[id(value)][1]

    def _new_constant(self, value: Any) -> Any:
        kind = type(value)
        if library.defines(value):
            return library.stand_in(value)
        if kind is type and not self._history.compares_identity and (converter := library.converter(value)):
            self.blurs_identity = True
            return converter
        if is_value(value):
            return value
        if isinstance(value, Dispatcher):
            return value._inlined(self.constant(value.__wrapped__))
        if kind is types.FunctionType and value.__code__ is _ERRSTATE_WRAPPER:
            cells = dict(zip(_ERRSTATE_WRAPPER.co_freevars, value.__closure__, strict=True))
            if cells["self"].cell_contents(has_quiet_errors)():
                return self.constant(value.__wrapped__)
        if kind in NATIVE_METHODS:
            return functools.partial(_call_native_method, value)
        if kind is _CACHED_FUNCTION:
            return functools.partial(self._call_cached, value)
        slot = self.script.constant(value)
        if not _has_identity(value):
            return self.stand_in(slot, value)
        if kind is types.BuiltinFunctionType and type(owner := value.__self__) in (np.ndarray, dict, list):
            return getattr(self.stand_in(self.script.constant(owner), owner), value.__name__)
        if kind is types.BuiltinFunctionType:
            module = value.__module__ or type(value.__self__).__module__
            return lambda *args, **kwargs: refuse_native(value.__qualname__, module)
        model = Function if kind is types.FunctionType else Class if isinstance(value, type) else Module
        return model(self, kind, slot, value).proxy

    def _require_unchanged(self, kind: type) -> None:
        """`raise` and `except` need the real class, so what it holds is checked whether or not it is read."""
        for name in set(dir(kind)) - set(dir(Exception)):
            if not name.startswith("__") and not callable(member := getattr(kind, name)):
                if not is_value(member) and not hasattr(member, "__get__"):
                    refuse(f"jit: `{name}` of the exception class {kind.__name__} cannot be tracked")
                self.script.require_equal(self.script.attribute(self.script.constant(kind), name), member)

    def _has_changed(self, value: object) -> bool:
        """Whether an outside number seems to be a counter or the like. The others make better code as constants."""
        self._numbers_read += 1
        has_changed = self._history.numbers.setdefault(self._numbers_read, value) != value
        if has_changed:
            self._history.numbers[self._numbers_read] = MISSING
        return has_changed

    def note_code(self, code: types.CodeType) -> None:
        """Looks at code that is about to run. A test for `None` in a condition compiles to no `is`."""
        self._history.compares_identity |= opcode.opmap["IS_OP"] in code.co_code[::2]
        for constant in code.co_consts:
            if type(constant) is types.CodeType:
                self.note_code(constant)

    def _array(self, slot: int, array: Any) -> Any:
        if id(array) not in self._arrays:
            self._arrays[id(array)] = (slot, self._input(slot, array))
        elif self._history.compares_identity:
            self.script.require_same(slot, self._arrays[id(array)][0])
        else:
            self.blurs_identity = True
            return self._input(slot, array)
        return self._arrays[id(array)][1]

    def _input(self, slot: int, array: Any) -> Any:
        if _is_tensor(type(array)):
            from lanefold._torch import tensor_input

            return tensor_input(slot, array)
        if type(array) is not np.ndarray:
            return producer_input(slot, array)
        memory = Memory.of(array)
        if memory is None:
            self.script.require_type(slot, np.ndarray)
            self.script.require_equal(self.script.attribute(slot, "dtype"), array.dtype)
            refuse(f"jit: arrays of dtype {array.dtype} are not supported", "Use a real type in native byte order")
        self.trace.mutable_inputs.append(traced := self.trace.graph.input(slot, memory))
        return traced

    def _tuple(self, slot: int, value: tuple[Any, ...], arguments: bool) -> Any:
        script = self.script
        script.require_type(slot, type(value))
        script.require_length(slot, len(value))
        items = [self.stand_in(script.element(slot, index), item, arguments) for index, item in enumerate(value)]
        return getattr(type(value), "_make", type(value))(items)

    def _object(self, slot: int, value: Any, arguments: bool) -> Any:
        kind, script = type(value), self.script
        script.require_type(slot, kind)
        if is_producer(kind):
            return self._array(slot, value)
        if hasattr(kind, "__array__") or hasattr(kind, "__dlpack__"):
            refuse(
                f"jit: a {kind.__name__} is not a plain array", "Convert it with np.asarray if that keeps its meaning"
            )
        if issubclass(kind, functools.partial) and is_library(kind.__module__):
            function, args, kwargs = (
                self.stand_in(script.attribute(slot, name), getattr(value, name))
                for name in ("func", "args", "keywords")
            )
            return functools.partial(function, *args, **kwargs)
        if kind is set and is_value(tuple(value)):
            script.require_equal(script.call(tuple, slot), tuple(value))
            members = Members(value)
            members.slot = slot
            return members
        return self._model_for(slot, value, arguments).proxy

    def _model_for(self, slot: int, value: object, arguments: bool) -> Instance:
        """The model of a mutable object, which every path to that object shares."""
        if id(value) in self._mutable:
            self.script.require_same(slot, self._mutable[id(value)][0])
        else:
            self._mutable[id(value)] = (slot, Instance(self, type(value), slot, value, arguments))
        return self._mutable[id(value)][1]

    def identify(self, stand_in: object) -> object:
        """The real object behind a proxy, which must be that very object on every call."""
        if not is_proxy(stand_in) or (model := model_of(stand_in)).real is None:
            refuse(f"dict: a key of type {type(stand_in).__name__} cannot be tracked")
        if model.slot is not None:
            self.script.require_is(model.slot, model.real)
        return model.real

    def items_of(self, slot: int, real: dict[str, Any]) -> DictItems:
        """The items of a namespace."""
        items = self._model_for(slot, real, arguments=False).items
        assert isinstance(items, DictItems)
        return items

    def globals_of(self, real: dict[str, Any]) -> Globals:
        """What stands for a module's globals."""
        if id(real) not in self._globals:
            self._globals[id(real)] = Globals(self, real)
        return self._globals[id(real)]

    def cell_of(self, real: types.CellType) -> types.CellType:
        """What stands for a cell of a closure."""
        if id(real) not in self._cells:
            slot = self.script.constant(real)
            try:
                contents = real.cell_contents
            except ValueError:
                self._cells[id(real)] = (slot, types.CellType(), MISSING)
            else:
                value = self.stand_in(self.script.field(slot, types.CellType.cell_contents), contents)
                self._cells[id(real)] = (slot, types.CellType(value), value)
        return self._cells[id(real)][1]

    def class_member(self, kind: type, name: str, member: object) -> Any:
        """What stands for `member`, which `kind` or a base defines as `name`, before it is bound."""
        script = self.script
        if isinstance(member, classmethod):
            script.require_is(
                script.attribute(script.attribute(script.constant(kind), name), "__func__"), member.__func__
            )
            return None
        unbound = member.__func__ if isinstance(member, staticmethod) else member
        if getattr(kind, name, None) is not unbound:
            return self.constant(member)
        slot = script.attribute(script.constant(kind), name)
        if isinstance(member, property | functools.cached_property):
            script.require_is(slot, member)
            return None
        return self.stand_in(slot, unbound)

    def _call_cached(self, function: Callable[..., object], /, *args: Any, **kwargs: Any) -> Any:
        """A memoised function's answer depends on its cache, so each call asks the cache again."""
        values = pin_all(args)
        if not is_value((*values, *kwargs.values())):
            refuse(f"{function.__name__}: a cached function can be followed only for constant arguments")
        call = functools.partial(function, *values, **kwargs)
        return self.stand_in(self.script.call(call), call())

    def settle(self) -> None:
        """Records what can be known only once the function has returned."""
        for names in self._globals.values():
            names.settle()
        for slot, cell, value in self._cells.values():
            if cell != types.CellType() and cell.cell_contents is not value:
                self.trace.effects.append((setattr, (Reference(slot), "cell_contents", cell.cell_contents)))
        for model in self.models:
            if isinstance(items := model.items, ListItems) and items.appended:
                items.settle()
        # Two objects that were distinct may later be one, unless the function could tell.
        if self._history.compares_identity:
            self.script.require_distinct([slot for slot, _ in (*self._mutable.values(), *self._arrays.values())])
        elif self.trace.effects or self.has_compared_objects:
            self.script.require_distinct([slot for slot, _ in self._mutable.values()])

    def release(self) -> None:
        """Breaks the cycles among stand-ins, which would keep the caller's arrays alive until a collection."""
        namespaces: list[MutableMapping[str, Any]] = [*self._globals.values(), *map(vars, self._globals.values())]
        for namespace in (*namespaces, *map(vars, self.models), vars(self.trace), vars(self)):
            namespace.clear()


def has_quiet_errors() -> bool:
    """Whether NumPy is set to do no more about floating-point errors than warn."""
    return all(action in ("ignore", "warn") for action in np.geterr().values())


def _is_tensor(kind: type) -> bool:
    return "torch" in sys.modules and issubclass(kind, sys.modules["torch"].Tensor)


def _has_identity(value: object) -> bool:
    """Whether `value` is code or a namespace, which a trace is tied to. Other objects may be replaced by like ones."""
    code = (type, types.FunctionType, types.ModuleType, np.ufunc, Dispatcher, _CACHED_FUNCTION, *NATIVE_METHODS)
    return isinstance(value, (*code, types.BuiltinFunctionType)) or library.defines(value)


def _call_native_method(method: Any, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
    model = model_of(instance) if is_proxy(instance) else None
    if isinstance(model, Instance):
        return model.native(method)(*args, **kwargs)
    if not is_library(method.__objclass__.__module__):
        refuse_native(method.__qualname__, method.__objclass__.__module__)
    return getattr(instance, method.__name__)(*args, **kwargs)
