"""Array libraries that offer only DLPack, on the stand-in driver in `crates/mock-driver`.

Each borrows the capsule of a NumPy array with the same layout, and points that at the device.
"""

import contextlib
import ctypes as c
import functools
import types

import numpy as np

CUDA, HOST = 2, 1

open_capsule = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_uint64),
        ("device", c.c_int32),
        ("ordinal", c.c_int32),
        ("rank", c.c_int32),
        ("dtype", c.c_uint8 * 4),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Managed(c.Structure):
    _fields_ = (("header", c.c_uint64 * 4), ("tensor", Tensor))


def tensor_in(capsule, is_versioned):
    if is_versioned:
        return Managed.from_address(open_capsule(capsule, b"dltensor_versioned")).tensor
    return Tensor.from_address(open_capsule(capsule, b"dltensor"))


@functools.cache
def driver():
    return c.CDLL("libcuda.so")


def call(name, *arguments):
    """Makes one of the driver's calls in the device's context."""
    context = c.c_void_p()
    driver().cuDevicePrimaryCtxRetain(c.byref(context), 0)
    driver().cuCtxPushCurrent_v2(context)
    assert getattr(driver(), name)(*(c.c_uint64(it) if type(it) is int else it for it in arguments)) == 0, name
    driver().cuCtxPopCurrent_v2(c.byref(context))


def map_memory(host, size):
    call("mockMap", c.byref(address := c.c_uint64()), host, size)
    return address.value


@contextlib.contextmanager
def captured(stream):
    call("mockBeginCapture", stream)
    yield
    call("mockEndCapture")


class Bare:
    """It has no namespace, and only the capsule and keywords of DLPack before version 1."""

    stream = 7
    """The stream that the library's own work goes to."""
    _mapped = []  # noqa: RUF012

    def __init__(self, template, address, keeper=None):
        self.template, self.address, self.keeper, self.requests = template, address, keeper, []

    @classmethod
    def of(cls, values, pending=False):
        """A copy of `values`. If it is `pending`, the library's stream has yet to write it."""
        cls._mapped += [final := values.copy(), memory := np.zeros_like(final) if pending else final]
        source, address = (map_memory(it.ctypes.data, it.nbytes) for it in (final, memory))
        if pending:
            call("cuMemcpyDtoDAsync_v2", address, source, final.nbytes, cls.stream)
        return cls(np.empty_like(final), address)

    @classmethod
    def from_dlpack(cls, array):
        capsule = array.__dlpack__(stream=cls.stream)
        tensor = tensor_in(capsule, is_versioned=False)
        dtype = np.dtype("iuf"[tensor.dtype[0]] + str(tensor.dtype[1] // 8))
        shape, steps = tensor.shape[: tensor.rank], tensor.strides[: tensor.rank]
        strides = [step * dtype.itemsize for step in steps]
        assert (tensor.device, tensor.ordinal) == array.__dlpack_device__() == (CUDA, 0)
        return cls(np.ndarray(shape, dtype, np.empty(shape, dtype), 0, strides), tensor.data, capsule)

    def _read(self):
        call("mockRead", self.template.ctypes.data, self.address, self.template.nbytes)
        return self.template.copy()

    def has_arrived(self):
        return self._read().any()

    def get(self):
        call("mockSynchronize", self.stream)
        return self._read()

    def __dlpack_device__(self):
        return CUDA, 0

    def __dlpack__(self, stream=None):
        return self._export(stream, None)

    def _export(self, stream, max_version):
        self.requests.append(stream)
        if stream != self.stream:
            call("cuEventCreate", c.byref(event := c.c_uint64()), 0)
            call("cuEventRecord", event, self.stream)
            call("cuStreamWaitEvent", stream, event, 0)
        capsule = self.template.__dlpack__(max_version=max_version)
        tensor = tensor_in(capsule, max_version is not None)
        tensor.data, tensor.device = self.address, CUDA
        return capsule


class Ordered(Bare):
    """As JAX: it takes results, and does not name its stream."""

    def __dlpack__(self, *, stream=None, max_version=None, copy=None):
        return self._export(stream, max_version)

    @classmethod
    def __array_namespace__(cls):
        empty = lambda shape, dtype: cls.of(np.zeros(shape, dtype))
        return types.SimpleNamespace(from_dlpack=cls.from_dlpack, empty=empty, uint8=np.uint8)


class Streamed(Ordered):
    """As CuPy: it names its current stream."""

    @property
    def __cuda_array_interface__(self):
        return {"stream": self.stream, "version": 3}
