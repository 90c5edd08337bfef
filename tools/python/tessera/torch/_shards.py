"""Reads a rank's classes out of the states that any number of ranks saved."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from tessera._messages import InputError

State = Mapping[str, Any]
Source = State | str | os.PathLike[str]


def open_states(sources: Iterable[Source]) -> list[State]:
    """Files are mapped, so only the rows that are used get read. `_10.pt` goes after `_2.pt`."""
    listed = [sources] if isinstance(sources, Mapping | str | os.PathLike) else list(sources)
    if not listed:
        raise InputError("load_shards: there are no shards")
    if not any(isinstance(source, Mapping) for source in listed):
        listed.sort(key=lambda path: [int(number) for number in re.findall(r"\d+", os.path.basename(str(path)))])
    return [
        source if isinstance(source, Mapping) else torch.load(source, "cpu", mmap=True, weights_only=True)
        for source in listed
    ]


def copy_own_rows(to: Tensor, first: int, classes: int, parts: Sequence[Tensor], starts: Sequence[int | None]) -> None:
    """Fills `to` with the classes from `first` on. A part whose start is None follows the one before it."""
    for part in parts:
        if part.dim() == 0 or part.shape[1:] != to.shape[1:]:
            raise InputError(f"load_shards: a shard is {list(part.shape)}, but this head's is {list(to.shape)}")
    if None not in starts:
        starts, parts = zip(*sorted(zip(starts, parts), key=lambda pair: pair[0] or 0))
    *begins, total = accumulate(map(len, parts), initial=0)
    if total != classes or any(start not in (None, begin) for start, begin in zip(starts, begins)):
        raise InputError(
            f"load_shards: needs each of {classes} classes once, but the shards have {[len(part) for part in parts]}"
            + ("" if None in starts else f", from the classes {list(starts)} on")
        )
    with torch.no_grad():
        for begin, part in zip(begins, parts):
            low, high = max(begin, first), min(begin + len(part), first + len(to))
            if low < high:
                to[low - first : high - first].copy_(part[low - begin : high - begin])
