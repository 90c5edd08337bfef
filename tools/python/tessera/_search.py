from operator import index
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

import tessera._native as native
from tessera._background import interruptibly
from tessera._messages import InputError

_QUERIES_PER_CALL = 4096


def _matrix(name: str, values: NDArray[np.generic]) -> NDArray[np.float32]:
    if values.ndim != 2 or values.dtype.kind not in "fiub":
        raise InputError(f"search: the {name} must be a matrix of numbers, but got {values.dtype}{list(values.shape)}")
    matrix = np.ascontiguousarray(values, np.float32)
    if matrix.size and not np.isfinite([matrix.min(), matrix.max()]).all():  # such a row would match every query
        raise InputError(f"search: row {np.flatnonzero(~np.isfinite(matrix).all(1))[0]} of the {name} is not finite")
    return matrix


def search(
    queries: ArrayLike,
    gallery: ArrayLike,
    k: int = 1,
    *,
    similarity: Literal["cosine", "inner_product"] = "cosine",
    device: Literal["auto", "cpu", "cuda"] = "auto",
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """For each of `queries` [Q, D], the `k` most similar rows of `gallery` [N, D], or all if there are fewer.

    Gives their scores and their numbers, both [Q, k], best first. The search is exact, in float32, and of equal scores
    the earlier row comes first. On a GPU the gallery passes through in pieces, so it need not fit there.
    """
    if similarity not in ("cosine", "inner_product"):
        raise InputError(f"search: similarity is {similarity!r}, but must be 'cosine' or 'inner_product'")
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"search: device is {device!r}, but must be 'auto', 'cpu' or 'cuda'")
    queries, gallery = _matrix("queries", np.atleast_2d(queries)), _matrix("gallery", np.asarray(gallery))
    options = index(k), similarity == "cosine", device == "cuda" or (device == "auto" and native.cuda_available())
    batches = np.split(queries, range(_QUERIES_PER_CALL, len(queries), _QUERIES_PER_CALL))
    scores, rows = zip(*(interruptibly(lambda _: native.search(batch, gallery, *options)) for batch in batches))
    return np.concatenate(scores), np.concatenate(rows)
