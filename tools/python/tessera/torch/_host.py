"""What the native module needs of PyTorch: its stream, its allocator and its tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tessera._messages import Error

_to_dlpack = getattr(torch._C, "_to_dlpack_versioned", torch.utils.dlpack.to_dlpack)
_DTYPES = {torch.float32, torch.float64, torch.bfloat16, torch.int32, torch.int64, torch.uint8, torch.bool}


class Host:
    """The scope of native calls on one device. Tessera makes that CUDA's current one, so the scope puts it back."""

    def __init__(self, device: torch.device) -> None:
        if device.type not in ("cpu", "cuda"):
            raise Error(f"Tessera runs on the CPU and on CUDA, but got a tensor on {device}")
        self.index = device.index if device.type == "cuda" else -1

    def __enter__(self) -> "Host":
        if self.index >= 0:
            self._outer_index = torch.cuda._exchange_device(self.index)
            self.stream = torch._C._cuda_getCurrentRawStream(self.index)
        return self

    def __exit__(self, *_: object) -> None:
        if self.index >= 0:
            torch.cuda._maybe_exchange_device(self._outer_index)

    @staticmethod
    def export(tensor: Tensor) -> Any:
        if tensor.dtype not in _DTYPES:
            raise Error(f"Tessera has no {tensor.dtype}; convert the tensor to float32, float64 or bfloat16")
        # Detached, the capsule holds this very memory, whatever is assigned to `tensor.data`, and none of the graph.
        return _to_dlpack(tensor.detach())

    @staticmethod
    def allocate(index: int, size: int) -> torch.UntypedStorage:
        return torch.UntypedStorage(size, device="cpu" if index < 0 else torch.device("cuda", index))

    @staticmethod
    def wrap(storage: torch.UntypedStorage, dtype: str, shape: list[int], strides: list[int]) -> Tensor:
        return torch.empty(0, dtype=getattr(torch, dtype), device=storage.device).set_(storage, 0, shape, strides)

    def cached_bytes(self) -> int:
        if self.index < 0:
            return 0
        stats = torch.cuda.memory_stats_as_nested_dict(self.index)
        reserved, active, fragments = (
            stats[f"{name}_bytes"]["all"]["current"] for name in ("reserved", "active", "inactive_split")
        )
        return reserved - active - fragments


def wide(dtype: torch.dtype) -> torch.dtype:
    """The type that values of `dtype` are accumulated in."""
    return torch.float32 if dtype in (torch.bfloat16, torch.float16) else dtype


def under_autocast(tensor: Tensor) -> bool:
    return tensor.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(tensor.device.type)


def refuse_tangents(name: str, tensors: Sequence[Any]) -> None:
    """PyTorch would take a forward-mode derivative that is missing for zero."""
    if forward_ad._current_level >= 0 and any(
        isinstance(tensor, Tensor) and forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors
    ):
        raise Error(f"{name}: it has no forward-mode derivative")
