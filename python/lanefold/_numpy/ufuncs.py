"""The ufuncs, and the other elementwise functions."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from lanefold._array import asarray, elementwise
from lanefold._native import ELEMENTWISE, ops
from lanefold._numpy.manipulation import allocated_like
from lanefold._numpy.reductions import reduce
from lanefold._numpy.table import implements, into
from lanefold._selection import Selection
from lanefold._tracing.trace import refuse

_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min", "logaddexp": "logsumexp"}
_REDUCTIONS |= {"logical_and": "all", "logical_or": "any", "fmax": "nanmax", "fmin": "nanmin"}
_IN_SCIPY = {"erf": "erf", "erfc": "erfc", "sigmoid": "expit", "ndtr": "ndtr"}


class Ufunc:
    """One of NumPy's ufuncs, with the methods that can be traced."""

    def __init__(self, name: str, arity: int) -> None:
        self.name = name
        self.arity = arity

    def __call__(
        self, *args: Any, out: Any = None, dtype: Any = None, where: Any = True, casting: Any = "same_kind"
    ) -> Any:
        name, operands = self.name, args[: self.arity]
        if len(args) > self.arity:
            (out,) = args[self.arity :]
        if type(out) is tuple:
            (out,) = out
        if casting not in ("same_kind", "unsafe"):
            refuse(f"{name}: casting={casting!r} is not supported")
        if dtype is not None:
            operands = tuple(self._cast(operand, dtype, casting) for operand in operands)
        if where is not True and self.name == "pow" and ops.result_type(list(operands)).kind == "i":
            # A negative power of an integer is an error only where it is computed.
            operands = (operands[0], ops.where(where, ops.copy(operands[1], ops.result_type(list(operands))), 0))
        result = self.apply(*operands)
        if dtype is not None and result._dtype != dtype:
            refuse(f"{name}: dtype={np.dtype(dtype)} is not supported")
        if out is None:
            return result
        if casting == "unsafe":
            result = ops.copy(result, out._dtype)
        if where is True:
            return into(out, name, result, broadcasts=True)
        return into(out, name, ops.where(where, into(ops.copy(out), name, result, broadcasts=True), out))

    def apply(self, *operands: Any) -> Any:
        """The function itself."""
        return elementwise(self.name, *operands)

    def _cast(self, operand: Any, dtype: Any, casting: Any) -> Any:
        own = ops.result_type([operand, ops.full((), 0, dtype)])
        if not np.can_cast(own, dtype, casting):
            raise TypeError(f"{self.name}: cannot cast an operand from {own} to {np.dtype(dtype)} under {casting!r}")
        return ops.copy(operand, dtype, None, True)

    def outer(self, a: Any, b: Any, out: Any = None) -> Any:
        return into(out, self.name, ops.outer(self.name, a, b))

    def reduce(self, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
        if self.name not in _REDUCTIONS:
            refuse(f"{self.name}.reduce: this reduction is not supported")
        return into(out, self.name, reduce(_REDUCTIONS[self.name], array, axis, keepdims, dtype))


class SciPyUfunc(Ufunc):
    """One of `scipy.special`'s, which has loops for only two float types."""

    def apply(self, *operands: Any) -> Any:
        (x,) = operands
        x = x if type(x) is Selection else asarray(x)
        is_single = x._dtype == np.float32
        return super().apply(x.astype(np.float32 if is_single else np.float64))


for _name, (_aliases, _parameters, _) in ELEMENTWISE.items():
    if _name in _IN_SCIPY:
        implements(_IN_SCIPY[_name], "scipy.special")(SciPyUfunc(_name, 1))
    elif isinstance(vars(np).get(_name), np.ufunc):
        implements(" ".join([_name, *_aliases]))(Ufunc(_name, len(_parameters)))
implements("matmul")(Ufunc("matmul", 2))


@implements("divmod")
def _divmod(x1: Any, x2: Any) -> Any:
    return elementwise("floor_divide", x1, x2), elementwise("remainder", x1, x2)


def _call(name: str, *operands: Any) -> Any:
    """The operation `name` of `ops`, which takes selections too."""
    if Selection in map(type, operands):
        return Selection.map(_call, name, operands)
    return getattr(ops, name)(*operands)


@implements("where")
def where(condition: Any, *choices: Any) -> Any:
    if len(choices) != 2:
        return asarray(condition).concrete("where").nonzero()
    return _call("where", condition, *choices)


@implements("clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None) -> Any:
    return into(
        out, "clip", _call("clip", a, min if a_min is None else a_min, max if a_max is None else a_max), broadcasts=True
    )


@implements("round around")
def _round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    rounded = _call("round_to", a, decimals)
    return into(out, "round", allocated_like(a, rounded) if decimals else rounded)


@implements("fix")
def _fix(x: Any) -> Any:
    return elementwise("trunc", x)


@implements("real")
def _real(val: Any) -> Any:
    return val if hasattr(val, "real") else asarray(val)


@implements("imag")
def _imag(val: Any) -> Any:
    return asarray(val).imag


@implements("nan_to_num")
def _nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    return into(None if copy else x, "nan_to_num", ops.nan_to_num(x, nan, [posinf, neginf]))


@implements("isposinf")
def _isposinf(x: Any) -> Any:
    return elementwise("equal", x, np.inf)


@implements("isneginf")
def _isneginf(x: Any) -> Any:
    return elementwise("equal", x, -np.inf)


@implements("isclose")
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    b = b if isinstance(b, int | float) else elementwise("multiply", b, 1.0)
    distance, size = elementwise("abs", elementwise("subtract", a, b)), abs(b)
    close = (distance <= atol + rtol * size) & elementwise("isfinite", b) | elementwise("equal", a, b)
    return close | elementwise("isnan", a) & elementwise("isnan", b) if equal_nan else close


@implements("select")
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    cases = list(zip(condlist, choicelist, strict=True))
    if not cases or any(ops.result_type([condition]) != np.bool for condition, _ in cases):
        refuse("select: only a list of one or more masks is supported")
    last = ops.copy(default, ops.result_type([*choicelist, default]))
    return functools.reduce(lambda rest, case: ops.where(case[0], case[1], rest), reversed(cases), last)


@implements("sinc")
def _sinc(x: Any) -> Any:
    angle = np.pi * asarray(x)
    return ops.where(angle == 0, 1, elementwise("sin", angle) / angle)[()]


@implements("polyval")
def _polyval(p: Any, x: Any) -> Any:
    x = asarray(x)
    return functools.reduce(
        lambda value, coefficient: value * x + coefficient, asarray(p), ops.full(x.shape, 0, x.dtype, x)
    )


@implements("copyto")
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    value = src if hasattr(src, "shape") else ops.copy(src, ops.result_type([dst, src]))
    Ufunc("real", 1)(value, out=dst, where=where, casting=casting)
