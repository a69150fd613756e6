"""The workloads, each written once against a library adapter `o` (see libraries.py)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

CHANNELS_LAST = (0, 2, 3, 1)


@dataclass(frozen=True)
class Case:
    family: str
    name: str
    fn: Callable
    inputs: tuple[tuple[str, tuple[int, ...]], ...]
    flops: int = 0
    orders: tuple[tuple[int, ...], ...] = ()
    """The axes of each input in memory, outermost first; row-major where none is given."""

    @property
    def channels_last(self) -> bool:
        return self.family == "pool" and self.orders == (CHANNELS_LAST,)


def reduce(op, dtype, shape, axis):
    return Case("reduce", f"{op} {dtype} {shape} axis={axis}", lambda o, x: getattr(o, op)(x, axis), ((dtype, shape),))


def pointwise(name, dtype, shape):
    x, last = (dtype, shape), (dtype, shape[-1:])
    fn, inputs = {
        "axpby": (lambda o, x, y: 2.0 * x + 3.0 * y, (x, x)),
        "bias_gelu": (lambda o, x, b: o.gelu(x + b), (x, last)),
        "swiglu": (lambda o, g, u: o.silu(g) * u, (x, x)),
        "add_transposed": (lambda o, x, y: x + y.T, (x, (dtype, shape[::-1]))),
        "dequantize": (lambda o, q, s: o.astype(q, "f32") * s, (x, ("f32", (*shape[:-1], 1)))),
    }[name]
    return Case("pointwise", f"{name} {dtype} {shape}", fn, inputs)


def norm(name, dtype, shape):
    x, w = (dtype, shape), (dtype, shape[-1:])
    fn, inputs = {
        "softmax": (lambda o, x: o.softmax(x, -1), (x,)),
        "softmax_axis0": (lambda o, x: o.softmax(x, 0), (x,)),
        "softmax_axis1": (lambda o, x: o.softmax(x, 1), (x,)),
        "masked_softmax": (lambda o, x, m: o.softmax(x * 0.125 + m, -1), (x, w)),
        "logsumexp": (lambda o, x: o.logsumexp(x, -1), (x,)),
        "layer_norm": (lambda o, x, w, b: o.layer_norm(x, w, b), (x, w, w)),
        "add_rms_norm": (lambda o, x, r, w: o.rms_norm(x + r, w), (x, x, w)),
    }[name]
    return Case("norm", f"{name} {dtype} {shape}", fn, inputs)


def pool(op, dtype, nchw, kernel, stride, padding, layout):
    name = f"{op} {dtype} {nchw} {layout} k{kernel} s{stride} p{padding}"
    fn = lambda o, x: getattr(o, op)(x, kernel, stride, padding)
    return Case("pool", name, fn, ((dtype, nchw),), orders=(CHANNELS_LAST,) if layout == "nhwc" else ())


def matmul(kind, dtype, m, k, n, batch=()):
    a, b = (dtype, (*batch, m, k)), (dtype, (*batch, k, n))
    fn, inputs = {
        "matmul": (lambda o, a, b: a @ b, (a, b)),
        "accumulate": (lambda o, a, b, c: c + a @ b, (a, b, (dtype, (m, n)))),
        "int_matmul": (lambda o, a, b: o.int_matmul(a, b), (a, b)),
        "linear_gelu": (lambda o, a, w, c: o.gelu(a @ w.T + c), (a, (dtype, (n, k)), (dtype, (n,)))),
    }[kind]
    return Case("matmul", f"{kind} {dtype} {(*batch, m, k, n)}", fn, inputs, 2 * m * k * n * math.prod(batch))


def small(case):
    return replace(case, family="small")


CASES = [
    reduce("sum", "f16", (4096, 4096), -1),
    reduce("sum", "bf16", (16384, 4096), -1),
    reduce("sum", "f32", (2048, 1024), -1),
    reduce("sum", "f32", (262144, 24), -1),
    reduce("sum", "f32", (1 << 26,), 0),
    reduce("sum", "bf16", (8192, 2048), 0),
    reduce("max", "f32", (64, 512, 768), 1),
    reduce("argmax", "f32", (128, 50257), -1),
    reduce("var", "f32", (32, 64, 56, 56), (0, 2, 3)),
    pointwise("axpby", "f32", (8192, 4096)),
    pointwise("axpby", "f16", (1024, 2048)),
    pointwise("bias_gelu", "f32", (1024, 3072)),
    pointwise("swiglu", "bf16", (512, 11008)),
    pointwise("add_transposed", "f32", (2048, 2048)),
    pointwise("dequantize", "i8", (4096, 86, 32)),
    norm("softmax", "f32", (2048, 1024)),
    norm("softmax", "bf16", (128, 128256)),
    norm("masked_softmax", "f32", (96, 197, 197)),
    norm("softmax_axis0", "f32", (1000, 2048)),
    norm("logsumexp", "f32", (256, 50257)),
    norm("layer_norm", "f32", (2048, 768)),
    norm("add_rms_norm", "bf16", (2048, 4096)),
    pool("max_pool2d", "f32", (8, 64, 112, 112), 3, 2, 1, "nchw"),
    pool("max_pool2d", "f32", (8, 64, 112, 112), 3, 2, 1, "nhwc"),
    pool("max_pool2d", "f32", (4, 512, 20, 20), 13, 1, 6, "nchw"),
    pool("max_pool2d", "bf16", (1, 6144, 16, 16), 9, 1, 4, "nhwc"),
    pool("avg_pool2d", "f32", (8, 256, 35, 35), 3, 1, 1, "nchw"),
    matmul("matmul", "f32", 1024, 1024, 1024),
    matmul("accumulate", "f32", 123, 456, 789),
    matmul("matmul", "f32", 1000, 1000, 1),
    matmul("matmul", "f32", 128, 64, 128, batch=(48,)),
    matmul("matmul", "f16", 654, 321, 234),
    matmul("matmul", "bf16", 1024, 1024, 1024),
    matmul("int_matmul", "i8", 1024, 1024, 1024),
    matmul("linear_gelu", "f32", 128, 768, 3072),
    small(pointwise("axpby", "f32", (256,))),
    small(reduce("sum", "f32", (32, 128), -1)),
    small(norm("softmax", "f32", (12, 200))),
    small(norm("add_rms_norm", "bf16", (1, 4096))),
    small(matmul("accumulate", "f32", 15, 37, 7)),
]

FURTHER_CASES = [
    reduce("sum", "f64", (3000, 700), -1),
    reduce("mean", "f32", (500000, 7), -1),
    reduce("sum", "f32", (1000000, 3), 0),
    reduce("max", "f16", (2000, 3000), -1),
    reduce("argmax", "f32", (3000, 1000), 0),
    reduce("argmax", "f32", (200000, 10), -1),
    reduce("var", "f32", (4000, 1000), -1),
    reduce("var", "f64", (3000, 500), 0),
    reduce("var", "f32", (1 << 24,), 0),
    reduce("mean", "bf16", (64, 256, 14, 14), (2, 3)),
    reduce("max", "f32", (1000, 1000), -1),
    reduce("sum", "f32", (300, 100, 100), (0, 2)),
    pointwise("axpby", "f64", (1000, 1001)),
    pointwise("axpby", "bf16", (3000, 3000)),
    pointwise("bias_gelu", "f16", (777, 1999)),
    pointwise("swiglu", "f32", (300, 5000)),
    pointwise("add_transposed", "f16", (1500, 3000)),
    pointwise("add_transposed", "f64", (1000, 700)),
    pointwise("dequantize", "i8", (20000, 128)),
    norm("softmax", "f32", (100000, 10)),
    norm("softmax", "f32", (20000, 64)),
    norm("softmax", "f16", (512, 5000)),
    norm("softmax", "f64", (1000, 1000)),
    norm("softmax", "f32", (1, 5000000)),
    norm("softmax_axis1", "f32", (8, 21, 128, 128)),
    norm("softmax_axis0", "f32", (20000, 300)),
    norm("logsumexp", "f32", (4000, 500)),
    norm("layer_norm", "bf16", (4096, 1024)),
    norm("layer_norm", "f32", (50000, 96)),
    norm("add_rms_norm", "f32", (1000, 5120)),
]
