"""Gives convolutions the operands on which PyTorch's kernels are fastest.

Images become channels-last, and stay so until something other than a region could see their strides. Where the
processor has no 16-bit convolution, the operands are widened. The copies that this adds fuse with their neighbours.
"""

from typing import Any

import torch
from torch.fx import Node

from lanefold._dynamo.freezing import is_weight
from lanefold._dynamo.lowerings import Role
from lanefold._dynamo.metadata import Placement, estimate, tensors_of, value_of, working_type
from lanefold._dynamo.support import tensor_obstacle

aten, mkldnn = torch.ops.aten, torch.ops.mkldnn


def lay_out_convolutions(graph: torch.fx.Graph, roles: dict[Node, Role], packs: bool) -> None:
    """Rewrites `graph`, and enters the new nodes in `roles`. If `packs`, weights are put in oneDNN's own format."""
    layouts = _Layouts(graph, roles, packs)
    for node in list(graph.nodes):
        if node not in roles and _is_image_convolution(node):
            layouts.convolve(node)
        elif roles.get(node) not in (None, Role.VIEW, Role.WRITE):
            layouts.propagate(node)
    layouts.restore()


def _is_image_convolution(node: Node) -> bool:
    if node.target not in (aten.convolution.default, aten.convolution_backward.default):
        return False
    operands = [value_of(operand) for operand in node.args[:3] if operand is not None]
    is_plain = all(x.is_cpu and x.is_floating_point() and not tensor_obstacle(x) for x in operands)
    return is_plain and all(x.ndim == 4 and estimate(x.numel()) > 0 for x in operands[:2])


def _can_pack(convolution: Node) -> bool:
    weight, is_transposed = convolution.args[1], convolution.args[6]
    return is_weight(weight) and not is_transposed and value_of(weight).dtype != torch.float64


def _channels_last(tensor: Any, dtype: Any) -> Any:
    """A fake tensor like `tensor`, in this type, and with the channels innermost if it is an image."""
    layout = torch.channels_last if tensor.ndim == 4 else torch.contiguous_format
    return torch.empty_like(tensor, dtype=dtype, memory_format=layout)


def _is_alike(tensor: Any, other: Any) -> bool:
    orders = [[axis for axis in Placement.of(x).order if estimate(x.shape[axis]) > 1] for x in (tensor, other)]
    return bool(tensor.dtype == other.dtype and orders[0] == orders[1])


class _Layouts:
    def __init__(self, graph: torch.fx.Graph, roles: dict[Node, Role], packs: bool) -> None:
        self._graph, self._roles, self._packs = graph, roles, packs and torch._C._has_mkldnn
        self._eager: dict[Node, Any] = {}
        """The nodes whose results are now channels-last, with what they were."""
        self._near: set[Node] = set()
        """Those, and the nodes with several results that read one."""
        self._operands: dict[Node, Node] = {}
        self._convolutions: set[Node] = set()

    def convolve(self, node: Node) -> None:
        """Lays out the operands and results of a convolution, or of its gradients."""
        dtype = working_type(value_of(node.all_input_nodes[0]).dtype)
        is_forward = node.target is aten.convolution.default
        with self._graph.inserting_before(node):
            if self._packs and is_forward and _can_pack(node):
                self._pack(node, dtype)
            else:
                node.args = (*(operand and self._operand(operand, dtype) for operand in node.args[:3]), *node.args[3:])
        self._convolutions.add(node)
        for result in [node] if is_forward else list(filter(tensors_of, node.users)):
            eager = value_of(result)
            if dtype != eager.dtype:
                result.meta["val"] = _channels_last(eager, dtype)
                result = self._copy_for(list(result.users), result, eager)
            self._relay(result)

    def _pack(self, node: Node, dtype: Any) -> None:
        x, weight, bias, stride, padding, dilation, _, _, groups = node.args
        x, bias = self._operand(x, dtype), bias and self._operand(bias, dtype)
        weight = weight if value_of(weight).dtype == dtype else self._operand(weight, dtype)
        geometry = (*(list(pair) * (3 - len(pair)) for pair in (padding, stride, dilation)), groups)
        arguments = (weight, *geometry, list(map(estimate, value_of(x).shape)))
        packed = self._graph.call_function(mkldnn._reorder_convolution_weight.default, arguments)
        node.target, node.args = mkldnn._convolution_pointwise.default, (x, packed, bias, *geometry, "none", [], None)

    def propagate(self, node: Node) -> None:
        """Keeps the result of `node`, which is Lanefold's, channels-last if it comes from a convolution."""
        if node.target is aten.convolution.default or not self._near.isdisjoint(node.all_input_nodes):
            if not isinstance(value_of(node), torch.Tensor):
                self._near.add(node)
            else:
                self._relay(node)

    def restore(self) -> None:
        """Gives eager mode's strides to the users that can tell."""
        for node, eager in self._eager.items():
            users = [user for user in node.users if self._roles.get(user) in (None, Role.VIEW)]
            if users := [user for user in users if user not in self._convolutions]:
                self._copy_for(users, node, eager)

    def _relay(self, node: Node) -> None:
        if (eager := value_of(node)).ndim == 4:
            node.meta["val"], self._eager[node] = _channels_last(eager, eager.dtype), eager
            self._near.add(node)

    def _operand(self, node: Node, dtype: Any) -> Node:
        if node not in self._operands:
            wanted = _channels_last(value_of(node), dtype)
            self._operands[node] = node if _is_alike(value_of(node), wanted) else self._copy(node, wanted)
        return self._operands[node]

    def _copy(self, node: Node, value: Any) -> Node:
        # A region gives each result the strides of its fake tensor. The format keeps unlike copies from being merged.
        layout = torch.channels_last if value.ndim == 4 and estimate(value.stride(1)) == 1 else torch.contiguous_format
        copy = self._graph.call_function(
            aten._to_copy.default, (node,), {"dtype": value.dtype, "memory_format": layout}
        )
        copy.meta["val"], self._roles[copy] = value, Role.COMPUTE
        return copy

    def _copy_for(self, users: list[Node], node: Node, value: Any) -> Node:
        with self._graph.inserting_after(node):
            copy = self._copy(node, value)
        for user in users:
            user.replace_input_with(node, copy)
        return copy
