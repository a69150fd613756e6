"""Compiles one graph of ATen operations, forward or backward, into a Python function."""

import collections
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule, Node
from torch.fx.graph import _BoxedCodeGen

from lanefold._dynamo.convolutions import lay_out_convolutions
from lanefold._dynamo.freezing import mark_parameters, once_for_each_tensor, weight_conversions
from lanefold._dynamo.lowerings import Role
from lanefold._dynamo.partition import Region, partition
from lanefold._dynamo.region import Body, JittedBody, log, with_eager_errors
from lanefold._dynamo.support import is_work, obstacle, roles_of
from lanefold._native import UnsupportedError


@dataclass(frozen=True)
class Settings:
    """The `options` of `torch.compile`."""

    strict: bool = False
    """Whether it is an error that PyTorch must run an operation."""
    freeze: bool = False
    """Whether inference may assume that the values of parameters never change."""


def split_training_graph(joint: GraphModule, *args: Any, **kwargs: Any) -> Any:
    """The forward and the backward graph. Layouts are chosen first, so that saved images are channels-last too."""
    lay_out_convolutions(joint.graph, roles_of(joint.graph), packs=False)
    return min_cut_rematerialization_partition(joint, *args, **kwargs)


def compile_graph(
    module: GraphModule, examples: Any, *, settings: Settings, parameters: set[int], is_inference: bool
) -> Callable[..., Any]:
    """A function that takes the inputs as one list, which it empties. See `mark_parameters` for `parameters`."""
    graph = module.graph
    for write in graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        write.replace_all_uses_with(write.args[0])
    roles = roles_of(graph)
    _report([node for node in graph.nodes if node not in roles and is_work(node)], settings.strict)

    freezes = settings.freeze and is_inference
    if is_inference:
        mark_parameters(graph, parameters)
        lay_out_convolutions(graph, roles, packs=freezes)
    conversions = weight_conversions(graph)
    frozen = set(conversions if freezes else ())
    steps = partition(graph, roles, apart=frozen | _only_for_torch(conversions, roles))
    forward = GraphModule(module, _assemble(steps, frozen, settings.strict)).forward

    def run(inputs: list[Any]) -> Any:
        return forward(inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _only_for_torch(conversions: list[Node], roles: dict[Node, Role]) -> set[Node]:
    """Those that nothing can fuse with. In the open region, they would only make it close early."""
    found: set[Node] = set()
    for node in reversed(conversions):
        if all(user in found or user not in roles for user in node.users):
            found.add(node)
    return found


def _report(fallbacks: list[Node], strict: bool) -> None:
    counts = collections.Counter(f"{node.target} ({obstacle(node)})" for node in fallbacks)
    if strict and counts:
        raise UnsupportedError(f"torch.compile: strict mode forbids the fallback to PyTorch for {', '.join(counts)}")
    for operation, count in counts.items():
        log.info("falls back to PyTorch: %s x%d", operation, count)


def _assemble(steps: list[Region | Node], frozen: set[Node], strict: bool) -> torch.fx.Graph:
    """The graph that runs `steps`. Regions with equal bodies share a function, and so their programs."""
    graph = torch.fx.Graph()
    graph.set_codegen(_BoxedCodeGen())
    values: dict[Node, Node] = {}
    functions: dict[str, Callable[..., Any]] = {}
    for step in steps:
        if isinstance(step, Node):
            values[step] = graph.node_copy(step, values.__getitem__)
            if step in frozen:
                values[step].target = once_for_each_tensor(step.target)
            continue
        body = Body(step)
        if (key := repr(body)) not in functions:
            jitted = JittedBody(body, f"region_{len(functions)}", strict)
            functions[key] = with_eager_errors(jitted) if Role.LOOKUP in step.roles else jitted
        function = functions[key] if frozen.isdisjoint(step.outputs) else once_for_each_tensor(functions[key])
        results = graph.call_function(function, tuple(values[node] for node in step.inputs))
        for at, node in enumerate(step.outputs):
            values[node] = graph.call_function(operator.getitem, (results, at))
    return graph
