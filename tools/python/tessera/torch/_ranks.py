"""The ranks that share a head's classes."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tessera._messages import InputError


def _collective(name: str, earlier_name: str) -> Any:
    return getattr(dist, name, None) or getattr(dist, earlier_name)


class Ranks:
    """A process group, or without one this process alone. Its collectives have no gradients."""

    def __init__(self, group: "dist.ProcessGroup | None") -> None:
        self.group = group
        self.rank = 0 if group is None else dist.get_rank(group)
        self.size = 1 if group is None else dist.get_world_size(group)
        if self.rank < 0:
            raise InputError("MarginHead: this process is not in the group")
        self._agreed = self.size == 1

    def require_agreement(self, device: torch.device, **settings: float) -> None:
        """Compares the ranks' settings the first time, for which it waits for the device."""
        if self._agreed:
            return
        own = torch.tensor([[list(f"{value!s:32.32}".encode()) for value in settings.values()]], device=device)
        for name, of_ranks in zip(settings, self.all_gather(own).transpose(0, 1).tolist()):
            values = [bytes(value).decode().strip() for value in of_ranks]
            if len(set(values)) > 1:
                raise InputError(f"MarginHead: {name} must be the same on every rank, but is {', '.join(values)}")
        self._agreed = True

    def __deepcopy__(self, memo: object) -> "Ranks":
        return self

    def all_gather(self, own: Tensor) -> Tensor:
        """The ranks' rows, joined."""
        if self.size == 1:
            return own
        joined = own.new_empty(self.size * len(own), *own.shape[1:])
        _collective("all_gather_single", "all_gather_into_tensor")(joined, own.contiguous(), self.group)
        return joined

    def reduce_scatter(self, joined: Tensor) -> Tensor:
        """This rank's rows of the sum."""
        if self.size == 1:
            return joined
        own = joined.new_empty(len(joined) // self.size, *joined.shape[1:])
        _collective("reduce_scatter_single", "reduce_scatter_tensor")(own, joined.contiguous(), group=self.group)
        return own


class Batch:
    """This rank's part of the global batch. If the parts may be `uneven`, each is padded to the longest."""

    def __init__(self, ranks: Ranks, features: Tensor, uneven: bool) -> None:
        self.ranks = ranks
        self.samples = self.padded = len(features)
        if ranks.size > 1 and (uneven or not features.is_cuda):  # a CPU has nothing to wait for
            self.padded = int(ranks.all_gather(torch.tensor([self.samples], device=features.device)).max())

    def gather(self, own: Tensor, filler: float = 0) -> Tensor:
        if self.padded > self.samples:
            own = torch.cat([own, own.new_full((self.padded - self.samples, *own.shape[1:]), filler)])
        return self.ranks.all_gather(own)

    def own_rows(self, joined: Tensor) -> Tensor:
        return joined.narrow(0, self.ranks.rank * self.padded, self.samples)

    def own_sums(self, joined: Tensor) -> Tensor:
        return self.ranks.reduce_scatter(joined)[: self.samples]
