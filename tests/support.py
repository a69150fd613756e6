"""What the tests share: seeded data, and the comparison of a jitted function with the plain one."""

import copy
import inspect
import subprocess
import sys
import textwrap

import numpy as np

import lanefold as lf

CPU_TARGETS = [target for target in lf.targets() if target.startswith("cpu:")]
TOLERANCE = {"float64": 1e-11, "float32": 2e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def normal(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(*shape, low=-9, high=10, dtype=np.int64, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def source_of(function):
    """A lambda's text, as the name of its case."""
    return " ".join(inspect.getsource(function).split()).partition(": ")[2][:70] if callable(function) else None


def assert_close(actual, expected, scale=1):
    """Floats agree to the precision of `actual`'s type, measured against the largest value. Others are equal."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    if actual.dtype.name not in TOLERANCE:
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance, expected = TOLERANCE[actual.dtype.name] * scale, expected.astype(np.float64)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=tolerance, atol=tolerance * largest)


def memory_order(array):
    axes = [axis for axis in range(array.ndim) if array.shape[axis] > 1]
    return sorted(axes, key=lambda axis: -abs(array.strides[axis]))


def assert_same(actual, expected, scale=1):
    """The same structure, types, memory orders and values."""
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()), scale)
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, scale)
    elif isinstance(expected, np.ndarray | np.generic):
        assert actual.dtype == expected.dtype
        assert_close(actual, expected, scale)
        if expected.size and 0 not in expected.strides:
            assert memory_order(actual) == memory_order(expected)
    elif hasattr(expected, "__dict__") and not callable(expected):
        assert_same(vars(actual), vars(expected), scale)
    else:
        assert actual == expected


def assert_like_plain(function, *args, scale=1, **options):
    """The jitted function returns what the plain one does, and leaves its arguments as that does."""
    jitted = function if isinstance(function, lf.Jitted) else lf.jit(function, strict=True, **options)
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    with np.errstate(all="ignore"):
        expected = jitted.__wrapped__(*theirs)
    assert_same(jitted(*ours), expected, scale)
    assert_same(ours, theirs, scale)


def counting(function, **options):
    """`function` jitted, and a list that grows by one with each trace."""
    traces = []

    def counted(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    return lf.jit(counted, strict=True, **options), traces


def run_script(text, timeout=60):
    """What a script prints in a process of its own."""
    command = [sys.executable, "-c", textwrap.dedent(text)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout
