"""Times Lanefold beside its peers on the CPU, with each library in a process of its own.

A time is the median call, result allocation included, and the best of --rounds. A result that is far from the float64
reference is shown as `wrong`, and wins nothing. A case's limit is the longer of a plain read or copy of its bytes and
its multiply-adds at the processor's peak, both measured straight after the case.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# These make OpenBLAS pick a slower kernel than the processor has.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

import numpy as np  # noqa: E402
from cases import CASES, FURTHER_CASES, Case  # noqa: E402
from drawn_cases import draw  # noqa: E402
from libraries import DTYPES, LIBRARIES, PEERS, reference  # noqa: E402
from ops import RELATIVE_ERROR  # noqa: E402

SECOND_ROUNDS = 5
"""Of many random cases, noise alone puts some behind. So each of those is timed again, with every library."""


def make_inputs(case: Case) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    arrays = []
    for at, (dtype, shape) in enumerate(case.inputs):
        values = rng.standard_normal(shape, np.float32) if dtype in RELATIVE_ERROR else rng.integers(-128, 128, shape)
        order = case.orders[at] if at < len(case.orders) else range(len(shape))
        arrays.append(values.astype(DTYPES[dtype]).transpose(order).copy().transpose(np.argsort(order)))
    return arrays


def median_seconds(call, duration: float) -> float:
    def timed(repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return (time.perf_counter() - start) / repeats

    once = timed(1)
    if once > duration:
        return once
    repeats = max(1, int(1e-3 / timed(2)))
    samples, deadline = [], time.perf_counter() + duration
    while len(samples) < 5 or time.perf_counter() < deadline:
        samples.append(timed(repeats))
    return statistics.median(samples)


def measure(library: str, case: Case, expected: np.ndarray, duration: float) -> dict:
    inputs = make_inputs(case)
    start = time.perf_counter()
    call, to_numpy = LIBRARIES[library](case, inputs)
    result = call()
    row = {"first_call": time.perf_counter() - start}
    actual = to_numpy(result)
    error = np.sqrt(np.square(actual.astype(np.float64) - expected).sum()) if actual.shape == expected.shape else np.inf
    if not error <= RELATIVE_ERROR.get(case.inputs[0][0], 1e-6) * np.sqrt(np.square(expected, dtype=np.float64).sum()):
        return {"note": "wrong"}
    written = actual.nbytes
    del result, actual
    row["seconds"] = median_seconds(call, duration)
    if library == "lanefold":
        from lanefold import _native

        row["limit"] = _native.limit_seconds(sum(a.nbytes for a in inputs), written, case.flops, inputs[0].dtype)
    return row


def work(library: str, cases: list[Case], indices: list[int], folder: Path, duration: float) -> None:
    with open(folder / f"{library}.jsonl", "a") as log:
        for index in indices:
            try:
                row = measure(library, cases[index], np.load(folder / f"{index}.npy"), duration)
            except Exception as error:
                row = {"note": "-", "error": repr(error)[:300]}
            print(json.dumps({"case": index, **row}), file=log, flush=True)


def time_cases(args: argparse.Namespace, indices: list[int], rounds: int, folder: str) -> dict[int, dict[str, dict]]:
    """For each of these cases, each library's best row."""
    results = {index: {library: {"note": "-"} for library in args.libraries} for index in indices}
    for library in args.libraries * rounds:
        print(f"timing {library} on {len(indices)} cases", file=sys.stderr)
        log = Path(folder, f"{library}.jsonl")
        log.write_text("")
        command = [sys.executable, *sys.argv, "--worker", library, folder, *map(str, indices)]
        subprocess.run(command, capture_output=True)
        for row in map(json.loads, log.read_text().splitlines()):
            rows = results[row.pop("case")]
            if row.get("seconds", math.inf) <= rows[library].get("seconds", math.inf):
                rows[library] = row
    return results


def run_all(args: argparse.Namespace, cases: list[Case]) -> list[dict[str, dict]]:
    with tempfile.TemporaryDirectory() as folder:
        for index, case in enumerate(cases):
            np.save(Path(folder, f"{index}.npy"), reference(case, make_inputs(case)))
        results = time_cases(args, list(range(len(cases))), args.rounds, folder)
        if args.draw and (behind := [index for index, rows in results.items() if speedup(rows, args.subject) < 1]):
            results |= time_cases(args, behind, SECOND_ROUNDS, folder)
    return list(results.values())


def speedup(rows: dict[str, dict], subject: str) -> float:
    """The best peer's time over the subject's: zero if the subject failed, and NaN if every peer did."""
    times = [row["seconds"] for library, row in rows.items() if library in PEERS and "seconds" in row]
    return min(times, default=math.nan) / rows.get(subject, {}).get("seconds", math.inf)


def share_of_limit(rows: dict[str, dict]) -> float:
    row = rows.get("lanefold", {})
    return row.get("limit", math.nan) / row.get("seconds", math.nan)


def report(args: argparse.Namespace, cases: list[Case], results: list[dict[str, dict]]) -> None:
    columns = ["case (µs)", *args.libraries, "limit", "share of limit", f"best peer / {args.subject}"]
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    table = list(zip(cases, results, strict=True))
    if args.draw:
        rank = share_of_limit if args.rank == "limit" else lambda rows: speedup(rows, args.subject)
        table.sort(key=lambda entry: np.nan_to_num(rank(entry[1]), nan=math.inf))
    families: dict[str, list[float]] = {}
    for case, rows in table:
        ratio, limit = speedup(rows, args.subject), rows.get("lanefold", {}).get("limit", math.nan)
        cells = [f"{row['seconds'] * 1e6:.1f}" if "seconds" in row else row["note"] for row in rows.values()]
        figures = [f"{limit * 1e6:.1f}", f"{share_of_limit(rows):.0%}", f"{ratio:.2f}"]
        print("| " + " | ".join([case.name, *cells, *figures]) + " |")
        families.setdefault(case.family, []).extend([] if math.isnan(ratio) else [ratio])
    print()
    for family, ratios in families.items():
        mean = statistics.geometric_mean(ratios) if ratios and all(ratios) else 0.0
        print(f"{family}: geometric mean {mean:.2f}x, worst {min(ratios, default=0.0):.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--further", action="store_true", help="a second list, with other shapes, types and axes")
    parser.add_argument("--draw", type=int, metavar="N", help="N random cases, shown worst first")
    parser.add_argument("--seed", type=int, default=0, help="for --draw")
    parser.add_argument("--rank", choices=["peer", "limit"], default="peer", help="what --draw's worst is measured by")
    parser.add_argument("--only", nargs="+", default=[""], help="families, or parts of case names")
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, help="all; with --draw, NumPy and PyTorch")
    parser.add_argument("--subject", default="lanefold", choices=["lanefold", "lanefold-torch"])
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.25, help="how long each case is timed for")
    parser.add_argument("--json", type=Path, help="write every figure, first calls and errors too")
    parser.add_argument("--worker", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.libraries = args.libraries or [*(["numpy", "torch"] if args.draw else PEERS), args.subject]
    cases = draw(args.draw, args.seed) if args.draw else FURTHER_CASES if args.further else CASES
    families = {case.family for case in CASES}
    cases = [c for c in cases if any(word == c.family if word in families else word in c.name for word in args.only)]
    if args.worker:
        library, folder, *indices = args.worker
        return work(library, cases, list(map(int, indices)), Path(folder), args.seconds)
    results = run_all(args, cases)
    report(args, cases, results)
    if args.json:
        rows = [{"case": c.name, "family": c.family, "libraries": r} for c, r in zip(cases, results, strict=True)]
        args.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
