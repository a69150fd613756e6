"""The operations that AOTAutograd spells in ones that are in the table, or that PyTorch runs faster.

PyTorch's own decompositions serve the long tail, and most backward operations. They cost more time to trace than a
lowering does, so the operations that models are mostly made of have rows of their own.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.nn import functional
from torch.utils._pytree import tree_leaves

from lanefold._dynamo.lowerings.indexing import MEAN
from lanefold._dynamo.support import tensor_obstacle

aten = torch.ops.aten

_FORWARD = (
    "_native_batch_norm_legit _native_batch_norm_legit_functional _batch_norm_with_update_functional"
    " _batch_norm_no_update _fused_rms_norm _prelu_kernel _weight_norm_interface addcdiv addcmul addr"
    " binary_cross_entropy binary_cross_entropy_with_logits celu channel_shuffle diag_embed diagonal_copy elu"
    " expand_copy frac glu hardshrink hardsigmoid hardswish huber_loss isneginf isposinf lerp linalg_cross"
    " log_sigmoid_forward logaddexp2 logit mish mse_loss permute_copy"
    " norm pixel_shuffle pixel_unshuffle renorm rot90 sinc smooth_l1_loss soft_margin_loss softplus softshrink"
    " special_entr special_xlog1py squeeze_copy t_copy threshold trace transpose_copy unfold_copy unsqueeze_copy"
    " view_copy xlogy"
)
_BACKWARD = (
    "_fused_rms_norm_backward _log_softmax_backward_data _prelu_kernel_backward _softmax_backward_data"
    " binary_cross_entropy_backward diagonal_backward elu_backward gelu_backward glu_backward hardsigmoid_backward"
    " hardswish_backward hardtanh_backward huber_loss_backward leaky_relu_backward log_sigmoid_backward"
    " logit_backward mish_backward mse_loss_backward native_batch_norm_backward native_dropout_backward"
    " native_group_norm_backward native_layer_norm_backward select_backward sigmoid_backward silu_backward"
    " slice_backward smooth_l1_loss_backward soft_margin_loss_backward softplus_backward softshrink_backward"
    " tanh_backward threshold_backward"
)
_FOR_EACH = {
    "abs exp neg reciprocal rsqrt sign sqrt copy": "default",
    "add mul div": "List Scalar ScalarList Tensor",
    "sub lerp": "List Scalar ScalarList",
    "pow": "List Scalar ScalarList ScalarAndTensor",
    "maximum minimum": "List",
    "norm": "Scalar",
    "addcmul addcdiv": "Scalar ScalarList",
}
_FOR_ONE: dict[str, Callable[..., Any]] = {
    "addcmul": lambda x, first, second, value=1: torch.addcmul(x, first, second, value=value),
    "addcdiv": lambda x, first, second, value=1: torch.addcdiv(x, first, second, value=value),
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
}
"""The plain operations that take their arguments in another way than their `_foreach_` forms."""


def _class_loss_backward(
    gradient: Any, x: Any, target: Any, weight: Any, reduction: int, ignore_index: int, total_weight: Any
) -> Any:
    """The gradient of `nll_loss`, by a comparison in place of PyTorch's scatter."""
    axis = min(x.ndim - 1, 1)
    shape = [-1 if other == axis else 1 for other in range(x.ndim)]
    target = target.unsqueeze(axis) if x.ndim > 1 else target
    gradient = gradient.unsqueeze(axis) if gradient.ndim and x.ndim > 1 else gradient
    gradient = gradient / total_weight if reduction == MEAN else gradient
    gradient = gradient if weight is None else gradient * weight.view(shape)
    is_target = (torch.arange(x.shape[axis], device=x.device).view(shape) == target) & (target != ignore_index)
    return torch.where(is_target, -gradient, 0)


def _resize_backward(x: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    """The gradient of `interpolate` arrives as a sum into a grid, which PyTorch would add one element at a time.

    Whole slices are added instead, along one axis after the other.
    """
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    is_grid = values.ndim == x.ndim and axes == list(range(2, x.ndim))
    is_grid = is_grid and all(indices[axis].shape == (values.shape[axis], *[1] * (x.ndim - 1 - axis)) for axis in axes)
    if not (accumulate and is_grid and x.is_cpu):
        return NotImplemented
    for axis in axes:
        slices = values.movedim(axis, 0).contiguous()
        sums = slices.new_zeros([x.shape[axis], *slices.shape[1:]]).index_add(0, indices[axis].flatten(), slices)
        values = sums.movedim(0, axis)
    return x + values


def _attention_operands(inputs: list[Any], heads: int, weight: Any, bias: Any, mask: Any, mask_type: Any) -> list[Any]:
    """Queries, keys and values by head, and which keys each query may see."""
    query, key, value = inputs
    if query is key and key is value:
        projections = functional.linear(query, weight, bias).chunk(3, -1)
    else:
        projections = list(map(functional.linear, inputs, weight.chunk(3), bias.chunk(3)))
    if mask is not None:
        # As in PyTorch's fast path, any value but zero hides a key. A mask of type 1 has one row for each sequence.
        mask = (mask[:, None, None] if mask_type == 1 else mask) == 0
    return [*(x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in projections), mask]


def _multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    queries, keys, values, mask = _attention_operands([query, key, value], heads, weight, bias, mask, mask_type)
    if need_weights:
        scores = queries @ keys.mT * (width // heads) ** -0.5
        weights = (scores if mask is None else torch.where(mask, scores, -torch.inf)).softmax(-1)
        attended, weights = weights @ values, weights.mean(1) if average_weights else weights
    else:
        attended, weights = functional.scaled_dot_product_attention(queries, keys, values, mask), query.new_empty(0)
    return functional.linear(attended.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _encoder_layer(x: Any, width: int, heads: int, *args: Any) -> Any:
    weight, bias, out_weight, out_bias, uses_gelu, norm_first, eps = args[:7]
    first_norm, second_norm, widening, narrowing = (args[at : at + 2] for at in range(7, 15, 2))
    masking = dict(zip(("mask", "mask_type"), args[15:], strict=False))

    def attend(x: Any) -> Any:
        projections = weight, bias, out_weight, out_bias
        return _multi_head_attention(x, x, x, width, heads, *projections, need_weights=False, **masking)[0]

    def feed_forward(x: Any) -> Any:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *widening)), *narrowing)

    for block, (scale, shift) in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], scale, shift, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], scale, shift, eps)
    return x.contiguous()


def _for_each(name: str) -> Callable[..., Any]:
    """One of the `_foreach_` operations that optimisers use: the plain one, on each element of its lists."""
    operation = _FOR_ONE.get(name) or getattr(aten, name)

    def for_each(*args: Any, **kwargs: Any) -> Any:
        columns = [argument if isinstance(argument, list | tuple) else itertools.repeat(argument) for argument in args]
        return [operation(*row, **kwargs) for row in zip(*columns, strict=False)]

    return for_each


def _if_supported(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """An operation whose parts would fall back is faster whole."""

    @functools.wraps(decomposition)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        is_supported = not any(tensor_obstacle(x) for x in tree_leaves(args) if isinstance(x, torch.Tensor))
        return decomposition(*args, **kwargs) if is_supported else NotImplemented

    return guarded


_OWN = {
    aten._native_multi_head_attention.default: _multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    aten._unsafe_index_put.default: _resize_backward,
    aten.nll_loss_backward.default: _class_loss_backward,
    aten.nll_loss2d_backward.default: _class_loss_backward,
    **{
        getattr(getattr(aten, f"_foreach_{name}"), overload): _for_each(name)
        for names, overloads in _FOR_EACH.items()
        for name, overload in itertools.product(names.split(), overloads.split())
    },
}
_TORCHS = get_decompositions([getattr(aten, name) for name in f"{_FORWARD} {_BACKWARD}".split()])

DECOMPOSITIONS = {operation: _if_supported(decomposition) for operation, decomposition in (_TORCHS | _OWN).items()}
