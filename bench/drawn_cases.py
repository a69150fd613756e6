"""Seeded random workloads, to find the shapes, types and layouts that nobody tuned for."""

import math
import random
from dataclasses import replace

from cases import Case, matmul, pool, reduce

PRIMES = [2, 3, 5, 7, 11, 13, 17, 31, 61, 127, 251, 509, 1021, 4093, 16381, 65521, 1048573, 9999991]
FLOATS = ["f32", "f32", "f32", "f64", "f64", "f16", "bf16"]
INTEGERS = ["i8", "i16", "i32", "i64"]
MOST_ELEMENTS = 10**7

FORMULAS = {
    "add": lambda o, x, y: x + y,
    "axpby": lambda o, x, y: 2 * x + 3 * y,
    "less": lambda o, x, y: x < y,
    "strided": lambda o, x, y: x[..., ::2] * 2,
    "maximum": lambda o, x, y: o.maximum(x, y),
    "where": lambda o, x, y: o.where(x > 0, x, y),
    "clip": lambda o, x, y: o.clip(x, -1, 1),
    "widen": lambda o, x, y: o.astype(x, "f64" if x.dtype.itemsize > 2 else "f32") + 1,
    "pad": lambda o, x, y: o.pad(x, 2),
}
INTEGER_FORMULAS = {
    "modulo": lambda o, x, y: x % 7,
    "floor_divide": lambda o, x, y: x // (y | 1),
    "bits": lambda o, x, y: (x >> 2) & y,
}
FLOAT_FORMULAS = {
    "divide": lambda o, x, y: x / (y * y + 1),
    "gelu": lambda o, x, y: o.gelu(x + y),
    "swiglu": lambda o, x, y: o.silu(x) * y,
    "exp": lambda o, x, y: o.exp(x),
    "sin": lambda o, x, y: o.sin(x),
    "tanh": lambda o, x, y: o.tanh(x),
    "log": lambda o, x, y: o.log(abs(x) + 1),
    "sqrt": lambda o, x, y: o.sqrt(abs(x)),
    "power": lambda o, x, y: (abs(x) + 1) ** y,
}


def extent(rng: random.Random, most: float) -> int:
    """Log-uniform up to `most`, and often a prime or a power of two."""
    size = max(1, round(most ** rng.random()))
    return rng.choice([size, size, 1 << size.bit_length() - 1, max(p for p in [1, *PRIMES] if p <= size)])


def shape(rng: random.Random) -> tuple[int, ...]:
    room, extents = MOST_ELEMENTS ** math.sqrt(rng.random()), []
    for _ in range(rng.randint(0, 3)):
        extents.append(extent(rng, room))
        room /= extents[-1]
    extents.append(max(1, round(room)))
    return tuple(rng.sample(extents, len(extents)))


def laid_out(rng: random.Random, case: Case) -> Case:
    """The case with each input row-major, or with its axes in a random order in memory."""
    ranks = [len(shape) for _, shape in case.inputs]
    orders = tuple(tuple(rng.sample(range(n), n) if rng.random() < 0.3 else range(n)) for n in ranks)
    return replace(case, name=f"{case.name} orders={orders}", orders=orders)


def moved(rng: random.Random, dtype: str, whole: tuple[int, ...], axis: int) -> Case:
    """A case that rearranges elements along `axis`."""
    x, indices = (dtype, whole), ("i64", (whole[axis],))
    name, fn, inputs = rng.choice([
        ("flip", lambda o, x: o.flip(x, axis) + 1, (x,)),
        ("concat", lambda o, x, y: o.concat([x, y], axis), (x, x)),
        ("take", lambda o, x, at: o.take(x, at * 7919 % whole[axis], axis), (x, indices)),
    ])  # fmt: skip
    return Case("pointwise", f"{name} {dtype} {whole} axis={axis}", fn, inputs)


def draw_one(rng: random.Random) -> Case:
    family = rng.choices(["pointwise", "reduce", "norm", "pool", "matmul"], [6, 4, 2, 1, 1])[0]
    dtype, whole = rng.choice(FLOATS + (INTEGERS if family in ("pointwise", "reduce") else [])), shape(rng)
    axis = rng.randrange(len(whole))
    if family == "pointwise" and rng.random() < 0.2:
        return laid_out(rng, moved(rng, dtype, whole, axis))
    if family == "pointwise":
        name, fn = rng.choice([*(FORMULAS | (FLOAT_FORMULAS if dtype in FLOATS else INTEGER_FORMULAS)).items()])
        other = tuple(1 if rng.random() < 0.25 else n for n in whole)
        return laid_out(rng, Case(family, f"{name} {dtype} {whole} {other}", fn, ((dtype, whole), (dtype, other))))
    if family == "reduce":
        op = rng.choice(["sum", "max", "min", "any", "argmax", *(["mean", "var"] if dtype in FLOATS else [])])
        axes = axis if op == "argmax" else tuple(a for a in range(len(whole)) if a == axis or rng.random() < 0.3)
        return laid_out(rng, reduce(op, dtype, whole, axes))
    if family == "norm":
        name, row = rng.choice(["softmax", "log_softmax", "logsumexp", "layer_norm", "rms_norm"]), (dtype, whole[-1:])
        if name.endswith("norm"):
            inputs = ((dtype, whole), row, row)[: 3 if name == "layer_norm" else 2]
            return laid_out(rng, Case(family, f"{name} {dtype} {whole}", lambda o, *x: getattr(o, name)(*x), inputs))
        return laid_out(rng, replace(reduce(name, dtype, whole, axis), family=family))
    if family == "pool":
        kernel, side = rng.choice([2, 3, 3, 5, 7, 13]), extent(rng, 300)
        height, width = kernel + side, kernel + rng.choice([side, extent(rng, 300)])
        channels = extent(rng, MOST_ELEMENTS / (2 * height * width))
        nchw = (extent(rng, min(16, MOST_ELEMENTS / (channels * height * width))), channels, height, width)
        op, layout = rng.choice(["max_pool2d", "avg_pool2d"]), rng.choice(["nchw", "nhwc"])
        return pool(op, dtype, nchw, kernel, rng.choice([1, 2, kernel]), rng.choice([0, kernel // 2]), layout)
    m, k, n = (extent(rng, 2000) for _ in range(3))
    batch = (extent(rng, 200),) if m * k * n < 10**6 and rng.random() < 0.3 else ()
    return laid_out(rng, matmul("matmul", rng.choice(["f32", "f32", "f64"]), m, k, n, batch))


def draw(count: int, seed: int) -> list[Case]:
    rng = random.Random(seed)
    return [draw_one(rng) for _ in range(count)]
