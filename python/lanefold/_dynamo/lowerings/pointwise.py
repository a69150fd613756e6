"""Elementwise operations and conversions."""

from collections.abc import Callable
from typing import Any

from lanefold._array import require_none
from lanefold._dynamo.lowerings.table import (
    Result,
    Role,
    add,
    apply,
    cast,
    divide,
    is_constant,
    lowers,
    multiply,
    scaled,
    subtract,
    wide,
    wide_type,
)
from lanefold._native import Array, ops, views
from lanefold._torch import common_type

_SAME_NAME = (
    "abs acos acosh asin asinh atan atan2 atanh cos cosh deg2rad erf erfc exp exp2 expm1 fmax fmin hypot log log10"
    " log1p log2 logaddexp maximum minimum rad2deg reciprocal relu rsqrt sigmoid silu sin sinh sqrt tan tanh"
)
_SMOOTH = {name: name for name in _SAME_NAME.split()} | {
    "mul.Tensor,Scalar": "multiply",
    "div.Tensor,Scalar true_divide.Tensor": "divide",
    "neg": "negative",
    "special_ndtr": "ndtr",
    "copysign.Tensor,Scalar": "copysign",
    "clamp_min.default,Tensor": "maximum",
    "clamp_max.default,Tensor": "minimum",
}
_BINARY = "Tensor,Scalar,Scalar_Tensor"
# A 16-bit operand of these is rounded first, as in eager mode, because its last bit can change the result entirely.
_STEPPED = {name: name for name in "ceil floor heaviside nextafter round trunc".split()} | {
    "bitwise_not": "bitwise_invert",
    **{f"bitwise_{name}.{_BINARY}": f"bitwise_{name}" for name in ("and", "or", "xor")},
    **{f"logical_{name}": f"logical_{name}" for name in ("and", "or", "xor", "not")},
    "bitwise_left_shift.Tensor,Tensor_Scalar,Scalar_Tensor __lshift__.Tensor,Scalar": "bitwise_left_shift",
    "bitwise_right_shift.Tensor,Tensor_Scalar,Scalar_Tensor __rshift__.Tensor,Scalar": "bitwise_right_shift",
}
_COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"}
_COMPARISONS |= {"gt": "greater", "ge": "greater_equal"}


def _converting(name: str, convert: Callable[[Any, str], Any]) -> Callable[..., Any]:
    return lambda out, *operands: apply(name, *[convert(operand, out.dtype) for operand in operands])


def _comparison(name: str) -> Callable[..., Any]:
    def compare(out: Result, x: Any, y: Any) -> Any:
        dtype = common_type(x, y)
        return apply(name, cast(x, dtype), cast(y, dtype))

    return compare


for _names, _name in _SMOOTH.items():
    lowers(_names, Role.POINTWISE)(_converting(_name, wide))
for _names, _name in _STEPPED.items():
    lowers(_names, Role.POINTWISE)(_converting(_name, cast))
for _names, _name in _COMPARISONS.items():
    lowers(f"{_names}.Tensor,Scalar", Role.POINTWISE)(_comparison(_name))
for _name in ("isinf", "isnan", "signbit"):
    lowers(_name)(lambda out, x, name=_name: apply(name, x))


@lowers("add.Tensor,Scalar", Role.POINTWISE)
def _add(out: Result, x: Any, y: Any, alpha: Any = 1) -> Any:
    return add(wide(x, out.dtype), scaled(wide(y, out.dtype), alpha))


@lowers("sub.Tensor,Scalar", Role.POINTWISE)
def _sub(out: Result, x: Any, y: Any, alpha: Any = 1) -> Any:
    return subtract(wide(x, out.dtype), scaled(wide(y, out.dtype), alpha))


@lowers("rsub.Tensor,Scalar", Role.POINTWISE)
def _rsub(out: Result, x: Any, y: Any, alpha: Any = 1) -> Any:
    return _sub(out, y, x, alpha)


@lowers("prims::fma")
def _multiply_add(out: Result, x: Any, y: Any, z: Any) -> Any:
    return add(multiply(wide(x, out.dtype), wide(y, out.dtype)), wide(z, out.dtype))


def _division(out: Result, x: Any, y: Any) -> tuple[Any, Any]:
    """The operands of a division with a whole quotient. On the CPU, an integer divisor of zero is an error."""
    is_safe = out.is_float or not out.is_cpu or (type(y) is int and 0 < y < 256)
    x, y = cast(x, out.dtype), cast(y, out.dtype)
    if not is_safe and 0 not in x.shape:
        require_none(apply("equal", y, 0), RuntimeError, "ZeroDivisionError")
    return x, y


for _names, _name in {f"remainder.{_BINARY}": "remainder", "fmod.Tensor,Scalar": "fmod"}.items():
    lowers(_names, Role.POINTWISE)(lambda out, x, y, name=_name: apply(name, *_division(out, x, y)))


@lowers("div.Tensor_mode,Scalar_mode floor_divide.default,Scalar", Role.POINTWISE)
def _rounded_quotient(out: Result, x: Any, y: Any, *, rounding_mode: str | None = "floor") -> Any:
    if rounding_mode is None:
        return divide(wide(x, out.dtype), wide(y, out.dtype))
    x, y = _division(out, x, y)
    if rounding_mode == "floor":
        return apply("floor_divide", x, y)
    if out.is_float:
        return apply("trunc", cast(divide(x, y), wide_type(out.dtype)))
    return apply("floor_divide", subtract(x, apply("fmod", x, y)), y)


@lowers("pow.Tensor_Tensor,Tensor_Scalar,Scalar", Role.POINTWISE)
def _pow(out: Result, base: Any, exponent: Any) -> Any:
    x, y = wide(base, out.dtype), wide(exponent, out.dtype)
    if is_constant(exponent, -0.5):
        return apply("rsqrt", x)
    if not out.dtype.startswith("int") or not isinstance(exponent, Array):
        return apply("pow", x, y)
    # A negative power of an integer is zero, unless that is 1 or -1.
    is_negative = apply("less", y, 0)
    power = apply("pow", x, ops.where(is_negative, apply("bitwise_and", y, 1), y))
    return ops.where(apply("logical_and", is_negative, apply("not_equal", apply("abs", x), 1)), 0, power)


@lowers("sign sgn")
def _sign(out: Result, x: Any) -> Any:
    return x if out.dtype == "bool" else ops.where(apply("isnan", x), 0, apply("sign", x))


@lowers("round.decimals")
def _round(out: Result, x: Any, *, decimals: int) -> Any:
    return ops.round_to(cast(x, wide_type(out.dtype)), decimals)


@lowers("clamp.default,Tensor", Role.POINTWISE)
def _clamp(out: Result, x: Any, min: Any = None, max: Any = None) -> Any:
    return ops.clip(*[None if value is None else wide(value, out.dtype) for value in (x, min, max)])


@lowers("hardtanh")
def _hardtanh(out: Result, x: Any, min_val: Any = -1, max_val: Any = 1) -> Any:
    return _clamp(out, x, min_val, max_val)


@lowers("gelu")
def _gelu(out: Result, x: Any, *, approximate: str = "none") -> Any:
    return apply("gelu" if approximate == "none" else "gelu_tanh", x)


@lowers("leaky_relu")
def _leaky_relu(out: Result, x: Any, negative_slope: float = 0.01) -> Any:
    x = wide(x, out.dtype)
    return ops.where(apply("greater", x, 0), x, multiply(x, negative_slope))


@lowers("nan_to_num")
def _nan_to_num(out: Result, x: Any, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Any:
    return ops.nan_to_num(x, nan or 0.0, [posinf, neginf]) if out.is_float else x


@lowers("where.self")
def _where(out: Result, condition: Any, x: Any, y: Any) -> Any:
    return ops.where(condition, cast(x, out.dtype), cast(y, out.dtype))


@lowers("masked_fill.Scalar,Tensor")
def _masked_fill(out: Result, x: Any, mask: Any, value: Any) -> Any:
    return _where(out, mask, value, x)


@lowers("_to_copy clone lift_fresh_copy alias_copy prims::convert_element_type")
def _convert(out: Result, x: Any, *args: Any, **options: Any) -> Any:
    return cast(x, out.dtype)


@lowers("copy")
def _copy(out: Result, x: Any, source: Any, non_blocking: bool = False) -> Any:
    return views.broadcast_to(cast(source, out.dtype), x.shape)


@lowers("copy_", Role.WRITE)
def _write(out: Result, x: Any, source: Any, non_blocking: bool = False) -> Any:
    views.assign(x, source)
    return x
