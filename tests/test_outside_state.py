"""A jitted function sees what it reads from outside as it is at each call, and repeats what it assigns there."""

import builtins
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import gc
import logging
import math
import operator
import os
import sys
import threading
import types
import typing
import weakref

import numpy as np
import pytest
from support import assert_like_plain, assert_same, counting, normal

import lanefold as lf

X = normal(4)
SCALE, WEIGHTS = 2, normal(4, seed=1)
THIS = sys.modules[__name__]


def scaled(x):
    return x * SCALE + (1 + WEIGHTS)


class Base:
    gain = 2.0

    def __init__(self, weights):
        self.weights = weights

    def forward(self, x):
        return x * self.weights * self.gain


class Layer(Base):
    shift = 1

    @property
    def doubled(self):
        return 2 * self.weights

    @staticmethod
    def squash(x):
        return np.tanh(x) * SCALE

    @classmethod
    def offset(cls):
        return cls.shift

    def __call__(self, x):
        return self.squash(super().forward(x)) + self.doubled + self.offset() + type(self).shift


class Slotted:
    __slots__ = ("value",)


class Attributes(dict):
    __getattr__ = dict.__getitem__


@dataclasses.dataclass(frozen=True)
class Settings:
    rate: float
    weights: np.ndarray


Mode = enum.Enum("Mode", "ADD SUBTRACT")
Pair = collections.namedtuple("Pair", "left right")


def through_globals(change):
    yield lambda x: scaled(x)
    change(THIS, "SCALE", 3)
    yield
    change(THIS, "SCALE", 3.0)
    yield
    change(THIS, "WEIGHTS", normal(4, seed=2))
    yield
    WEIGHTS[0] = 5
    yield
    change(THIS, "WEIGHTS", normal(3, 4, dtype=np.float32))
    yield
    change(THIS, "scaled", lambda x: -x)
    yield


def through_a_shadowed_builtin(change):
    yield lambda x: abs(x)
    change(THIS, "abs", np.sign, raising=False)
    yield


def through_closures_and_defaults(change):
    offset, table = 1.0, normal(4)

    def helper(x, power=2, *, bias=table):
        return x**power + bias + offset

    yield lambda x: [helper(x) for _ in range(2)]
    offset = -0.5
    yield
    table *= 2
    yield
    helper.__defaults__ = (3,)
    yield
    helper.__kwdefaults__["bias"] = 7
    yield
    helper.__code__ = (lambda x, power, *, bias: x - offset).__code__
    yield


def through_objects_and_classes(change):
    layer = Layer(normal(4))
    yield layer
    layer.weights = normal(4, seed=3)
    yield
    change(Base, "gain", 3.0)
    yield
    layer.gain = 4.0
    yield
    change(Layer, "shift", 5)
    yield
    change(THIS, "SCALE", 7)
    yield
    change(Base, "forward", lambda self, x: x)
    yield


def through_a_bound_method(change):
    layer = Layer(normal(4))
    yield layer.forward
    layer.weights += 1
    yield


def through_an_object_made_inside(change):
    yield lambda x: (Layer(x + 1)(x), Settings(0.5, x * SCALE), Pair(x, -x), types.SimpleNamespace(y=x + 1))
    change(THIS, "SCALE", 4)
    yield


class Affine(typing.NamedTuple):
    gain: float
    bias: np.ndarray

    def apply(self, x):
        gain, _ = self
        return x * gain * SCALE + self.bias

    @classmethod
    @lf.jit(strict=True)
    def around(cls, x):
        return cls(2.0, x.mean())


def through_a_named_tuples_methods(change):
    outer = Affine(0.5, normal(4))
    yield lambda x: (outer.apply(x), outer._replace(gain=3).apply(x), Affine(1, bias=x)[1], Affine.around(x))
    change(THIS, "SCALE", 6)
    yield


def through_containers(change):
    state = {"layers": [{"w": normal(4)}], "pair": Pair(normal(4), 2), "tags": {"a"}}

    def apply(x):
        for layer in state["layers"]:
            x = sum(x * value for value in layer.values()) + state.get("bias", 0)
        return x * state["pair"].left + state["pair"].right + ("b" in state["tags"]) + state["layers"][-1]["w"]

    yield apply
    state["layers"][0]["w"] = normal(4, seed=5)
    yield
    state["layers"].append({"w": normal(4, seed=6)})
    yield
    state["layers"][0]["v"] = 0.25
    yield
    state["bias"] = normal(4, seed=7)
    yield
    state["pair"] = Pair(normal(4, seed=8), 3)
    yield
    state["tags"].add("b")
    yield


def through_operators_on_two_containers(change):
    sizes, wanted, named, tags = [1, [2]], [1, [2]], [{"a": 1}, {"a": 1}], {1}
    yield lambda x: (x * (sizes == wanted), named[0] != named[1], sizes + wanted, named[0] | named[1], tags, tags | {3})
    sizes[1].append(3)
    named[1]["b"] = 2
    tags.add(2)
    yield


def through_a_zeros_sign(change):
    held = types.SimpleNamespace(zeros=(np.float32(0),))
    yield lambda x: np.copysign(x, held.zeros[0])
    held.zeros = (-np.float32(0),)
    yield


def through_built_in_methods_and_cached_properties(change):
    class Lazy:
        @functools.cached_property
        def doubled(self):
            return 2 * weights

    weights, settings, lazy = normal(4), {"gain": 2}, Lazy()
    dot, setting = weights.dot, settings.get
    yield lambda x: dot(x) * setting("gain") + lazy.doubled + Lazy().doubled
    weights += 1
    settings["gain"] = 3
    yield
    del lazy.doubled
    yield


def through_odd_holders(change):
    slotted, module, attributes = Slotted(), types.ModuleType("settings"), Attributes(depth=1)
    holder = types.SimpleNamespace(settings=Settings(0.5, normal(4)), mode=Mode.ADD, act=np.tanh)
    slotted.value, module.rate, bound = 1, 0.1, functools.partial(np.multiply, normal(4))

    def apply(x):
        sign = 1 if holder.mode is Mode.ADD else -1
        x = bound(holder.act(x)) * slotted.value * module.rate * attributes.depth + getattr(holder, "extra", 0)
        return sign * x * holder.settings.rate + holder.settings.weights + (holder.act is np.tanh)

    yield apply
    for target, name, value in [
        (slotted, "value", normal(4)),
        (module, "rate", 0.2),
        (holder, "settings", Settings(0.25, normal(4, seed=9))),
        (holder, "mode", Mode.SUBTRACT),
        (holder, "act", lf.relu),
        (holder, "extra", 3),
    ]:
        setattr(target, name, value)
        yield
    attributes["depth"] = 2
    bound.args[0][:] = 3
    yield


def through_an_import_inside(change):
    def apply(x):
        import numpy
        from test_outside_state import SCALE

        return numpy.zeros(4) + x * SCALE

    yield apply
    change(THIS, "SCALE", 9)
    yield


def through_another_jitted_function(change):
    inner = lf.jit(scaled, strict=True)
    yield lambda x: inner(inner(x)) + lf.jit(lambda y: y * SCALE)(x) + lf.jit(strict=True)(scaled)(x)
    change(THIS, "SCALE", -1)
    yield


def through_the_standard_library(change):
    @contextlib.contextmanager
    def factor():
        yield float(os.environ.get("FACTOR", "1"))

    def apply(x):
        with factor() as value:
            return functools.reduce(operator.mul, [copy.copy(x), value, sys.float_info.radix])

    yield apply
    change(os, "environ", os.environ.copy() | {"FACTOR": "3"})
    yield


def through_thread_local_storage(change):
    local = threading.local()
    yield lambda x: x * getattr(local, "scale", 1)
    local.scale = normal(4)
    yield


def through_builtins_and_enums(change):
    table = enum.Enum("Table", {"ROW": [1.0]})
    change(builtins, "INJECTED", 1, raising=False)
    yield lambda x: x * INJECTED + table.ROW.value[0]  # noqa: F821
    change(builtins, "INJECTED", 2)
    yield
    table.ROW.value[0] = 5.0
    yield


def through_classes_that_seem_plain(change):
    class Point(Pair):
        gain = 1

    class Failure(Exception):
        gain = 1

    class Box:
        def gain(self):
            return SCALE

    level = enum.Enum("Level", "LOW").LOW
    level.gain, point, box = 1, Point(1, 2), Box
    logger = logging.getLogger("lanefold.tests")
    quiet = np.errstate(all="ignore")(scaled)
    yield lambda x: quiet(x) * point.gain + Failure.gain * x + level.gain + box().gain() + logger.level
    for holder, name in [(Point, "gain"), (Failure, "gain"), (level, "gain"), (logger, "level"), (THIS, "SCALE")]:
        change(holder, name, 5)
        yield


def through_a_cached_function(change):
    table = functools.cache(lambda n: np.arange(n) * SCALE)
    yield lambda x: x + table(4)
    change(THIS, "SCALE", 5)
    yield
    table.cache_clear()
    yield


@pytest.mark.parametrize("story", [story for name, story in globals().items() if name.startswith("through_")])
def test_each_change_is_seen(story, monkeypatch):
    monkeypatch.setattr(THIS, "WEIGHTS", normal(4, seed=1))
    steps = story(monkeypatch.setattr)
    jitted = lf.jit(next(steps), strict=True)
    assert_like_plain(jitted, X)
    for _ in steps:
        assert_like_plain(jitted, X)


@pytest.mark.filterwarnings("ignore::lanefold.FallbackWarning")
def test_a_helper_behind_a_librarys_dispatch_is_current(monkeypatch):
    helper = functools.singledispatch(scaled)
    jitted = lf.jit(lambda x: helper(x))
    for scale in (2, 3):
        monkeypatch.setattr(THIS, "SCALE", scale)
        assert_same(jitted(X), scaled(X))


def test_new_arrays_and_unread_values_need_no_trace():
    state = {"weights": normal(4), "unread": 0, "rate": np.float32(1)}
    jitted, traces = counting(lambda x: x * (1 + state["weights"]) * state["rate"])
    for seed in range(3):
        state.update(weights=normal(4, seed=seed), unread=seed, rate=np.float32(seed))
        assert_same(jitted(X), X * (1 + state["weights"]) * state["rate"])
    assert len(traces) == 1


def test_float_arguments_need_no_trace_but_for_each_outcome():
    jitted, traces = counting(lambda x, p, q: x * math.sqrt(1 + p) / np.clip(max(q, 1), 0, 9) if p > 0 else x - p**2)
    for p in (0.5, 0.7, -1.0, -2.0, 3.0):
        x, q = X.astype(np.float32), np.float64(p + 2)
        assert_same(jitted(x, p, q), x * math.sqrt(1 + p) / q if p > 0 else x - p**2)
    assert len(traces) == 2


def test_a_float_that_python_needs_is_part_of_the_signature():
    jitted = lf.jit(lambda x, p: (x[: int(p)], f"{p:.1f}", {p: 1}, np.arange(0, p, 0.5)), strict=True)
    for p in (1.0, 2.5, 1.0):
        assert_like_plain(jitted, X, p)


def test_python_arithmetic_keeps_its_errors():
    jitted = lf.jit(lambda x, p: x * (1 / p), strict=True)
    jitted(X, 2.0)
    with pytest.raises(ZeroDivisionError):
        jitted(X, 0.0)


class Adam:
    def __init__(self):
        self.steps, self.moment, self.rate, self.history = 0, np.zeros(4), 0.1, []

    def step(self, weights, gradient):
        self.steps += 1
        self.rate *= 0.9
        self.moment = 0.9 * self.moment + 0.1 * gradient
        weights -= self.rate * self.moment / (1 - 0.9**self.steps)
        self.history.append(np.abs(gradient).max())


def test_assignments_are_repeated_and_counters_need_few_traces():
    ours, theirs, weights = Adam(), Adam(), [X.copy(), X.copy()]
    jitted, traces = counting(Adam.step)
    for seed in range(6):
        jitted(ours, weights[0], normal(4, seed=seed))
        theirs.step(weights[1], normal(4, seed=seed))
        assert_same((ours, weights[0]), (theirs, weights[1]))
    assert len(traces) == 2


def test_assignments_to_globals_cells_and_containers_are_repeated(monkeypatch):
    monkeypatch.setattr(THIS, "WEIGHTS", np.zeros(4))
    total, cache, queue = 0, {}, [X, 2 * X]

    @lf.jit(strict=True)
    def record(x):
        global WEIGHTS
        nonlocal total
        WEIGHTS, total = WEIGHTS + x, total + x.sum()
        cache["last"] = queue.pop(0)
        queue.append(THIS.WEIGHTS)

    for _ in range(4):
        record(X)
    assert_same((WEIGHTS, total, cache, queue), (4 * X, 4 * X.sum(), {"last": 2 * X}, [3 * X, 4 * X]))


def test_a_change_to_an_outside_set_falls_back():
    seen = {1}
    held = types.SimpleNamespace(seen=seen)

    def note(x):
        held.seen |= {len(held.seen) + 1}

    with pytest.warns(lf.FallbackWarning, match="set"):
        lf.jit(note)(X)
    assert held.seen is seen and seen == {1, 2}


def test_two_names_for_one_object_see_each_others_assignments():
    def bump(first, second, x):
        first.value = x + 1
        return second.value

    jitted, make = lf.jit(bump, strict=True), lambda: types.SimpleNamespace(value=X)
    shared = make()
    for pair in [(make(), make()), (shared, shared), (make(), make())]:
        assert_like_plain(jitted, *pair, X)


def test_is_tells_one_array_from_two():
    def helper(x, weights=WEIGHTS):
        return x + (weights is WEIGHTS) + 2 * (weights is x)

    jitted = lf.jit(lambda *arrays: helper(*arrays), strict=True)
    for arrays in [(X, X), (X, -X), (X,), (X, WEIGHTS), (X, X)]:
        assert_same(jitted(*arrays), helper(*arrays))


def test_methods_share_one_trace_among_instances():
    class Model(Base):
        forward, traces = counting(Base.forward)

    for seed in range(3):
        model = Model(normal(4, seed=seed))
        assert_same(model.forward(X), X * model.weights * 2)
    assert len(Model.traces) == len(model.forward.explain(X).kernels) == 1


def test_explain_and_check_change_nothing():
    optimiser, weights = Adam(), X.copy()
    before = copy.deepcopy(optimiser)
    jitted = lf.jit(optimiser.step)
    jitted.explain(weights, X)
    jitted.check(weights, X)
    assert_same((optimiser, weights), (before, X))


def test_print_happens_once(capsys):
    jitted = lf.jit(lambda x: print("tracing", x.shape) or x + 1, strict=True)
    jitted(X), jitted(X)
    assert capsys.readouterr().out == "tracing (4,)\n"


@pytest.mark.filterwarnings("ignore::lanefold.FallbackWarning")
@pytest.mark.parametrize("function", [lambda model, x: model.forward(x), lambda model, x: np.sort(model.weights + x)])
def test_arguments_are_not_kept_alive(function):
    jitted, model, x = lf.jit(function), Base(normal(4)), normal(4)
    references = [weakref.ref(value) for value in (model, model.weights, x)]
    gc.disable()
    try:
        jitted(model, x)
        del model, x
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


def test_a_function_in_a_cycle_is_collected():
    def make():
        jitted = lf.jit(lambda x, depth: jitted(x + 1, depth - 1) if depth else x, strict=True)
        assert_same(jitted(X, 2), X + 1 + 1)
        return weakref.ref(jitted)

    reference = make()
    gc.collect()
    assert reference() is None
