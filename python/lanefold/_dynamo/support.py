"""Decides for each node of a graph whether Lanefold or PyTorch runs it."""

import operator
from typing import Any

import torch
from torch.fx import Node, map_arg

from lanefold._dynamo.lowerings import TABLE, Lowering, Role
from lanefold._dynamo.metadata import fills_its_storage, tensors_of, value_of

_DTYPES = {
    getattr(torch, name)
    for name in "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64".split()
}


def lowering_of(node: Node) -> Lowering | None:
    """The row of the table for the operation of `node`."""
    return TABLE.get(str(node.target)) if isinstance(node.target, torch._ops.OpOverload) else None


def tensor_obstacle(tensor: Any) -> str | None:
    """Why no kernel can read or write a tensor like this one."""
    if tensor.dtype not in _DTYPES:
        return f"the type {tensor.dtype}"
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
        return "a tensor that is no plain buffer"
    return None if tensor.is_cpu or (tensor.is_cuda and not torch.version.hip) else f"the device {tensor.device}"


def obstacle(node: Node) -> str | None:
    """Why PyTorch must run `node`, which calls an operation."""
    lowering, results = lowering_of(node), tensors_of(node)
    if lowering is None or not results:
        return "no lowering"
    tensors = [*results, *(tensor for source in node.all_input_nodes for tensor in tensors_of(source))]
    if reason := next(filter(None, map(tensor_obstacle, tensors)), None):
        return reason
    if len({tensor.device for tensor in tensors}) > 1:
        return "tensors on several devices"
    if node.kwargs.get("pin_memory"):
        return "pinned memory"
    is_new = lowering.role not in (Role.VIEW, Role.WRITE)
    if is_new and any(map(_sees_storage, node.users)) and not all(map(fills_its_storage, results)):
        return "a result with gaps"
    args, kwargs = map_arg((node.args, node.kwargs), value_of)
    return lowering.obstacle(*args, **kwargs) if lowering.obstacle else None


def _sees_storage(user: Node) -> bool:
    return user.op == "output" or "as_strided" in str(user.target)


def is_work(node: Node) -> bool:
    """Whether `node` computes a tensor, and does not just describe or pick one."""
    is_free = node.target is operator.getitem or getattr(node.target, "is_view", False)
    lowering = lowering_of(node)
    is_free = is_free or (lowering is not None and lowering.role is Role.VIEW)
    return node.op == "call_function" and not is_free and bool(tensors_of(node))


def roles_of(graph: torch.fx.Graph) -> dict[Node, Role]:
    """The nodes that Lanefold can run. One that picks a result of another has the role of that."""
    roles: dict[Node, Role] = {}
    for node in graph.nodes:
        if node.target is operator.getitem:
            if node.args[0] in roles:
                roles[node] = roles[node.args[0]]
        elif (lowering := lowering_of(node)) and obstacle(node) is None:
            roles[node] = lowering.role
    return roles
