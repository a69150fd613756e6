"""Times importing Lanefold, and first calls: tracing, compiling and one run, beside `jax.jit`."""

import statistics
import time

import numpy as np

start = time.perf_counter()
import lanefold as lf  # noqa: E402

print(f"import lanefold, after NumPy: {(time.perf_counter() - start) * 1e3:.1f} ms")


def softmax(xp, x):
    e = xp.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(xp, x):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / xp.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)


def chain(xp, x):
    for _ in range(5000):
        x = x * 1.0001 + 0.5
    return x


def first_call(jit, xp, function, columns: int) -> float:
    x = np.ones((8, columns), np.float32)
    start = time.perf_counter()
    np.asarray(jit(lambda x: function(xp, x))(x))
    return (time.perf_counter() - start) * 1e3


def report(name: str, jit, xp) -> None:
    for function in (softmax, layer_norm):
        # Each length leaves another remainder, so no call finds its machine code in a cache.
        times = [first_call(jit, xp, function, columns) for columns in range(1024, 1039)]
        print(f"{name} {function.__name__}: median {statistics.median(times):.2f} ms, first {times[0]:.2f} ms")


if __name__ == "__main__":
    strict = lambda function: lf.jit(function, strict=True)
    report("lanefold", strict, np)
    print(f"lanefold chain of 10,000 operations: {first_call(strict, np, chain, 100):.0f} ms")

    import jax

    report("jax", jax.jit, jax.numpy)
