"""Reductions over axes."""

from collections.abc import Callable
from typing import Any

from lanefold._dynamo.lowerings.table import Result, apply, cast, lowers, wide
from lanefold._native import ops


def _axes(dim: Any) -> Any:
    """To most of ATen's reductions, an empty list means every axis."""
    return None if dim in ([], ()) else dim


def _accumulation(name: str) -> Callable[..., Any]:
    return lambda out, x, dim=None, keepdim=False, *, dtype=None: ops.reduce(name, x, _axes(dim), keepdim, out.dtype)


def _plain(*names: str) -> Callable[..., Any]:
    def reduce(out: Result, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
        results = [ops.reduce(name, x, _axes(dim), keepdim) for name in names]
        return results if len(names) > 1 else results[0]

    return reduce


def _spread(name: str, with_mean: bool) -> Callable[..., Any]:
    def reduce(out: Result, x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
        x = wide(x, out.dtype)
        spread = ops.reduce(name, x, _axes(dim), keepdim, None, 1 if correction is None else correction)
        return [spread, ops.reduce("mean", x, _axes(dim), keepdim)] if with_mean else spread

    return reduce


lowers("sum.default,dim_IntList")(_accumulation("sum"))
lowers("nansum")(_accumulation("nansum"))
lowers("mean.default,dim")(_accumulation("mean"))
lowers("prod.default,dim_int")(_accumulation("prod"))
lowers("aminmax")(_plain("min", "max"))
lowers("count_nonzero.default,dim_IntList")(_plain("count_nonzero"))
for _name in ("max", "min"):
    lowers(f"{_name} a{_name}")(_plain(_name))
    lowers(f"arg{_name}")(_plain(f"arg{_name}"))
    lowers(f"{_name}.dim")(_plain(_name, f"arg{_name}"))
for _name in ("any", "all"):
    lowers(f"{_name}.default,dim,dims")(
        lambda out, x, dim=None, keepdim=False, name=_name: ops.reduce(name, x, dim, keepdim)
    )
for _name in ("var", "std"):
    lowers(f"{_name}.correction")(_spread(_name, with_mean=False))
    lowers(f"{_name}_mean.correction")(_spread(_name, with_mean=True))


@lowers("logsumexp")
def _logsumexp(out: Result, x: Any, dim: Any, keepdim: bool = False) -> Any:
    return ops.reduce("logsumexp", wide(x, out.dtype), _axes(dim), keepdim)


@lowers("linalg_vector_norm")
def _vector_norm(
    out: Result, x: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    return ops.vector_norm(wide(x, out.dtype), ord, _axes(dim), keepdim)


@lowers("_softmax")
def _softmax(out: Result, x: Any, dim: int, half_to_float: bool = False) -> Any:
    return ops.softmax(wide(x, out.dtype), dim, False)


@lowers("_log_softmax")
def _log_softmax(out: Result, x: Any, dim: int, half_to_float: bool) -> Any:
    return ops.softmax(wide(x, out.dtype), dim, True)


@lowers("_safe_softmax")
def _safe_softmax(out: Result, x: Any, dim: int, dtype: Any = None) -> Any:
    x = wide(cast(x, out.dtype), out.dtype)
    if 0 in x.shape:
        return x
    is_masked_out = apply("equal", ops.reduce("max", x, dim, True), float("-inf"))
    return ops.where(is_masked_out, 0, _softmax(out, x, dim))
