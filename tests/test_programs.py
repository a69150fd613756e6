"""Whole NumPy programs compile unedited, and match plain NumPy in their results and their written arguments."""

import runpy
from pathlib import Path

import gpt
import n_body
import numpy as np
import pytest
from numpy_cases import CASES
from support import assert_close, assert_like_plain

import lanefold as lf


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.plain.__name__)
def test_matches_numpy_on_two_calls(case, monkeypatch):
    jitted = lf.jit(case.plain, strict=True)
    assert_like_plain(jitted, *case.draw(size=10, seed=0), scale=10)
    monkeypatch.setattr(n_body, "SOFTENING", 0.3)
    monkeypatch.setattr(gpt, "HEADS", 2)
    assert_like_plain(jitted, *case.draw(size=10, seed=1), scale=10)


def test_a_cache_on_self_gives_the_logits_of_a_whole_pass():
    weights, tokens = gpt.random_weights(np.random.default_rng(0), width=16, depth=1), np.array([4, 8, 15, 16, 23])
    decoder = gpt.Decoder(weights)
    for _ in range(2):
        expected = gpt.forward.__wrapped__(tokens, weights)
        for end in (3, 4, 5):
            assert_close(decoder.feed(tokens[decoder.length : end]), expected[end - 1], scale=10)
        assert decoder.length == 5
        decoder.length, tokens, weights["tokens"] = 0, tokens + 1, -weights["tokens"]


@pytest.mark.parametrize("name", ["cnn", "correlation", "gpt", "k_means", "n_body", "option_pricing"])
def test_the_example_runs(name, capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"), run_name="__main__")
    assert "nan" not in (printed := capsys.readouterr().out) and printed
