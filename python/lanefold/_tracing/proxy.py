"""The object that traced code holds in place of an outside one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lanefold._tracing.trace import refuse


class Model:
    """What a proxy does. Traced code never sees it, so its names cannot clash with those of the real object."""

    kind: type
    """The type of the real object."""
    real: Any = None
    """The real object; none for one that the traced code made."""
    slot: int | None = None
    """Where each call finds the real object, unless that is a library's."""

    def get(self, name: str) -> Any:
        """Reads an attribute."""
        raise NotImplementedError

    def set(self, name: str, value: object) -> None:
        """Assigns to an attribute."""
        refuse(f"setattr: assigning to `{name}` of a {self.kind.__name__} cannot be repeated on later calls")

    def delete(self, name: str) -> None:
        """Deletes an attribute."""
        refuse(f"delattr: deleting `{name}` of a {self.kind.__name__} cannot be repeated on later calls")

    def special(self, name: str) -> Callable[..., Any]:
        """The bound method behind an operator, a call or another piece of syntax."""
        raise NotImplementedError


class Proxy:
    """Passes every use on to its model."""

    __slots__ = ("__weakref__", "model")

    def __getattribute__(self, name: str) -> Any:
        return model_of(self).get(name)

    def __setattr__(self, name: str, value: object) -> None:
        model_of(self).set(name, value)

    def __delattr__(self, name: str) -> None:
        model_of(self).delete(name)


_MODEL = Proxy.__dict__["model"]
model_of: Callable[[Any], Model] = _MODEL.__get__

_IS_SEQUENCE, _IS_MAPPING = 1 << 5, 1 << 6
_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift".split()
_SPECIAL_NAMES = frozenset(
    f"__{name}__"
    for name in (
        *(
            "call getitem setitem delitem len iter next reversed contains bool hash eq ne lt le gt ge neg pos abs"
        ).split(),
        *("invert int float complex index round enter exit repr str format dir instancecheck subclasscheck").split(),
        *(prefix + name for name in _OPERATORS for prefix in ("", "r", "i")),
    )
)


def is_proxy(value: object) -> bool:
    """Whether `value` is a proxy. `isinstance` would ask the model for its class."""
    return type(value).__base__ is Proxy


def new_proxy(model: Model) -> Any:
    """A proxy that has just the special methods that the real object has."""
    proxy = _proxy_class(model.kind)()
    _MODEL.__set__(proxy, model)
    return proxy


@functools.lru_cache(maxsize=512)
def _proxy_class(kind: type) -> type:
    def forward(name: str) -> Callable[..., Any]:
        return lambda self, /, *args, **kwargs: model_of(self).special(name)(*args, **kwargs)

    names = {name for base in kind.__mro__ for name in _SPECIAL_NAMES.intersection(vars(base))}
    proxy_class = type(kind.__name__, (Proxy,), {"__slots__": ()} | {name: forward(name) for name in names})
    # `match` goes by the flags that registering sets.
    for flag, protocol in ((_IS_SEQUENCE, Sequence), (_IS_MAPPING, Mapping)):
        if kind.__flags__ & flag:
            protocol.register(proxy_class)
    return proxy_class
