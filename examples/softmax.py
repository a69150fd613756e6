"""A softmax in plain NumPy becomes one kernel. Prints the plan, and the time with and without the decorator."""

import timeit

import numpy as np

import lanefold as lf


@lf.jit
def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((2048, 1024), dtype=np.float32)
    softmax.check(x)
    print(softmax.explain(x))
    for name, function in [("NumPy", softmax.__wrapped__), ("Lanefold", softmax)]:
        seconds = min(timeit.repeat(lambda function=function: function(x), number=1, repeat=20))
        print(f"{name}: {seconds * 1e3:.2f} ms")
