"""The CUDA targets: NumPy arrays in the emulator, and tensors on a GPU or on the stand-in for one."""

import itertools
import os
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from producers import Bare, Ordered, Streamed, captured, driver
from support import assert_close, normal

import lanefold as lf
from lanefold._native import DLPackArray

MOCK_DRIVER = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[1] / "target"), "debug/deps")
MOCK_DRIVER /= "liblanefold_mock_driver.so"


def test_the_emulator_runs_host_arrays_of_any_alignment():
    def step(x, w, scale):
        x[1:] += scale * w
        return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True))

    x, w = normal(5, 65, dtype=np.float32)[:, 1:], normal(64, dtype=np.float32)
    jitted, plain = lf.jit(step, target="cuda:emulated"), x.copy()
    assert_close(jitted(x, w, 0.5), step(plain, w, 0.5))
    assert_close(x, plain)
    assert ".visible .entry" in jitted.explain(x, w, 0.5).code()
    with pytest.raises(IndexError, match="index 7"):
        lf.jit(lambda x, at: x[at], target="cuda:emulated")(x, np.array([1, 7]))


def use_device_tensors(to_gpu, synchronize):
    import torch

    host = torch.randn(6, 41, generator=torch.Generator().manual_seed(0))
    x, w = to_gpu(host), to_gpu(host[0])
    soften = lf.jit(lambda x, w, scale: lf.softmax(x * w * scale), strict=True)
    for rows, weights in ((x, w), (x[:, 1:], w[1:]), (x[:, :-1], w[:-1]), (x.T, w[:6])):
        for scale in (0.5, 2.0):
            result = soften(rows, weights, scale)
            synchronize()
            torch.testing.assert_close(result, torch.softmax(rows * weights * scale, -1))
    assert result.stride() == x.T.stride() and " on cuda, " in str(soften.explain(x, w, 1.0))
    assert " on cpu" in str(soften.explain(host, host[0], 1.0))
    soften.check(x, w, 1.0)

    lf.jit(lambda x, step: x.add_(step), strict=True)(x, torch.tensor(3.0))
    synchronize()
    torch.testing.assert_close(x.cpu(), host + 3)
    with pytest.raises(lf.UnsupportedError, match="on the host"):
        soften(x, host[0], 1.0)
    with pytest.raises(lf.TargetError, match="takes arrays on the host"):
        lf.jit(lambda x: x + 1, target="cpu")(x)

    take, outside = lf.jit(lambda x, at: lf.take(x, at, axis=0), strict=True), to_gpu(torch.tensor([9]))
    take(x, outside)
    synchronize()
    with pytest.raises(IndexError, match="index 9"):
        soften(x, w, 1.0)


def test_tensors_on_a_gpu():
    torch = pytest.importorskip("torch")
    if "cuda" not in lf.targets() or not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    use_device_tensors(torch.Tensor.cuda, torch.cuda.synchronize)
    x, graph, total = torch.ones(1 << 22, device="cuda"), torch.cuda.CUDAGraph(), lf.jit(lambda x: x.sum(), strict=True)
    with torch.cuda.graph(graph):
        result = total(x)
    x.fill_(2)
    graph.replay()
    assert result.item() == 1 << 23


def use_tensors_on_the_stand_in():
    import torch
    from fake_gpu import STREAM, synchronize, to_gpu

    use_device_tensors(to_gpu, synchronize)
    # A capture takes the work of the current stream, and refuses any wait.
    ones = to_gpu(torch.ones(1 << 12))
    with captured(STREAM):
        total = lf.jit(lambda x: x.sum(), schedule={"split": 2}, strict=True)(ones)
    ones.fill_(2)
    assert driver().mockReplay() == 0 and total.item() == 1 << 13
    with pytest.raises(ValueError, match="only some are PyTorch's"):
        lf.jit(lambda x, y: x + y)(ones, Bare.of(np.ones(1, np.float32)))


def use_producers_on_the_stand_in():
    host = normal(6, 40, dtype=np.float32)
    step = lf.jit(lambda x, w, scale: (x.T * scale + w[:, None], x.sum(), x), strict=True)
    for kind, stream in itertools.product((Streamed, Ordered, Bare), (7, 8)):
        # The input is written on the library's own stream, and the results are read there.
        kind.stream = stream
        x, w = kind.of(host, pending=True), kind.of(host[0])
        turned, total, same = step(x, w, 2.0)
        assert same is x and type(turned) is type(total) is (DLPackArray if kind is Bare else kind)
        assert not x.has_arrived(), "the call has waited"
        assert_close(kind.from_dlpack(turned).get(), host.T * 2 + host[0][:, None])
        assert_close(kind.from_dlpack(total).get(), host.sum())
        assert x.requests[-1] == (stream if kind is Streamed else 1)
    step.check(x, w, 2.0)
    assert_close(Bare.from_dlpack(lf.negative(turned)).get(), -Bare.from_dlpack(turned).get())
    with pytest.raises(ValueError, match="negative integer powers"):
        lf.pow(*[Bare.of(np.array([-2]))] * 2)
    assert Bare.from_dlpack(lf.pow(*[Bare.of(np.array([2]))] * 2)).get() == 4

    # Memory stays borrowed for as long as a stream that its library does not follow may read it.
    for kind in (Streamed, Ordered):
        x = kind.of(host)
        memory, result = weakref.ref(x.template), lf.abs(x)
        del x
        assert (memory() is None) == (kind is Streamed)
        assert_close(result.get(), abs(host))
        lf.abs(result)
        assert memory() is None

    x = Streamed.of(host)
    with captured(Streamed.stream):
        doubled = lf.jit(lambda x: np.multiply(x, 2, out=x) + 0, strict=True)(x)
    assert driver().mockReplay() == driver().mockReplay() == 0
    assert_close(doubled.get(), 4 * host)


@pytest.mark.parametrize("use", [use_tensors_on_the_stand_in, use_producers_on_the_stand_in])
def test_the_stand_in_driver(use, tmp_path):
    if use is use_tensors_on_the_stand_in:
        pytest.importorskip("torch")
    if not MOCK_DRIVER.exists():
        pytest.skip("`cargo test` builds the stand-in driver, on Linux")
    (tmp_path / "libcuda.so").symlink_to(MOCK_DRIVER)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    subprocess.run([sys.executable, __file__, use.__name__], env=environment, check=True)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
