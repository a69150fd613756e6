"""The arrays of other libraries, such as CuPy's and JAX's. Each call borrows them through DLPack.

They are traced as NumPy's arrays are. On a GPU, a library that names its current stream has the call run there and
allocates the results. For any other, the call runs on the legacy default stream, which the library is asked to order
after its own work.
"""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanefold._native import DLPackArray, Memory
from lanefold._tracing.trace import current, refuse

_VERSION = (1, 3)
_CUDA = 2
_LEGACY_STREAM = 1


def is_producer(kind: type) -> bool:
    """Whether objects of this type offer DLPack's protocol. A subclass of NumPy's array has meanings of its own."""
    return hasattr(kind, "__dlpack__") and hasattr(kind, "__dlpack_device__") and not issubclass(kind, np.ndarray)


@dataclass(frozen=True)
class Producer:
    """What a trace knows of the library of one array."""

    slot: int
    """Where each call finds that array."""
    kind: type
    is_on_gpu: bool
    namespace: Any
    """The module whose `from_dlpack` makes results, if there is one."""
    names_stream: bool
    is_mutable: bool

    @classmethod
    def of(cls, slot: int, array: Any) -> Producer:
        kind, is_on_gpu = type(array), array.__dlpack_device__()[0] == _CUDA
        package = sys.modules.get(kind.__module__.partition(".")[0])
        namespace = array.__array_namespace__() if hasattr(kind, "__array_namespace__") else package
        namespace = namespace if hasattr(namespace, "from_dlpack") else None
        names_stream = is_on_gpu and hasattr(namespace, "empty") and _named_stream(array) is not None
        is_mutable = hasattr(kind, "__iadd__") or not hasattr(kind, "__add__")
        return cls(slot, kind, is_on_gpu, namespace, names_stream, is_mutable)

    @property
    def takes_results(self) -> bool:
        """Whether results are exported through DLPack, and not made as NumPy's."""
        return self.is_on_gpu or self.namespace is not None

    def borrow(self, leader: Producer, array: Any, leading: Any) -> DLPackArray:
        """`array` for a call that follows the stream of `leading`, which is the `leader`'s array."""
        named = _named_stream(leading) if leader.names_stream else None
        stream = (named or _LEGACY_STREAM) if self.is_on_gpu else None
        allocate = functools.partial(leader.allocate, stream) if leader.names_stream else None
        is_guest = not leader.names_stream or self.kind is not leader.kind
        return DLPackArray._borrow(_capsule(array, stream), stream, allocate, is_guest, self.is_mutable)

    def allocate(self, stream: int | None, size: int) -> object:
        """A capsule of `size` new bytes."""
        return _capsule(self.namespace.empty((size,), dtype=self.namespace.uint8), stream)

    def adopt(self, result: object) -> object:
        """`result` as one of the library's arrays, if it is a new one."""
        return self.namespace.from_dlpack(result) if self.namespace and type(result) is DLPackArray else result


def _named_stream(array: Any) -> Any:
    return getattr(array, "__cuda_array_interface__", {}).get("stream")


def _capsule(array: Any, stream: int | None) -> object:
    ordering = {} if stream is None else {"stream": stream}
    try:
        return array.__dlpack__(**ordering, max_version=_VERSION, copy=False)
    except TypeError:
        # The standard's way to meet a producer that is older than these keywords.
        return array.__dlpack__(**ordering)


def _objection(array: Any) -> Exception | None:
    """Why `array` cannot be borrowed, if it cannot."""
    try:
        producer = Producer.of(0, array)
        producer.borrow(producer, array, array)
    except Exception as error:
        return error
    return None


def producer_input(slot: int, array: Any) -> Any:
    """What stands for the array that each call finds in `slot`. The first on a GPU leads, or else the first of all."""
    trace = current()
    script = trace.script
    if (objection := _objection(array)) is not None:
        script.require_type(script.call(_objection, slot), type(objection))
        refuse(
            f"jit: a {type(array).__name__} cannot be shared: {objection}", "Use a real type, on the host or on CUDA"
        )
    producer, leader = Producer.of(slot, array), trace.producer
    if leader is None or (producer.is_on_gpu and not leader.is_on_gpu):
        trace.producer = leader = producer
    borrowed = script.call(functools.partial(producer.borrow, leader), slot, leader.slot)
    trace.lenders[borrowed] = slot
    memory = Memory.of(producer.borrow(producer, array, array))
    assert memory is not None
    traced = trace.graph.input(borrowed, memory)
    (trace.mutable_inputs if producer.is_mutable else trace.immutable_inputs).append(traced)
    return traced
