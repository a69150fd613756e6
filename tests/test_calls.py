"""Signatures, results, and jitted functions among threads, processes and signals."""

import concurrent.futures
import inspect
import multiprocessing
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import assert_like_plain, assert_same, counting, normal, run_script

import lanefold as lf
from lanefold._jit import MAX_SIGNATURES


@lf.jit(strict=True)
def row_sums(x, scale=2):
    """Sums each row."""
    return (x * scale).sum(-1)


def undecorated(x):
    return x + 1


def test_each_signature_is_traced_once():
    jitted, traces = counting(lambda x, k=1, **_: x * k)
    x = normal(4, 6)
    calls = [(x,), (x.T,), (x[:2],), (x.astype("f4"),), (x, 1), (x, 1.0), (x, True), (x, 2), (x, np.float32(1)), (x, x)]
    for args in calls * 2:
        assert_same(jitted(*args), args[0] * (args[1] if args[1:] else 1))
    assert len(traces) == len(calls)
    jitted(x + 1), jitted(x[2:]), jitted(x, 2.5), jitted(x, np.float32(3)), jitted(x, -x)
    assert len(traces) == len(calls)
    assert_same([jitted(x, k=3), jitted(x, other=3), jitted(k=3, x=x)], [x * 3, x, x * 3])


def test_arguments_and_results_nest():
    def function(state, options):
        (a, b), scale = state["pair"], options[0]["scale"]
        return {"sums": [a.sum(), (b * scale,)], "name": state["name"], "scale": scale + 1, "none": None}

    jitted = lf.jit(function, strict=True)
    for seed, name in enumerate("aab"):
        assert_like_plain(jitted, {"pair": (normal(3, seed=seed), normal(2)), "name": name}, [{"scale": seed / 2}])


@pytest.mark.parametrize("size", [3, 100_000])
def test_results_are_ordinary_arrays_that_later_calls_leave_alone(size):
    jitted = lf.jit(lambda x: (x + 1, np.ones(size), np.broadcast_to(x[0], size)), strict=True)
    first = jitted(np.zeros(size))
    for result in first:
        assert type(result) is np.ndarray and result.flags.c_contiguous
        result += 1
    second = jitted(np.full(size, 7.0))
    assert [set(result) for result in first + second] == [{2}, {2}, {1}, {8}, {1}, {7}]


def test_the_cache_is_bounded_and_keeps_what_is_in_use():
    jitted, traces = counting(lambda k: k)
    for k in range(1, MAX_SIGNATURES + 2):
        assert (jitted(0), jitted(k)) == (0, k)
    assert (len(traces), jitted(1), len(traces)) == (MAX_SIGNATURES + 2, 1, MAX_SIGNATURES + 3)


def test_it_looks_like_the_function():
    assert (row_sums.__name__, row_sums.__doc__, str(inspect.signature(row_sums))) == (
        "row_sums",
        "Sums each row.",
        "(x, scale=2)",
    )
    assert "axis" in inspect.signature(lf.sum).parameters and lf.exp.__doc__


def test_methods_look_like_methods():
    class Model:
        gain = 2

        @lf.jit
        def forward(self, x):
            return x * self.gain

        @lf.jit(strict=True)
        @classmethod
        def scale(cls, x):
            return x * cls.gain

    model = Model()
    assert (model.forward.__name__, model.forward.__self__) == ("forward", model)
    assert len({model.forward, model.forward, Model().forward}) == 2
    assert model.scale(np.ones(1)) == Model.scale(np.ones(1)) == 2


def test_a_traced_value_that_escapes_is_refused():
    with pytest.raises(KeyError) as raised:
        lf.jit(lambda x: (_ for _ in ()).throw(KeyError(x)), strict=True)(normal(2))
    with pytest.raises(RuntimeError, match="after its function returned"):
        raised.value.args[0] + 1


def test_pickling():
    assert pickle.loads(pickle.dumps([row_sums, lf.exp, lf.max_pool2d])) == [row_sums, lf.exp, lf.max_pool2d]
    copy = pickle.loads(pickle.dumps(lf.jit(undecorated, schedule={"unroll": 1})))
    assert "unroll = 1" in str(copy.explain(normal(999)))


def test_a_scripts_function_pickles_and_the_import_is_light():
    script = """
        import pickle, sys, numpy as np, lanefold as lf

        @lf.jit
        def double(x, *, by=2):
            return x * by

        print(pickle.loads(pickle.dumps(double))(np.ones(1)), {"torch", "ml_dtypes", "scipy"} & set(sys.modules))
    """
    assert run_script(script) == "[2.] set()\n"


def test_the_command_runs():
    assert "cpu" in subprocess.check_output([sys.executable, "-m", "lanefold", "targets"], text=True)


def test_threads_may_share_a_function():
    arrays = [normal(200 + size % 5, 600, seed=size) for size in range(40)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(row_sums, arrays)), [2 * x.sum(-1) for x in arrays])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_has_threads_of_its_own():
    x = normal(1000, 1000)
    expected = row_sums(x)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.map_async(row_sums, [x, x[:900]]).get(60), [expected, expected[:900]])


def test_a_signal_stops_a_long_program():
    @lf.jit(strict=True)
    def spin(x, count):
        for _ in range(300):
            x[:] = np.sin(x[::-1] / x.max())
            count += x[0] * 0 + 1

    def interrupt(*_):
        raise KeyboardInterrupt

    x, count = np.ones(4_000_000), np.zeros(())
    spin.explain(x, count)
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            spin(x, count)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert count < 300


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory in Linux's unit")
def test_memory_does_not_grow_with_the_trip_count():
    script = """
        import resource, numpy as np, lanefold as lf

        @lf.jit(strict=True)
        def smooth(x, steps):
            for _ in range(steps):
                x = x.copy()
                x[1:-1] = (x[2:] + x[:-2]) / 2
            return x

        for steps in (4, 100):
            smooth(np.ones(500_000), steps)
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    """
    short, long = map(int, run_script(script).split())
    assert long - short < 20_000


def test_a_long_chain_compiles():
    def chain(x):
        for step in range(2500):
            x = x * 0.999 + step % 7
        return x

    assert_like_plain(chain, normal(50))
