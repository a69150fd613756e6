"""Draws the README's chart from the file that `peers.py --json` writes: each case's ratio to its best peer."""

import argparse
import json
import statistics
from pathlib import Path

import matplotlib.pyplot as plt
from peers import speedup

TITLES = {"reduce": "Reductions", "pointwise": "Elementwise", "norm": "Norms", "pool": "Pooling", "matmul": "Matmul"}
TITLES |= {"small": "Small calls"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, default=Path("docs/speed.svg"))
    args = parser.parse_args()
    rows = [row for run in args.runs for row in json.loads(run.read_text())]

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "lanefold", "font.size": 11})
    figure, axes = plt.subplots(figsize=(8, 3.2), layout="constrained")
    for place, family in enumerate(TITLES):
        ratios = [speedup(row["libraries"], "lanefold") for row in rows if row["family"] == family]
        mean = statistics.geometric_mean(ratios)
        axes.barh(place, mean - 1, left=1, height=0.66, color="#9ecae1")
        axes.plot(ratios, [place] * len(ratios), "o", color="#08306b", markersize=4, alpha=0.7)
        axes.annotate(f"{mean:.1f}x", (1.01, place), xycoords=("axes fraction", "data"), va="center", weight="bold")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1x", "2x", "5x", "10x", "20x", "50x"])
    axes.set_yticks(range(len(TITLES)), TITLES.values())
    axes.invert_yaxis()
    axes.set_xlabel("Speed over the best of six peers: a dot is a case, and a bar their geometric mean")
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(args.output, metadata={"Date": None, "Creator": None} if args.output.suffix == ".svg" else None)


if __name__ == "__main__":
    main()
