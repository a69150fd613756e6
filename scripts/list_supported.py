"""Rewrites the lists of supported names at the end of docs/python.md from the tracer's tables."""

import textwrap
from pathlib import Path

import numpy as np
import torch

from lanefold._array import Tracer
from lanefold._torch import TensorTracer
from lanefold._tracing.library import IMPLEMENTATIONS

PAGE = Path(__file__).parents[1] / "docs" / "python.md"
MARKER = "<!-- scripts/list_supported.py writes what follows. -->\n"


def page():
    """The page, with lists that are current."""
    owners = dict(IMPLEMENTATIONS)
    for title, tracer, real in [("numpy.ndarray", Tracer, np.ndarray), ("torch.Tensor", TensorTracer, torch.Tensor)]:
        owners[title] = [name for name in dir(tracer) if name == name.strip("_") and hasattr(real, name)]
        owners[title] = set(owners[title]) - {"item", "tolist"}
    lists = (f"**{owner}**: " + ", ".join(f"`{name}`" for name in sorted(owners[owner])) for owner in sorted(owners))
    paragraphs = (textwrap.fill(names, 120) + "\n" for names in lists if "._" not in names)
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "\n" + "\n".join(paragraphs)


if __name__ == "__main__":
    PAGE.write_text(page())
