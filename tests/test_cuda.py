"""The CUDA targets: NumPy arrays in the emulator, and tensors on a GPU or on the stand-in for one."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import assert_close, normal

import lanefold as lf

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


def test_tensors_on_the_stand_in_driver(tmp_path):
    pytest.importorskip("torch")
    if not MOCK_DRIVER.exists():
        pytest.skip("`cargo test` builds the stand-in driver, on Linux")
    (tmp_path / "libcuda.so").symlink_to(MOCK_DRIVER)
    subprocess.run([sys.executable, __file__], env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}, check=True)


if __name__ == "__main__":
    import torch
    from fake_gpu import STREAM, driver, synchronize, to_gpu

    use_device_tensors(to_gpu, synchronize)
    # A capture takes the work of the current stream, and refuses any wait.
    ones = to_gpu(torch.ones(1 << 12))
    driver.mockBeginCapture(ctypes.c_size_t(STREAM))
    total = lf.jit(lambda x: x.sum(), schedule={"split": 2}, strict=True)(ones)
    driver.mockEndCapture()
    ones.fill_(2)
    assert driver.mockReplay() == 0 and total.item() == 1 << 13
