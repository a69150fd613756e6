"""The manual's Python and shell examples run. Its Rust examples are doctests of the `lanefold` crate."""

import pkgutil
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import normal

import lanefold as lf

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

POOL = """
func.func @pool(%x: tensor<1x16x16x32xbf16>, %out: tensor<1x8x8x32xbf16>) -> tensor<1x8x8x32xbf16> {
  %window = tensor.empty() : tensor<2x2xbf16>
  %pooled = linalg.pooling_nhwc_max {dilations = dense<1> : vector<2xi64>, strides = dense<2> : vector<2xi64>}
    ins(%x, %window : tensor<1x16x16x32xbf16>, tensor<2x2xbf16>)
    outs(%out : tensor<1x8x8x32xbf16>) -> tensor<1x8x8x32xbf16>
  return %pooled : tensor<1x8x8x32xbf16>
}
"""


def examples(page, languages):
    return re.findall(rf"^```(?:{languages})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(languages):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if examples(page, languages)], ids=lambda it: it.name
    )


def test_the_lists_of_names_are_current():
    script = runpy.run_path(str(ROOT / "scripts" / "list_supported.py"))
    assert script["PAGE"].read_text() == script["page"](), "run scripts/list_supported.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_and_the_scripts_that_are_named_exist(page):
    text = page.read_text()
    links = [page.parent / link for link in re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", text)]
    paths = [ROOT / path for path in re.findall(r"(?<![\w/])(?:bench|crates|examples|scripts)/[\w/.-]*\w", text)]
    assert [path for path in links + paths if not path.exists()] == []


@pages_with("python")
def test_python_examples(page):
    # What the fragments take for granted.
    x, w = normal(8, 64, dtype=np.float32), normal(64, dtype=np.float32)
    names = {
        "np": np,
        "lf": lf,
        "torch": torch,
        "pkgutil": pkgutil,
        "model": torch.nn.LayerNorm(64),
        "x_numpy": x,
        "w_numpy": w,
    }
    names |= {"x": torch.from_numpy(x), "w": torch.from_numpy(w)}
    for example in examples(page, "python"):
        if "cuda" not in lf.targets():
            example = example.replace(".cuda()", "").replace('target="cuda"', 'target="cuda:emulated"')
        if "torch.compile(" in example and "lanefold" not in torch.compiler.list_backends():
            # Only an installed package has the entry point.
            example = example.replace('"lanefold"', 'pkgutil.resolve_name("lanefold._dynamo:backend")')
        exec(example, names)


def commands(example):
    """Each command of a shell example, with the output that is shown for it."""
    if not example.startswith("$ "):
        return [(line, "") for line in example.splitlines()]
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", example, re.MULTILINE)


def run_command(words, folder):
    """What `lanefold` prints. Suites are cut short, and the emulator stands in for an absent GPU."""
    if "--suite" in words and "--max-cases" not in words:
        words = [*words, "--max-cases", "1"]
    if "cuda" in words and "cuda" not in lf.targets():
        words = [{"cuda": "cuda:emulated", "bench": "check"}.get(word, word) for word in words]
    finished = subprocess.run([sys.executable, "-m", *words], cwd=folder, capture_output=True, text=True)
    assert finished.returncode == 0, f"{shlex.join(words)}\n{finished.stdout}{finished.stderr}"
    return finished.stdout


@pages_with("sh|console")
def test_examples_of_the_command(page, tmp_path):
    files = {"f.mlir": POOL, "pool.mlir": POOL, "shapes.csv": "sharding,n,c,h,w\nheight,1,32,8,8\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    np.save(tmp_path / "x.npy", x := normal(4, 9, dtype=np.float32))
    np.save(tmp_path / "out.npy", x.sum(1))

    for command, shown in (pair for example in examples(page, "sh|console") for pair in commands(example)):
        match shlex.split(command, comments=True):
            case ["cat", name]:
                (tmp_path / name).write_text(shown)
            case ["lanefold", *words, ">", name]:
                (tmp_path / name).write_text(run_command(["lanefold", *words], tmp_path))
            case ["lanefold", "run", *_] as words if shown:
                assert run_command(words, tmp_path) == shown
            case ["lanefold", *_] as words:
                run_command(words, tmp_path)
