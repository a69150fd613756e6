"""Runs a region as a jitted function, which is traced through the table for each signature that it meets."""

import functools
import logging
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx import Node, map_arg

from lanefold._dynamo.lowerings import Result, Role
from lanefold._dynamo.lowerings.table import settle
from lanefold._dynamo.metadata import Placement, tensors_of, type_name, value_of
from lanefold._dynamo.partition import Region
from lanefold._dynamo.support import lowering_of
from lanefold._jit import Jitted
from lanefold._native import Memory, Options, Specialisation, TorchThreads, ops
from lanefold._plan import Plan
from lanefold._tracing.outside import Outside
from lanefold._tracing.specialise import Specialiser
from lanefold._tracing.trace import Trace, refuse

log = logging.getLogger("lanefold")

_OPTIONS = Options(None, None, TorchThreads(next(Path(torch.__file__).parent.glob("lib/*torch_cpu.[ds][lyo]*"))))


class _Slot:
    """The place of a value in a run of a region: its inputs come first, and then the result of each call."""

    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number

    def __repr__(self) -> str:
        return f"%{self.number}"


class _Call(NamedTuple):
    """A node, with slots in place of other nodes."""

    target: Any
    args: Any
    kwargs: Any
    dtypes: list[str]
    """Those of its results."""

    @classmethod
    def of(cls, node: Node, slots: dict[Node, _Slot]) -> "_Call":
        args, kwargs = map_arg((node.args, node.kwargs), slots.get)
        return cls(node.target, args, kwargs, list(map(type_name, tensors_of(node))))


class Body:
    """A region apart from its graph. The same layer of a model gives a body of the same `repr` wherever it stands."""

    def __init__(self, region: Region) -> None:
        slots = {node: _Slot(number) for number, node in enumerate((*region.inputs, *region.nodes))}
        self._calls = [_Call.of(node, slots) for node in region.nodes]
        self._lowerings = list(map(lowering_of, region.nodes))
        self._outputs = [(slots[node], Placement.of(value_of(node))) for node in region.outputs]
        self._device = tensors_of(next(iter(region.nodes)))[0].device
        sizes = {number for node in region.nodes for number in _shaping_inputs(node)}
        self._are_operands = [node not in sizes for node in region.inputs]

    def __repr__(self) -> str:
        return repr((self._calls, self._outputs, self._device, self._are_operands))

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        """Runs it in PyTorch."""
        values = list(args)
        for call in self._calls:
            values.append(call.target(*_filled(call.args, values), **_filled(call.kwargs, values)))
        outputs = [(values[slot.number], placement) for slot, placement in self._outputs]
        return tuple(x.new_empty_strided(x.shape, placement.strides(x.shape)).copy_(x) for x, placement in outputs)

    def trace(self, trace: Trace, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Adds it to the graph of `trace`."""
        values = [_input(trace, *argument) for argument in zip(range(len(args)), args, self._are_operands, strict=True)]
        if not any(isinstance(argument, torch.Tensor) for argument in args):
            # Results are made in the library and on the device of the inputs.
            example = torch.empty(1, device=self._device)
            _input(trace, trace.script.constant(example), example, False)
        is_cpu = self._device.type == "cpu"
        for call, lowering in zip(self._calls, self._lowerings, strict=True):
            arguments = _filled(call.args, values)
            if lowering is None:
                values.append(operator.getitem(*arguments))
                continue
            result = lowering.function(Result(call.dtypes[0], is_cpu), *arguments, **_filled(call.kwargs, values))
            if lowering.role not in (Role.VIEW, Role.WRITE):
                is_list = type(result) is list
                result = list(map(settle, result, call.dtypes)) if is_list else settle(result, call.dtypes[0])
            values.append(result)
        outputs = [(values[slot.number], placement) for slot, placement in self._outputs]
        return tuple(ops.strided(x, placement.strides(x.shape)) for x, placement in outputs)


def _shaping_inputs(node: Node) -> list[Node]:
    """The inputs of `node` whose values, if they are numbers, a trace depends on."""
    lowering = lowering_of(node)
    operands = 2 if lowering and lowering.role is Role.POINTWISE else 0
    others = [argument for at, argument in enumerate(node.args) if at >= operands or not isinstance(argument, Node)]
    found: list[Node] = []
    map_arg((others, node.kwargs), found.append)
    return found


def _filled(argument: Any, values: list[Any]) -> Any:
    if type(argument) is _Slot:
        return values[argument.number]
    if isinstance(argument, list | tuple):
        return [_filled(item, values) for item in argument]
    if isinstance(argument, dict):
        return {name: _filled(item, values) for name, item in argument.items()}
    return argument


def _input(trace: Trace, slot: int, value: Any, is_operand: bool) -> Any:
    """What stands for the tensor or number that each call finds in `slot`."""
    script = trace.script
    if isinstance(value, torch.Tensor):
        if type(value) not in (torch.Tensor, torch.nn.Parameter) or (memory := Memory.of(value)) is None:
            script.require_type(slot, type(value))
            script.require_is(script.call(_has_memory, slot), _has_memory(value))
            refuse(f"torch.compile: this {type(value).__name__} has no plain memory", "Pass an ordinary tensor")
        return trace.graph.input(slot, memory)
    if is_operand and type(value) is float:
        return trace.graph.scalar(slot, value)
    if is_operand and type(value) is int:
        script.require_type(slot, int)
        return trace.graph.scalar(script.call(np.int64, slot), np.int64(value))
    script.require_equal(slot, value)
    return value


def _has_memory(tensor: Any) -> bool:
    return Memory.of(tensor) is not None


class _BodySpecialiser(Specialiser):
    """Traces with no stand-ins, since a body reads nothing but its arguments."""

    function: Body

    def _run(self, outside: Outside, args: tuple[Any, ...], kwargs: dict[str, Any], through_copy: bool) -> Any:
        return self.function.trace(outside.trace, args)


class JittedBody(Jitted[tuple[Any, ...]]):
    """A body that is compiled for each signature, and that runs in PyTorch for one that cannot be."""

    _heeds_errstate = False

    def __init__(self, body: Body, name: str, strict: bool) -> None:
        super().__init__(body, strict=strict)
        self.__name__ = name

    @functools.cached_property
    def _specialiser(self) -> Specialiser:
        return _BodySpecialiser(self.__wrapped__, _OPTIONS, owns_out=True, heeds_errstate=False)

    def _remember(self, specialisation: Specialisation) -> Specialisation:
        if specialisation.compiled is not None and log.isEnabledFor(logging.DEBUG):
            log.debug("%s:\n%s", self.__name__, Plan(specialisation.compiled))
        return super()._remember(specialisation)

    def _warn(self, reason: str, place: tuple[str, int], fallback: Specialisation | None) -> None:
        log.info("%s runs in PyTorch for these arguments: %s", self.__name__, reason)
        if fallback is not None:
            self._remember(fallback)


def with_eager_errors(jitted: JittedBody) -> Callable[..., Any]:
    """`jitted`, but after an index out of range it runs in PyTorch, whose own exception users catch."""

    def checked(*args: Any) -> Any:
        try:
            return jitted(*args)
        except IndexError as error:
            try:
                jitted.__wrapped__(*args)
            except Exception as eager:
                raise eager from error
            raise

    checked.__name__ = jitted.__name__
    return checked
