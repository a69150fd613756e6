"""The functions that rearrange elements, and those that make arrays."""

from collections.abc import Sequence
from typing import Any

from lanefold._functions import DType, Ints, Tensor
from lanefold._functions.operation import operation
from lanefold._native import ops, views
from lanefold._numpy import creation, manipulation
from lanefold._tracing.trace import current


def _of_the_arguments_kind(array: Tensor) -> Tensor:
    return ops.as_tensor(array) if current().has_tensors else array


@operation
def reshape(x: Tensor, /, shape: Ints, *, copy: bool | None = None) -> Tensor:
    """The elements in row-major order, in a shape of which one extent may be -1."""
    return manipulation.reshape(x, shape, copy=copy)


@operation
def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    """The view whose axis `i` is axis `axes[i]` of `x`."""
    return views.permute_dims(x, axes)


@operation
def matrix_transpose(x: Tensor, /) -> Tensor:
    """The view with the last two axes swapped."""
    return views.matrix_transpose(x)


@operation
def moveaxis(x: Tensor, source: Ints, destination: Ints, /) -> Tensor:
    """The view with some axes moved, and the others in their order."""
    return views.moveaxis(x, source, destination)


@operation
def broadcast_to(x: Tensor, /, shape: Ints) -> Tensor:
    """`x`, repeated along new leading axes and along axes of extent one."""
    return views.broadcast_to(x, shape)


@operation
def expand_dims(x: Tensor, /, axis: Ints = 0) -> Tensor:
    """The view with new axes of extent one."""
    return views.expand_dims(x, axis)


@operation
def squeeze(x: Tensor, /, axis: Ints | None = None) -> Tensor:
    """The view without these axes of extent one, or without any such."""
    return views.squeeze(x, axis)


@operation
def flip(x: Tensor, /, axis: Ints | None = None) -> Tensor:
    """`x` reversed along these axes, or along all."""
    return views.flip(x, axis)


@operation
def concat(arrays: Sequence[Tensor], /, axis: int | None = 0) -> Tensor:
    """The arrays joined along an axis, or without one as vectors."""
    return ops.join("concat", list(arrays), axis)


@operation
def stack(arrays: Sequence[Tensor], /, axis: int = 0) -> Tensor:
    """The arrays, which have one shape, joined along a new axis."""
    return manipulation.stack(arrays, axis)


@operation
def pad(x: Tensor, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    """`x` extended before and after each axis, with NumPy's arguments."""
    return manipulation.pad(x, pad_width, mode, constant_values=constant_values)


@operation
def roll(x: Tensor, /, shift: Ints, axis: Ints | None = None) -> Tensor:
    """`x` shifted, with what leaves one end entering at the other."""
    return manipulation.roll(x, shift, axis)


@operation
def take(x: Tensor, indices: Tensor, /, axis: int | None = None) -> Tensor:
    """The elements at `indices` along an axis, or without one in row-major order."""
    return ops.take(x, indices, axis)


@operation
def take_along_axis(x: Tensor, indices: Tensor, /, axis: int | None = -1) -> Tensor:
    """For each position in `indices`, the element that it names along `axis`."""
    return ops.take_along_axis(x, indices, axis)


@operation
def arange(start: float, /, stop: float | None = None, step: float = 1, dtype: DType = None) -> Tensor:
    """The values from `start` in steps of `step` that come before `stop`."""
    return _of_the_arguments_kind(creation.arange(start, stop, step, dtype))


@operation
def full(shape: Ints, fill_value: Any, dtype: DType = None) -> Tensor:
    """An array that holds `fill_value` everywhere."""
    return _of_the_arguments_kind(creation.full(shape, fill_value, dtype))


@operation
def zeros(shape: Ints, dtype: DType = None) -> Tensor:
    """An array of zeros, by default in `float64`."""
    return _of_the_arguments_kind(creation.full(shape, 0.0, dtype))


@operation
def ones(shape: Ints, dtype: DType = None) -> Tensor:
    """An array of ones, by default in `float64`."""
    return _of_the_arguments_kind(creation.full(shape, 1.0, dtype))


@operation
def full_like(x: Tensor, /, fill_value: Any, dtype: DType = None) -> Tensor:
    """As `full`, with the shape, memory order and by default the type of `x`."""
    return creation.full_like(x, fill_value, dtype)


@operation
def zeros_like(x: Tensor, /, dtype: DType = None) -> Tensor:
    """As `full_like`, with zeros."""
    return creation.full_like(x, 0, dtype)


@operation
def ones_like(x: Tensor, /, dtype: DType = None) -> Tensor:
    """As `full_like`, with ones."""
    return creation.full_like(x, 1, dtype)
