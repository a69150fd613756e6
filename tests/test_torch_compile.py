"""The `torch.compile` back end against eager mode."""

import copy
import logging
import operator
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import lanefold as lf

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

from lanefold._dynamo import backend  # noqa: E402
from lanefold._dynamo.lowerings import TABLE, attention  # noqa: E402

ROOT = Path(__file__).parent.parent
CONVOLUTION = "aten.convolution.default"
ATTENTION = "aten._scaled_dot_product_flash_attention_for_cpu.default"


class Log:
    """What the back end has logged."""

    def __init__(self, caplog):
        self._caplog = caplog

    @property
    def fallbacks(self):
        lines = [line for line in self._caplog.messages if "PyTorch" in line.partition("\n")[0]]
        return {line.removeprefix("falls back to PyTorch: ").split()[0] for line in lines}

    @property
    def plans(self):
        return [line for line in self._caplog.messages if line.partition("\n")[0].endswith(":")]


@pytest.fixture(autouse=True)
def log(caplog):
    torch._dynamo.reset()
    torch.manual_seed(0)
    caplog.set_level(logging.DEBUG, "lanefold")
    return Log(caplog)


def compiled(function, *, dynamic=None, **options):
    return torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic, options={"strict": True} | options)


def assert_same(actual, expected, tolerance=1e-4, *, strides=True):
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True, check_stride=strides)


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def source_of(value):
    return f"line{value.__code__.co_firstlineno}" if hasattr(value, "__code__") else ""


def test_every_row_of_the_table_names_an_overload():
    for name in TABLE:
        assert str(operator.attrgetter(name)(torch.ops)) == name


SIGNED = torch.tensor([-7, -2, -1, 0, 1, 2, 7])
SPECIAL = torch.tensor([float("nan"), -float("inf"), -2.5, -0.0, 0.0, 1.5, float("inf")])
IMAGES = randn(2, 5, 9, 8).contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (lambda x, y: (x + y, x.T * 2, (x * 2).T, x.T.contiguous(), x[1:, ::2].exp()), (randn(4, 8), randn(8))),
        (lambda x: (x.relu(), F.max_pool2d(x, 3, 2, 1, return_indices=True), x.mean((2, 3), True)), (IMAGES,)),
        (lambda x: (x[:1].clone(), x[:, :1] + 1, x[:0] * 2, x.sum(1, keepdim=True)), (randn(3, 9)[:, :5],)),
        (lambda x: (x / 2, x // 2, x % 3, x.fmod(3), x.div(2, rounding_mode="trunc"), x.pow(x), x.sin()), (SIGNED,)),
        (lambda x: (x + 300, x - 1, x < 256, -x, x.sum(), x.any(), x * torch.tensor(3)), (SIGNED.to(torch.uint8),)),
        (lambda x: (x.sign(), x.pow(-0.5), x.max(0), x.argmin(), x.bool(), x.nan_to_num(), x.relu()), (SPECIAL,)),
        (lambda x: (x.std(), x.var(0, correction=0), x.sum(()), x.logsumexp(0), x.norm(dim=1)), (randn(6, 7),)),
        (lambda b, x: torch.addmm(b, x, x.T, beta=0, alpha=2), (torch.full((3,), torch.nan), randn(3, 4))),
        (lambda x: (x * 1.001, x == 0.1, (x * 3).floor(), x.half(), x.sum()), (torch.full((3000,), 0.1).bfloat16(),)),
        (
            lambda: (torch.arange(2, 9, 3), torch.arange(0, 1, 0.1), torch.ones(2, 3).tril(), torch.tensor([1, 2]) * 2),
            (),
        ),
        (lambda x: x + 1, (randn(1025)[1:],)),
    ],
    ids=source_of,
)
def test_values_types_and_strides_are_eager_modes(function, args):
    assert_same(compiled(function)(*args), function(*args), 1e-6)


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda i: F.embedding(i, torch.ones(3, 2)), 2, -1),
        (lambda i: torch.ones(3).index_select(0, i), 0, -1),
        (lambda i: torch.ones(3).gather(0, i), 1, 3),
        (lambda i: torch.ones(3)[i], -3, -4),
        (lambda i: F.cross_entropy(torch.ones(2, 3), i), -100, 3),
        (lambda i: 7 // i, -2, 0),
        (lambda i: torch.ones(2, dtype=torch.int32) % i, 3, 0),
    ],
    ids=source_of,
)
def test_bad_values_raise_what_eager_mode_raises(function, good, bad):
    ours = compiled(function)
    with pytest.raises((IndexError, RuntimeError)) as eager:
        function(torch.tensor([1, bad]))
    with pytest.raises(eager.type) as raised:
        ours(torch.tensor([1, bad]))
    assert str(raised.value) == str(eager.value)
    assert_same(ours(torch.tensor([1, good])), function(torch.tensor([1, good])))


def test_a_product_of_two_types_raises_what_eager_mode_raises():
    with pytest.raises(RuntimeError, match="same dtype"):
        compiled(torch.mm, strict=False)(randn(3, 4), randn(4, 5).double())


def test_a_bad_index_leaves_the_inputs_alone():
    total = torch.zeros(2)
    with pytest.raises(IndexError):
        compiled(lambda total, i: total.add_(torch.ones(3)[i]))(total, torch.tensor([0, 5]))
    assert total.tolist() == [0, 0]


def swap(x, y):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)


def assign_parts(x, y):
    x[1:, 2] = y[:-1, 0]
    x[x > 1] = 0
    y.T[3].mul_(2)
    return x + y


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda x, y: x.add_(x.flip(0)) * y, lambda a, b: (a, b)),
        (swap, lambda a, b: (a, b)),
        (assign_parts, lambda a, b: (a, b.T)),
        (lambda x, y: (y.cumsum(0), x.mul_(2).cumsum(0), x.view(-1)), lambda a, b: (a, b)),
        (lambda x, y: x.add_(1) + y, lambda a, b: (a[1:], a[:-1])),
        (lambda x, y: x.add_(y), lambda a, b: (a[:, ::2], b[:, 1::2])),
    ],
    ids=source_of,
)
def test_writes_reach_the_callers_tensors(function, arguments):
    ours, theirs = ([randn(8, 8), randn(8, 8).T * 2] for _ in range(2))
    assert_same(compiled(function, strict=False)(*arguments(*ours)), function(*arguments(*theirs)))
    assert_same(ours, theirs)
    assert [x._version > 0 for x in ours] == [x._version > 0 for x in theirs]


def test_results_alias_as_in_eager_mode():
    def function(x):
        y = x * 2
        return x[1], y, y.T[1:], x * 2, x.clone()

    x = randn(3, 4)
    results = compiled(function)(x)
    assert_same(results, function(x))
    storages = [tensor.untyped_storage().data_ptr() for tensor in (x, *results)]
    assert list(map(storages.index, storages)) == [0, 0, 2, 2, 4, 5]


def test_one_symbolic_graph_serves_every_shape():
    def function(x, cache):
        joined = torch.cat([cache, x], 1)
        positions = torch.arange(cache.shape[1], joined.shape[1])
        return joined, (joined.flatten(1) / joined.shape[1]).softmax(-1).T * 2, x + positions[:, None]

    ours = compiled(function, dynamic=True)
    ours(randn(2, 3, 4), randn(2, 5, 4))
    with torch.compiler.set_stance("fail_on_recompile"):
        for batch, length in [(2, 6), (3, 17), (2, 6), (9, 2)]:
            args = randn(batch, 3, 4), randn(batch, length, 4)
            assert_same(ours(*args), function(*args))


def test_a_changing_number_compiles_nothing_new(log):
    function = lambda x, step, rate: x * step - rate
    ours = compiled(function, dynamic=True)
    for step in range(2, 6):
        assert_same(ours(randn(9), step, step / 7), function(randn(9), step, step / 7))
    assert len(log.plans) == 1


def test_the_rest_runs_in_pytorch_in_order(log):
    def function(x):
        noise = torch.rand_like(x * 2)
        return (x + noise).sort().values * torch.rand(6), torch.fft.rfft(x + 1).abs() + 1, F.dropout(x) + 1

    results = []
    for each in (compiled(function, strict=False), function):
        torch.manual_seed(1)
        results.append(each(randn(5, 6)))
    assert_same(*results)
    assert {"aten.sort.default", "aten.rand.default", "aten.abs.default"} <= log.fallbacks
    assert "aten.add.Tensor" not in log.fallbacks


@pytest.mark.parametrize(
    ("options", "message"),
    [({"strict": True}, r"forbids .* aten.cumsum.default \(no lowering\)"), ({"fast": True}, r"and not \['fast'\]")],
)
def test_refusals(options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        compiled(lambda x: x.cumsum(0) + 1, **options)(randn(4))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.main = nn.Sequential(
            nn.Conv2d(4, 6, 3, 2, 1), nn.BatchNorm2d(6), nn.ReLU(), nn.Conv2d(6, 6, 3, 1, 1, groups=2)
        )
        self.shortcut = nn.Sequential(nn.Conv2d(4, 6, 1, 2, bias=False), nn.BatchNorm2d(6))
        self.head = nn.Linear(6 * 5 * 5, 3)

    def forward(self, x):
        features = (self.main(x) + self.shortcut(x)).relu()
        return features, self.head(features.view(len(x), -1))


def mlp():
    return nn.Sequential(nn.Linear(9, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 5), nn.LogSoftmax(-1))


def encoder(**options):
    return nn.TransformerEncoderLayer(16, 2, 24, dropout=0, batch_first=True, **options)


PADDING = {"src_key_padding_mask": torch.arange(7) >= torch.tensor([[7], [4]])}
CAUSAL = {"src_mask": nn.Transformer.generate_square_subsequent_mask(7)}


@pytest.mark.parametrize(
    ("make", "args", "kwargs", "options", "fallbacks"),
    [
        (Block, [randn(2, 4, 9, 9)], {}, {}, {CONVOLUTION}),
        (Block, [randn(2, 4, 9, 9)], {}, {"freeze": True}, {CONVOLUTION}),
        (encoder, [randn(2, 7, 16)], PADDING, {}, set()),
        (lambda: encoder(norm_first=True, activation="gelu"), [randn(2, 7, 16)], CAUSAL, {}, set()),
        (lambda: nn.MultiheadAttention(16, 2, batch_first=True), [randn(2, 7, 16)] * 3, {}, {}, set()),
    ],
)
@torch.no_grad()
def test_inference(make, args, kwargs, options, fallbacks, log):
    # The second model runs the first one's graph.
    for model in (make().eval(), make().eval()):
        assert_same(compiled(model, strict=False, **options)(*args, **kwargs), model(*args, **kwargs))
    assert log.fallbacks == fallbacks


@pytest.mark.parametrize(
    ("shape", "kernel", "geometry", "dtype"),
    [
        ((1, 128, 7, 7), 3, {"padding": 1}, torch.float32),
        ((2, 96, 9, 12), (3, 4), {"stride": (2, 3), "padding": (0, 2), "dilation": (2, 1)}, torch.float32),
        ((1, 1024, 5, 4), 1, {"stride": 2, "bias": False}, torch.bfloat16),
        ((3, 5, 11, 13), 1, {"padding": 1}, torch.float32),
        ((3, 7, 25, 38), (2, 3), {"stride": (2, 4)}, torch.float64),
        ((2, 3, 67, 70), 7, {"stride": 2, "padding": 3}, torch.float32),
        ((2, 3, 37, 35), 3, {"padding": (2, 1), "dilation": (2, 1)}, torch.bfloat16),
    ],
)
@torch.no_grad()
def test_convolutions_that_are_products(shape, kernel, geometry, dtype):
    layer, x = nn.Conv2d(shape[1], 128, kernel, **geometry).to(dtype), randn(*shape).to(dtype)
    assert_same(compiled(layer)(x), layer(x), 2e-2 if dtype == torch.bfloat16 else 1e-4)


@pytest.mark.parametrize(
    ("key_heads", "options", "dtype", "max_scores"),
    [
        (6, {}, torch.float32, attention.MAX_SCORES),
        (2, {"is_causal": True, "scale": 0.7}, torch.float64, 50),
        (3, {"attn_mask": torch.arange(9) < torch.arange(7)[:, None]}, torch.float32, 100),
        (1, {"attn_mask": randn(1, 6, 1, 9).bfloat16()}, torch.bfloat16, 200),
    ],
)
def test_attention(key_heads, options, dtype, max_scores, log, monkeypatch):
    # A symbolic graph can meet larger shapes than those for which Lanefold was chosen.
    monkeypatch.setattr(attention, "MAX_SCORES", max_scores)
    monkeypatch.setitem(TABLE, ATTENTION, TABLE[ATTENTION]._replace(obstacle=None))
    function = lambda *args: F.scaled_dot_product_attention(*args, enable_gqa=True, **options)
    shapes = [(2, 7, 6, 8), (2, 9, key_heads, 8), (2, 9, key_heads, 8)]
    args = [torch.randn(shape, dtype=dtype).transpose(1, 2).requires_grad_() for shape in shapes]
    results = [each(*args) for each in (compiled(function, strict=False), function)]
    gradients = [torch.autograd.grad(result.sum(), args) for result in results]
    assert_same(*zip(results, gradients, strict=True), 5e-2 if dtype == torch.bfloat16 else 1e-5)
    assert log.fallbacks == {ATTENTION.replace("cpu", "cpu_backward")}


@torch.no_grad()
def test_a_growing_cache_plans_no_layer_again(log):
    before, after = nn.Linear(8, 8), nn.Linear(8, 8)

    def step(x, cache):
        cache = torch.cat([cache, x := before(x)], 2)
        return after(F.scaled_dot_product_attention(x, cache, cache)), cache

    ours, x, cache = compiled(step), randn(2, 3, 1, 8), randn(2, 3, 4, 8)
    for _ in range(5):
        planned = len(log.plans)
        assert_same(ours(x, cache), expected := step(x, cache))
        cache = expected[1]
    assert [plan.count(": contraction") for plan in log.plans[planned:]] == [2]


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_autocast_and_changed_weights(freeze):
    model, x = Block().eval(), randn(2, 4, 9, 9)
    ours = compiled(model, strict=False, freeze=freeze)
    with torch.autocast("cpu", cache_enabled=False):
        before = model(x)
        assert_same(ours(x), before, 3e-2)
        model.main[0].weight.data.mul_(3)
        model.head.weight.data.neg_()
        assert_same(ours(x), before if freeze else model(x), 3e-2)


@torch.no_grad()
def test_epilogues_and_weight_casts_fuse_into_the_product(log):
    layer = nn.Sequential(nn.Linear(64, 48), nn.GELU())
    with torch.autocast("cpu"):
        assert_same(compiled(layer)(randn(2, 16, 64)), layer(randn(2, 16, 64)), 3e-2)
    assert [plan.count("\nkernel ") for plan in log.plans] == [1]


@torch.no_grad()
def test_equal_layers_share_their_programs(log):
    model = nn.Sequential(*[nn.Linear(8, 8) for _ in range(4)])

    def function(x):
        for layer in model:
            x = layer(x).relu().cumsum(0)
        return x

    assert_same(compiled(function, strict=False)(randn(3, 8)), function(randn(3, 8)))
    assert len(log.plans) == 1


@pytest.mark.parametrize(
    ("make", "shapes", "dtype", "fallbacks"),
    [
        (mlp, [(4, 9), (7, 9)], torch.float32, set()),
        (
            lambda: nn.Upsample(scale_factor=1.5),
            [(2, 3, 4, 5, 6), (2, 3, 7)],
            torch.float32,
            {"aten.index_add.default"},
        ),
        (lambda: nn.Upsample((9, 3), mode="bilinear"), [(2, 3, 4, 5)], torch.float32, {"aten.index_add.default"}),
        (Block, [(3, 4, 9, 9)], torch.float32, {CONVOLUTION, "aten.convolution_backward.default"}),
        (Block, [(3, 4, 9, 9)], torch.bfloat16, {CONVOLUTION, "aten.convolution_backward.default"}),
    ],
)
def test_training(make, shapes, dtype, fallbacks, log):
    theirs = make()
    ours = copy.deepcopy(theirs)
    for shape in shapes:
        outcomes = []
        for model, run in ((ours, compiled(ours, strict=False)), (theirs, theirs)):
            x = randn(*shape).requires_grad_()
            with torch.autocast("cpu", enabled=dtype != torch.float32):
                results = tree_leaves(run(x))
            gradients = torch.autograd.grad(sum(y.float().square().mean() for y in results), [x, *model.parameters()])
            outcomes.append([results, gradients, list(model.buffers())])
        assert_same(*outcomes, 1e-4 if dtype == torch.float32 else 3e-2)
    assert log.fallbacks == fallbacks


@pytest.mark.parametrize("foreach", [False, True])
def test_an_optimiser_step(foreach):
    ours, theirs = ([nn.Parameter(randn(3, 4)), nn.Parameter(randn(5))] for _ in range(2))
    for parameter in ours + theirs:
        parameter.grad = parameter.detach().sin()
    first, second = (torch.optim.AdamW(parameters, 0.1, foreach=foreach) for parameters in (ours, theirs))

    def step(optimiser, parameters):
        nn.utils.clip_grad_norm_(parameters, 0.5, foreach=foreach)
        optimiser.step()

    for _ in range(2):
        torch.compile(step, backend=backend, options={"strict": True})(first, ours)
        step(second, theirs)
    assert_same(ours, theirs)


def run_program(*arguments, **environment):
    done = subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_a_new_process_needs_no_import_compiler_or_second_pool(tmp_path):
    # The entry point as the project declares it, so that this also runs in a working tree that is not installed.
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["torch_dynamo_backends"]
    (info := tmp_path / "lanefold-0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: lanefold\nVersion: 0\n")
    (info / "entry_points.txt").write_text(f"[torch_dynamo_backends]\nlanefold = {declared['lanefold']}\n")
    program = """if True:
        import pathlib, torch
        torch.set_num_threads(2)
        function, x = lambda x: (x * 2).softmax(-1).cumsum(0), torch.randn(512, 2048)
        torch.testing.assert_close(torch.compile(function, backend="lanefold", mode="max-autotune")(x), function(x))
        assert not any("lanefold" in name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm"))
    """
    search = os.pathsep.join([str(tmp_path), str(Path(lf.__file__).parent.parent), os.environ.get("PYTHONPATH", "")])
    done = run_program("-c", program, PATH="", PYTHONPATH=search, TORCH_LOGS="lanefold")
    assert "falls back to PyTorch: aten.cumsum.default (no lowering) x1" in done.stderr


def test_distributed_data_parallel(tmp_path):
    run_program(ROOT / "tests/distributed_step.py", tmp_path / "store")


def test_a_sample_of_opinfo():
    pytest.importorskip("expecttest")
    names = (
        "add div.floor_rounding pow where clamp sum var_mean log_softmax addmm matmul cat constant_pad_nd unfold"
        " nn.functional.layer_norm nn.functional.cross_entropy nn.functional.gelu"
    )
    run_program(
        ROOT / "tests/opinfo_sweep.py", *names.split(), "--samples=3", "--require-all", "--kinds", "gradients", "int64"
    )


@pytest.mark.skipif("LANEFOLD_MODELS" not in os.environ, reason="LANEFOLD_MODELS=1 downloads pretrained models")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("name", "fallbacks"), [("minilm", set()), ("distilgpt2", set()), ("resnet18", {CONVOLUTION})])
@torch.no_grad()
def test_pretrained_models(name, fallbacks, dtype, log):
    import models

    model, run = models.load(name, dtype, 2)
    models.check(run(torch.compile(model, backend=backend)), run(model))
    assert log.fallbacks == fallbacks
