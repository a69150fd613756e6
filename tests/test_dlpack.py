"""The arrays of other libraries on the host, through DLPack."""

import types
import weakref

import numpy as np
import pytest
from producers import Managed, open_capsule, tensor_in
from support import assert_close, normal

import lanefold as lf


class Lender:
    """Offers a NumPy array through DLPack alone, and may `edit` each capsule."""

    def __init__(self, array, edit=None):
        self.array, self.edit = array, edit

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **keywords):
        self.capsule = self.array.__dlpack__(**keywords)
        if self.edit:
            self.edit(self.capsule)
        return self.capsule


class Old(Lender):
    def __dlpack__(self, stream=None):
        return super().__dlpack__()


class Named(Lender):
    def __array_namespace__(self):
        return types.SimpleNamespace(from_dlpack=lambda array: Named(np.from_dlpack(array)))


def drop_strides(capsule):
    tensor_in(capsule, is_versioned=False).strides = None


def use_offset(capsule):
    tensor = tensor_in(capsule, is_versioned=True)
    tensor.data, tensor.byte_offset = tensor.data - 64, 64


def test_every_form_of_tensor_is_read_in_place_and_given_back():
    double = lf.jit(lambda x: x * 2, strict=True)
    cases = [
        (Lender, normal(4, 6), None),
        (Lender, normal(4, 6).T[::-2], None),
        (Lender, normal(4, 6), use_offset),
        (Lender, normal(0, 3), None),
        (Lender, np.arange(5, dtype=np.uint8), None),
        (Old, normal(4, 6)[:, 1:], None),
        (Old, normal(2, 3, 4), drop_strides),
    ]
    while cases:
        kind, array, edit = cases.pop()
        for _ in range(2):
            array += 1
            assert_close(double(x := kind(array, edit)), array * 2)
        assert '"used_dltensor' in repr(x.capsule)
        memory = weakref.ref(array)
        del array, x
        assert memory() is None


def test_results_are_of_the_same_kind_and_writes_reach_the_array():
    def step(x, w):
        x += w
        return x, x[1:].T, x.sum(), w

    x, w = Named(np.ones((3, 2))), np.arange(2.0)
    same, view, total, weights = lf.jit(step, strict=True)(x, w)
    assert same is x and weights is w and type(view) is type(total) is Named
    assert x.array.tolist() == [[1, 2]] * 3 and view.array.tolist() == [[1, 1], [2, 2]] and total.array == 9
    out = Named(np.zeros(2))
    assert lf.exp(Named(w), out=out) is out
    assert_close(out.array, np.exp(w))


def test_what_cannot_be_shared_is_refused():
    def later_version(capsule):
        Managed.from_address(open_capsule(capsule, b"dltensor_versioned")).header[0] = 2

    cases = [
        (lf.UnsupportedError, "only real numbers", Lender(np.ones(2, np.complex64))),
        (lf.UnsupportedError, "version 2 is unknown", Lender(np.ones(2), later_version)),
        (ValueError, "read-only", Lender(np.broadcast_to(np.ones(2), (2,)))),
    ]
    for error, text, x in cases:
        with pytest.raises(error, match=text):
            lf.jit(lambda x: np.negative(x, out=x), strict=True)(x)


def test_jax_arrays_stay_jax_arrays_and_are_never_written():
    jnp = pytest.importorskip("jax.numpy")

    def block(x):
        doubled = kept = x * 2
        doubled += 1
        x += 1
        return (doubled * kept + x).T, x.max()

    for dtype in (jnp.float32, jnp.bfloat16, jnp.int32):
        x = jnp.arange(6, dtype=dtype).reshape(2, 3)
        for result, expected in zip(lf.jit(block, strict=True)(x), block(x), strict=True):
            assert type(result) is type(x) and result.dtype == dtype and (result == expected).all()
        assert x[0, 0] == 0
