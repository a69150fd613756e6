"""Traced torch tensors, whose operators and methods follow PyTorch. This is imported only once a tensor is seen."""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Callable
from typing import Any

import torch

from lanefold._array import Elements, define_operators, operand
from lanefold._functions import pooling
from lanefold._native import Array, Memory, ops, views
from lanefold._numpy.manipulation import cut
from lanefold._numpy.table import implements
from lanefold._order import is_contiguous
from lanefold._tracing.library import call_library, invoke
from lanefold._tracing.number import Number
from lanefold._tracing.trace import current, refuse

_REMEDY = "torch.compile(backend='lanefold') runs any model"


def _setting(read: Callable[..., Any], *args: object) -> Any:
    """One of PyTorch's global settings, which becomes a condition of the trace."""
    trace = current()
    if (read, *args) not in trace.derived:
        trace.derived[read, *args] = value = read(*args)
        trace.script.require_is(trace.script.call(read, *map(trace.script.constant, args)), value)
    return trace.derived[read, *args]


def tensor_input(slot: int, tensor: Any) -> Any:
    """What stands for the tensor that each call finds in `slot`."""
    trace = current()
    script, kind = trace.script, type(tensor)
    script.require_type(slot, kind)
    if kind not in (torch.Tensor, torch.nn.Parameter):
        refuse(f"jit: a {kind.__name__} is not a plain tensor", _REMEDY)
    script.require_is(script.field(slot, torch.Tensor.requires_grad), tensor.requires_grad)
    if tensor.requires_grad and _setting(torch.is_grad_enabled):
        refuse("jit: a tensor requires gradients", f"Use torch.no_grad(); {_REMEDY}")
    script.require_is(script.call(torch.Tensor.is_neg, slot), tensor.is_neg())
    if tensor.is_neg() or (memory := Memory.of(tensor)) is None:
        script.require_is(script.call(_is_readable, slot), False)
        refuse(f"jit: a {tensor.layout} tensor of {tensor.dtype} on {tensor.device} is not supported", _REMEDY)
    trace.has_tensors = True
    if not tensor.is_cpu:
        trace.device = tensor.device
    trace.mutable_inputs.append(traced := trace.graph.input(slot, memory))
    return traced


def _device() -> Any:
    """The device of the traced tensors."""
    return current().device or torch.device("cpu")


def _is_readable(tensor: Any) -> bool:
    return not tensor.is_neg() and Memory.of(tensor) is not None


def viewer(shape: list[int], strides: list[int], offset: int) -> Callable[[Any], Any]:
    """A function that gives a view of a tensor; the strides, and the offset from its first element, are in bytes."""

    def view(base: Any) -> Any:
        size = base.element_size()
        return base.as_strided(shape, [stride // size for stride in strides], base.storage_offset() + offset // size)

    return view


class TensorTracer(Elements):
    """Stands for a `torch.Tensor`. Its methods are added below, from the functions of the same names."""

    __slots__ = ()
    _real_type = torch.Tensor

    @property
    def device(self) -> Any:
        return _device()

    @property
    def is_cuda(self) -> bool:
        return current().device is not None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return torch.Tensor  # type: ignore[no-any-return]

    @classmethod
    def __torch_function__(cls, function: Any, kinds: object, args: Any = (), kwargs: Any = None) -> Any:
        return call_library(function, args, kwargs or {})

    @property
    def dtype(self) -> Any:
        return getattr(torch, self._type)

    @property
    def shape(self) -> Any:
        return torch.Size(super().shape)

    def __getitem__(self, key: Any) -> Any:
        items = key if type(key) is tuple else (key,)
        arrays = [item for item in items if isinstance(item, Elements | list)]
        is_reversed = any(type(item) is slice and (item.step or 1) < 0 for item in items)
        # PyTorch places the axes of an integer beside an array differently, and takes bytes as a mask.
        is_mixed = arrays and int in map(type, items)
        if is_reversed or is_mixed or any(getattr(array, "_type", None) in ("bool", "uint8") for array in arrays):
            refuse("index: this subscript of a tensor is not supported", _REMEDY)
        return super().__getitem__(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if getattr(key, "_type", None) != "bool":
            self[key]
        super().__setitem__(key, value)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def is_contiguous(self) -> bool:
        return is_contiguous(self)

    def contiguous(self) -> Any:
        return self if is_contiguous(self) else ops.copy(self, None, list(range(self.ndim)))

    def to(self, dtype: Any) -> Any:
        if not isinstance(dtype, torch.dtype):
            refuse("to: only a change of dtype is supported", _REMEDY)
        return self if dtype == self.dtype else ops.copy(self, dtype)

    def type_as(self, other: Any) -> Any:
        return self.to(other.dtype)

    def view(self, *shape: Any) -> Any:
        viewed = views.reshape(self, _unpacked(shape))
        if not views.share_storage(viewed, self):
            raise RuntimeError(f"view: the strides of shape {tuple(self.shape)} do not allow shape {shape}")
        return viewed

    def expand(self, *sizes: Any) -> Any:
        return expand(self, _unpacked(sizes))

    def copy_(self, src: Any) -> Any:
        views.assign(self, src)
        return self

    def fill_(self, value: Any) -> Any:
        return self.copy_(value)

    def zero_(self) -> Any:
        return self.copy_(0)


def _unpacked(values: tuple[Any, ...]) -> Any:
    return values[0] if len(values) == 1 and hasattr(values[0], "__len__") else values


def _function(name: str, function: Callable[..., Any], modules: tuple[str, ...] = ("torch",)) -> None:
    """Enters `function` under this name, in PyTorch's modules and as the method, with its in-place form."""

    def in_place(self: Any, *args: Any, **kwargs: Any) -> Any:
        views.store(name, self, invoke(name, function, (self, *args), kwargs))
        return self

    for module in filter(lambda module: hasattr(sys.modules[module], name), modules):
        implements(name, module)(function)
    for method, body in {
        name: lambda *args, **kwargs: invoke(name, function, args, kwargs),
        f"{name}_": in_place,
    }.items():
        if hasattr(torch.Tensor, method) and not (body is in_place and name in _VIEWS):
            setattr(TensorTracer, method, body)


def common_type(*operands: Any) -> Any:
    """PyTorch's promotion, in which a tensor of rank zero counts for less than one with axes."""

    def hollow(value: Any) -> Any:
        if isinstance(value, Array):
            return torch.empty((1,) * min(value.ndim, 1), dtype=getattr(torch, value._type), device="cpu")
        number = value.value if type(value) is Number else value
        return number.item() if hasattr(number, "item") else number

    if not any(isinstance(value, Array) and "float" in value._type for value in operands):
        _setting(torch.get_default_dtype)
    return torch.result_type(hollow(operands[0]), hollow(operands[-1]))


def _elementwise(name: str, *operands: Any) -> Any:
    """NumPy's ufunc `name`, with PyTorch's types."""
    if name == "matmul":
        return _matmul(*operands)
    dtype = common_type(*operands)
    if not dtype.is_floating_point:
        if name in _FLOAT_FUNCTIONS.values() or name == "divide":
            dtype = _setting(torch.get_default_dtype)
        elif name in ("floor_divide", "remainder", "fmod") and (type(operands[1]) is not int or operands[1] == 0):
            refuse(f"{name}: PyTorch raises an error on integer division by zero", "Use lf." + name)
    # A number keeps the precision of float32 beside 16-bit floats.
    is_widened = dtype in (torch.float16, torch.bfloat16) and name in ("add", "subtract", "multiply", "divide")
    if is_widened and not all(isinstance(value, Array) for value in operands):
        return ops.copy(ops.elementwise(name, *(ops.copy(value, "float32") for value in operands)), dtype)
    return ops.elementwise(name, *(ops.copy(value, dtype) for value in operands))


def _matmul(input: Any, other: Any) -> Any:
    if _setting(torch.is_autocast_enabled, _device().type) or input.dtype != other.dtype:
        refuse("matmul: autocast and operands of two types are not supported", _REMEDY)
    return ops.matmul(input, other)


def _named(name: str, arity: int) -> Callable[..., Any]:
    if arity == 1:
        return lambda input: _elementwise(name, input)
    return lambda input, other: _elementwise(name, input, other)


def _reduction(name: str) -> Callable[..., Any]:
    def function(
        input: Any,
        dim: Any = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        axis: Any = None,
        keepdims: bool = False,
    ) -> Any:
        dim, is_float = axis if dim is None else dim, (dtype or input.dtype).is_floating_point
        is_mask_of_bytes = name in ("any", "all") and input.dtype == torch.uint8
        if dim in ((), []) or is_mask_of_bytes or (name in ("mean", "logsumexp") and not is_float):
            refuse(f"{name}: these arguments are not supported for a tensor", _REMEDY)
        dtype = torch.int64 if dtype is None and not is_float and name in ("sum", "prod") else dtype
        return ops.reduce(name, input, dim, keepdim or keepdims, dtype)

    return function


def _extreme(name: str) -> Callable[..., Any]:
    def function(
        input: Any, dim: Any = None, keepdim: bool = False, *, axis: Any = None, keepdims: bool = False
    ) -> Any:
        dim, keepdim = axis if dim is None else dim, keepdim or keepdims
        if isinstance(dim, Array):
            return _elementwise(f"{name}imum", input, dim)
        values = ops.reduce(name, input, dim, keepdim)
        if dim is None:
            return values
        return getattr(torch.return_types, name)((values, ops.reduce(f"arg{name}", input, dim, keepdim)))

    return function


def _spread(name: str) -> Callable[..., Any]:
    def function(
        input: Any,
        dim: Any = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: float | None = None,
        axis: Any = None,
        keepdims: bool = False,
    ) -> Any:
        if type(dim) is bool or not input.dtype.is_floating_point:
            refuse(f"{name}: these arguments are not supported for a tensor", _REMEDY)
        correction = int(unbiased) if correction is None else correction
        return ops.reduce(name, input, axis if dim is None else dim, keepdim or keepdims, None, correction)

    return function


def _where(condition: Any, input: Any, other: Any) -> Any:
    dtype = common_type(input, other)
    return ops.where(condition, ops.copy(input, dtype), ops.copy(other, dtype))


def _clamp(input: Any, min: Any = None, max: Any = None) -> Any:
    input = input if min is None else _elementwise("maximum", input, min)
    return input if max is None else _elementwise("minimum", input, max)


def _squeeze(input: Any, dim: int | None = None) -> Any:
    return views.squeeze(input, dim) if dim is None or input.shape[dim] == 1 else input[...]


def _flatten(input: Any, start_dim: int = 0, end_dim: int = -1) -> Any:
    shape = input.shape or (1,)
    start, stop = range(len(shape))[start_dim], range(len(shape))[end_dim] + 1
    return views.reshape(input, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


def expand(input: Any, sizes: Any) -> Any:
    """`input`, broadcast to `sizes`, in which -1 keeps an extent."""
    return views.broadcast_to(
        input, [input.shape[at - len(sizes)] if new == -1 else new for at, new in enumerate(sizes)]
    )


def split(tensor: Any, split_size: Any, dim: int = 0) -> Any:
    """Views of parts of one axis. `split_size` is the extent of all but the last, or a list with each one's."""
    extent = tensor.shape[dim]
    if not hasattr(split_size, "__len__"):
        return tuple(cut(tensor, list(range(split_size, extent, split_size)) if extent else [], dim))
    if sum(split_size) != extent:
        raise RuntimeError(f"split: sizes {split_size} do not add up to {extent}")
    return tuple(cut(tensor, list(itertools.accumulate(split_size)), dim)[:-1])


def _join(name: str) -> Callable[..., Any]:
    def function(tensors: Any, dim: int = 0) -> Any:
        if len({tensor.dtype for tensor in tensors}) > 1:
            refuse(f"{name}: tensors of several types are not supported", "Convert them first")
        return ops.join(name, list(tensors), dim)

    return function


def _softmax(log: bool) -> Callable[..., Any]:
    return lambda input, dim, dtype=None: ops.softmax(input.to(dtype or input.dtype), dim, log)


def _normalise(x: Any, shape: Any, weight: Any, bias: Any, eps: Any, centred: bool) -> Any:
    ones = ops.full(shape, 1, x._type)
    return ops.normalise(x, eps, [ones if weight is None else weight, bias], centred).to(x.dtype)


def _like(value: Any) -> Callable[..., Any]:
    return lambda input, *, dtype=None: ops.full(input.shape, value, dtype or input.dtype, input)


def _arange(start: int, end: int | None = None, step: int = 1, *, dtype: Any = None, device: Any = None) -> Any:
    bounds = [0, start, step] if end is None else [start, end, step]
    if not current().has_tensors or device not in (None, _device().type, _device()) or {*map(type, bounds)} != {int}:
        refuse("arange: only integers on the tensors' device are supported", _REMEDY)
    return ops.as_tensor(ops.arange(bounds, dtype))


def _activation(name: str) -> Callable[..., Any]:
    return lambda input, inplace=False: input.copy_(_elementwise(name, input)) if inplace else _elementwise(name, input)


def _gelu(input: Any, approximate: str = "none") -> Any:
    return _elementwise({"none": "gelu", "tanh": "gelu_tanh"}[approximate], input)


_FLOAT_FUNCTIONS = {
    name: name
    for name in (
        "acos acosh asin asinh atan atanh cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 reciprocal rsqrt"
        " sigmoid silu sin sinh sqrt tan tanh atan2 hypot copysign logaddexp"
    ).split()
}
_BINARY_FLOAT_FUNCTIONS = ("atan2", "hypot", "copysign", "logaddexp")
_UNARY = {name: name for name in "abs ceil floor isfinite isinf isnan logical_not relu round square trunc".split()}
_BINARY = {name: name for name in "add fmod logical_and logical_or matmul maximum minimum pow remainder".split()}
_BINARY |= {"sub": "subtract", "mul": "multiply", "div": "divide", "eq": "equal", "ne": "not_equal"}
_BINARY |= {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_VIEWS: dict[str, Callable[..., Any]] = {
    "reshape": lambda input, *shape: views.reshape(input, _unpacked(shape)),
    "permute": lambda input, *dims: views.permute_dims(input, _unpacked(dims)),
    "transpose": lambda input, dim0, dim1: views.swapaxes(input, dim0, dim1),
    "t": lambda input: views.permute_dims(input, (1, 0) if input.ndim > 1 else None),
    "unsqueeze": lambda input, dim: views.expand_dims(input, dim),
    "squeeze": _squeeze,
    "flatten": _flatten,
    "split": split,
    "chunk": lambda input, chunks, dim=0: split(input, -(-input.shape[dim] // chunks), dim),
    "detach": lambda input: input[...],
    "numel": lambda input: math.prod(input.shape),
}
_OTHERS: dict[str, Callable[..., Any]] = {
    "neg": _named("negative", 1),
    "clamp": _clamp,
    "clip": _clamp,
    "clone": lambda input: ops.copy(input),
    "flip": lambda input, *dims: ops.copy(views.flip(input, _unpacked(dims))),
    "masked_fill": lambda input, mask, value: ops.where(mask, ops.copy(operand(value), input.dtype), input),
    "cat": _join("concat"),
    "stack": _join("stack"),
    "zeros_like": _like(0),
    "ones_like": _like(1),
    "full_like": lambda input, fill_value, *, dtype=None: _like(fill_value)(input, dtype=dtype),
    **{name: _reduction(name) for name in "sum prod mean any all argmax argmin logsumexp".split()},
    **{f"a{name}": _reduction(name) for name in ("max", "min")},
    **{name: _extreme(name) for name in ("max", "min")},
    **{name: _spread(name) for name in ("var", "std")},
}
_FUNCTIONAL: dict[str, Callable[..., Any]] = {
    "gelu": _gelu,
    "relu": _activation("relu"),
    "silu": _activation("silu"),
    "linear": lambda input, weight, bias=None: input @ weight.T if bias is None else input @ weight.T + bias,
    "layer_norm": lambda input, normalized_shape, weight=None, bias=None, eps=1e-5: _normalise(
        input, normalized_shape, weight, bias, eps, True
    ),
    "rms_norm": lambda input, normalized_shape, weight=None, eps=None: _normalise(
        input,
        normalized_shape,
        weight,
        None,
        torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps if eps is None else eps,
        False,
    ),
    **{name: function.__wrapped__ for name, function in vars(pooling).items() if name.endswith(("1d", "2d", "3d"))},
}


def _define() -> None:
    everywhere = ("torch", "torch.nn.functional")
    define_operators(TensorTracer, TensorTracer, _elementwise)
    for name, ufunc in (_FLOAT_FUNCTIONS | _UNARY | _BINARY).items():
        _function(name, _named(ufunc, 2 if name in _BINARY or name in _BINARY_FLOAT_FUNCTIONS else 1), everywhere)
    for name, function in (_VIEWS | _OTHERS).items():
        _function(name, function)
    for name, function in _FUNCTIONAL.items():
        implements(name, "torch.nn.functional")(function)
    _function("softmax", _softmax(log=False), everywhere)
    _function("log_softmax", _softmax(log=True), everywhere)
    # What `torch.nn.Module` and `torch.nn.functional` ask before they call a function.
    for name in ("_is_tracing", "_get_tracing_state", "is_grad_enabled"):
        implements(name, "torch._C", creates=True)(functools.partial(_setting, getattr(torch._C, name)))
    implements("where", "torch")(_where)
    implements("arange", "torch", creates=True)(_arange)
    for name in ("float", "double", "half", "bfloat16", "int", "long", "bool"):
        setattr(TensorTracer, name, lambda self, name=name: self.to(getattr(torch, name)))


_define()
