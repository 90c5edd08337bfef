from operator import index

import torch
from torch import Tensor

from tessera.torch._operator import run_natively


@torch.library.custom_op("tessera::gazing_positions", mutates_args=())
def _positions(mask: Tensor, width: int | None) -> tuple[Tensor, Tensor]:
    positions, padded = run_natively("gazing_positions", [mask.bool()], [width], [False])[0]
    return positions, padded


@_positions.register_fake
def _fake_positions(mask: Tensor, width: int | None) -> tuple[Tensor, Tensor]:
    shape = mask.shape[0], torch.library.get_ctx().new_dynamic_size() if width is None else width
    return mask.new_empty(shape, dtype=torch.int64), mask.new_empty(shape, dtype=torch.bool)


def gazing_positions(mask: Tensor, width: int | None = None) -> tuple[Tensor, Tensor]:
    """From a 0/1 `mask` [B, N] of any type: each row's ones in order and then -1, [B, K], and where those -1 are.

    K is the most ones in a row, which the host must wait for. Giving it as `width` avoids that.
    """
    return _positions(mask, None if width is None else index(width))
