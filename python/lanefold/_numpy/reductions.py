"""The reductions and statistics."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanefold._array import asarray, elementwise, require_none
from lanefold._native import ops, views
from lanefold._numpy.table import implements, into
from lanefold._selection import Selection
from lanefold._tracing.trace import refuse


def reduce(name: str, a: Any, axis: Any, keepdims: bool, dtype: Any = None, correction: float = 0) -> Any:
    """The reduction `name` of an array or a selection."""
    if type(a) is Selection:
        return a.reduce(name, axis, keepdims, dtype, correction)
    return ops.reduce(name, a, axis, bool(keepdims), dtype, correction)


def _under(where: Any, a: Any, neutral: Any) -> Any:
    return a if where is True else ops.where(where, a, ops.full((), neutral, asarray(a)._dtype))


def _accumulation(name: str, step: str, neutral: int) -> Callable[..., Any]:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        # NumPy accumulates in the type of `out`, which then is no mere cast of the result.
        result = reduce(name, _under(where, a, neutral), axis, keepdims, _dtype_for(out, a, dtype))
        if initial is not None:
            result = elementwise(step, result, ops.copy(initial, result._dtype))
        return into(out, name, result)

    return function


def _dtype_for(out: Any, a: Any, dtype: Any) -> Any:
    return dtype if out is None or dtype is not None else ops.result_type([a, out])


def _extreme(name: str, step: str) -> Callable[..., Any]:
    def function(
        a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        if initial is None:
            if where is not True:
                raise ValueError(f"{name}: `where` needs `initial`")
            return into(out, name, reduce(name, a, axis, keepdims))
        a = asarray(a)
        if a.size == 0:
            return into(out, name, ops.full(reduce("sum", a, axis, keepdims).shape, initial, a.dtype)[()])
        result = reduce(name, _under(where, a, initial), axis, keepdims)
        return into(out, name, elementwise(step, result, ops.copy(initial, a.dtype)))

    return function


def _position(name: str) -> Callable[..., Any]:
    def function(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        if type(axis) is tuple:
            raise TypeError(f"{name}: axis must be an integer, not {axis}")
        if name.startswith("nan") and "float" in (a := asarray(a))._type:
            is_nan = elementwise("isnan", a)
            require_none(reduce("all", is_nan, axis, False), ValueError, f"{name}: a slice holds only NaN")
            a = ops.where(is_nan, -math.inf if name.endswith("max") else math.inf, a)
        return into(out, name, reduce(name.removeprefix("nan"), a, axis, keepdims))

    return function


def _truth(name: str) -> Callable[..., Any]:
    def function(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Any:
        return into(out, name, reduce(name, _under(where, a, name == "all"), axis, keepdims))

    return function


def _mean(name: str) -> Callable[..., Any]:
    def function(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
        if out is not None and dtype is None and "float" in asarray(a)._type:
            dtype = _dtype_for(out, a, dtype)
        return into(out, name, reduce(name, a, axis, keepdims, dtype))

    return function


def _spread(name: str) -> Callable[..., Any]:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        correction: float | None = None,
    ) -> Any:
        if ddof != 0 and correction is not None:
            raise ValueError(f"{name}: ddof and correction cannot both be given")
        return into(out, name, reduce(name, a, axis, keepdims, dtype, ddof if correction is None else correction))

    return function


for _nan in ("", "nan"):
    implements(f"{_nan}sum")(_accumulation(f"{_nan}sum", "add", 0))
    implements(f"{_nan}prod")(_accumulation(f"{_nan}prod", "multiply", 1))
    implements(f"{_nan}mean")(_mean(f"{_nan}mean"))
    for _name in ("var", "std"):
        implements(_nan + _name)(_spread(_nan + _name))
    for _name in ("max", "min"):
        _step = f"f{_name}" if _nan else f"{_name}imum"
        implements(f"nan{_name}" if _nan else f"{_name} a{_name}")(_extreme(_nan + _name, _step))
        implements(f"{_nan}arg{_name}")(_position(f"{_nan}arg{_name}"))
for _name in ("any", "all"):
    implements(_name)(_truth(_name))


@implements("count_nonzero")
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce("count_nonzero", a, axis, keepdims)


@implements("ptp")
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return into(out, "ptp", reduce("max", a, axis, keepdims) - reduce("min", a, axis, keepdims))


@implements("average")
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return reduce("mean", a, axis, keepdims)
    a, weights = asarray(a), asarray(weights)
    if weights.shape != a.shape:
        if type(axis) is not int or weights.shape != (a.shape[views.axis("average", a, axis)],):
            refuse(f"average: weights of shape {weights.shape} for shape {a.shape} are not supported")
        weights = views.moveaxis(weights.reshape(-1, *[1] * (a.ndim - 1)), 0, axis)
    dtype = ops.result_type([a, weights] if a.dtype.kind == "f" else [a, weights, np.float64(0)])
    total = reduce("sum", weights, axis, keepdims, dtype)
    require_none(total == 0, ZeroDivisionError, "average: the weights sum to zero")
    return reduce("sum", a.astype(dtype) * weights, axis, keepdims) / total


@implements("cov")
def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Any:
    def variables(data: Any) -> Any:
        data = asarray(data, np.float64)
        if data.ndim > 2:
            raise ValueError(f"cov: shape {data.shape} has more than two axes")
        return data.reshape(1, -1) if data.ndim < 2 else data if rowvar else data.T

    rows = variables(m) if y is None else ops.join("concat", [variables(m), variables(y)], 0)
    centred = rows - reduce("mean", rows, 1, True)
    freedom = max(rows.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    return views.squeeze(ops.matmul(centred, centred.T) * (1 / freedom if freedom else math.inf), None)


@implements("corrcoef")
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = _cov(x, y, rowvar)
    if covariance.ndim == 0:
        return covariance / covariance
    deviations = elementwise("sqrt", covariance.diagonal())
    return ops.clip(covariance / deviations[:, None] / deviations, -1, 1)


@implements("logsumexp", "scipy.special")
def _logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce("logsumexp", a, axis, keepdims)


def softmax(x: Any, axis: Any, log: bool) -> Any:
    """The softmax, or its logarithm, over these axes or over all."""
    return ops.softmax(x, range(asarray(x).ndim) if axis is None else axis, log)


implements("softmax", "scipy.special")(lambda x, axis=None: softmax(x, axis, log=False))
implements("log_softmax", "scipy.special")(lambda x, axis=None: softmax(x, axis, log=True))
