"""The operations of the cases, as PyTorch and as Lanefold spell them."""

from types import SimpleNamespace as Ops

TYPE_NAMES = {"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}
TYPE_NAMES |= {f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}
RELATIVE_ERROR = {"f64": 1e-12, "f32": 1e-4, "f16": 5e-3, "bf16": 3e-2}
"""How far a result of each type may be from the float64 one, in the Euclidean norm."""
EPS = 1e-5
ELEMENTWISE = ("exp", "log", "sqrt", "sin", "tanh", "maximum", "where", "clip")
"""Functions that every library spells alike."""


def alike(library) -> dict:
    return {name: getattr(library, name) for name in ELEMENTWISE}


def torch_ops():
    import torch
    import torch.nn.functional as F

    return Ops(
        **alike(torch),
        sum=torch.sum, mean=torch.mean, max=torch.amax, min=torch.amin, argmax=torch.argmax, any=torch.any,
        concat=torch.cat, take=lambda x, at, axis: x.index_select(axis, at), flip=lambda x, axis: x.flip(axis),
        pad=lambda x, n: F.pad(x, (n, n)), log_softmax=torch.log_softmax,
        var=lambda x, axis: torch.var(x, axis, correction=0),
        gelu=F.gelu, silu=F.silu, softmax=torch.softmax, logsumexp=torch.logsumexp,
        layer_norm=lambda x, w, b: F.layer_norm(x, w.shape, w, b, EPS),
        rms_norm=lambda x, w: F.rms_norm(x, w.shape, w, EPS),
        max_pool2d=F.max_pool2d, avg_pool2d=F.avg_pool2d, int_matmul=torch._int_mm,
        astype=lambda x, dtype: x.to(getattr(torch, TYPE_NAMES[dtype])),
    )  # fmt: skip


def lanefold_ops():
    import lanefold as lf

    along = lambda op: lambda x, axis: op(x, axis=axis)
    names = "sum mean max min argmax any var softmax log_softmax logsumexp concat flip".split()
    return Ops(
        **alike(lf), **{name: along(getattr(lf, name)) for name in names},
        take=lf.take, pad=lambda x, n: lf.pad(x, [(0, 0)] * (x.ndim - 1) + [(n, n)]),
        gelu=lf.gelu, silu=lf.silu,
        layer_norm=lambda x, w, b: lf.layer_norm(x, w, b, eps=EPS),
        rms_norm=lambda x, w: lf.rms_norm(x, w, eps=EPS),
        max_pool2d=lambda x, k, s, p: lf.max_pool2d(x, k, stride=s, padding=p),
        avg_pool2d=lambda x, k, s, p: lf.avg_pool2d(x, k, stride=s, padding=p),
        int_matmul=lambda a, b: lf.matmul(a, b, dtype=lf.int32),
        astype=lambda x, dtype: lf.astype(x, getattr(lf, TYPE_NAMES[dtype])),
    )  # fmt: skip
