"""What `explain` shows, `check` finds, and `schedule=` and `target=` force."""

import json
import re

import numpy as np
import pytest
from support import CPU_TARGETS, assert_like_plain, integers, normal

import lanefold as lf

X, W = normal(64, 256, dtype=np.float32), normal(256, dtype=np.float32)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x, w, b):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * w + b


def residual_rms_norm(x, residual, w):
    h = x + residual
    return h, h / np.sqrt(np.mean(h * h, -1, keepdims=True) + 1e-6) * w


def cross_entropy(logits, labels):
    shifted = logits - logits.max(-1, keepdims=True)
    return np.log(np.exp(shifted).sum(-1)) - np.take_along_axis(shifted, labels[:, None], -1)[:, 0]


def batch_norm_statistics(x):
    return x.mean((0, 2, 3)), x.var((0, 2, 3))


def rotary_embedding(x, cos, sin):
    first, second = np.split(x, 2, -1)
    return x * cos + np.concatenate([-second, first], -1) * sin


def rotary_embedding_by_assignment(x, cos, sin):
    rotated, even, odd = np.empty_like(x), x[:, ::2], x[:, 1::2]
    rotated[:, ::2] = even * cos - odd * sin
    rotated[:, 1::2] = even * sin + odd * cos
    return rotated


def quantise(x):
    scale = np.abs(x).max(-1, keepdims=True) / 127
    return np.clip(np.round(x / scale), -127, 127).astype(np.int8), scale


def scale_relu_pool(x, scale, shift):
    return lf.max_pool2d(lf.relu(x * scale + shift), 3, 2, 1)


def linear_gelu(x, w, b):
    return lf.gelu(x @ w.T + b)


IMAGES = normal(4, 8, 14, 14, dtype=np.float32)
ONE_KERNEL = {
    softmax: [X],
    layer_norm: [X, W, W],
    residual_rms_norm: [X, -X / 3, W],
    cross_entropy: [X, integers(64, low=0, high=256)],
    batch_norm_statistics: [IMAGES],
    rotary_embedding: [X, np.cos(W), np.sin(W)],
    rotary_embedding_by_assignment: [X, np.cos(W[::2]), np.sin(W[::2])],
    quantise: [X],
    scale_relu_pool: [IMAGES, W[:8, None, None], W[8:16, None, None]],
    linear_gelu: [X, X[:48], W[:48]],
}


@pytest.mark.parametrize("target", CPU_TARGETS)
@pytest.mark.parametrize("function", ONE_KERNEL)
def test_is_one_kernel(function, target):
    jitted, arguments = lf.jit(function, target=target), ONE_KERNEL[function]
    assert len(jitted.explain(*arguments).kernels) == 1
    assert_like_plain(jitted, *arguments)
    jitted.check(*arguments)


def test_taking_rows_moves_whole_vectors():
    x, rows = np.zeros((50, 1024), np.int8), np.arange(20)
    width = lambda plan: re.search(r"vector_width = (\d+)", str(plan))[1]
    assert width(lf.jit(lambda x, rows: x[rows]).explain(x, rows)) == width(lf.jit(lambda x: -x).explain(x))


def test_a_plan_has_text_json_and_code():
    plan = lf.jit(softmax).explain(X)
    assert json.loads(plan.to_json())["kernels"] == plan.kernels
    assert f"moving {2 * X.nbytes} bytes" in str(plan) and "vector_width" in str(plan)
    assert "ret" in plan.code()


@pytest.mark.parametrize("schedule", [{"unroll": 1}, [{"vector_width": np.int64(4)}], {"tile": (8, 0)}, {"split": 4}])
def test_a_forced_choice_shows_in_the_plan(schedule):
    function = lambda x: (x * x).sum(1)
    ((key, value),) = (schedule[0] if isinstance(schedule, list) else schedule).items()
    jitted = lf.jit(function, schedule=schedule, strict=True)
    assert f"{key} = {'[8, 256]' if key == 'tile' else value}" in str(jitted.explain(X))
    assert_like_plain(jitted, X)


@pytest.mark.parametrize(
    "schedule", [{"vector_width": 3}, {"threads_per_block": 64}, {"unrol": 2}, [{}, {}], {"unroll": "a"}]
)
def test_an_illegal_schedule_is_an_error_and_no_fallback(schedule):
    with pytest.raises(lf.ScheduleError):
        lf.jit(softmax, schedule=schedule)(X)


def test_an_unknown_target_lists_the_known_ones():
    with pytest.raises(ValueError, match="cpu:portable"):
        lf.jit(softmax, target="abacus")
    assert "cpu" in lf.targets()


def test_results_do_not_depend_on_the_number_of_threads():
    x, jitted, results = normal(700, 900, dtype=np.float32), lf.jit(lambda x: (x.sum(), x.var(0), softmax(x))), []
    for threads in (1, 7, 2):
        lf.set_num_threads(threads)
        results.append([result.tobytes() for result in jitted(x)])
    assert results[0] == results[1] == results[2]
    with pytest.raises(ValueError, match="set_num_threads"):
        lf.set_num_threads(0)
