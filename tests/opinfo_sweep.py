"""Compares the `torch.compile` back end, in strict mode, with eager mode on PyTorch's OpInfo samples.

It is a program of its own because importing OpInfo changes PyTorch's global settings. With no arguments it tries every
entry, which takes some minutes.
"""

import argparse
import collections
import functools
import itertools
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from lanefold import UnsupportedError
from lanefold._dynamo import backend

# Their elements are not defined.
UNINITIALISED = ("empty", "new_empty")
# Eager mode rounds the slope of 1/6 to float32 even in float64, in which gradients are compared.
INEXACT_GRADIENTS = ("nn.functional.hardsigmoid",)
TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


class Skipped(Exception):
    """The samples say nothing of Lanefold's kernels."""


def assert_like_eager(actual, expected, *, values=True, strides=True):
    if not isinstance(expected, torch.Tensor):
        assert actual == expected
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"{actual!r} is not like {expected!r}"
    if strides and expected.numel():
        steps = [
            [step for step, extent in zip(x.stride(), x.shape, strict=True) if extent > 1] for x in (actual, expected)
        ]
        assert steps[0] == steps[1], f"strides {actual.stride()} are not {expected.stride()}"
    if values:
        tolerance = TOLERANCES.get(expected.dtype, 0)
        # A sum may cancel, so its error is relative to the larger values beside it.
        finite = expected.detach().double().nan_to_num(0, 0, 0).abs()
        scale = max(1, finite.median().item()) if finite.numel() else 1
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def samples_of(op, dtype, gradients, limit):
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=gradients))
    samples = samples[:: -(-len(samples) // limit) or 1]
    # Every other one has gaps between its elements.
    return [
        sample.noncontiguous() if at % 2 and "as_strided" not in op.name else sample
        for at, sample in enumerate(samples)
    ]


def compare(op, dtype, gradients, limit, dynamic, compiler):
    """Compiles all the samples as one graph, since a graph costs more than an operation."""
    samples = samples_of(op, dtype, gradients, limit)
    leaves, structure = tree_flatten([(sample.input, sample.args, sample.kwargs) for sample in samples])
    calls, function = tree_unflatten(leaves, structure), op.op

    def run(calls):
        return [function(first, *args, **kwargs) for first, args, kwargs in calls]

    graphs = []

    def counting(module, examples):
        graphs.append(module)
        return compiler(module, examples)

    torch._dynamo.reset()
    try:
        expected = run(calls)
        actual = torch.compile(run, backend=counting, fullgraph=True, dynamic=dynamic)(calls)
    except torch._dynamo.exc.BackendCompilerFailed as error:
        if isinstance(error.inner_exception, UnsupportedError):
            raise error.inner_exception from None
        raise
    except Exception as error:
        if graphs:
            raise
        raise Skipped(f"PyTorch cannot trace it ({type(error).__name__})") from None
    if not graphs:
        raise Skipped("it has no graph")
    for sample, ours, theirs in zip(samples, actual, expected, strict=True):
        try:
            for pair in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
                assert_like_eager(*pair, values=not op.name.startswith(UNINITIALISED))
        except AssertionError as error:
            raise AssertionError(f"{sample.summary()}: {error}") from None
    if gradients:
        compare_gradients(leaves, tree_leaves(actual), tree_leaves(expected))


def compare_gradients(leaves, actual, expected):
    inputs = [leaf for leaf in leaves if getattr(leaf, "requires_grad", False)]
    places = [at for at, result in enumerate(expected) if getattr(result, "requires_grad", False)]
    if not inputs or not places:
        raise Skipped("it has no gradient")
    weights = [torch.randn_like(expected[at]) for at in places]
    ours, theirs = (
        torch.autograd.grad([results[at] for at in places], inputs, weights, materialize_grads=True)
        for results in (actual, expected)
    )
    for pair in zip(ours, theirs, strict=True):
        assert_like_eager(*pair, strides=False)


def outcome_of(op, kind, limit, dynamic):
    """ "matches", "falls back", "skipped" or "FAILS", and the reason."""
    gradients = kind == "gradients"
    dtype = torch.float64 if gradients else getattr(torch, kind)
    if dtype not in op.supported_dtypes("cpu") or (gradients and not op.supports_autograd):
        return "skipped", "PyTorch does not support it"
    if gradients and op.name in INEXACT_GRADIENTS:
        return "skipped", "eager mode is less exact"
    try:
        compare(op, dtype, gradients, limit, dynamic, functools.partial(backend, options={"strict": True}))
    except Skipped as reason:
        return "skipped", reason
    except Exception as error:
        if isinstance(error, UnsupportedError) and "strict mode forbids" in str(error):
            return "falls back", str(error).partition("PyTorch for ")[2]
        reason = f"{type(error).__name__}: {' '.join(str(error).split())[:600]}"
        try:
            compare(op, dtype, gradients, limit, dynamic, torch._dynamo.lookup_backend("aot_eager"))
        except Exception:
            return "skipped", f"aot_eager fails too ({reason})"
        return "FAILS", reason
    return "matches", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the entries to try")
    kinds = ["float32", "gradients", "bfloat16", "int64", "uint8", "bool"]
    parser.add_argument("--kinds", nargs="+", default=kinds, help="types, and 'gradients'")
    parser.add_argument("--samples", type=int, default=sys.maxsize, help="the most samples of an entry")
    parser.add_argument("--dynamic", action="store_true", help="compile with symbolic sizes")
    parser.add_argument("--require-all", action="store_true", help="fail on a fallback too")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    ops = {op.full_name: op for op in op_db}
    counts = collections.Counter()
    for name, kind in itertools.product(arguments.names or ops, arguments.kinds):
        outcome, reason = outcome_of(ops[name], kind, arguments.samples, arguments.dynamic)
        counts[kind, outcome] += 1
        print(f"{outcome:10} {name} {kind} {reason}", flush=True)
    for (kind, outcome), count in sorted(counts.items()):
        print(f"{kind}: {count} {outcome}")
    bad = {"FAILS", "falls back"} if arguments.require_all else {"FAILS"}
    return any(outcome in bad for _, outcome in counts)


if __name__ == "__main__":
    sys.exit(main())
