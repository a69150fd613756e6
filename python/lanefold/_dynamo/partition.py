"""Divides a graph into regions for Lanefold and single nodes for PyTorch, in one pass.

One region is open at a time, and takes every node that Lanefold can run. Any other node goes ahead of that region,
unless it needs one of its values, which closes it. So PyTorch's nodes keep their order, as random numbers demand, and
values live about as long as in eager mode. `Region.admits` has the other reasons to close a region.

A view belongs nowhere: it is made again by each region that reads it, and by PyTorch for its own nodes and for the
graph's results. So only whole tensors pass between the two, and what aliases in eager mode aliases here.
"""

import operator
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from lanefold._dynamo.lowerings import Role
from lanefold._dynamo.metadata import bytes_of, symbols_of

MAX_REGION_BYTES = 256 << 20
"""A region's inputs and results are all alive at once, so one that has this much ends before its next product."""


@dataclass(eq=False)
class Region:
    """Nodes that become one program. The dicts are ordered sets."""

    inputs: dict[Node, None] = field(default_factory=dict)
    nodes: dict[Node, None] = field(default_factory=dict)
    outputs: dict[Node, None] = field(default_factory=dict)
    roles: set[Role] = field(default_factory=set)
    symbols: set[Any] = field(default_factory=set)
    """The symbolic sizes for each value of which it is compiled again."""
    bytes: int = 0
    """Of its inputs and its products."""

    def __contains__(self, node: Node) -> bool:
        return node in self.nodes or node in self.inputs

    def admits(self, role: Role, symbols: set[Any]) -> bool:
        """Whether a node with this role and these symbolic sizes may join."""
        # A run that fails on an index is repeated in PyTorch, so it must have written nothing.
        if Role.ATTENTION in self.roles or {Role.LOOKUP, Role.WRITE} <= {role, *self.roles}:
            return False
        # Products take the longest to plan, so none is planned again for a size that it does not depend on.
        if Role.CONTRACTION in self.roles and not symbols <= self.symbols:
            return False
        return role is not Role.CONTRACTION or (self.symbols <= symbols and self.bytes <= MAX_REGION_BYTES)


def partition(graph: torch.fx.Graph, roles: dict[Node, Role], apart: Container[Node]) -> list[Region | Node]:
    """The steps that run `graph`. `roles` has the nodes for regions.

    The nodes in `apart`, each of which has one input that is never written, share a region only with each other.
    """
    partitioner = _Partitioner(roles)
    for node in graph.nodes:
        role = roles.get(node)
        if role is None:
            partitioner.leave(node)
        elif role is not Role.VIEW:
            partitioner.take(node, is_apart=node in apart)
    return [step for step in partitioner.steps if isinstance(step, Node) or step.outputs or Role.WRITE in step.roles]


class _Partitioner:
    def __init__(self, roles: dict[Node, Role]) -> None:
        self.steps: list[Region | Node] = []
        self._roles = roles
        self._open = Region()
        self._apart = Region()
        self._homes: dict[Node, Region] = {}
        self._views_in_torch: set[Node] = set()

    def take(self, node: Node, is_apart: bool) -> None:
        """Adds `node` to a region."""
        role = self._roles[node]
        if node.target is operator.getitem:
            region = self._homes[node.all_input_nodes[0]]
        elif is_apart:
            if node.all_input_nodes[0] in self._open.nodes:
                self._close()
            if node.all_input_nodes[0] not in self._apart.nodes:
                self._apart = Region()
                self.steps.append(self._apart)
            region = self._apart
        else:
            if not self._open.admits(role, symbols := symbols_of(node)):
                self._close()
            region = self._open
            region.symbols |= symbols
        for source in node.all_input_nodes:
            base, views = self._trace_back(source, region)
            self._supply(base, region)
            for view in views:
                for size in view.all_input_nodes[1:]:
                    self._supply(size, region)
                region.nodes[view] = None
        region.nodes[node] = None
        region.roles.add(role)
        region.bytes += bytes_of(node) if role is Role.CONTRACTION else 0
        self._homes[node] = region

    def leave(self, node: Node) -> None:
        """Makes `node` a step of PyTorch's."""
        if node.op == "output" or Role.WRITE in self._open.roles or _may_write(node):
            self._close()
        for source in node.all_input_nodes:
            base, views = self._trace_back(source, self._views_in_torch)
            if self._homes.get(base) is self._open:
                self._close()
            self._export(base)
            self.steps += views
            self._views_in_torch.update(views)
        self.steps.append(node)

    def _trace_back(self, node: Node, made: Container[Node]) -> tuple[Node, list[Node]]:
        """The views that lead to `node` and are not among those `made`, and what the first of them is a view of."""
        views = []
        while self._roles.get(node) is Role.VIEW and node not in made:
            views.append(node)
            node = node.all_input_nodes[0]
        return node, views[::-1]

    def _supply(self, node: Node, region: Region) -> None:
        if node not in region:
            region.inputs[node] = None
            region.bytes += bytes_of(node)
            self._export(node)

    def _export(self, node: Node) -> None:
        if node in self._homes:
            self._homes[node].outputs[node] = None

    def _close(self) -> None:
        self.steps.append(self._open)
        self._open = Region()


def _may_write(node: Node) -> bool:
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(node.target._schema.is_mutable)
    return isinstance(node.target, torch._ops.HigherOrderOperator)
