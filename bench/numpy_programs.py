"""Times whole NumPy programs as they are, under `lf.jit`, and under Numba's `njit` where that accepts them.

Usage: python bench/numpy_programs.py [--numba] [NAME...]
"""

import argparse
import copy
import statistics
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import lanefold as lf

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from numpy_cases import CASES


def arrays_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    return [array for item in value for array in arrays_in(item)] if isinstance(value, list | tuple) else [value]


def timed(function, arguments):
    """The seconds of one call on fresh copies, and all that it leaves behind."""
    arguments = copy.deepcopy(arguments)
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, (result, arguments)


def best(function, arguments, budget=0.15):
    deadline, times = time.perf_counter() + budget, []
    while len(times) < 3 or time.perf_counter() < deadline:
        times.append(timed(function, arguments)[0])
    return min(times)


def numba_seconds(function, arguments):
    import numba

    compiled = numba.njit(function)
    try:
        with warnings.catch_warnings(action="ignore"):
            timed(compiled, arguments)
    except Exception:  # Numba refuses code with errors of many kinds.
        return None
    return best(compiled, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the programs to run")
    parser.add_argument("--numba", action="store_true", help="time Numba too, which compiles for seconds a program")
    options = parser.parse_args()

    print(f"{'program':26}{'first ms':>10}{'ms':>10}{'NumPy ms':>10}{'speed-up':>10}{'on Numba':>10}")
    gains = {"NumPy, apart from matmul": [], "NumPy, on matmul": [], "Numba, apart from matmul": []}
    for case in CASES:
        name = case.plain.__name__
        if options.names and not any(part in name for part in options.names):
            continue
        arguments, jitted = case.draw(case.size, seed=0), lf.jit(case.plain, strict=True)
        first, ours = timed(jitted, arguments)
        # NumPy's BLAS threads spin for a while after a product, so Lanefold is timed before they start.
        seconds = best(jitted, arguments)
        for actual, expected in zip(arrays_in(ours), arrays_in(timed(case.plain, arguments)[1]), strict=True):
            if expected is not None:
                np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max(), err_msg=name)
        plain = best(case.plain, arguments)
        peer = numba_seconds(case.plain, arguments) if options.numba else None
        gains["NumPy, on matmul" if case.is_matmul else "NumPy, apart from matmul"].append(plain / seconds)
        if peer and not case.is_matmul:
            gains["Numba, apart from matmul"].append(peer / seconds)
        row = f"{name:26}{first * 1e3:10.1f}{seconds * 1e3:10.3f}{plain * 1e3:10.3f}{plain / seconds:10.2f}"
        print(row + (f"{peer / seconds:10.2f}" if peer else ""), flush=True)
    for peer, ratios in gains.items():
        if ratios:
            print(f"against {peer}: geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
