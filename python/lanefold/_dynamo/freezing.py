"""Finds the work that only converts a parameter, and under `freeze` does it once."""

from collections.abc import Callable, Container
from typing import Any

import torch
from torch._functorch._aot_autograd.descriptors import PlainAOTInput
from torch.fx import Node
from torch.utils.weak import WeakIdKeyDictionary

_CONVERSIONS = ("aten._to_copy.default", "mkldnn._reorder_convolution_weight.default")
_IS_PARAMETER = "lanefold_is_parameter"


def mark_parameters(graph: torch.fx.Graph, places: Container[int]) -> None:
    """Notes which inputs of `graph` are parameters, given their `places` among those of Dynamo's graph."""
    for node in graph.find_nodes(op="placeholder"):
        origin = node.meta.get("desc")
        node.meta[_IS_PARAMETER] = isinstance(origin, PlainAOTInput) and origin.idx in places


def _is_conversion(node: Node) -> bool:
    return str(node.target) in _CONVERSIONS and len(node.all_input_nodes) == 1


def is_weight(node: Node) -> bool:
    """Whether `node` is a parameter that the graph does not write to, or a conversion of one."""
    while _is_conversion(node):
        node = node.all_input_nodes[0]
    if not node.meta.get(_IS_PARAMETER):
        return False
    return not any(user.target is torch.ops.aten.copy_.default and user.args[0] is node for user in node.users)


def weight_conversions(graph: torch.fx.Graph) -> list[Node]:
    """The conversions of parameters that are not among the graph's results."""
    found = [node for node in graph.nodes if _is_conversion(node) and is_weight(node)]
    return [node for node in found if not any(map(_may_escape, node.users))]


def _may_escape(user: Node) -> bool:
    return user.op == "output" or (getattr(user.target, "is_view", False) and any(map(_may_escape, user.users)))


def once_for_each_tensor(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which runs once for each first argument. One graph serves all the models of a class."""
    results = WeakIdKeyDictionary()

    def frozen(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if (result := results.get(tensor)) is None:
            result = results[tensor] = function(tensor, *args, **kwargs)
        return result

    return frozen
