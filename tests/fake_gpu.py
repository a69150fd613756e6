"""Makes CPU tensors pass for CUDA ones, in a process whose driver is the stand-in in `crates/mock-driver`.

PyTorch's DLPack exchange table is replaced by one that reports the tensors given to `to_gpu` as being on the device.
So all of Lanefold's side of the exchange runs, and none of PyTorch's CUDA side.
"""

import ctypes as c

import torch
from producers import CUDA, HOST, Managed, Tensor, driver, map_memory, open_capsule

STREAM = 42

_addresses = {}
"""The device address of each storage, by its host address."""
_storages = []


class Table(c.Structure):
    _fields_ = (
        ("header", c.c_uint64 * 2),
        ("allocate", c.PYFUNCTYPE(c.c_int, c.POINTER(Tensor), c.POINTER(c.POINTER(Managed)), c.c_void_p, c.c_void_p)),
        ("export", c.c_void_p),
        ("adopt", c.PYFUNCTYPE(c.c_int, c.POINTER(Managed), c.c_void_p)),
        ("borrow", c.PYFUNCTYPE(c.c_int, c.py_object, c.POINTER(Tensor))),
        ("stream", c.PYFUNCTYPE(c.c_int, c.c_int32, c.c_int32, c.POINTER(c.c_uint64))),
    )


def _map(host, size):
    _addresses[host] = map_memory(host, size)
    return _addresses[host]


def to_gpu(tensor):
    """A copy of `tensor` that Lanefold sees on the device, as it does the copy's views."""
    copy = tensor.clone()
    _storages.append(storage := copy.untyped_storage())
    _map(storage.data_ptr(), storage.nbytes())
    return copy


def synchronize():
    assert driver().mockSynchronize(c.c_size_t(STREAM)) == 0


def _allocate(wanted, result, context, set_error):
    assert wanted[0].device == CUDA
    wanted[0].device = HOST
    status = _real.allocate(wanted, result, context, set_error)
    # The memory outlives the tensor, as a caching allocator's would.
    result[0][0].header[2] = 0
    result[0][0].tensor.data = _map(result[0][0].tensor.data, wanted[0].shape[0] * wanted[0].dtype[1] // 8)
    return status


def _adopt(managed, result):
    tensor = managed[0].tensor
    if tensor.device == CUDA:
        tensor.data, tensor.device = next(host for host, mapped in _addresses.items() if mapped == tensor.data), HOST
    return _real.adopt(managed, result)


def _borrow(source, result):
    status, start = _real.borrow(source, result), source.untyped_storage().data_ptr()
    if start in _addresses:
        result[0].data, result[0].device = result[0].data - start + _addresses[start], CUDA
    return status


def _stream(device, ordinal, result):
    result[0] = STREAM
    return 0


_NAME = b"dlpack_exchange_api"
_seal = c.PYFUNCTYPE(c.py_object, c.POINTER(Table), c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))
_real = Table.from_address(open_capsule(torch.Tensor.__dlpack_c_exchange_api__, _NAME))
_table = Table.from_buffer_copy(_real)
for _name, _function in {"allocate": _allocate, "adopt": _adopt, "borrow": _borrow, "stream": _stream}.items():
    setattr(_table, _name, dict(Table._fields_)[_name](_function))
torch.Tensor.__dlpack_c_exchange_api__ = _seal(_table, _NAME, None)
