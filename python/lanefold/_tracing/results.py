"""Compiles a finished trace, and records the steps that build its result and repeat its effects."""

from __future__ import annotations

import sys
import types
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from lanefold._array import operand
from lanefold._native import Array, Compiled, Options
from lanefold._selection import Selection
from lanefold._tracing.containers import Members, Reference
from lanefold._tracing.library import Converter
from lanefold._tracing.number import Number
from lanefold._tracing.objects import Instance
from lanefold._tracing.proxy import is_proxy, model_of
from lanefold._tracing.trace import Trace, refuse
from lanefold._tracing.values import is_plain_class, is_value


class Recipe:
    """How to make one object after a run: `function(*parts)`, or without a function a tuple of the parts."""

    def __init__(self, function: Callable[..., object] | None, *parts: Recipe) -> None:
        self.function = function
        self.parts = parts
        self.slot: int | None = None


class Results:
    """The objects that outlive a trace."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._recipes: dict[int, tuple[object, Recipe]] = {}
        self._arrays: list[tuple[Array, Recipe]] = []

    def compile(self, result: object, options: Options) -> tuple[Compiled, int]:
        """The program, and the slot in which each call finds its `result`."""
        trace = self._trace
        effects = [Recipe(function, *map(self._recipe, args)) for function, args in trace.effects]
        returned = self._recipe(result)
        arrays, producer = [array for array, _ in self._arrays], trace.producer
        compiled, slots, written_tensors = trace.graph.compile(
            arrays, options, bool(producer and producer.takes_results)
        )
        for (_, recipe), slot in zip(self._arrays, slots, strict=True):
            if producer is None or slot in trace.lenders:
                recipe.slot = trace.lenders.get(slot, slot)
            else:
                recipe.slot = trace.script.call(producer.adopt, slot)
        for slot in written_tensors:
            trace.script.call(sys.modules["torch"].autograd.graph.increment_version, slot)
        for effect in effects:
            self._record(effect)
        return compiled, self._record(returned)

    def _record(self, recipe: Recipe) -> int:
        if recipe.slot is None:
            script, parts = self._trace.script, list(map(self._record, recipe.parts))
            recipe.slot = script.call(recipe.function, *parts) if recipe.function else script.pack(parts)
        return recipe.slot

    def _recipe(self, value: object) -> Recipe:
        if id(value) not in self._recipes:
            self._recipes[id(value)] = (value, self._new_recipe(value))
        return self._recipes[id(value)][1]

    def _new_recipe(self, value: Any) -> Recipe:
        kind, known = type(value), Recipe(None)
        if kind in (np.ndarray, Selection) or issubclass(kind, Array):
            self._arrays.append((operand(value), known))
        elif kind in (Number, Reference, Members):
            known.slot = value.slot
        elif is_proxy(value):
            model = model_of(value)
            if isinstance(model, Instance) and model.slot is None:
                return Recipe(_instance, self._constant(model.kind), self._recipe({**model.attributes, **model.fields}))
            if model.slot is None:
                return self._constant(model.real)
            known.slot = model.slot
        elif kind is Converter:
            return self._constant(value.__base__)
        elif kind is not tuple and is_value(value):
            return self._constant(value)
        elif kind is tuple:
            return Recipe(None, *map(self._recipe, value))
        elif kind in (list, set) or (issubclass(kind, tuple) and is_plain_class(kind)):
            return Recipe(getattr(kind, "_make", kind), self._recipe(tuple(value)))
        elif kind in (dict, OrderedDict):
            return Recipe(kind, Recipe(zip, self._recipe(tuple(value)), self._recipe(tuple(value.values()))))
        elif kind is types.SimpleNamespace:
            return Recipe(_instance, self._constant(kind), self._recipe(vars(value)))
        elif kind is slice:
            return Recipe(slice, *map(self._recipe, (value.start, value.stop, value.step)))
        else:
            refuse(f"jit: a {kind.__name__} cannot be returned or stored", "Use arrays, numbers and containers of them")
        return known

    def _constant(self, value: object) -> Recipe:
        recipe = Recipe(None)
        recipe.slot = self._trace.script.constant(value)
        return recipe


def _instance(kind: type[Any], attributes: dict[str, object]) -> object:
    if issubclass(kind, tuple):
        return tuple.__new__(kind, attributes.values())
    instance = kind.__new__(kind)  # type: ignore[call-overload]
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)
    return instance
