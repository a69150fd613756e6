"""Pooling over the last one, two or three axes, with PyTorch's arguments."""

from collections.abc import Callable, Sequence
from typing import ParamSpec

from lanefold._functions import Ints, Tensor
from lanefold._functions.operation import operation
from lanefold._native import ops

P = ParamSpec("P")
Size = int | Sequence[int | None]


def _named(dims: int) -> Callable[[Callable[P, Tensor]], Callable[P, Tensor]]:
    def name(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
        function.__name__ = function.__qualname__ = f"{function.__name__}{dims}d"
        return operation(function)

    return name


def _family(dims: int) -> tuple[Callable[..., Tensor], ...]:
    @_named(dims)
    def max_pool(
        x: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Tensor:
        """The maximum of each window, and if asked also its position in its plane."""
        windows = [kernel_size, () if stride is None else stride, padding, dilation]
        maxima = ops.pool("max", x, dims, windows, bool(ceil_mode))
        return (maxima, ops.pool("indices", x, dims, windows, bool(ceil_mode))) if return_indices else maxima

    @_named(dims)
    def avg_pool(
        x: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """The mean of each window."""
        windows = [kernel_size, () if stride is None else stride, padding, 1]
        return ops.pool("avg", x, dims, windows, bool(ceil_mode), (bool(count_include_pad), divisor_override))

    @_named(dims)
    def adaptive_max_pool(x: Tensor, output_size: Size, return_indices: bool = False) -> Tensor:
        """The maxima of the windows that give a result of this size; `None` keeps an extent."""
        maxima = ops.adaptive_pool("max", x, dims, output_size)
        return (maxima, ops.adaptive_pool("indices", x, dims, output_size)) if return_indices else maxima

    @_named(dims)
    def adaptive_avg_pool(x: Tensor, output_size: Size) -> Tensor:
        """The means of the windows that give a result of this size; `None` keeps an extent."""
        return ops.adaptive_pool("avg", x, dims, output_size)

    return max_pool, avg_pool, adaptive_max_pool, adaptive_avg_pool


max_pool1d, avg_pool1d, adaptive_max_pool1d, adaptive_avg_pool1d = _family(1)
max_pool2d, avg_pool2d, adaptive_max_pool2d, adaptive_avg_pool2d = _family(2)
max_pool3d, avg_pool3d, adaptive_max_pool3d, adaptive_avg_pool3d = _family(3)
