"""Huge tensors, many shapes, a memory cap and Dask. `LANEFOLD_HEAVY=1` adds cases that need minutes or gigabytes."""

import os
import sys

import numpy as np
import pytest
from support import CPU_TARGETS, run_script

import lanefold as lf

IS_HEAVY = "LANEFOLD_HEAVY" in os.environ
heavy = pytest.mark.skipif(not IS_HEAVY, reason="set LANEFOLD_HEAVY=1")
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MEMORY = """
        import numpy as np, lanefold as lf

        def megabytes(name):
            return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(name)) // 1024
"""


def marked(length, marks):
    """Zeros but for a few bytes. Pages that are never written take no memory."""
    x = np.zeros(length, np.int8)
    x[list(marks)] = list(marks.values())
    return x


@pytest.mark.parametrize("target", CPU_TARGETS)
@pytest.mark.parametrize("step", [2**30, 2**31, 2**32 + 8])
def test_strides_past_32_bits(step, target):
    rows = np.lib.stride_tricks.as_strided(marked(2 * step + 160, {}), (3, 160), (step, 1))
    cases = [
        lambda x: (x + 1, x.T.copy(), x[::-1] * x, x[:, 5] * 2, x[2] - x[0]),
        lambda x: (x.sum(0), x.max(1), x.argmax(), x.argmin(0), x[:, 7].sum()),
        lambda x: (x[abs(x[0, :9]).astype(int) % 3], np.concatenate([x, x[::-1]])),
        lambda x: (x @ x.T, x.T @ x, lf.max_pool2d(x[None], 2, stride=1)),
    ]
    for x in rows, rows.view(np.float32):
        x[...] = np.random.default_rng(0).integers(-9, 10, x.shape)
        for case in cases:
            for actual, expected in zip(lf.jit(case, target=target)(x), case(x.copy()), strict=True):
                np.testing.assert_array_equal(actual, expected)
        expected = x[::-1] + 1
        lf.jit(lambda x: x[::-1] + 1, target=target)(x, out=x)
        np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("target", CPU_TARGETS if IS_HEAVY else ["cpu"])
def test_a_fused_tensor_of_more_than_2_to_the_31_elements(target):
    rows, columns = marked(2**15 + 1, {2**15: 1}), marked(2**16, {5: 1})
    count, last = lf.jit(lambda a, b: ((a[:, None] >= b - 1).sum(), (a[:, None] + b).argmax()), target=target)(
        rows, columns
    )
    assert (count, last) == (2**31 + 2**16, 2**31 + 5)


@heavy
@pytest.mark.parametrize("target", CPU_TARGETS)
@pytest.mark.parametrize("length", [2**31 + 77, 2**32 + 77])
def test_a_stored_tensor_of_more_than_2_to_the_31_elements(length, target):
    def run(function, *args):
        return lf.jit(function, target=target)(*args)

    x = marked(length, {3: 1, length - 70: 9, length - 1: -4})
    assert run(lambda x: (x.sum(), x.argmax(), x.argmin()), x) == (6, length - 70, length - 1)
    assert run(lambda x: x[::-1].argmax(), x) == 69
    assert run(lambda x: x[: length - 13].reshape(-1, 64).sum(0), x)[7] == 9
    assert run(lambda x: x[: length - 13].reshape(-1, 64).max(1), x)[-1] == 9
    assert run(lambda x, at: x[at], x, np.array([length - 70, -1, 3])).tolist() == [9, -4, 1]
    assert run(lambda x: (np.arange(length) * x).sum(), x) == 3 + 9 * (length - 70) - 4 * (length - 1)
    assert run(lambda x: lf.max_pool1d(x[None], 64, return_indices=True)[1], x)[0, -1] == length - 70
    y = run(lambda x: x + 1, x)
    assert (y[3], y[-70], y[-1], np.count_nonzero(y)) == (2, 10, -3, length)
    del y
    assert run(lambda x: np.pad(x, 2, constant_values=5), x)[-4:].tolist() == [0, -4, 5, 5]


@heavy
@linux
def test_memory_is_flat_over_many_shapes():
    script = f"""{MEMORY}
        softmax = lf.jit(lambda x: lf.softmax(x * 2), strict=True)
        data, shapes = np.ones(2**17, np.float32), 100_000
        for number in range(shapes):
            rows, columns = 1 + number // 500, 1 + number % 500
            assert abs(softmax(data[: rows * columns].reshape(rows, columns))[-1, -1] * columns - 1) < 1e-5
            if number + 1 in (shapes // 5, shapes):
                print(megabytes("VmRSS"))
    """
    early, late = map(int, run_script(script, timeout=3600).split())
    assert late - early < 8


@linux
def test_a_memory_cap_gives_an_error_and_the_function_still_works():
    script = f"""{MEMORY}
        import resource

        def temporary(x):
            y = x[:, None] * x
            y[1:] += y[:-1]
            return y.sum(0) + y.max(1)

        def cached_results(x):
            for length in range(3000, 4400, 200):
                lf.add(x[:length, None], x[:length])

        outer, large = lf.jit(lambda x: x[:, None] * x, strict=True), np.zeros(10_000)
        outer(large[:1000])
        resource.setrlimit(resource.RLIMIT_AS, ((megabytes("VmSize") + 300) << 20, resource.RLIM_INFINITY))
        for call in outer, lf.jit(temporary, strict=True), outer.check, cached_results:
            try:
                call(large)
            except MemoryError as error:
                print(call.__name__)
        lf.set_num_threads(1000)
        print(outer(large[:2000] + 2).min())
    """
    assert run_script(script).split() == ["<lambda>", "temporary", "check", "4.0"]


@heavy
def test_a_scripts_function_runs_on_dask_workers():
    pytest.importorskip("distributed")
    script = """
        import dask.array as da, distributed, numpy as np, lanefold as lf

        weights = np.arange(300.0)

        @lf.jit(strict=True)
        def scaled(x):
            return lf.softmax(x) * weights

        x = np.random.default_rng(0).standard_normal((4000, 300))
        expected = scaled(x)
        with distributed.Client(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as client:
            blocks = da.from_array(x, chunks=(450, 300))
            np.testing.assert_allclose(blocks.map_blocks(scaled).compute(), expected, rtol=1e-12)
            np.testing.assert_allclose(blocks.map_blocks(lf.exp).compute(), np.exp(x), rtol=1e-12)
            np.testing.assert_allclose(client.submit(scaled, x[:9]).result(), expected[:9], rtol=1e-12)
    """
    run_script(script)
