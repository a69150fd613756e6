"""The items of outside dicts, lists, tuples and sets: reads are recorded, and changes are held back."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, MutableMapping, MutableSequence
from typing import TYPE_CHECKING, Any

from lanefold._native import MISSING
from lanefold._tracing.number import Number
from lanefold._tracing.proxy import is_proxy, model_of
from lanefold._tracing.trace import refuse
from lanefold._tracing.values import is_value

if TYPE_CHECKING:
    from lanefold._tracing.outside import Outside


class Reference:
    """An object that each call finds in a slot."""

    def __init__(self, slot: int) -> None:
        self.slot = slot


class DictItems(MutableMapping[Any, Any]):
    """A dict. Reading one key makes only that key a condition of the trace."""

    def __init__(self, outside: Outside, slot: int, real: dict[Any, Any], arguments: bool = False) -> None:
        self._outside = outside
        self._slot = slot
        self._real = real
        self._arguments = arguments
        self._known: dict[Any, Any] = {}
        self._changes: list[tuple[Any, bool]] = []
        self._order: dict[Any, None] | None = None

    def find(self, key: Any) -> Any:
        """The stand-in for the value of `key`, or `MISSING`."""
        key = self._real_key(key)
        if key not in self._known:
            script = self._outside.script
            slot, value = script.lookup(self._slot, key), dict.get(self._real, key, MISSING)
            if value is MISSING:
                script.require_is(slot, MISSING)
            self._known[key] = value if value is MISSING else self._outside.stand_in(slot, value, self._arguments)
        return self._known[key]

    def _real_key(self, key: Any) -> Any:
        if type(key) is Number:
            return key.pin()
        return key if is_value(key) else self._outside.identify(key)

    def _keys(self) -> dict[Any, None]:
        if self._order is None:
            script, keys = self._outside.script, tuple(self._real)
            script.require_equal(script.call(tuple, self._slot), keys)
            if not is_value(keys):
                refuse("dict: iterating over keys that are not numbers, strings or tuples cannot be tracked")
            self._order = dict.fromkeys(keys)
        for key, present in self._changes:
            if present:
                self._order[key] = None
            else:
                del self._order[key]
        self._changes.clear()
        return self._order

    def __getitem__(self, key: Any) -> Any:
        value = self.find(key)
        if value is not MISSING:
            return value
        if hasattr(type(self._real), "__missing__"):
            refuse(f"dict: a key that a {type(self._real).__name__} lacks cannot be tracked", "Add the key first")
        raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        return self.find(key) is not MISSING

    def get(self, key: Any, default: Any = None) -> Any:
        value = self.find(key)
        return default if value is MISSING else value

    def _change(self, key: Any, value: Any) -> None:
        key = self._real_key(key)
        self._known[key] = value
        self._changes.append((key, value is not MISSING))
        # A subclass's own `__setitem__` has been traced, and must not run again.
        base = next(base for base in type(self._real).__mro__ if base.__module__ in ("builtins", "collections"))
        name, values = ("__delitem__", ()) if value is MISSING else ("__setitem__", (value,))
        target = (Reference(self._slot), Reference(self._outside.script.constant(key)))
        self._outside.trace.effects.append((getattr(base, name), (*target, *values)))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._change(key, value)

    def __delitem__(self, key: Any) -> None:
        if key not in self:
            raise KeyError(key)
        self._change(key, MISSING)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys())

    def __len__(self) -> int:
        return len(self._keys())

    def snapshot(self) -> dict[Any, Any]:
        """A real dict of all the items."""
        return dict(self)

    def popitem(self) -> tuple[Any, Any]:
        key = next(reversed(self._keys()))
        return key, self.pop(key)

    def method(self, name: str) -> Callable[..., Any]:
        """The bound method that stands for `dict`'s of this name."""
        if name in ("copy", "__or__", "__ror__", "__eq__", "__ne__", "__reversed__", "__repr__"):
            return _read_only_method(self, name)
        if name in ("__init__", "__ior__", "move_to_end") or not hasattr(self, name):
            refuse(f"dict: `{name}` of an outside dict cannot be tracked")
        return getattr(self, name)  # type: ignore[no-any-return]


class ListItems(MutableSequence[Any]):
    """A list or a tuple. Appending reads nothing, and indexing reads only the length and one item."""

    def __init__(self, outside: Outside, slot: int | None, real: list[Any] | tuple[Any, ...], arguments: bool) -> None:
        """With no slot, `real` is a tuple that the traced code made."""
        self._outside = outside
        self._slot = slot or 0
        self._real = real
        self._arguments = arguments
        self._known: dict[int, Any] = {}
        self._items: list[Any] | None = list(real) if slot is None else None
        self._length: int | None = None
        self.appended: list[Any] = []
        """Appended while nothing had been read."""

    def _real_length(self) -> int:
        if self._length is None:
            self._length = len(self._real)
            self._outside.script.require_length(self._slot, self._length)
        return self._length

    def _element(self, index: int) -> Any:
        if index not in self._known:
            slot = self._outside.script.element(self._slot, index)
            self._known[index] = self._outside.stand_in(slot, self._real[index], self._arguments)
        return self._known[index]

    def _all(self) -> list[Any]:
        if self._items is None:
            self._items = [self._element(index) for index in range(self._real_length())]
            appended, self.appended = self.appended, []
            self.extend(appended)
        return self._items

    def _change(self, method: Callable[..., Any], *args: Any) -> None:
        method(self._all(), *args)
        self._outside.trace.effects.append((method, (Reference(self._slot), *args)))

    def __getitem__(self, index: Any) -> Any:
        if self._items is None and not self.appended and type(index) is int:
            return self._element(range(self._real_length())[index])
        return self.snapshot()[index]

    def snapshot(self) -> Any:
        """A real list or tuple of all the items."""
        return tuple(self._all()) if isinstance(self._real, tuple) else self._all()

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, slice):
            self._change(list.__setitem__, index, list(value))
        else:
            self._change(list.__setitem__, operator.index(index), value)

    def __delitem__(self, index: Any) -> None:
        self._change(list.__delitem__, index)

    def insert(self, index: int, value: Any) -> None:
        self._change(list.insert, operator.index(index), value)

    def append(self, value: Any) -> None:
        if self._items is None and self._length is None:
            self.appended.append(value)
        else:
            self._change(list.append, value)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._all())

    def __len__(self) -> int:
        return self._real_length() if self._items is None and not self.appended else len(self._all())

    def settle(self) -> None:
        """Appends to a list that was never read: once if it is a log of constants, and else on every call."""
        if is_value(tuple(self.appended)):
            self._outside.once.append((list.extend, self._real, self.appended))
        else:
            self._outside.trace.effects.append((list.extend, (Reference(self._slot), self.appended)))

    def method(self, name: str) -> Callable[..., Any]:
        """The bound method that stands for `list`'s or `tuple`'s of this name."""
        if name in ("__init__", "__imul__", "sort"):
            refuse(f"list: `{name}` of an outside list cannot be tracked")
        changes = name in ("append", "extend", "insert", "pop", "remove", "clear", "reverse", "__iadd__")
        if changes or name in ("__getitem__", "__setitem__", "__delitem__", "__len__"):
            return getattr(self, name)  # type: ignore[no-any-return]
        return _read_only_method(self, name)


def _read_only_method(items: DictItems | ListItems, name: str) -> Callable[..., Any]:
    """The method of a real container with these items. Its operators know only other real containers."""

    def real(operand: Any) -> Any:
        theirs = getattr(model_of(operand), "items", None) if is_proxy(operand) else None
        return operand if theirs is None else theirs.snapshot()

    method: Callable[..., Any] = getattr(items.snapshot(), name)
    is_operator = name.startswith("__") and name != "__contains__"
    return (lambda *operands: method(*map(real, operands))) if is_operator else method


class Members(set[Any]):
    """An outside set of immutable values, which can be read and not changed."""

    slot: int
    """Where each call finds the real set."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return set

    def _change(self, *operands: Any) -> Any:
        refuse("set: a change to an outside set cannot be repeated on later calls")

    add = clear = discard = pop = remove = update = _change
    difference_update = intersection_update = symmetric_difference_update = _change
    __iand__ = __ior__ = __isub__ = __ixor__ = _change
