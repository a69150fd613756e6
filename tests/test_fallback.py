"""What cannot be compiled runs as plain Python, with one warning, or is an error where that was asked for."""

import random
import time
import warnings

import numpy as np
import pytest
from support import assert_same, normal, source_of

import lanefold as lf


def swallows_the_refusal(x):
    try:
        return np.sort(x)
    except Exception:
        return x


def asks_for_errors(x):
    with np.errstate(divide="raise"):
        return 1 / x


def writes_through_a_found_row(x):
    x[x[:, 0].argmax()][0] = 9


def needs_a_real_object(x):
    return x + len(memoryview(x))


FUNCTIONS = [
    lambda x: x if x.sum() > 0 else -x,
    lambda x: x * float(x.max()),
    lambda x: np.cumsum(x),
    lambda x: x.cumprod(),
    lambda x: np.linalg.svd(x)[1],
    lambda x: x[x > 0],
    lambda x: [1, 2] * x.argmin(),
    lambda x: x * 1j,
    lambda x: np.mean(x, where=x > 0),
    lambda x: np.add(x, x, order="F"),
    lambda x: np.pad(x, 1, "median"),
    lambda x: f"{x[0, 0]:.2f}",
    lambda x: x + 0 * time.time(),
    lambda x: np.vectorize(abs)(x),
    lambda x: np.ma.masked_less(x, 0).sum(),
    swallows_the_refusal,
    asks_for_errors,
    writes_through_a_found_row,
    needs_a_real_object,
]


@pytest.mark.parametrize("function", FUNCTIONS, ids=source_of)
def test_runs_as_plain_python_with_one_warning(function):
    jitted = lf.jit(function)
    with pytest.warns(lf.FallbackWarning) as caught:
        for seed in range(3):
            ours, theirs = normal(3, 4, seed=seed), normal(3, 4, seed=seed)
            assert_same((jitted(ours), ours), (function(theirs), theirs))
        jitted(normal(2, 2))
    assert [warning.filename for warning in caught] == [__file__]
    for refused in (lf.jit(function, strict=True), lf.jit(function, target="cpu"), jitted.explain, jitted.check):
        with pytest.raises(TypeError):
            refused(normal(3, 4))


def test_nothing_is_written_before_the_fallback_and_the_line_is_named():
    state = {"calls": 0}

    def function(x):
        x += 1
        state["calls"] += 1
        return np.sort(x)

    x, line = np.zeros(2), function.__code__.co_firstlineno + 3
    with pytest.warns(lf.FallbackWarning, match=rf"sort: .* \(at .*test_fallback.py:{line}\)") as caught:
        lf.jit(function)(x)
    assert (x.tolist(), state["calls"], caught[0].lineno) == ([1, 1], 1, line)


def test_a_keyword_that_is_not_traced_is_named():
    with pytest.raises(lf.UnsupportedError, match=r"^mean: .* 'where'"):
        lf.jit(lambda x: x.mean(where=x > 0), strict=True)(normal(3))


GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.rand(),
        lambda: np.random.default_rng().normal(),
        lambda: GENERATOR.normal(),
        lambda: random.random(),
        lambda: random.gauss(0, 1),
    ],
    ids=source_of,
)
def test_random_numbers_differ_on_each_call(draw):
    jitted = lf.jit(lambda x: x + draw())
    with pytest.warns(lf.FallbackWarning, match="random"):
        assert jitted(np.zeros(1)) != jitted(np.zeros(1))


class Labelled:
    """Has an array inside, as a pandas object does."""

    def __array__(self, dtype=None, copy=None):
        return np.ones((2, 2))

    def __mul__(self, other):
        return "labelled"


ODD_ARRAYS = [
    np.ma.masked_less(normal(2, 2), 0),
    normal(2, 2).view(np.matrix),
    normal(2, 2).astype(">f8"),
    normal(2, 2) * 1j,
    normal(2, 2).astype(object),
    normal(2, 2).astype(np.longdouble),
    Labelled(),
]


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("odd", ODD_ARRAYS, ids=lambda odd: f"{type(odd).__name__} {getattr(odd, 'dtype', '')}")
def test_odd_arrays_are_never_read_as_bare_buffers(odd):
    holder = [normal(2, 2)]
    given, captured = lf.jit(lambda x: x * x), lf.jit(lambda: holder[0] * holder[0])
    given(holder[0]), captured()
    holder[0] = odd
    for call in (lambda: given(odd), captured):
        with pytest.warns(lf.FallbackWarning):
            assert repr(call()) == repr(odd * odd)
    assert given.explain(normal(2, 2)).kernels


def test_errstate_is_looked_at_on_each_call():
    jitted = lf.jit(lambda x: 1 / x)
    with warnings.catch_warnings(action="error"):
        assert jitted(np.zeros(1)) == np.inf
    with np.errstate(all="raise"), pytest.warns(lf.FallbackWarning), pytest.raises(FloatingPointError):
        jitted(np.zeros(1))
    with np.errstate(over="ignore"), warnings.catch_warnings(action="error"):
        assert jitted(np.zeros(1)) == np.inf


def test_our_own_functions_and_out_work_in_a_fallback():
    x, out = normal(5).astype(">f8"), np.empty(5)
    with pytest.warns(lf.FallbackWarning):
        assert lf.jit(lambda x: np.sort(lf.relu(x)))(x, out=out) is out
    assert_same(out, np.sort(np.maximum(x, 0)))


def test_the_functions_own_exception_comes_with_no_warning():
    def function(x):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        lf.jit(function)(normal(2))
