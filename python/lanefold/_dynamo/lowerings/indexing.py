"""Reads at positions that a tensor holds, and writes under a mask."""

from typing import Any

import torch

from lanefold._dynamo.lowerings.table import Result, Role, apply, cast, divide, lowers, multiply, wide
from lanefold._native import ops, views

NO_REDUCTION, MEAN = 0, 1
"""Two values of the argument `reduction` of a loss."""

_MASKS = (torch.bool, torch.uint8)


def _from_the_start(indices: Any, extent: int) -> Any:
    """For the operations to which a negative index is out of range: such an index is put past the end."""
    indices = cast(indices, "int64")
    return ops.where(apply("less", indices, 0), extent, indices)


def _with_an_axis(x: Any) -> Any:
    return x if x.ndim else views.reshape(x, 1)


@lowers("embedding", Role.LOOKUP)
def _embedding(out: Result, weight: Any, indices: Any, *gradient_options: Any) -> Any:
    return ops.take(weight, _from_the_start(indices, weight.shape[0]), 0)


@lowers("index_select", Role.LOOKUP)
def _index_select(out: Result, x: Any, dim: int, indices: Any) -> Any:
    source = _with_an_axis(x)
    picked = ops.take(source, _from_the_start(_with_an_axis(indices), source.shape[dim]), dim)
    return picked if x.ndim else views.reshape(picked, [])


@lowers("gather", Role.LOOKUP)
def _gather(out: Result, x: Any, dim: int, indices: Any, *, sparse_grad: bool = False) -> Any:
    if 0 in indices.shape:
        return ops.full(indices.shape, 0, out.dtype)
    source, positions = _with_an_axis(x), _with_an_axis(indices)
    reach = [slice(None if axis == dim % source.ndim else extent) for axis, extent in enumerate(positions.shape)]
    picked = ops.take_along_axis(views.index(source, tuple(reach)), _from_the_start(positions, source.shape[dim]), dim)
    return views.reshape(picked, indices.shape)


@lowers("take", Role.LOOKUP)
def _take(out: Result, x: Any, indices: Any) -> Any:
    return ops.take(x, indices, None)


@lowers("nll_loss_forward nll_loss2d_forward", Role.LOOKUP)
def _class_loss(out: Result, x: Any, target: Any, weight: Any, reduction: int, ignore_index: int) -> Any:
    axis = min(x.ndim - 1, 1)
    target = views.reshape(target, [*x.shape[:axis], 1, *x.shape[axis + 1 :]])
    is_counted = apply("not_equal", target, ignore_index)
    classes = ops.where(is_counted, _from_the_start(target, x.shape[axis]), 0)
    weights = wide(1 if weight is None else ops.take(weight, classes, 0), out.dtype)
    losses = multiply(apply("negative", wide(ops.take_along_axis(x, classes, axis), out.dtype)), weights)
    losses, total_weight = ops.where(is_counted, losses, 0), ops.reduce("sum", ops.where(is_counted, weights, 0))
    if reduction == NO_REDUCTION:
        return [views.squeeze(losses, axis), 0 if x.ndim > 1 else total_weight]
    total = ops.reduce("sum", losses)
    return [divide(total, total_weight) if reduction == MEAN else total, total_weight]


def _selects_by_mask(x: Any, indices: Any) -> str | None:
    return "a selection by mask" if any(index is not None and index.dtype in _MASKS for index in indices) else None


@lowers("index.Tensor _unsafe_index.Tensor", Role.LOOKUP, _selects_by_mask)
def _index(out: Result, x: Any, indices: Any) -> Any:
    return views.index(x, tuple(slice(None) if index is None else index for index in indices))


def _is_scatter(x: Any, indices: Any, values: Any, accumulate: bool = False) -> str | None:
    arrays = [index for index in indices if index is not None]
    is_fill = len(arrays) == 1 and arrays[0].dtype == torch.bool and values.ndim == 0 and not accumulate
    return None if is_fill else "a scatter"


@lowers("index_put", obstacle=_is_scatter)
def _fill_under_mask(out: Result, x: Any, indices: Any, value: Any, accumulate: bool = False) -> Any:
    ((first, mask),) = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    mask = views.reshape(mask, [*mask.shape, *[1] * (x.ndim - first - mask.ndim)])
    return ops.where(mask, cast(value, out.dtype), x)
