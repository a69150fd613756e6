"""NumPy's own functions, methods and subscripts give NumPy's results, types and memory orders under `jit`."""

import math
import signal

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special
from support import assert_like_plain, integers, normal, source_of

import lanefold as lf

# Each takes a float64 array of shape (3, 4, 6), a float32 matrix of shape (4, 6) and an int64 vector of length 6.
ELEMENTWISE = [
    lambda x, m, i: (x + m, m - i, i * 2.5, i / 2, i // 4, i % -4, -m, +i, abs(x), divmod(i, 3)),
    lambda x, m, i: (2 - m, 2.0**m, m**2, abs(m) ** 0.5, i**3, 7 // (i * i + 1), i ** abs(i)),
    lambda x, m, i: (i & 3, i | 8, 5 ^ i, ~i, i << 2, i >> 1, (x > 0) & ~(m <= 0.5), x == m, i != 3),
    lambda x, m, i: (m * np.float64(2), np.float32(2) * i, np.int8(3) + i, np.sqrt(2) * m, math.sqrt(2) * m),
    lambda x, m, i: (np.arctan2(x, m), np.power(abs(m), 1.7), np.true_divide(i, 3), np.mod(x, 0.7), np.fabs(i)),
    lambda x, m, i: (np.where(x > 0, m, 0), np.where(i > 0, 1.0, -1), np.clip(x, -0.5, m), m.clip(max=0.1)),
    lambda x, m, i: (np.round(x, 2), m.round(), np.rint(m), np.sign(i), np.fix(x), np.nan_to_num(np.log(m))),
    lambda x, m, i: (np.add(m, i, dtype=np.float64), np.exp(m, dtype=np.float64), np.add(m, 1, out=np.empty((4, 6)))),
    lambda x, m, i: (np.divide(x, m, out=np.ones_like(x), where=m > 0), np.multiply(m, m, m), np.negative(i, out=i)),
    lambda x, m, i: (np.add.outer(i, m[0]), np.maximum.outer(m[1], i), np.add.reduce(x), np.minimum.reduce(x, (0, 2))),
    lambda x, m, i: (special.erf(x), special.erfc(m), special.expit(i), special.ndtr(x)),
    lambda x, m, i: (special.softmax(x, 1), special.log_softmax(m), special.logsumexp(x, axis=0)),
    lambda x, m, i: (np.isclose(x, m, atol=1), np.select([i > 3, i > 0], [m, 2.0], -1), np.sinc(x), np.polyval(i, m)),
    lambda x, m, i: (
        x.astype(np.float32),
        (x * 9).astype(int),
        m.astype(bool),
        m.view(np.int32) & 0xFF,
        m.real,
        m.imag,
    ),
    lambda x, m, i: (x.T + 1, x.T * x.T, x.T + x.T.copy(), m.T.copy() + 1, np.zeros((6, 4)) + m.T, np.exp(x[::-1].mT)),
    lambda x, m, i: (np.round(m > 0), divmod(7, i * i + 1), np.isclose(i, [1] * 6), i.astype("i1") * signal.SIGINT),
    lambda x, m, i: (max(x[0, 0, 0], x[1, 1, 1]), min(i[0], 2) * i, sum(m), round(x[0, 0, 0], 1)),
]
REDUCTIONS = [
    lambda x, m, i: (x.sum(), np.sum(x, (0, 2), keepdims=True), m.sum(0, np.float64), (x > 0).sum(1), i.prod()),
    lambda x, m, i: (x.mean(-1), np.var(x, 1, ddof=1), m.std(axis=0), i.mean(), np.std(x, correction=1), x.T.sum(1)),
    lambda x, m, i: (x.max(), np.amin(x, 1), m.argmax(), np.argmin(x, 2, keepdims=True), (x > 1).any(0), i.all()),
    lambda x, m, i: (np.sum(x, 1, where=m > 0), x.max(2, initial=0.5), m.sum(initial=3), np.min(x[:0], 0, initial=1)),
    lambda x, m, i: [f(np.log(x), 2) for f in (np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanmax, np.nanmin)],
    lambda x, m, i: (np.nanargmax(np.log(x)), np.nanargmin(np.log(m)), np.nanstd(np.log(m)), np.count_nonzero(i, 0)),
    lambda x, m, i: (np.ptp(x, 1), np.average(x, 2, i * i), np.average(m), np.cov(m), np.corrcoef(m, rowvar=False)),
    lambda x, m, i: (np.linalg.norm(x), np.linalg.norm(x, axis=1), np.linalg.norm(i, 1), np.linalg.norm(m, np.inf)),
    lambda x, m, i: (np.linalg.norm(x, 3, 2, True), np.linalg.norm(m, "fro"), np.linalg.vector_norm(x, axis=(0, 1))),
    lambda x, m, i: (np.sum(x, 0, out=m), np.trapezoid(x, dx=0.5), np.trapezoid(m, i), np.trace(m), x.trace(1, 1, 2)),
    lambda x, m, i: (x[x > 0].sum(), x[x > 0].mean(), (x[x > 0] * x[x > 0]).std(), m[m[:, 0] > 0].mean(axis=0)),
]
PRODUCTS = [
    lambda x, m, i: (x @ m.T, m @ i, i @ i, np.matmul(i, m.T), np.dot(x, m.T), m.dot(i), np.dot(2.0, m), np.vdot(m, m)),
    lambda x, m, i: (np.outer(m, i), np.inner(x, m), np.tensordot(x, m), np.tensordot(x, m, (1, 0)), np.vecdot(x, m)),
    lambda x, m, i: (np.einsum("abc,bc->a", x, m), np.einsum("ij,kj", m, m), np.einsum("ii", m[:, :4]), np.kron(m, i)),
    lambda x, m, i: (np.cross(x[..., :3], m[:, 3:]), np.linalg.multi_dot([m, m.T, m])),
]
LAYOUT = [
    lambda x, m, i: (x[1], x[-1, 2, 3], x[..., ::-2], x[:, None, 1:3], x[1, 2, 3, ...], x[5:], x[np.int64(1)], m[()]),
    lambda x, m, i: (x[[2, 0]], m[np.arange(4), i[:4] % 6], m[[[0], [3]], [1, 2]], x[i[0] % 3] + 1, m[range(2)]),
    lambda x, m, i: (x[0, :, [1, 2]] + x[0, :, 1], m[np.array([True, False, True, True])], m[np.ix_([0, 1], [2, 4])]),
    lambda x, m, i: (x.reshape(12, 6), x.reshape((-1, 2, 3)), x.T.reshape(-1), np.reshape(x, (6, 12), order="F")),
    lambda x, m, i: (x.ravel(), x.T.ravel(), m.T.ravel("K"), np.ravel(m, "F"), x[:, ::2].flatten(), x.sum().reshape(1)),
    lambda x, m, i: (x.transpose(1, 0, 2), np.transpose(x), x.swapaxes(0, -1), np.moveaxis(x, [0, 1], [2, 0]), m.mT),
    lambda x, m, i: (np.expand_dims(m, (0, 2)), x[:1].squeeze(), np.flip(x, 1), np.fliplr(m), np.rot90(m, 3)),
    lambda x, m, i: (np.broadcast_to(i, (4, 6)) + 0, np.atleast_2d(i), np.atleast_3d(m), np.atleast_1d(x.sum())),
    lambda x, m, i: (np.concatenate([m, m * 2], 1), np.concatenate((x, x), None), np.stack([m, x[0]], -1)),
    lambda x, m, i: (np.hstack([i, 1.5, i]), np.vstack((m, i)), np.dstack([m, m]), np.column_stack([i, m.T])),
    lambda x, m, i: (np.split(x, 3, -1), np.split(i, [1, 4, 9]), np.array_split(m, 4, 1), np.hsplit(m, 2), list(m)),
    lambda x, m, i: (np.repeat(m, 2, 0), i.repeat([1, 0, 2, 1, 1, 3]), np.tile(m, (2, 1, 2)), np.append(i, 4)),
    lambda x, m, i: (np.roll(x, 1), np.roll(x, (1, -2), (0, 2)), np.diff(x, 2, 1), np.diff(i, prepend=0)),
    lambda x, m, i: (np.pad(m, 1), np.pad(m, ((0, 2), (3, 1)), "reflect"), np.pad(m, 1, constant_values=(4, 5))),
    lambda x, m, i: (np.pad(x, (1, 2), mode="edge"), np.pad(i, 2, "wrap"), np.gradient(m, 0.5), np.gradient(i)),
    lambda x, m, i: (np.take(x, i % 4, 1), m.take(i, mode="clip"), np.take_along_axis(m, m.argmax(1)[:, None], 1)),
    lambda x, m, i: (np.stack([m.T, m.T]), np.roll(m.T, 1), np.pad(x.mT, 1), np.pad(m.T, 1), np.round(x.mT, 1)),
    lambda x, m, i: (np.c_[m, m[:, 0]], np.block([[m, m], [i, i]]), np.dsplit(x, 2), np.delete(m.T, [0, -1], 1)),
    lambda x, m, i: (np.delete(x, np.s_[::2]), np.insert(m, 0, 1, axis=1), np.insert(m, -1, i, 0), np.insert(i, 6, i)),
    lambda x, m, i: (np.triu(m, 1), np.tril(x), np.tri(3, 4, -1), np.diag(m, 1), np.diag(i, -1), x.diagonal(0, 1, 2)),
    lambda x, m, i: (sliding_window_view(i, 3).sum(-1), sliding_window_view(m, (2, 3)).max((2, 3))),
    lambda x, m, i: (x[:, i % 4], x.T[:, i % 4], x[..., [[0], [2]]], m[np.ix_(i % 4, i % 6)], x[1, None, :, i % 6]),
]
CREATION = [
    lambda x, m, i: (np.float32(x.sum()), np.int32(x * 9), np.float64([1, 2]) * m[:, :2], np.int8(3) * i, np.float16),
    lambda x, m, i: (m.dtype.type == np.float32, isinstance(m[0, 0], np.float32), np.issubdtype(i.dtype, np.int64)),
    lambda x, m, i: (m.dtype.type is np.float32, np.float32(2) * m),
    lambda x, m, i: (np.finfo(np.float32).eps, np.dtype(np.int8), {np.float32: 1}[m.dtype.type], np.iinfo(np.int8).max),
    lambda x, m, i: (np.linspace(m[0], m[1], 4), np.linspace(0, i, 3, endpoint=False), np.linspace(m, 1.5)),
    lambda x, m, i: (np.zeros(np.array(3)), m.astype(None), m.flags["C_CONTIGUOUS"], m.T.flags.f_contiguous),
    lambda x, m, i: (np.zeros(3), np.ones((2, 3), np.int8), np.full((2, 2), 7), np.full(6, i), np.eye(3, 4, 1, int)),
    lambda x, m, i: (np.zeros_like(m.T), np.ones_like(x, bool), np.full_like(i, 2.7), np.zeros((2, 3), order="F")),
    lambda x, m, i: (np.arange(5), np.arange(1, 2, 0.3), np.arange(np.int32(4)), np.arange(6, dtype=m.dtype) * m),
    lambda x, m, i: (np.linspace(0, 1, 7), np.linspace(x.min(), x.max(), 4, endpoint=False), np.identity(2)),
    lambda x, m, i: (np.array([1, 2.5]), np.array([[x.sum(), 1], [2, i[0]]]), np.array(m.T), np.asarray(i, float)),
    lambda x, m, i: (
        np.ascontiguousarray(m.T),
        np.asfortranarray(m),
        np.copy(m.T),
        np.array(3.0),
        np.array(i, ndmin=2),
    ),
    lambda x, m, i: (np.meshgrid(i, m[0, :4]), np.meshgrid(i, i, indexing="ij", sparse=True), np.indices((2, 3))),
    lambda x, m, i: (np.hanning(6) * m, np.mgrid[0:4, 0:6][1] + m, np.arange(6).cumsum() + i, m[np.triu_indices(3)]),
    lambda x, m, i: (
        np.fromfunction(lambda a, b: a * b, (4, 6)) * m,
        [m[k] for k in np.arange(3)],
        np.r_[1:4],
        np.r_[m[0], 1.5, m[1, 1]],
    ),
    lambda x, m, i: (np.shape(x), np.ndim(m), np.size(x, 1), x.size, len(x), x.nbytes, np.result_type(m, i), m.strides),
    lambda x, m, i: (np.finfo(m.dtype).eps * m, int(np.prod(x.shape)), np.isscalar(x.sum()), m.dtype == np.float32),
    lambda x, m, i: (isinstance(x, np.ndarray), isinstance(x.sum(), float), type(m) is np.ndarray, x.ndim),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("function", ELEMENTWISE + REDUCTIONS + PRODUCTS + LAYOUT + CREATION, ids=source_of)
def test_gives_what_numpy_does(function):
    assert_like_plain(function, normal(3, 4, 6), normal(4, 6, dtype=np.float32), integers(6), scale=3)


ERRORS = [
    (ValueError, lambda x, i: x + i[:4]),
    (ValueError, lambda x, i: x.reshape(5, -1)),
    (ValueError, lambda x, i: x @ x),
    (ValueError, lambda x, i: x[:0].max()),
    (ValueError, lambda x, i: x[x > 9].max()),
    (ValueError, lambda x, i: x.sum(0, out=x)),
    (ValueError, lambda x, i: i**-1),
    (ValueError, lambda x, i: i**i),
    (ValueError, lambda x, i: i ** np.int64(-2)),
    (ValueError, lambda x, i: np.zeros(-1)),
    (ValueError, lambda x, i: np.nanargmax(x * np.nan)),
    (ValueError, lambda x, i: np.broadcast_to(i, (2, 6)).__setitem__(0, 1)),
    (ValueError, lambda x, i: i.__iadd__(i[None])),
    (np.exceptions.AxisError, lambda x, i: x.sum(2)),
    (IndexError, lambda x, i: x[4]),
    (IndexError, lambda x, i: x[0, 0, 0]),
    (IndexError, lambda x, i: x[1.0]),
    (IndexError, lambda x, i: x[i + 20]),
    (OverflowError, lambda x, i: i.astype(np.uint8) + 300),
    (OverflowError, lambda x, i: i.astype(np.int8).__setitem__(0, 1000)),
    (OverflowError, lambda x, i: i.astype(np.uint8).__setitem__(i > 0, -1.0)),
    (OverflowError, lambda x, i: i.fill(np.inf)),
    (ValueError, lambda x, i: i.__setitem__(0, np.nan)),
    (ValueError, lambda x, i: x.take(i, mode="nearest")),
    (IndexError, lambda x, i: x[[0, 1], np.array([True, True])]),
    (TypeError, lambda x, i: i.__iadd__(1.5)),
    (TypeError, lambda x, i: np.sqrt(x, out=np.empty((4, 6), int))),
    (TypeError, lambda x, i: x & x),
    (TypeError, lambda x, i: -(x > 0)),
    (MemoryError, lambda x, i: np.ones((1 << 24, 1 << 22))),
]


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(("error", "function"), ERRORS, ids=lambda case: isinstance(case, type) or source_of(case))
def test_raises_what_numpy_does(error, function, strict):
    for run in (function, lf.jit(function, strict=strict)):
        with pytest.raises(error) as raised:
            run(normal(4, 6), integers(6))
        assert not isinstance(raised.value, lf.UnsupportedError)


def test_an_error_names_the_operation_and_the_shapes():
    with pytest.raises(ValueError, match=r"^add: shapes \(2, 3\) and \(4,\)"):
        lf.jit(lambda x, y: x + y)(normal(2, 3), normal(4))
