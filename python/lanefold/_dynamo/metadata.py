"""What the fake tensors on a graph's nodes say. Nothing here adds a guard on a symbolic size."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

_UNKNOWN_EXTENT = 64
"""What stands in for a size that depends on data."""


def estimate(size: Any) -> int:
    """A size as it was when the graph was traced."""
    if type(size) is int:
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    expression = size.node.expr
    return int(expression.xreplace(dict.fromkeys(expression.free_symbols, _UNKNOWN_EXTENT)))


def value_of(node: Node) -> Any:
    """The fake tensor or number that stands for the result of `node`, or a sequence of them."""
    return node.meta.get("val")


def tensors_of(node: Node) -> list[Any]:
    """The fake tensors among the results of `node`."""
    value = value_of(node)
    values = value if isinstance(value, list | tuple) else [value]
    return [value for value in values if isinstance(value, torch.Tensor)]


def bytes_of(node: Node) -> int:
    """An estimate of the memory that the results of `node` take."""
    return sum(math.prod(map(estimate, tensor.shape)) * tensor.element_size() for tensor in tensors_of(node))


def symbols_of(node: Node) -> set[Any]:
    """The symbolic sizes on which the shapes and the integers of `node` and of its operands depend."""
    nodes = [node, *node.all_input_nodes]
    sizes = [*map(value_of, nodes), *(size for each in nodes for tensor in tensors_of(each) for size in tensor.shape)]
    return {symbol for size in sizes if isinstance(size, torch.SymInt) for symbol in size.node.expr.free_symbols}


def type_name(tensor: Any) -> str:
    """Lanefold's name for the type of a tensor's elements."""
    return str(tensor.dtype).removeprefix("torch.")


@functools.cache
def working_type(dtype: Any) -> Any:
    """`dtype`, or `float32` for a 16-bit float that PyTorch's kernels would have to emulate on this processor."""
    is_native = {torch.bfloat16: "_is_mkldnn_bf16_supported", torch.float16: "_is_mkldnn_fp16_supported"}.get(dtype)
    if is_native is None or (torch._C._has_mkldnn and getattr(torch.ops.mkldnn, is_native)()):
        return dtype
    return torch.float32


class Placement(NamedTuple):
    """How a tensor without gaps lies in memory, whatever its symbolic sizes turn out to be."""

    order: tuple[int, ...]
    """Its axes, innermost first."""
    unit_strides: tuple[tuple[int, int], ...]
    """The axes of extent one whose strides do not follow from that order, with those strides."""

    @classmethod
    def of(cls, tensor: Any) -> "Placement":
        """That of a fake tensor, once any gaps are closed."""
        shape, strides = list(map(estimate, tensor.shape)), list(map(estimate, tensor.stride()))
        order = tuple(sorted(range(len(shape)), key=lambda axis: (strides[axis], shape[axis] > 1, -axis)))
        dense = cls(order, ()).strides(shape)
        odd = [axis for axis in order if strides[axis] != dense[axis] and (shape[axis] == 1 or 0 in shape)]
        return cls(order, tuple((axis, strides[axis]) for axis in odd if type(tensor.shape[axis]) is int))

    def strides(self, shape: Sequence[int]) -> list[int]:
        """The strides, in elements, for this shape."""
        strides, stride = [0] * len(shape), 1
        for axis in self.order:
            strides[axis] = stride
            stride *= max(shape[axis], 1)
        for axis, stride in self.unit_strides:
            strides[axis] = stride
        return strides


def fills_its_storage(tensor: Any) -> bool:
    """Whether the elements of a fake tensor start at the start of its memory, and leave no gaps."""
    shape, strides = list(map(estimate, tensor.shape)), list(map(estimate, tensor.stride()))
    return estimate(tensor.storage_offset()) == 0 and Placement.of(tensor).strides(shape) == strides
