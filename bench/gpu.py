"""Checks Lanefold on a GPU, and times it beside PyTorch eager and `torch.compile`. It needs only PyTorch.

A time is the median call of a batch that is launched without waiting, result allocation included, so a small case
shows the cost of a call. A result that is far from the float64 reference is shown as `wrong`, and wins nothing. A
case's share is its bytes each second over those of a large copy, measured in the same run.
"""

import argparse
import functools
import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from cases import CASES, Case, matmul, norm, pointwise, pool, reduce
from ops import RELATIVE_ERROR, TYPE_NAMES, lanefold_ops, torch_ops

import lanefold as lf
from lanefold import _native

COPY_BYTES = 1 << 29
PEERS = ("eager", "compile")


def family(name: str, *cases: Case) -> list[Case]:
    return [replace(case, family=name) for case in cases]


GPU_CASES = [
    *family(
        "large",
        *(pointwise("axpby", dtype, (16384, 4096)) for dtype in ("f32", "f16")),
        pointwise("bias_gelu", "f32", (16384, 3072)),
        pointwise("swiglu", "bf16", (8192, 11008)),
        pointwise("add_transposed", "f32", (8192, 8192)),
        pointwise("dequantize", "i8", (32768, 86, 32)),
        *(reduce("sum", dtype, (32768, 4096), -1) for dtype in ("f32", "f16")),
        reduce("sum", "f32", (1 << 27,), 0),
        reduce("sum", "bf16", (65536, 2048), 0),
        reduce("var", "f32", (256, 64, 56, 56), (0, 2, 3)),
        *(norm("softmax", dtype, (16384, 4096)) for dtype in ("f32", "f16")),
        norm("softmax", "bf16", (1024, 65536)),
        norm("layer_norm", "f32", (65536, 768)),
        norm("add_rms_norm", "bf16", (16384, 4096)),
    ),
    *family(
        "awkward",
        *(pool("max_pool2d", "f32", (64, 64, 112, 112), 3, 2, 1, layout) for layout in ("nchw", "nhwc")),
        pool("max_pool2d", "bf16", (64, 6144, 16, 16), 9, 1, 4, "nhwc"),
        pool("avg_pool2d", "f32", (128, 256, 35, 35), 3, 1, 1, "nchw"),
        norm("masked_softmax", "f32", (1536, 197, 197)),
        norm("logsumexp", "f32", (1024, 50257)),
        reduce("argmax", "f32", (1024, 50257), -1),
        norm("softmax_axis0", "f32", (1000, 65536)),
        norm("softmax_axis1", "f32", (128, 21, 128, 128)),
    ),
    *family("under 30 MB", reduce("sum", "f32", (2048, 1024), -1), norm("softmax", "f32", (2048, 1024))),
    *family("under 30 MB", pointwise("bias_gelu", "f32", (1024, 3072)), norm("layer_norm", "f32", (2048, 768))),
    *(case for case in CASES if case.family == "small"),
    *(matmul("matmul", dtype, 4096, 4096, 4096) for dtype in ("bf16", "f16", "f32")),
    matmul("int_matmul", "i8", 4096, 4096, 4096),
    matmul("linear_gelu", "bf16", 8192, 768, 3072),
]


def make_inputs(case: Case, device: torch.device) -> list[torch.Tensor]:
    torch.manual_seed(0)
    tensors = []
    for at, (dtype, shape) in enumerate(case.inputs):
        order = case.orders[at] if at < len(case.orders) else range(len(shape))
        tensor = torch.empty_permuted(shape, list(order), dtype=getattr(torch, TYPE_NAMES[dtype]), device=device)
        tensors.append(tensor.normal_() if dtype in RELATIVE_ERROR else tensor.random_(-128, 128))
    return tensors


def prepare(library: str, case: Case) -> Callable[..., torch.Tensor]:
    ops = lanefold_ops() if library == "lanefold" else torch_ops()
    fn = lambda *args: case.fn(ops, *args)
    if library == "compile":
        torch._dynamo.reset()
        return torch.compile(fn, dynamic=False, fullgraph=True)
    return lf.jit(fn, strict=True) if library == "lanefold" else fn


def median_seconds(call: Callable[[], object], wait: Callable[[], None], duration: float) -> float:
    def timed(repeats: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        wait()
        return (time.perf_counter() - start) / repeats

    repeats = max(1, int(duration / 10 / timed(3)))
    return statistics.median(timed(repeats) for _ in range(9))


def measure(case: Case, libraries: list[str], device: torch.device, duration: float) -> dict:
    inputs, wait, exact = make_inputs(case, device), torch.get_device_module(device).synchronize, torch_ops()
    exact.int_matmul, exact.astype = torch.matmul, lambda x, dtype: x
    expected = case.fn(exact, *(tensor.double() for tensor in inputs)).double()
    row: dict = {"case": case.name, "family": case.family}
    for library in libraries:
        start, in_driver = time.perf_counter(), _native.driver_compile_seconds()
        try:
            call = functools.partial(prepare(library, case), *inputs)
            result = call()
        except Exception as error:
            row[library] = {"note": "-", "error": repr(error)[:300]}
            continue
        in_driver = _native.driver_compile_seconds() - in_driver
        row[library] = {"first_call": time.perf_counter() - start - in_driver, "driver_compile": in_driver}
        row["bytes"] = sum(tensor.nbytes for tensor in (*inputs, result))
        # A float64 reference may break a tie the other way.
        allowed = 1e-2 if "argmax" in case.name else RELATIVE_ERROR.get(case.inputs[0][0], 1e-6)
        is_right = result.shape == expected.shape and (result - expected).norm() <= allowed * expected.norm()
        row[library] |= {"seconds": median_seconds(call, wait, duration)} if is_right else {"note": "wrong"}
    return row


def speedup(row: dict) -> float:
    """The best peer's time over Lanefold's: zero if Lanefold failed, and NaN if every peer did."""
    peers = [row[peer]["seconds"] for peer in PEERS if "seconds" in row.get(peer, {})]
    return min(peers, default=math.nan) / row["lanefold"].get("seconds", math.inf)


def share(row: dict, copy_rate: float) -> float:
    return row.get("bytes", 0) / row["lanefold"].get("seconds", math.inf) / copy_rate


def print_row(row: dict, copy_rate: float) -> None:
    entries, own = [row.get(library, {"note": "skipped"}) for library in (*PEERS, "lanefold")], row["lanefold"]
    cells = [f"{entry['seconds'] * 1e6:.1f}" if "seconds" in entry else entry["note"] for entry in entries]
    cells += [f"{speedup(row):.2f}", f"{share(row, copy_rate):.0%}"]
    cells += [f"{own.get(part, math.nan) * 1e3:.1f}" for part in ("first_call", "driver_compile")]
    print("| " + " | ".join([row["case"], *cells]) + " |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="families, or parts of case names")
    parser.add_argument("--no-suites", action="store_true", help="leave out `lanefold check --suite all`")
    parser.add_argument("--seconds", type=float, default=0.1, help="how long each case is timed for")
    parser.add_argument("--budget", type=float, default=480, help="the seconds after which torch.compile is skipped")
    parser.add_argument("--device", type=torch.device, default="cuda", help="`cpu` tries the script with no GPU")
    parser.add_argument("--json", type=Path, help="write every figure and error")
    args = parser.parse_args()
    target, deadline = args.device.type, time.monotonic() + args.budget
    if target not in lf.targets():
        return _native.run_command(["lanefold", "targets", "--target", target]) or 2
    status = 0 if args.no_suites else _native.run_command(["lanefold", "check", "--suite", "all", "--target", target])

    torch.set_grad_enabled(False)
    source, destination = torch.zeros(2, COPY_BYTES // 2, dtype=torch.uint8, device=args.device)
    wait = torch.get_device_module(args.device).synchronize
    copy_rate = COPY_BYTES / median_seconds(lambda: destination.copy_(source), wait, args.seconds)
    name = torch.cuda.get_device_name(args.device) if target == "cuda" else target
    print(f"\n{name}, PyTorch {torch.__version__}: a copy moves {copy_rate / 1e9:.0f} GB/s\n")
    columns = ["case (µs)", *PEERS, "lanefold", "best peer / lanefold", "share", "our compile (ms)", "driver's (ms)"]
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    rows = []
    for case in (case for case in GPU_CASES if any(word == case.family or word in case.name for word in args.only)):
        libraries = ["lanefold", *(PEERS if time.monotonic() < deadline else PEERS[:1])]
        rows.append(measure(case, libraries, args.device, args.seconds))
        print_row(rows[-1], copy_rate)
    print()
    for name in dict.fromkeys(row["family"] for row in rows):
        ratios = [ratio for row in rows if row["family"] == name and not math.isnan(ratio := speedup(row))]
        mean = statistics.geometric_mean(ratios) if ratios and all(ratios) else 0.0
        least = min(share(row, copy_rate) for row in rows if row["family"] == name)
        print(f"{name}: geometric mean {mean:.2f}x, worst {min(ratios, default=0.0):.2f}x, least share {least:.0%}")
    if args.json:
        args.json.write_text(json.dumps({"copy_bytes_per_second": copy_rate, "cases": rows}, indent=1))
    return status or int(any("seconds" not in row["lanefold"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
