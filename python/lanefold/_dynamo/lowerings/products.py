"""Matrix products, and the convolutions that are faster as one."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from lanefold._dynamo.lowerings.table import Result, Role, add, is_constant, lowers, scaled, wide
from lanefold._dynamo.metadata import estimate
from lanefold._native import ops, views

LARGE_PRODUCT = 1 << 26
"""The multiplications from which PyTorch's use of a matrix unit outweighs fusion."""
MANY_WEIGHTS = 1 << 17
"""The weights from which PyTorch's copy of them, on every call, costs as much as convolving a small image."""
FEW_CHANNELS, LARGE_IMAGE = 4, 1 << 18
"""A convolution of so few channels into so many elements is bound by writing them, which fusion does only once."""


def wants_matrix_unit(operand: Any, multiplications: int) -> str | None:
    """Why PyTorch is faster at a product of this fake tensor, if it has tensor cores or AMX for it."""
    has_unit = operand.is_cuda or (operand.dtype == torch.bfloat16 and torch.cpu._is_amx_tile_supported())
    return "a large product on a matrix unit" if has_unit and multiplications >= LARGE_PRODUCT else None


def _product_obstacle(*tensors: Any, **factors: Any) -> str | None:
    left, right = tensors[-2:]
    if any(tensor.dtype != left.dtype for tensor in tensors):
        return "operands of several types"
    return wants_matrix_unit(left, estimate(left.numel() * right.shape[-1])) if right.ndim > 1 else None


@lowers("mm bmm mv dot vdot _int_mm", Role.CONTRACTION, _product_obstacle)
def _product(out: Result, left: Any, right: Any) -> Any:
    return ops.matmul(left, right, out.dtype)


@lowers("addmm baddbmm addmv", Role.CONTRACTION, _product_obstacle)
def _biased_product(out: Result, bias: Any, left: Any, right: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    product = scaled(wide(_product(out, left, right), out.dtype), alpha)
    return product if is_constant(beta, 0) else add(product, scaled(wide(bias, out.dtype), beta))


def _has_few_positions(positions: int, weight_shape: Sequence[int]) -> bool:
    """Whether a copy of every patch of an image is about as small as the weights."""
    return positions <= 2 * weight_shape[0]


def _convolution_obstacle(x: Any, weight: Any, bias: Any, *geometry: Any) -> str | None:
    stride, _, _, is_transposed, _, groups = geometry
    if x.is_cpu and x.ndim == 4 and x.is_floating_point() and groups == 1 and not is_transposed:
        outputs, channels, height, width = shape = list(map(estimate, weight.shape))
        positions = estimate(x.numel()) // max(channels * stride[0] * stride[-1], 1)
        if positions > 0 and (
            (height <= stride[0] and width <= stride[-1])
            or (channels <= FEW_CHANNELS and positions * outputs >= LARGE_IMAGE)
            or (_has_few_positions(positions, shape) and math.prod(shape) >= MANY_WEIGHTS)
        ):
            return wants_matrix_unit(x, positions * math.prod(shape))
    return "PyTorch is as fast"


@lowers("convolution", Role.CONTRACTION, _convolution_obstacle)
def _convolution(out: Result, x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, *_: Any) -> Any:
    """The product of every patch of the image with the weights."""
    patches = ops.pad(x, [[0, 0], [0, 0], [padding[0]] * 2, [padding[-1]] * 2], "constant", 0)
    for axis, step in ((2, dilation[0]), (3, dilation[-1])):
        patches = views.windows(patches, axis, (weight.shape[axis] - 1) * step + 1)
    steps = (stride[0], stride[-1], dilation[0], dilation[-1])
    patches = views.moveaxis(views.index(patches, (..., *(slice(None, None, step) for step in steps))), 1, 3)
    positions = patches.shape[:3]
    if _has_few_positions(math.prod(positions), weight.shape):
        # Patches are copied into the order of the weights, which are then read where they are.
        patches, weight = (
            views.reshape(patches, [math.prod(positions), -1]),
            views.reshape(weight, [weight.shape[0], -1]),
        )
        product = views.reshape(_product(out, patches, views.matrix_transpose(weight)), [*positions, -1])
    else:
        product = ops.einsum("nhwcij,ocij->nhwo", [patches, weight], out.dtype)
    product = wide(product, out.dtype)
    return views.moveaxis(product if bias is None else add(product, wide(bias, out.dtype)), 3, 1)
