"""Training from a config, and using the run."""

import json
import os
import threading
from collections.abc import Iterator, Mapping
from itertools import count, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tessera._native as native
from tessera._background import StopRequested, interruptibly
from tessera._images import as_images, native_image
from tessera._messages import Error, InputError

Path = str | os.PathLike[str]
Overrides = Mapping[str, Any]

_training = threading.Lock()


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise InputError(f"an override cannot hold {type(value)}")


def _assignments(overrides: Overrides | None) -> list[bytes]:
    """As the command line has them. There, text that begins like YAML is read as YAML, which a path never is."""
    if not isinstance(overrides, Mapping | None):
        raise InputError(f"the overrides must be a dictionary, such as {{'train.epochs': 5}}, but are {overrides!r}")
    return [
        os.fsencode(
            f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=_plain)}"
        )
        for key, value in (overrides or {}).items()
    ]


def train(config: Path, overrides: Overrides | None = None) -> dict[str, float]:
    """Trains as the YAML file `config` says, as `tessera train` does. The same call again resumes.

    `overrides` change its keys, as in `{"train.epochs": 5}`. The result is the final evaluation, or the last training
    figures if there is none. On Ctrl-C the run finishes its step and saves it, and then `KeyboardInterrupt` is raised.
    """
    path, assignments = os.fsencode(config), _assignments(overrides)

    def work(stop_requested: StopRequested) -> dict[str, float]:
        if not _training.acquire(blocking=False):
            raise Error("train: this process is already training, and runs would share their random numbers")
        try:
            return native.train(path, assignments, stop_requested)
        finally:
            _training.release()

    return interruptibly(work)


class Run:
    """A trained network with its preprocessing, from `load`. Several threads may use one at once."""

    def __init__(self, saved: native.SavedRun) -> None:
        self._saved = saved
        self.features: int = saved.features
        """The length of an embedding."""
        self.classes: int = saved.classes
        self.step: int = saved.step
        """That of the checkpoint."""

    def __repr__(self) -> str:
        return f"<tessera.Run at step {self.step}: {self.features} features, {self.classes} classes>"

    def embed(self, inputs: Any, *, flip: bool = False, normalize: bool = True) -> NDArray[np.float32]:
        """The embeddings [N, features] of one image, or of any iterable of them, in order.

        An image is a path, a file or its bytes, a PIL image, or a uint8 array [H, W] or [H, W, 1 or 3] in RGB order, of
        any size. A run that was trained on features takes a matrix of them instead. `flip` averages each image with
        its mirror image, and `normalize` scales the embeddings to length 1.
        """
        batches = self._image_batches(inputs) if self._saved.takes_images else self._row_batches(inputs)
        embed = self._saved.embed_images if self._saved.takes_images else self._saved.embed_rows
        parts: list[NDArray[np.float32]] = [np.empty((0, self.features), np.float32)]
        parts += (interruptibly(lambda _: embed(*batch, bool(flip), bool(normalize))) for batch in batches)
        embeddings = np.concatenate(parts)
        if (faulty := np.flatnonzero(~np.isfinite(embeddings).all(1))).size:
            raise InputError(f"embed: the embedding of input {faulty[0]} is not finite")
        return embeddings

    def _image_batches(self, inputs: Any) -> Iterator[Any]:
        """Each with the number of its first image."""
        images = map(native_image, as_images(inputs))
        batches = iter(lambda: list(islice(images, self._saved.batch_size)), [])
        return zip(batches, count(step=self._saved.batch_size))

    def _row_batches(self, inputs: Any) -> Iterator[Any]:
        rows = np.atleast_2d(inputs)
        if rows.ndim != 2 or rows.dtype.kind not in "fiub":
            raise InputError(f"embed: the run was trained on rows of numbers, but got {rows.dtype}{list(rows.shape)}")
        for first in range(0, len(rows), self._saved.batch_size):
            yield (np.ascontiguousarray(rows[first : first + self._saved.batch_size], np.float32),)


def load(run: Path, overrides: Overrides | None = None, *, checkpoint: str | int | None = None) -> Run:
    """Opens a run folder, or a config with `model.weights`.

    `checkpoint` is "best", "last" or a step; by default the best, or else the last. `overrides` change the run's
    config, as in `{"device": "cpu"}`.
    """
    arguments = os.fsencode(run), _assignments(overrides), "" if checkpoint is None else str(checkpoint)
    return Run(interruptibly(lambda _: native.SavedRun(*arguments)))
