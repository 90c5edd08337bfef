"""Geometric attention (Csordás, Irie and Schmidhuber, 2022): a key's weight is the chance that it is the first match.

Row i of [..., M, N] is the query at position q = i + offset, and visits the keys as q, q + 1, q - 1, q + 2, ...
"""

from operator import index
from typing import Any

from torch import SymInt, Tensor

from tessera.torch._operator import Operator, alike, contiguous_like, from_half, to_half_as


def _as_offset(value: int) -> int:
    """`index` would have `torch.compile` compile again for each value."""
    return value if isinstance(value, int | SymInt) else index(value)


def _fake_attention(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> Tensor:
    batch, heads, queries, _depth = q.shape
    if q.stride(1) < q.stride(2):  # as it comes from a projection, and goes into the next
        return q.new_empty(batch, queries, heads, v.shape[3]).transpose(1, 2)
    return q.new_empty(batch, heads, queries, v.shape[3])


_log_sigmoid = Operator("log_sigmoid", "Tensor x", "", lambda x: (contiguous_like(x), contiguous_like(x)), outputs=2)
_window_sum = Operator("window_sum", "Tensor x", "SymInt offset", contiguous_like)
_activation = Operator(
    "geometric_attention_activation",
    "Tensor logits, Tensor? mask",
    "SymInt pos_offset, bool normalize",
    contiguous_like,
)
_attention = Operator(
    "geometric_attention",
    "Tensor q, Tensor k, Tensor v, Tensor? back, Tensor? front, Tensor? padding",
    "float? scale, SymInt pos_offset, bool normalize, bool hide_diagonal",
    _fake_attention,
)


def log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    """log σ(x) and log σ(-x), for infinities too."""
    positive, negative = _log_sigmoid(from_half(x))
    return to_half_as(x, positive), to_half_as(x, negative)


def window_sum(x: Tensor, offset: int = 0) -> Tensor:
    """From an inclusive cumulative sum along each row, the sum of the terms that are visited before each key."""
    return to_half_as(x, _window_sum(from_half(x), _as_offset(offset)))


def geometric_attention_activation(
    logits: Tensor, mask: Tensor | None = None, pos_offset: int = 0, normalize: bool = True
) -> Tensor:
    """σ(logits[j]) times the product of 1 - σ(logits[k]) over the keys k that are visited before j.

    The bool `mask` broadcasts, and true hides a key. `normalize` divides each row by its sum.
    """
    return to_half_as(logits, _activation(from_half(logits), mask, _as_offset(pos_offset), bool(normalize)))


def geometric_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    back: Tensor | None = None,
    front: Tensor | None = None,
    padding: Tensor | None = None,
    scale: float | None = None,
    pos_offset: int = 0,
    normalize: bool = True,
    hide_diagonal: bool = True,
) -> Tensor:
    """The activation of `scale` * q . k, times v, without storing an M x N matrix.

    q is [B, H, M, d], k is [B, H, N, d] and v is [B, H, N, e]. `front` [B, H, M] is added to the logits of the keys
    after the query, and `back` to the rest. True in `padding` [B, N] hides a key. `scale` is 1 / sqrt(d) by default.
    """
    tensors = alike(v, q), alike(v, k), from_half(v), from_half(back), from_half(front), padding
    options = None if scale is None else float(scale), _as_offset(pos_offset), bool(normalize), bool(hide_diagonal)
    return to_half_as(v, _attention(*tensors, *options))
