"""The elementwise functions."""

from collections.abc import Callable

from lanefold._array import Elements, asarray, elementwise
from lanefold._functions import DType, Tensor
from lanefold._functions.operation import operation
from lanefold._native import ELEMENTWISE, ops
from lanefold._numpy import ufuncs


def _named(name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = ELEMENTWISE[name][2]
    return operation(function)


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    return _named(name, lambda x, /: elementwise(name, x))


def _binary(name: str) -> Callable[[Tensor, Tensor], Tensor]:
    return _named(name, lambda x, y, /: elementwise(name, x, y))


abs = _unary("abs")
acos = _unary("acos")
acosh = _unary("acosh")
asin = _unary("asin")
asinh = _unary("asinh")
atan = _unary("atan")
atanh = _unary("atanh")
bitwise_invert = _unary("bitwise_invert")
cbrt = _unary("cbrt")
ceil = _unary("ceil")
conj = _unary("conj")
cos = _unary("cos")
cosh = _unary("cosh")
erf = _unary("erf")
erfc = _unary("erfc")
exp = _unary("exp")
exp2 = _unary("exp2")
expm1 = _unary("expm1")
floor = _unary("floor")
isfinite = _unary("isfinite")
isinf = _unary("isinf")
isnan = _unary("isnan")
log = _unary("log")
log10 = _unary("log10")
log1p = _unary("log1p")
log2 = _unary("log2")
logical_not = _unary("logical_not")
negative = _unary("negative")
positive = _unary("positive")
real = _unary("real")
reciprocal = _unary("reciprocal")
relu = _unary("relu")
round = _unary("round")
rsqrt = _unary("rsqrt")
sigmoid = _unary("sigmoid")
sign = _unary("sign")
signbit = _unary("signbit")
silu = _unary("silu")
sin = _unary("sin")
sinh = _unary("sinh")
sqrt = _unary("sqrt")
square = _unary("square")
tan = _unary("tan")
tanh = _unary("tanh")
trunc = _unary("trunc")

add = _binary("add")
atan2 = _binary("atan2")
bitwise_and = _binary("bitwise_and")
bitwise_left_shift = _binary("bitwise_left_shift")
bitwise_or = _binary("bitwise_or")
bitwise_right_shift = _binary("bitwise_right_shift")
bitwise_xor = _binary("bitwise_xor")
copysign = _binary("copysign")
divide = _binary("divide")
equal = _binary("equal")
floor_divide = _binary("floor_divide")
fmod = _binary("fmod")
greater = _binary("greater")
greater_equal = _binary("greater_equal")
hypot = _binary("hypot")
less = _binary("less")
less_equal = _binary("less_equal")
logaddexp = _binary("logaddexp")
logical_and = _binary("logical_and")
logical_or = _binary("logical_or")
logical_xor = _binary("logical_xor")
maximum = _binary("maximum")
minimum = _binary("minimum")
multiply = _binary("multiply")
nextafter = _binary("nextafter")
not_equal = _binary("not_equal")
pow = _binary("pow")
remainder = _binary("remainder")
subtract = _binary("subtract")


@operation
def gelu(x: Tensor, /, approximate: bool | str = False) -> Tensor:
    """`x` times the normal distribution function of `x`, or its approximation by `tanh`."""
    if approximate not in (False, True, "none", "tanh"):
        raise ValueError(f"gelu: approximate must be True or False, not {approximate!r}")
    return elementwise("gelu_tanh" if approximate in (True, "tanh") else "gelu", x)


@operation
def where(condition: Tensor, x1: Tensor, x2: Tensor, /) -> Tensor:
    """`x1` where `condition` is true, and `x2` elsewhere."""
    return ufuncs.where(condition, x1, x2)


@operation
def clip(x: Tensor, /, min: Tensor = None, max: Tensor = None) -> Tensor:
    """`x`, raised to at least `min` and then lowered to at most `max`."""
    return ufuncs.clip(x, min, max)


@operation
def astype(x: Tensor, dtype: DType, /, *, copy: bool = True) -> Tensor:
    """`x` converted to `dtype`. Floats round to nearest even, and truncate to integers."""
    return ops.copy(x, dtype, None, not isinstance(x, Elements)) if copy else asarray(x, dtype)
