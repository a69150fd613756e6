"""The package's own functions against NumPy and SciPy in float64, on every CPU target."""

import ml_dtypes
import numpy as np
import pytest
from scipy import special
from support import CPU_TARGETS, assert_close, assert_same, integers, normal, source_of

import lanefold as lf
from lanefold._functions import elementwise

FLOATS = [lf.float16, lf.bfloat16, lf.float32, lf.float64]
INTEGERS = [lf.int8, lf.int16, lf.int32, lf.int64, lf.uint8, lf.uint16, lf.uint32, lf.uint64]
NOT_IN_NUMPY = {
    "erf": special.erf,
    "erfc": special.erfc,
    "gelu": lambda x: x * special.ndtr(x),
    "relu": lambda x: np.maximum(x, 0),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
}
NAMES = [name for name in lf.__all__ if name in vars(elementwise) and name not in ("where", "clip", "astype")]
EXACT = "abs add subtract multiply negative floor_divide remainder maximum minimum square sign equal less".split()

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning")]
every_target = pytest.mark.parametrize("target", CPU_TARGETS)


def reference(name):
    return NOT_IN_NUMPY.get(name) or getattr(np, name)


def call(function, name, x, y):
    return function(x, y) if getattr(reference(name), "nin", 1) == 2 else function(x)


@every_target
@pytest.mark.parametrize("dtype", FLOATS)
def test_float_functions(dtype, target):
    names = [name for name in NAMES if not name.startswith("bitwise") and name != "nextafter"]
    x, y = normal(37, dtype=dtype) * dtype(2), normal(37, dtype=dtype, seed=1)
    results = lf.jit(lambda x, y: [call(getattr(lf, name), name, x, y) for name in names], target=target)(x, y)
    for name, actual in zip(names, results, strict=True):
        expected = call(reference(name), name, x.astype(np.float64), y.astype(np.float64))
        assert actual.dtype == (bool if expected.dtype == bool else dtype), name
        assert_close(actual, expected)


@every_target
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_functions(dtype, target):
    names = EXACT + [name for name in NAMES if name.startswith("bitwise")]
    x, y = integers(37, low=-200, high=200, dtype=dtype), integers(37, low=-1, high=7, dtype=dtype)
    results = lf.jit(lambda x, y: [call(getattr(lf, name), name, x, y) for name in names], target=target)(x, y)
    assert_same(results, [call(reference(name), name, x, y) for name in names])


@pytest.mark.parametrize("dtype", [lf.float32, lf.float64])
def test_written_arithmetic_has_numpys_bits(dtype):
    function = lambda x, y, p: np.sqrt(abs(x * y + 0.1 * x)) / (y - p) + x / 3
    x, y = normal(1001, dtype=dtype), normal(1001, dtype=dtype, seed=1)
    np.testing.assert_array_equal(lf.jit(function, strict=True)(x, y, 0.7), function(x, y, 0.7), strict=True)


@every_target
@pytest.mark.parametrize("dtype", [lf.bfloat16, lf.float32])
def test_a_bfloat16_result_is_the_nearest_and_keeps_any_nan(dtype, target):
    x = np.arange(1 << 16, dtype=np.uint16).view(lf.bfloat16).astype(dtype)
    scale = lf.jit(lambda x, factor: lf.astype(lf.astype(x, lf.float32) * factor, lf.bfloat16), target=target)
    nans = np.array([0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001], np.uint32).view(np.float32)
    for factor in [*np.float32([1.5, 1 + 2**-8, -1 / 3, 2**-9]), *nans]:
        with np.errstate(all="ignore"):
            expected = (x.astype(np.float32) * factor).astype(lf.bfloat16).astype(np.float32)
        np.testing.assert_array_equal(scale(x, factor).astype(np.float32), expected)


@every_target
def test_a_join_of_bfloat16_keeps_every_bit(target):
    bits = np.arange(1 << 16, dtype=np.uint16).reshape(2, -1)
    joined = lf.jit(lambda x: lf.concat([x[1:], x[:1]]), target=target)(bits.view(lf.bfloat16))
    np.testing.assert_array_equal(joined.view(np.uint16), bits[::-1])


def test_promotion_is_numpys():
    arrays = [np.ones(2, dtype) for dtype in (bool, *INTEGERS, lf.float16, lf.float32, lf.float64)]
    others = (*arrays, True, 2, 2.5, np.float32(2), np.int16(2))
    types = lambda arrays, others: [[(x * y).dtype for y in others] for x in arrays]
    assert lf.jit(types, strict=True)(arrays, others) == types(arrays, others)
    assert lf.add(np.ones(2, lf.bfloat16), np.ones(2, lf.float16)).dtype == lf.float32
    assert lf.bfloat16 is ml_dtypes.bfloat16


def reductions(library, x, axis):
    results = [getattr(library, name)(x, axis=axis) for name in "sum prod mean var max min any all".split()]
    results.append(library.std(x, axis=axis, correction=1, keepdims=True))
    results.append((lf if library is lf else special).logsumexp(x, axis=axis))
    return results + ([] if type(axis) is tuple else [library.argmax(x, axis=axis), library.argmin(x, axis=axis)])


@every_target
@pytest.mark.parametrize(
    ("dtype", "axis"), [*zip(FLOATS, [-1, 0, (0, 2), 1], strict=True), (lf.float32, None), (lf.int8, 2), (lf.uint16, 0)]
)
def test_reductions(dtype, axis, target):
    is_float = dtype in FLOATS
    x = (1 + normal(5, 7, 33) / 20).astype(dtype) if is_float else integers(5, 7, 33, low=1, high=3, dtype=dtype)
    results = lf.jit(lambda x: reductions(lf, x, axis), target=target)(x)
    for actual, expected in zip(results, reductions(np, x.astype(np.float64) if is_float else x, axis), strict=True):
        assert actual.dtype == (dtype if is_float and expected.dtype == np.float64 else expected.dtype)
        assert_close(actual, expected)


@every_target
@pytest.mark.parametrize("dtype", [lf.bool, lf.int8, lf.uint16])
@pytest.mark.parametrize("order", "CF")
def test_argmax_of_narrow_integers_is_the_first_in_a_long_row(dtype, order, target):
    firsts = [0, 16_383, 16_384, 32_768, 65_536, 70_000]
    x = np.array(np.arange(70_001) >= np.c_[firsts], dtype, order=order)
    assert lf.jit(lambda x: x.argmax(1), target=target)(x).tolist() == firsts


@every_target
@pytest.mark.parametrize("dtype", [lf.float16, lf.float32, lf.float64])
def test_the_maximum_of_a_long_row_is_nan_only_if_an_element_is(dtype, target):
    x, largest = normal(5, 1001, dtype=dtype), np.finfo(dtype).max
    x[0, 3], x[1, -1], x[2, :2], x[3], x[4, :2] = np.nan, -np.nan, (np.inf, -np.inf), -np.inf, (largest, -largest)
    np.testing.assert_array_equal(lf.jit(lambda x: x.max(1), target=target)(x), x.max(1))


@every_target
@pytest.mark.parametrize("dtype", [lf.bfloat16, lf.float32, lf.int64])
@pytest.mark.parametrize("columns", [29, 301, 5003, 700_001])
def test_large_reductions_take_each_element_once(columns, dtype, target):
    x = integers(2_200_000 // columns, columns, low=-99, high=99, dtype=np.int32)
    for function in (lambda x, axis: x.astype(np.float32).sum(axis), lambda x, axis: x.argmax(axis)):
        for axis in (0, 1):
            np.testing.assert_array_equal(lf.jit(function, target=target)(x.astype(dtype), axis), function(x, axis))


@every_target
@pytest.mark.parametrize("dtype", FLOATS)
def test_norms(dtype, target):
    def norms(x, w):
        return lf.softmax(x), lf.log_softmax(x, 0), lf.layer_norm(x, w, w), lf.rms_norm(x, w, eps=0.1), lf.gelu(x, True)

    given = normal(9, 70, dtype=dtype), normal(70, dtype=dtype)
    x, w = (array.astype(np.float64) for array in given)
    expected = [
        special.softmax(x, -1),
        special.log_softmax(x, 0),
        (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * w + w,
        x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 0.1) * w,
        x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
    ]
    for actual, wanted in zip(lf.jit(norms, target=target)(*given), expected, strict=True):
        assert actual.dtype == dtype
        assert_close(actual, wanted)


LAYOUT = [
    lambda xp, x: (xp.reshape(x, (4, -1)), xp.permute_dims(x, (2, 0, 1)), xp.matrix_transpose(x), xp.moveaxis(x, 0, 2)),
    lambda xp, x: (xp.expand_dims(x, axis=1), xp.squeeze(x[:1], axis=0), xp.flip(x, axis=1), xp.roll(x, 1, axis=2)),
    lambda xp, x: (xp.concat([x, x + 1], axis=1), xp.stack((x, x), axis=-1), xp.pad(x, ((0, 0), (1, 2), (2, 0)))),
    lambda xp, x: (
        xp.take(x, np.array([2, -1]), axis=2),
        xp.take_along_axis(x, xp.argmax(x, axis=1, keepdims=True), 1),
    ),
    lambda xp, x: (
        xp.arange(5),
        xp.arange(1, 2, 0.25, dtype=xp.float32),
        xp.full((2, 3), 1.5),
        xp.zeros(3),
        xp.ones(2, xp.int8),
    ),
    lambda xp, x: (xp.zeros_like(x.T), xp.ones_like(x, dtype=xp.bool), xp.full_like(x, 2), xp.astype(x * 9, xp.int16)),
    lambda xp, x: (
        xp.where(x > 0, x, 0.5),
        xp.clip(x, -0.5, 0.5),
        xp.clip(x, max=0.0),
        xp.nextafter(x, 0),
        xp.exp(0.0),
    ),
    lambda xp, x: (xp.sum(x[0, 0, 0]), xp.sum([1, 2]), xp.add(x, [1, 2, 3, 4]), xp.broadcast_to(x, (2, 2, 3, 4)) + 0),
]


@pytest.mark.parametrize("function", LAYOUT, ids=source_of)
def test_layout_and_creation_inside_and_outside_jit(function):
    x = normal(2, 3, 4, dtype=np.float32)
    assert_same(function(lf, x), function(np, x))
    assert_same(lf.jit(lambda x: function(lf, x), strict=True)(x), function(np, x))


def odd_arrays():
    base = normal(6, 20, dtype=np.float32)
    packed = np.zeros((6, 20), [("tag", np.uint8), ("value", np.float32)])
    packed["value"] = base
    unaligned = np.frombuffer(b"." + base.tobytes(), np.float32, offset=1).reshape(6, 20)
    views = [base.T, base[::-1, ::-3], base[:, :1], np.broadcast_to(base[0], (5, 20)), base[:0], base[:, :0]]
    return [*views, packed["value"], unaligned, base[0, 0, ...], base.astype(np.longlong)]


@every_target
def test_odd_layouts(target):
    function = lambda x: (x * 2 + 1, x.sum(), x.sum(axis=tuple(range(x.ndim))[:1]))
    jitted = lf.jit(function, target=target)
    for x in odd_arrays():
        for actual, expected in zip(jitted(x), function(x), strict=True):
            assert_close(actual, expected)


@every_target
@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        *((dtype, dtype, None) for dtype in (*FLOATS, lf.int32, lf.int64)),
        *((dtype, dtype, lf.float32) for dtype in (lf.float16, lf.bfloat16)),
        *((left, right, lf.int32) for left in (lf.int8, lf.uint8) for right in (lf.int8, lf.uint8)),
    ],
)
def test_matmul_types(left, right, dtype, target):
    draw = normal if left in FLOATS else lambda *shape, dtype: integers(*shape, low=-128, high=128, dtype=dtype)
    a, b = draw(13, 37, dtype=left), draw(37, 19, dtype=right)
    product = lf.jit(lambda a, b: lf.matmul(a, b, dtype=dtype), target=target)(a, b)
    assert product.dtype == (dtype or left)
    assert_close(product, a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize(
    ("left", "right"),
    [((2, 1, 5, 7), (3, 7, 4)), ((70,), (70, 9)), ((9, 70), (70,)), ((33,), (33,)), ((5, 1), (1, 6)), ((4, 0), (0, 4))],
)
def test_matmul_shapes(left, right):
    def accumulate(a, b, c):
        c += a @ b
        return lf.relu(a[..., ::-1] @ b + 1)

    a, b = normal(*left, dtype=np.float32), np.asfortranarray(normal(*right, dtype=np.float32))
    c = np.ones(np.shape(a @ b), np.float32)
    assert_close(lf.jit(accumulate, strict=True)(a, b, c), np.maximum(a[..., ::-1].astype(np.float64) @ b + 1, 0))
    assert_close(c, a.astype(np.float64) @ b + 1)


@pytest.mark.parametrize(
    "subscripts",
    ["ij,jk->ik", "bij,bkj->bik", "...i,...i->...", "i,j->ij", "ii->i", "ij,jk,kl->il", "ijk->kj", "ij,ij"],
)
def test_einsum(subscripts):
    sizes = dict(zip("bijkl.", (2, 3, 9, 5, 4, 6), strict=True))
    terms = subscripts.partition("->")[0].replace("...", ".").split(",")
    operands = [normal(*map(sizes.get, term), seed=seed) for seed, term in enumerate(terms)]
    assert_close(lf.einsum(subscripts, *operands), np.einsum(subscripts, *operands))


@pytest.mark.parametrize(
    ("error", "message", "attempt"),
    [
        (ValueError, r"matmul: .*\(2, 3\).*\(4, 5\)", lambda: lf.matmul(normal(2, 3), normal(4, 5))),
        (np.exceptions.AxisError, r"softmax: axis 2 .*\(2, 3\)", lambda: lf.softmax(normal(2, 3), axis=2)),
        (TypeError, "^exp: .*complex128", lambda: lf.exp(normal(2) * 1j)),
        (TypeError, "^sum: .*str", lambda: lf.sum("text")),
        (TypeError, "^reshape: .*float", lambda: lf.reshape(normal(2), (2.0,))),
        (TypeError, "^astype: .*complex64", lambda: lf.astype(normal(2), np.complex64)),
        (TypeError, "not a plain array", lambda: lf.sum(np.ma.masked_less(normal(2), 0))),
        (TypeError, "initial", lambda: lf.sum(normal(2), initial=1)),
        (IndexError, "take: index 5", lambda: lf.take(normal(2), np.array([5]))),
        (
            MemoryError,
            r"\(2097152, 2097152\)",
            lambda: lf.add(*(np.broadcast_to(0.0, shape) for shape in [(1 << 21, 1), (1 << 21,)])),
        ),
    ],
)
def test_bad_input(error, message, attempt):
    with pytest.raises(error, match=message):
        attempt()
