"""Normalisation and pooling."""

from collections.abc import Callable
from typing import Any

from lanefold._dynamo.lowerings.table import Result, add, apply, lowers, multiply, subtract, wide
from lanefold._native import ops, views


def _standardised(x: Any, axes: list[int], eps: float) -> tuple[Any, Any, Any]:
    """`x` with a mean of zero and a variance of one over `axes`; its mean; and the factor that it was scaled by."""
    mean = ops.reduce("mean", x, axes, True)
    centred = subtract(x, mean)
    factor = apply("rsqrt", add(ops.reduce("mean", apply("square", centred), axes, True), eps))
    return multiply(centred, factor), mean, factor


def _affine(x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else multiply(x, wide(weight, x._type))
    return x if bias is None else add(x, wide(bias, x._type))


def _per_channel(x: Any, *vectors: Any) -> list[Any]:
    """Each vector, shaped to run along the second axis of `x`."""
    shape = [x.shape[1], *[1] * (x.ndim - 2)]
    return [None if vector is None else views.reshape(wide(vector, x._type), shape) for vector in vectors]


@lowers("native_layer_norm")
def _layer_norm(out: Result, x: Any, shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    result, mean, factor = _standardised(wide(x, out.dtype), list(range(-len(shape), 0)), eps)
    return [_affine(result, weight, bias), mean, factor]


@lowers("native_group_norm")
def _group_norm(out: Result, x: Any, weight: Any, bias: Any, n: int, c: int, area: int, groups: int, eps: float) -> Any:
    grouped = views.reshape(wide(x, out.dtype), [n, groups, c // groups, *x.shape[2:]])
    result, *statistics = _standardised(grouped, list(range(2, grouped.ndim)), eps)
    result = views.reshape(result, x.shape)
    statistics = [views.reshape(statistic, [n, groups]) for statistic in statistics]
    return [_affine(result, *_per_channel(result, weight, bias)), *statistics]


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm(out: Result, x: Any, weight: Any, bias: Any, mean: Any, var: Any, momentum: float, eps: float) -> Any:
    x = wide(x, out.dtype)
    weight, bias, mean, var = _per_channel(x, weight, bias, mean, var)
    factor = apply("rsqrt", add(var, eps))
    result = _affine(subtract(x, mean), _affine(factor, weight, None), bias)
    saved = [views.reshape(statistic, -1) for statistic in (mean, factor)]
    return [result, *(views.index(vector, slice(0)) if out.is_cpu else vector for vector in saved)]


def _max_pool(dims: int) -> Callable[..., Any]:
    def pool(
        out: Result, x: Any, size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
    ) -> Any:
        return [ops.pool(kind, x, dims, [size, stride, padding, dilation], ceil_mode) for kind in ("max", "indices")]

    return pool


def _avg_pool(dims: int) -> Callable[..., Any]:
    def pool(
        out: Result,
        x: Any,
        size: Any,
        stride: Any = (),
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        return ops.pool("avg", x, dims, [size, stride, padding, 1], ceil_mode, (count_include_pad, divisor_override))

    return pool


def _averages_integers(x: Any, *args: Any) -> str | None:
    return None if x.is_floating_point() else "an average of integers"


for _dims in (2, 3):
    lowers(f"max_pool{_dims}d_with_indices")(_max_pool(_dims))
    lowers(f"avg_pool{_dims}d", obstacle=_averages_integers)(_avg_pool(_dims))
    lowers(f"_adaptive_avg_pool{_dims}d")(lambda out, x, size, dims=_dims: ops.adaptive_pool("avg", x, dims, size))
    lowers(f"adaptive_max_pool{_dims}d")(
        lambda out, x, size, dims=_dims: [ops.adaptive_pool(kind, x, dims, size) for kind in ("max", "indices")]
    )
