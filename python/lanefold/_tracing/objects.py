"""Python's rules for attributes, calls and classes, carried out on stand-ins."""

from __future__ import annotations

import builtins
import functools
import operator
import sys
import types
from collections import OrderedDict, defaultdict
from collections.abc import Callable, MutableMapping
from typing import TYPE_CHECKING, Any, NoReturn

from lanefold._native import MISSING, Dispatcher
from lanefold._tracing.containers import DictItems, ListItems, Reference
from lanefold._tracing.proxy import Model, is_proxy, model_of, new_proxy
from lanefold._tracing.trace import refuse
from lanefold._tracing.values import is_library

if TYPE_CHECKING:
    from lanefold._tracing.outside import Outside

NATIVE_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_CODE = vars(types.FunctionType)["__code__"]
_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)


def find_in_class(kind: type, name: str, after: type | None = None) -> tuple[type, Any]:
    """The first class in `kind`'s resolution order, past `after`, that defines `name`, and its definition."""
    bases = kind.__mro__
    for base in bases[bases.index(after) + 1 :] if after else bases:
        if name in vars(base):
            return base, vars(base)[name]
    return object, MISSING


def _is_field(member: object) -> bool:
    """Whether `member` reads a part of an instance with no Python code, as slots and named tuples' fields do."""
    return isinstance(member, _FIELDS) or type(member).__name__ == "_tuplegetter"


def _is_ours(member: object) -> bool:
    """Whether `member` is one of the package's own functions, which like NumPy's ufuncs do not bind."""
    return isinstance(member, Dispatcher) and member.__module__ == "lanefold"


class Instance(Model):
    """An object of any class. It has no slot and no real object if the traced code made it."""

    def __init__(self, outside: Outside, kind: type, slot: int | None, real: Any, arguments: bool = False) -> None:
        self.outside = outside
        self.kind = kind
        self.slot = slot
        self.real = real
        self._proxy: Any = None
        self.fields: dict[str, Any] = {}
        self.members: dict[tuple[str, type | None], Any] = {}
        self.items: DictItems | ListItems | None = None
        if slot is not None and issubclass(kind, dict):
            self.items = DictItems(outside, slot, real, arguments)
        elif slot is not None and issubclass(kind, list | tuple):
            self.items = ListItems(outside, slot, real, arguments)
        outside.models.append(self)

    @property
    def proxy(self) -> Any:
        """What traced code holds."""
        if self._proxy is None:
            self._proxy = new_proxy(self)
        return self._proxy

    @functools.cached_property
    def attributes(self) -> MutableMapping[str, Any]:
        """What stands for `__dict__`."""
        if self.slot is None or not self.kind.__dictoffset__:
            return {}
        slot = self.outside.script.field(self.slot, find_in_class(self.kind, "__dict__")[1])
        return self.outside.items_of(slot, vars(self.real))

    def get(self, name: str) -> Any:
        if name == "__class__":
            return self.outside.constant(self.kind)
        if name == "__dict__":
            return self.attributes
        owner, lookup = find_in_class(self.kind, "__getattribute__")
        if isinstance(lookup, types.FunctionType):
            return self.member("__getattribute__")(name)
        if owner.__module__ not in ("builtins", "types", "collections") and self.slot is not None:
            return self._opaque(name)
        try:
            return self.load(name)
        except AttributeError:
            if find_in_class(self.kind, "__getattr__")[1] is MISSING:
                raise
        return self.member("__getattr__")(name)

    def _opaque(self, name: str) -> Any:
        """An attribute of an object that looks its attributes up in C, as `threading.local` does."""
        assert self.slot is not None
        script = self.outside.script
        script.require_is(script.call(hasattr, self.slot, script.constant(name)), hasattr(self.real, name))
        value = getattr(self.real, name)
        return self.outside.stand_in(script.attribute(self.slot, name), value)

    def load(self, name: str) -> Any:
        """`object.__getattribute__`."""
        member = find_in_class(self.kind, name)[1]
        if not hasattr(type(member), "__set__") and (value := self.attributes.get(name, MISSING)) is not MISSING:
            return value
        if member is not MISSING:
            return self.member(name)
        script = self.outside.script
        script.require_is(script.call(hasattr, script.constant(self.kind), script.constant(name)), False)
        raise AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}")

    def member(self, name: str, after: type | None = None) -> Any:
        """The class's attribute, bound to this object."""
        owner, member = find_in_class(self.kind, name, after)
        if member is MISSING:
            raise AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}")
        if isinstance(member, NATIVE_METHODS):
            return self.native(member)
        if _is_field(member):
            return self._field(name)
        if (name, after) not in self.members:
            self.members[name, after] = self.outside.class_member(owner if after else self.kind, name, member)
        found = self.members[name, after]
        if isinstance(member, property):
            return self.outside.constant(member.fget)(self.proxy)
        if isinstance(member, functools.cached_property):
            # Its own `__get__` takes a lock, which cannot be followed.
            value = self.attributes[name] = self.outside.constant(member.func)(self.proxy)
            return value
        if isinstance(member, classmethod):
            kind = self.outside.constant(self.kind)
            return types.MethodType(self.outside.constant(member.__func__), kind) if after else getattr(kind, name)
        binder = getattr(type(member), "__get__", None)
        if binder is None or isinstance(member, staticmethod | functools.partial) or _is_ours(member):
            return found
        if isinstance(binder, NATIVE_METHODS) or isinstance(member, Dispatcher):
            return types.MethodType(found, self.proxy)
        return found.__get__(self.proxy, self.outside.constant(self.kind))

    def _field(self, name: str) -> Any:
        if name not in self.fields:
            if self.slot is None:
                raise AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}")
            script = self.outside.script
            if not hasattr(self.real, name):
                script.require_is(script.call(hasattr, self.slot, script.constant(name)), False)
            value = getattr(self.real, name)
            self.fields[name] = self.outside.stand_in(script.field(self.slot, find_in_class(self.kind, name)[1]), value)
        return self.fields[name]

    def special(self, name: str) -> Callable[..., Any]:
        method: Callable[..., Any] | None = self.member(name)
        if method is None:
            raise TypeError(f"{self.kind.__name__!r} object does not support {name}")
        return method

    def native(self, method: Any) -> Callable[..., Any]:
        """What stands for a method that is written in C, bound to this object."""
        name, owner = method.__name__, method.__objclass__
        if name in ("__getattribute__", "__setattr__", "__delattr__"):
            return {"__getattribute__": self.load, "__setattr__": self.store, "__delattr__": self.remove}[name]  # type: ignore[return-value]
        if self.items is not None and owner in (dict, OrderedDict, defaultdict, list, tuple):
            return self.items.method(name) if name != "__iadd__" else self._extend
        if owner is object and name in _BY_IDENTITY:
            self.outside.has_compared_objects |= name in ("__eq__", "__hash__")
            return functools.partial(_BY_IDENTITY[name], self.proxy)

        def untracked(*args: object, **kwargs: object) -> None:
            # A compiled function has a name and a module of its own.
            real = self.real if name == "__call__" else None
            called = getattr(real, "__qualname__", f"{self.kind.__name__}.{name}")
            refuse_native(called, getattr(real, "__module__", self.kind.__module__))

        return untracked

    def _extend(self, values: Any) -> Any:
        self.proxy.extend(values)
        return self.proxy

    def set(self, name: str, value: object) -> None:
        self.member("__setattr__")(name, value)

    def delete(self, name: str) -> None:
        self.member("__delattr__")(name)

    def store(self, name: str, value: object) -> None:
        """`object.__setattr__`."""
        member = find_in_class(self.kind, name)[1]
        if isinstance(member, property) and member.fset:
            self.outside.constant(member.fset)(self.proxy, value)
        elif isinstance(member, types.MemberDescriptorType):
            self.fields[name] = value
            if self.slot is not None:
                self.outside.trace.effects.append((member.__set__, (Reference(self.slot), value)))
        elif hasattr(type(member), "__set__") or not self.kind.__dictoffset__:
            super().set(name, value)
        else:
            self.attributes[name] = value

    def remove(self, name: str) -> None:
        """`object.__delattr__`."""
        if name not in self.attributes:
            super().delete(name)
        del self.attributes[name]


_BY_IDENTITY: dict[str, Callable[..., Any]] = {
    "__init__": lambda proxy: None,
    "__hash__": id,
    "__eq__": lambda proxy, other: proxy is other or NotImplemented,
    "__ne__": lambda proxy, other: not operator.eq(proxy, other),
    "__repr__": object.__repr__,
    "__str__": repr,
    "__format__": lambda proxy, spec: str(proxy),
}


def refuse_native(name: str, module: str | None) -> NoReturn:
    """Abandons the trace at a call of code that cannot be followed."""
    if "random" in (module or ""):
        refuse(f"{name}: random numbers would be drawn only once", "Draw them outside, and pass them in")
    refuse(f"{name}: what this call reads and changes cannot be tracked")


class Globals(dict[str, Any]):
    """The globals of a function's copy. Python reads them through `__missing__`, but writes straight to the dict."""

    def __init__(self, outside: Outside, real: dict[str, Any]) -> None:
        super().__init__(__name__=real.get("__name__"), __builtins__={**_FRAME_BUILTINS, "__import__": self._import})
        self.outside = outside
        self.real = real
        self.source = outside.items_of(outside.script.constant(real), real)
        self.loaded = dict(self)

    def __missing__(self, name: str) -> Any:
        value = self.source.find(name)
        if value is MISSING:
            outside, names = self.outside, vars(builtins)
            is_pythons = getattr(names[name], "__module__", None) == "builtins"
            value = (
                outside.constant(names[name])
                if is_pythons
                else outside.items_of(outside.script.constant(names), names)[name]
            )
        self[name] = self.loaded[name] = value
        return value

    def _import(self, name: str, _globals: object, _locals: object, names: Any, level: int) -> Any:
        return self.outside.constant(__import__(name, self.real, None, names, level))

    def settle(self) -> None:
        """Turns assignments to globals into effects."""
        for name, value in self.items():
            if value is not self.loaded.get(name, MISSING) and name != "__warningregistry__":
                self.source[name] = self.loaded[name] = value
        for name in self.loaded.keys() - self.keys():
            del self.source[name], self.loaded[name]


_FRAME_BUILTINS = {"__build_class__": builtins.__build_class__}


class Module(Instance):
    """A module of the user's, whose attributes are the globals of its functions."""

    @property
    def attributes(self) -> MutableMapping[str, Any]:
        names = self.outside.globals_of(vars(self.real))
        names.settle()
        return names.source

    def store(self, name: str, value: object) -> None:
        self.outside.globals_of(vars(self.real))[name] = value


class Function(Instance):
    """A function written in Python, which runs as a copy with stand-ins for all that it can reach."""

    @functools.cached_property
    def copy(self) -> types.FunctionType:
        """Made at the first call, because a closure may hold the function itself."""
        real, outside = self.real, self.outside
        assert self.slot is not None
        outside.script.require_is(outside.script.field(self.slot, _CODE), real.__code__)
        outside.note_code(real.__code__)
        closure = tuple(map(outside.cell_of, real.__closure__ or ()))
        defaults = real.__defaults__ and self._field("__defaults__")
        copy = types.FunctionType(real.__code__, outside.globals_of(real.__globals__), None, defaults, closure)
        copy.__kwdefaults__ = real.__kwdefaults__ and dict(self._field("__kwdefaults__"))
        return copy

    def special(self, name: str) -> Callable[..., Any]:
        return self.copy if name == "__call__" else super().special(name)


class Class(Instance):
    """A class of the user's, or one of the few built-in ones whose calls must be followed."""

    def get(self, name: str) -> Any:
        if _is_field(find_in_class(self.kind, name)[1]):
            return self._field(name)
        member = find_in_class(self.real, name)[1]
        if member is MISSING:
            script = self.outside.script
            script.require_is(
                script.call(hasattr, script.constant(self.real), script.constant(name)), name in dir(type)
            )
            return self.member(name)
        if name == "_make" and issubclass(self.real, tuple):
            return self._named_tuple
        found = self.outside.class_member(self.real, name, member)
        if isinstance(member, classmethod):
            return types.MethodType(self.outside.constant(member.__func__), self.proxy)
        return found

    def store(self, name: str, value: object) -> None:
        Model.set(self, name, value)

    def special(self, name: str) -> Callable[..., Any]:
        if name == "__instancecheck__":
            return lambda value: is_instance(value, self.real)
        if name == "__subclasscheck__":
            return lambda kind: issubclass(real_class(kind), self.real)
        if name in ("__or__", "__ror__"):
            return lambda other: self.real | real_class(other)
        if name == "__call__" and find_in_class(self.kind, name)[0] is type:
            return self._construct
        return super().special(name)

    def _construct(self, *args: Any, **kwargs: Any) -> Any:
        if self.real is type and len(args) == 1:
            return self.outside.constant(apparent_type(args[0]))
        if self.real is super:
            return _Super(*(args or _implicit_super_arguments(sys._getframe(2))))
        if self.real is not object and is_library(self.real.__module__):
            return self.outside.call_library(self.real, args, kwargs)
        if issubclass(self.real, tuple) and "_fields" in vars(owner := find_in_class(self.real, "__new__")[0]):
            return self._named_tuple(owner(*args, **kwargs))
        if self.real.__new__ is not object.__new__:
            refuse_native(self.real.__name__, self.real.__module__)
        instance = Instance(self.outside, self.real, None, None)
        instance.special("__init__")(*args, **kwargs)
        return instance.proxy

    def _named_tuple(self, items: Any) -> Any:
        """An instance with these items. A real one would have methods that nothing follows."""
        instance = Instance(self.outside, self.real, None, None)
        instance.fields = dict(zip(self.real._fields, items, strict=True))
        instance.items = ListItems(self.outside, None, tuple(instance.fields.values()), False)
        return instance.proxy


def _implicit_super_arguments(frame: types.FrameType) -> tuple[Any, Any]:
    return frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]


class _Super:
    """What `super()` gives."""

    def __init__(self, kind: Any, instance: Any) -> None:
        if not is_proxy(instance) or type(model_of(instance)) is not Instance:
            refuse("super: only its use in a method of an instance can be tracked")
        self._after = real_class(kind)
        self._model = model_of(instance)

    def __getattribute__(self, name: str) -> Any:
        state = object.__getattribute__(self, "__dict__")
        return state["_model"].member(name, state["_after"])


def apparent_type(value: object) -> type:
    """The type of the object that `value` stands for."""
    return model_of(value).kind if is_proxy(value) else value.__class__


def real_class(kind: Any) -> Any:
    """The class, or tuple of classes, that `kind` stands for."""
    if type(kind) is tuple:
        return tuple(map(real_class, kind))
    return model_of(kind).real if is_proxy(kind) else kind


def is_instance(value: object, kind: Any) -> bool:
    """`isinstance`, for stand-ins."""
    return issubclass(apparent_type(value), real_class(kind))
