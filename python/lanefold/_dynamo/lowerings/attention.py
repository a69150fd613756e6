"""Scaled dot-product attention on the CPU, as two products with a softmax between them."""

import math
from typing import Any

from lanefold._dynamo.lowerings.products import wants_matrix_unit
from lanefold._dynamo.lowerings.shapes import along
from lanefold._dynamo.lowerings.table import (
    Result,
    Role,
    add,
    apply,
    cast,
    divide,
    lowers,
    scaled,
    subtract,
    wide,
    wide_type,
)
from lanefold._dynamo.metadata import estimate, working_type
from lanefold._native import ops, views

MAX_SCORES = 1 << 22
"""The most scores that exist at once: about as many as a last-level cache holds."""

_QUERIES = 3
"""The axis of the queries, after those of the batch, the heads of keys, and the heads of queries that share one."""


def _attention_obstacle(query: Any, key: Any, *args: Any, **kwargs: Any) -> str | None:
    scores = math.prod(map(estimate, (*query.shape[:-1], key.shape[-2])))
    if scores > MAX_SCORES and working_type(query.dtype) == query.dtype:
        return "PyTorch is as fast"
    return wants_matrix_unit(query, 2 * scores * estimate(query.shape[-1]))


@lowers("_scaled_dot_product_flash_attention_for_cpu", Role.ATTENTION, _attention_obstacle)
def _attention(
    out: Result,
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    """The result, and the log of each row's sum, which the gradient needs. PyTorch allows no dropout here."""
    (batch, heads, queries, width), (_, key_heads, keys, _) = query.shape, key.shape
    rows = [batch, key_heads, heads // key_heads, queries]
    if attn_mask is not None:
        attn_mask = views.reshape(views.broadcast_to(attn_mask, [batch, heads, queries, keys]), [*rows, keys])
    operands = [views.reshape(query, [*rows, width]), attn_mask, *(views.expand_dims(x, 2) for x in (key, value))]
    result, logsumexp = _in_blocks(operands, width**-0.5 if scale is None else scale, 0 if is_causal else None)
    return [views.reshape(result, query.shape), views.reshape(logsumexp, query.shape[:-1])]


def _in_blocks(operands: list[Any], scale: float, first: int | None) -> list[Any]:
    """Halves the outermost axis until the scores are few enough. If attention is causal, `first` is the first row."""
    query, _, key, _ = operands
    rows = query.shape[:-1]
    if math.prod(rows) <= max(MAX_SCORES // key.shape[-2], 1):
        return _attend(*operands, scale=scale, first=first)
    axis = next(axis for axis, extent in enumerate(rows) if extent > 1)
    halves = []
    for start, end in ((0, rows[axis] // 2), (rows[axis] // 2, rows[axis])):
        # Keys and values are the same for each head of a group, and for each query.
        divided = operands if axis < 2 else operands[:2]
        parts = [None if x is None else along(x, axis, slice(start, end)) for x in divided]
        offset = first + start if first is not None and axis == _QUERIES else first
        halves.append(_in_blocks([*parts, *operands[len(parts) :]], scale, offset))
    return [ops.join("concat", list(pair), axis) for pair in zip(*halves, strict=True)]


def _attend(query: Any, mask: Any, key: Any, value: Any, *, scale: float, first: int | None) -> list[Any]:
    dtype = wide_type(query._type)
    scores = scaled(ops.matmul(query, views.matrix_transpose(key), dtype), scale)
    if first is not None:
        scores = ops.where(ops.diagonal_mask(scores.shape[-2:], first, "bool", True), scores, -math.inf)
    if mask is not None:
        scores = add(scores, wide(mask, dtype))
    # A query that may see no key gives zeros.
    largest = ops.reduce("max", scores, -1, True)
    is_blind = apply("equal", largest, -math.inf)
    largest = ops.where(is_blind, 0, largest)
    weights = apply("exp", subtract(scores, largest))
    total = ops.where(is_blind, 1, ops.reduce("sum", weights, -1, True))
    return [divide(ops.matmul(cast(weights, value._type), value, dtype), total), add(largest, apply("log", total))]
