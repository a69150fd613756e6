"""Torch tensors under `jit`, and pooling against PyTorch."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import CPU_TARGETS, assert_close, counting, integers, normal, source_of

import lanefold as lf


def tensor(*shape, dtype=torch.float32, seed=0):
    return torch.from_numpy(normal(*shape, seed=seed)).to(dtype)


def assert_same(actual, expected):
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, torch.Tensor):
        assert (type(actual), actual.dtype) == (torch.Tensor, expected.dtype)
        as_array = lambda x: x.float().numpy().astype(lf.bfloat16) if x.dtype == torch.bfloat16 else x.numpy(force=True)
        assert_close(as_array(actual), as_array(expected))
    else:
        assert actual == expected


# Each takes a float32 tensor of shape (3, 4, 6), a bfloat16 one of shape (4, 6) and an int32 one of length 6.
FUNCTIONS = [
    lambda x, h, i: (
        x * h + i,
        i / 2,
        i * 2.5,
        h * 0.1,
        h + i,
        i + i.sum(),
        h * x.sum(),
        i // 3,
        i % 3,
        -i,
        i > 0.5,
        2**x,
    ),
    lambda x, h, i: (
        x.exp(),
        torch.tanh(h),
        torch.sqrt(i),
        x.sigmoid(),
        F.gelu(x),
        F.silu(x),
        F.relu(i),
        x.pow(2).rsqrt(),
    ),
    lambda x, h, i: (x.std(), x.var(1), x.std(-1, False, True), torch.var(x, (0, 2), correction=0), x.mean(axis=1)),
    lambda x, h, i: (x.sum(dim=1, keepdim=True), (x > 0).sum(), i.to(torch.uint8).sum(), x.amax((0, 1)), x.argmin(2)),
    lambda x, h, i: (x.max(), x.max(1).values, tuple(torch.min(x, 2, keepdim=True)), torch.max(x, h), x.logsumexp(0)),
    lambda x, h, i: (
        x.transpose(0, 2),
        x.permute(1, 0, 2).contiguous(),
        h.T,
        h.t(),
        x.mT,
        x.view(12, -1),
        x.flatten(1),
    ),
    lambda x, h, i: (
        x[1, :, ::2],
        x[0, 0, 0],
        h[i[:2].long() % 4],
        i.unsqueeze(0).squeeze(),
        i.expand(2, -1) + 1,
        x.flip(1),
    ),
    lambda x, h, i: (
        torch.cat([x, x], 1),
        torch.stack((i, i), -1),
        x.chunk(2, -1),
        x.split([1, 3], 1),
        x.size(-1),
        x.shape[0],
    ),
    lambda x, h, i: (
        torch.where(x > 0, x, 0),
        x.clamp(-1, 1),
        x.masked_fill(h > 0, -1),
        h.float(),
        x.to(h.dtype),
        i.bool(),
    ),
    lambda x, h, i: (x @ x.mT, F.linear(x, h.float(), i[:4].float()), x.softmax(-1), F.log_softmax(x, dim=0)),
    lambda x, h, i: (F.layer_norm(x, (4, 6)), F.rms_norm(x, (6,), x[0, 0]), torch.zeros_like(h), torch.arange(6) * i),
    lambda x, h, i: (x.add_(1), x[0].mul_(h), h.__setitem__(h < 0, 0), i[1:].copy_(x[0, 0, 1:]), x[2].zero_()),
]


@pytest.mark.parametrize("function", FUNCTIONS, ids=source_of)
def test_operators_and_methods_follow_pytorch(function):
    make = lambda: (tensor(3, 4, 6), tensor(4, 6, dtype=torch.bfloat16), torch.from_numpy(integers(6, dtype=np.int32)))
    ours, theirs = make(), make()
    assert_same((lf.jit(function, strict=True)(*ours), ours), (function(*theirs), theirs))


def test_our_functions_keep_numpys_meanings_and_return_tensors():
    x, i = tensor(4, 6).T, torch.arange(4, dtype=torch.int32)
    assert_same(lf.std(x), x.std(correction=0))
    assert_same(lf.divide(i, 2), i.double() / 2)
    assert_same(lf.astype(lf.flip(x, 0), torch.bfloat16), x.flip(0).bfloat16())
    assert_same(
        lf.jit(lambda x: (np.exp(x) / np.sum(x, axis=0), lf.arange(3)), strict=True)(x),
        (x.exp() / x.sum(0), torch.arange(3)),
    )
    assert lf.exp(x).stride() == x.stride() and lf.exp(x[:0]).shape == (0, 4)


def test_a_write_is_in_place_and_bumps_the_version():
    x, out = torch.zeros(5), torch.empty(4)
    version, jitted = x._version, lf.jit(lambda x: x.add_(1), strict=True)
    part = x[1:]
    assert jitted(part) is part and x.tolist() == [0, 1, 1, 1, 1] and x._version > version
    assert lf.exp(part, out=out) is out and out._version > 0
    assert_same(out, part.exp())


def test_a_module_is_followed_and_stays_current():
    model = torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.GELU(), torch.nn.ReLU(), torch.nn.LayerNorm(5))
    (jitted, traces), x = counting(lambda x: model(x)), tensor(4, 6)
    with torch.no_grad():
        for _ in range(2):
            assert_same(jitted(x), model(x))
            model[0].weight = torch.nn.Parameter(model[0].weight * 2)
    assert len(traces) == 1


def test_gradients_are_never_dropped():
    jitted, x = lf.jit(lambda x: (x * 2).sum()), torch.ones(3)
    jitted(x)
    with torch.no_grad():
        assert jitted(x.requires_grad_()) == 6
    with pytest.warns(lf.FallbackWarning, match="gradients"):
        jitted(x).backward()
    assert x.grad.tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: x.cumsum(0), torch.ones(3)),
        (lambda x: x + torch.rand(3) * 0, torch.ones(3)),
        (lambda x: x // x, torch.ones(3, dtype=torch.int64)),
        (lambda x: x + 1, torch.ones(3, dtype=torch.complex64)),
        (lambda x: x + 1, (torch.ones(3) * 1j).conj().imag),
        (lambda x: (x * 2).to_dense(), torch.ones(3).to_sparse()),
    ],
)
def test_what_is_not_supported_falls_back(function, x):
    with pytest.warns(lf.FallbackWarning):
        assert_same(lf.jit(function)(x), function(x))


def random_pooling(seed):
    """A function's name, its input and its arguments, which PyTorch may refuse."""
    draw = random.Random(seed)
    dims, kind = draw.choice([1, 2, 2, 2, 3]), draw.choice(["max", "max", "avg", "avg", "adaptive_max", "adaptive_avg"])
    each = lambda *values: draw.choice([draw.choice(values), tuple(draw.choices(values, k=dims))])
    shape = [*draw.choice([[], [2]]), draw.choice([1, 3, 17]), *draw.choices([1, 5, 7, 14, 23][: 7 - dims], k=dims)]
    x = -tensor(*shape, dtype=draw.choice([torch.float32, torch.float64]), seed=seed).abs()
    if draw.random() < 0.3:
        x.view(-1)[:: draw.choice([11, 97])] = torch.nan
    if dims == 2 and x.ndim == 4 and draw.random() < 0.5:
        x = x.contiguous(memory_format=torch.channels_last)
    options = {"return_indices": draw.random() < 0.5} if "max" in kind else {}
    if "adaptive" in kind:
        return f"{kind}_pool{dims}d", x, options | {"output_size": each(1, 2, 3, 7)}
    options |= {"kernel_size": each(1, 2, 3, 3, 5, 13), "stride": draw.choice([None, each(1, 1, 2, 3)])}
    options |= {"padding": each(0, 0, 1, 1, 2), "ceil_mode": draw.random() < 0.5}
    if kind == "max":
        options["dilation"] = each(1, 1, 2)
    else:
        options |= {"count_include_pad": draw.random() < 0.5} | (
            {"divisor_override": draw.choice([None, 3])} if dims > 1 else {}
        )
    return f"{kind}_pool{dims}d", x, options


@pytest.mark.parametrize("seed", range(200))
def test_pooling_matches_pytorch(seed):
    name, x, options = random_pooling(seed)
    jitted = lf.jit(getattr(lf, name), target=CPU_TARGETS[seed % len(CPU_TARGETS)])
    try:
        expected = getattr(F, name)(x, **options)
    except RuntimeError:
        with pytest.raises(ValueError, match=f"^{name}: "):
            jitted(x, **options)
    else:
        assert_same(jitted(x, **options), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int8, torch.int64])
def test_pooling_keeps_the_type_and_channels_last(dtype):
    x = (tensor(2, 20, 9, 9) * 20).to(dtype, memory_format=torch.channels_last)
    pooled = lf.max_pool2d(x, 3, 2, 1)
    assert_same(pooled, F.max_pool2d(x.double(), 3, 2, 1).to(dtype))
    assert pooled.is_contiguous(memory_format=torch.channels_last)
