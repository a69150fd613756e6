"""The `torch.compile` back end, which PyTorch finds through an entry point.

| Module | Job |
|---|---|
| `decompositions` | Has AOTAutograd spell some operations in simpler ones |
| `lowerings` | The table from ATen's operations to the graph's |
| `metadata`, `support` | Read the fake tensors, and say which nodes Lanefold can run |
| `convolutions`, `freezing` | Choose the layouts around convolutions, and what to compute only once |
| `partition` | Gathers Lanefold's nodes into regions |
| `region` | Makes a region a jitted function |
| `compiler` | Runs those stages, and assembles the steps |
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch.nn import Parameter

from lanefold._dynamo.compiler import Settings, compile_graph, split_training_graph
from lanefold._dynamo.decompositions import DECOMPOSITIONS


def backend(
    module: Any,
    examples: Any,
    *,
    mode: str | None = None,
    options: Mapping[str, bool] | None = None,
    name: str | None = None,
) -> Any:
    """Compiles a graph from Dynamo. `mode` and `name` are accepted, and change nothing."""
    known = [field.name for field in dataclasses.fields(Settings)]
    if unknown := sorted({*(options or ())} - {*known}):
        raise ValueError(f"torch.compile: Lanefold has the options {known}, and not {unknown}")
    parameters = {at for at, example in enumerate(examples) if isinstance(example, Parameter)}
    compiler = functools.partial(compile_graph, settings=Settings(**(options or {})), parameters=parameters)
    return aot_autograd(
        fw_compiler=functools.partial(compiler, is_inference=False),
        inference_compiler=functools.partial(compiler, is_inference=True),
        decompositions=DECOMPOSITIONS,
        partition_fn=split_training_graph,
        keep_inference_input_mutations=True,
    )(module, examples)
