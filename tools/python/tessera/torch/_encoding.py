"""The Encoding layer of Deep TEN (Zhang, Xue and Dana, 2017), and its parts.

Descriptors x are [B, N, D], codewords [K, D], and the scale [K]. Distances and assignments are at least float32.
"""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from tessera._messages import InputError
from tessera.torch._host import wide
from tessera.torch._operator import Operator, alike, from_half, to_half_as


def _widened(tensor: Any) -> Any:
    return tensor.to(wide(tensor.dtype)) if isinstance(tensor, Tensor) else tensor


def _per_pair(residuals: Tensor, *_: Tensor) -> Tensor:
    return residuals.new_empty(residuals.shape[:3], dtype=wide(residuals.dtype))


def _per_codeword(x: Tensor, codewords: Tensor, *_: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], *codewords.shape)


_residual = Operator("residual", "Tensor x, Tensor codewords", "", lambda x, c: x.new_empty(*x.shape[:2], *c.shape))
_square_squeeze = Operator("square_squeeze", "Tensor residuals", "", _per_pair)
_assign = Operator("assign", "Tensor residuals, Tensor scale", "", _per_pair)
_aggregate = Operator(
    "aggregate", "Tensor residuals, Tensor assignment", "", lambda r, a: r.new_empty(r.shape[0], *r.shape[2:])
)
_scaled_l2 = Operator(
    "scaled_l2",
    "Tensor x, Tensor codewords, Tensor scale",
    "",
    lambda x, c, s: s.new_empty(*x.shape[:2], c.shape[0]),
)
_aggregate_residuals = Operator(
    "aggregate_residuals", "Tensor x, Tensor codewords, Tensor assignment", "", _per_codeword
)
_encoding = Operator("encoding", "Tensor maps, Tensor codewords, Tensor scale", "", _per_codeword)


def residual(x: Tensor, codewords: Tensor) -> Tensor:
    """R[b, n, k] = x[b, n] - codewords[k], as [B, N, K, D]."""
    return to_half_as(x, _residual(from_half(x), alike(x, codewords)))


def square_squeeze(residuals: Tensor) -> Tensor:
    """|R[b, n, k]|^2, as [B, N, K]."""
    return _square_squeeze(from_half(residuals))


def assign(residuals: Tensor, scale: Tensor) -> Tensor:
    """The softmax over K of scale[k] * |R[b, n, k]|^2."""
    return _assign(from_half(residuals), _widened(scale))


def aggregate(assignment: Tensor, residuals: Tensor) -> Tensor:
    """E[b, k] = the sum over n of assignment[b, n, k] * R[b, n, k], as [B, K, D]."""
    return to_half_as(residuals, _aggregate(from_half(residuals), _widened(assignment)))


def scaled_l2(x: Tensor, codewords: Tensor, scale: Tensor) -> Tensor:
    """scale[k] * |x[b, n] - codewords[k]|^2, as [B, N, K], without storing the residuals."""
    return _scaled_l2(from_half(x), alike(x, codewords), _widened(scale))


def aggregate_residuals(assignment: Tensor, x: Tensor, codewords: Tensor) -> Tensor:
    """`aggregate` without storing the residuals. PyTorch-Encoding calls it `aggregateE`, and later `aggregate`."""
    return to_half_as(x, _aggregate_residuals(from_half(x), alike(x, codewords), _widened(assignment)))


def encoding(maps: Tensor, codewords: Tensor, scale: Tensor) -> Tensor:
    """The whole layer, from [B, D, N] or [B, D, H, W] to [B, K, D]. A channels-last map is not copied."""
    return to_half_as(maps, _encoding(from_half(maps), alike(maps, codewords), _widened(scale)))


class Encoding(nn.Module):
    """Assigns the descriptors of a map [B, D, N] or [B, D, H, W] softly to K codewords, and gives [B, K, D].

    Its parameters are `codewords`, at first uniform in ±1 / sqrt(K * D), and `scale`, uniform in ±1 / sqrt(K) if
    `scale_init` is "symmetric", and in (-1, 0) if it is "negative".
    """

    def __init__(
        self,
        D: int,
        K: int,
        *,
        scale_init: Literal["symmetric", "negative"] = "symmetric",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if D < 1 or K < 1:
            raise InputError(f"Encoding: needs channels and codewords, but got {D} and {K}")
        if scale_init not in ("symmetric", "negative"):
            raise InputError(f"Encoding: scale_init is {scale_init!r}, but must be 'symmetric' or 'negative'")
        self.D, self.K, self.scale_init = D, K, scale_init
        self.codewords = nn.Parameter(torch.empty(K, D, device=device, dtype=dtype))
        self.scale = nn.Parameter(torch.empty(K, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws both parameters anew."""
        for parameter in self.codewords, self.scale:
            nn.init.uniform_(parameter, -(parameter.numel() ** -0.5), parameter.numel() ** -0.5)
        if self.scale_init == "negative":
            nn.init.uniform_(self.scale, -1, 0)

    def forward(self, maps: Tensor) -> Tensor:
        return encoding(maps, self.codewords, self.scale)

    def extra_repr(self) -> str:
        return f"N x {self.D}=>{self.K}x{self.D}"


class EncodingP(Encoding):
    """The same layer, composed from `residual`, `assign` and `aggregate`. It holds all B * N * K * D residuals."""

    def forward(self, maps: Tensor) -> Tensor:
        residuals = residual(maps.flatten(2).transpose(1, 2), self.codewords)
        return aggregate(assign(residuals, self.scale), residuals)


class Aggregate(nn.Module):
    """`aggregate` as a module."""

    def forward(self, assignment: Tensor, residuals: Tensor) -> Tensor:
        return aggregate(assignment, residuals)
