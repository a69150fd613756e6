"""The reductions, the norms and the contractions."""

from lanefold._functions import DType, Ints, Tensor
from lanefold._functions.operation import operation
from lanefold._native import ops
from lanefold._numpy import reductions
from lanefold._numpy.reductions import reduce


@operation
def sum(x: Tensor, /, axis: Ints | None = None, *, dtype: DType = None, keepdims: bool = False) -> Tensor:
    """The sum, which is 0 for no elements. 16-bit floats accumulate in `float32`."""
    return reduce("sum", x, axis, keepdims, dtype)


@operation
def prod(x: Tensor, /, axis: Ints | None = None, *, dtype: DType = None, keepdims: bool = False) -> Tensor:
    """The product, which is 1 for no elements."""
    return reduce("prod", x, axis, keepdims, dtype)


@operation
def mean(x: Tensor, /, axis: Ints | None = None, *, dtype: DType = None, keepdims: bool = False) -> Tensor:
    """The arithmetic mean."""
    return reduce("mean", x, axis, keepdims, dtype)


@operation
def var(
    x: Tensor, /, axis: Ints | None = None, *, correction: float = 0, dtype: DType = None, keepdims: bool = False
) -> Tensor:
    """The variance: the sum of squared deviations, over the count less `correction`."""
    return reduce("var", x, axis, keepdims, dtype, correction)


@operation
def std(
    x: Tensor, /, axis: Ints | None = None, *, correction: float = 0, dtype: DType = None, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    return reduce("std", x, axis, keepdims, dtype, correction)


@operation
def max(x: Tensor, /, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """The greatest element, or NaN if there is one."""
    return reduce("max", x, axis, keepdims)


@operation
def min(x: Tensor, /, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """The least element, or NaN if there is one."""
    return reduce("min", x, axis, keepdims)


@operation
def any(x: Tensor, /, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """Whether any element is non-zero."""
    return reduce("any", x, axis, keepdims)


@operation
def all(x: Tensor, /, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element is non-zero."""
    return reduce("all", x, axis, keepdims)


@operation
def logsumexp(x: Tensor, /, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    return reduce("logsumexp", x, axis, keepdims)


@operation
def argmax(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first NaN, or else of the first greatest element."""
    return reduce("argmax", x, axis, keepdims)


@operation
def argmin(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first NaN, or else of the first least element."""
    return reduce("argmin", x, axis, keepdims)


@operation
def softmax(x: Tensor, /, axis: Ints | None = -1) -> Tensor:
    """`exp(x) / sum(exp(x))`, without overflow."""
    return reductions.softmax(x, axis, log=False)


@operation
def log_softmax(x: Tensor, /, axis: Ints | None = -1) -> Tensor:
    """`x - logsumexp(x)`."""
    return reductions.softmax(x, axis, log=True)


@operation
def layer_norm(x: Tensor, /, weight: Tensor = None, bias: Tensor = None, eps: float = 1e-5) -> Tensor:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`, over the axes that `weight` has, or else the last."""
    return ops.normalise(x, eps, [weight, bias], True)


@operation
def rms_norm(x: Tensor, /, weight: Tensor = None, eps: float = 1e-5) -> Tensor:
    """`x / sqrt(mean(x * x) + eps) * weight`, over the axes that `weight` has, or else the last."""
    return ops.normalise(x, eps, [weight, None], False)


@operation
def matmul(a: Tensor, b: Tensor, /, dtype: DType = None) -> Tensor:
    """`a @ b`. `dtype` is the result's type, such as `int32` for 8-bit integers or `float32` for 16-bit floats."""
    return ops.matmul(a, b, dtype)


@operation
def einsum(subscripts: str, /, *operands: Tensor, dtype: DType = None) -> Tensor:
    """NumPy's `einsum`. `dtype` is the result's type."""
    return ops.einsum(subscripts, list(operands), dtype)
