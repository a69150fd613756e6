"""Inputs on which other compilers and array libraries have given wrong results or crashed."""

import numpy as np
import pytest
from support import CPU_TARGETS, assert_close, normal, source_of

import lanefold as lf

NAN, INF = np.nan, np.inf
f16, bf16, f32 = (
    lambda values, dtype=dtype: np.array(values, dtype) for dtype in (lf.float16, lf.bfloat16, lf.float32)
)
SEVENTHS = (np.arange(20, dtype=np.float32) / 7).reshape(4, 5).T


def ones(shape, dtype):
    return np.broadcast_to(np.ones(shape[-1], dtype), shape)


CASES = {
    "max keeps NaN": (lf.max, [f32([NAN, 1, 3, 2])], NAN),
    "maximum keeps NaN": (lf.maximum, [f32([5]), f32([NAN])], [NAN]),
    "argmax finds NaN": (lf.argmax, [f32([NAN, 4.6])], 0),
    "a tie goes to the first": (lambda x: x.argmax(1), [np.array([[1, 5], [2, 10], [3, 3]])], [1, 1, 0]),
    "a sum passes 2^24": (lambda x: x.mean(0), [ones((20_000_000, 2), f32(0).dtype)], [1, 1]),
    "a float16 sum passes 2048": (lambda x: x.sum(0), [np.ones((3000, 3), np.float16)], [3000] * 3),
    "bfloat16 matmul with a long K": (
        lf.matmul,
        [bf16(np.ones((40, 1024))), bf16(np.ones((1024, 40)))],
        [[1024] * 40] * 40,
    ),
    "float16 squares do not overflow": (lf.rms_norm, [f16([300] * 4)], [1] * 4),
    "a row of -inf with a tail": (lf.softmax, [f32([-INF] * 127)], [NAN] * 127),
    "a row of -inf without one": (lf.softmax, [f32([-INF] * 128)], [NAN] * 128),
    "a scaled softmax is not contracted": (lambda x: lf.softmax(x * 0.3), [f32([3e10, 0])], [1, 0]),
    "an empty K": (lf.matmul, [f32(np.ones((4, 0))), f32(np.ones((0, 4)))], np.zeros((4, 4))),
    "an empty mean": (lambda x: x.mean(1), [np.ones((0, 2))], []),
    "no window starts in padding": (
        lambda x: lf.max_pool1d(x, 2, 2, 1, ceil_mode=True),
        [f32([[1, 2, 3, 4, 5]])],
        [[1, 3, 5]],
    ),
    "padding is not zero": (lambda x: lf.max_pool1d(x, 3, 1, 1), [-f32([[1, 2, 3, 4, 5]])], [[-1, -1, -2, -3, -4]]),
    "a slice is not aligned": (lambda x: x + 1, [f32(range(1025))[1:]], range(2, 1026)),
    "a remainder has the divisor's sign": (lambda x: x % 3, [np.arange(-2, 3)], [1, 2, 0, 1, 2]),
    "no divide trap": (lf.remainder, [np.int32([-(2**31)] * 2), np.int32([-1, -1])], [0, 0]),
    "division by zero": (lf.floor_divide, [np.array([7, -1]), np.array([0, 2])], [0, -1]),
    "tanh does not overflow": (lambda x: lf.gelu(x, True), [bf16(np.arange(8, 16, 0.5))], np.arange(8, 16, 0.5)),
    "a narrowing cast stays": (lambda x: x.astype("f2").astype("f4")[1, 0], [SEVENTHS], 0.142822265625),
    "a cast to bfloat16 rounds": (lambda x: x.astype(lf.bfloat16), [f32([3.14])], [3.140625]),
    "NaN stays in bfloat16": (lambda x: x.view("f4").astype(lf.bfloat16), [np.uint32([0x7F800001])], [NAN]),
    "float64 is rounded once": (lambda x: x.astype("f2"), [np.array([1 + 2**-11 + 2**-30])], [1.0009765625]),
    "a float16 power": (lambda x: 10000**x, [f16([0, 0.25, 0.5])], [1, 10, 100]),
    "a negative float wraps": (lambda x: x.astype("u1"), [f32([-2.5])], [254]),
}


@pytest.mark.parametrize("target", CPU_TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_exact_value(name, target):
    function, arguments, expected = CASES[name]
    np.testing.assert_array_equal(lf.jit(function, target=target)(*arguments).astype(np.float64), expected)


@pytest.mark.parametrize("target", CPU_TARGETS)
def test_a_reductions_tail_stays_inside_its_output(target):
    guarded = np.full((3 * 66 + 16), -7, np.float32)
    lf.jit(lambda x: x.sum(1), target=target)(
        np.ones((5, 3, 66), np.float32).transpose(1, 0, 2), out=guarded[:198].reshape(3, 66)
    )
    assert guarded.tolist() == [5] * 198 + [-7] * 16


@pytest.mark.parametrize("target", CPU_TARGETS)
def test_sigmoid_stays_in_its_range(target):
    assert_close(lf.jit(lf.sigmoid, target=target)(f32([-18])), [1.522997951276035e-8])


@pytest.mark.parametrize("size", [8, 300])
@pytest.mark.parametrize("function", [lambda x: x.__iadd__(x[::-1]), lambda x: x.__isub__(0.001 * x)], ids=source_of)
def test_an_output_that_is_its_own_input(function, size):
    x = normal(size, size, dtype=np.float32)
    np.testing.assert_array_equal(lf.jit(function, strict=True)(x.copy()), function(x))


@pytest.mark.parametrize("length", [2**31 - 1, 2**31 + 5])
def test_positions_past_32_bits(length):
    # Untouched pages of zeros cost no memory.
    x = np.zeros(length, np.int8)
    x[-1] = 1
    assert lf.jit(lambda x: (x[-70:].argmax(), x[:: 2**30].size, x.max()), strict=True)(x) == (69, len(x[:: 2**30]), 1)


def test_a_bf16_reduction_over_one_position_keeps_its_lanes_in_order():
    x = np.arange(62).astype(lf.bfloat16).reshape(62, 1)
    product = lf.jit(lambda x, y: x @ y, strict=True)(x, np.ones(1, x.dtype))
    np.testing.assert_array_equal(product.astype(np.float32), np.arange(62))


def test_checking_a_result_too_large_for_memory_is_an_error():
    with pytest.raises(MemoryError, match=r"check: .* shape \(8388608, 8388608\)"):
        lf.jit(lambda x: np.zeros((1 << 23, 1 << 23))).check(np.ones(1))
