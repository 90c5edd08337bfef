#!/usr/bin/env python3
"""Turns a PyTorch state dictionary, or a training checkpoint that holds one, into a file for `model.weights`.

    python3 convert_weights.py backbone.pth backbone.safetensors

It needs `pip install torch safetensors numpy`. The input is read as data: nothing that it names is imported or run.
"""

import argparse
import collections
import pathlib
import pickle
import sys
import zipfile
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

# Where training scripts put the network in a checkpoint that also holds other things.
NESTS = ("state_dict", "state_dict_backbone", "model", "model_state_dict", "model_state", "net")
STORAGES = {
    "Double": torch.float64,
    "Float": torch.float32,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}
LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


class View(NamedTuple):
    """A tensor as the pickle describes it."""

    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Ignored:
    """Stands in for every other class and function that a file names, such as its options' or a NumPy scalar's."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def ignore(self, *_: object) -> "Ignored":
        return Ignored()

    __call__ = __setstate__ = __setitem__ = append = extend = add = ignore


class Reader(pickle.Unpickler):
    """A pickle can call only what `find_class` hands it. PyTorch's own restricted reader refuses all that it does not
    know, and lately also the format from before version 1.6."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module in ("os", "posix", "nt", "subprocess") or name in ("eval", "exec"):
            sys.exit(f"The file would run {module}.{name}, as no checkpoint does. Do not load it with PyTorch.")
        known = {
            "collections.OrderedDict": collections.OrderedDict,
            "torch._utils._rebuild_tensor": lambda *fields: View(*fields),
            "torch._utils._rebuild_tensor_v2": lambda *fields: View(*fields[:4]),
            "torch._utils._rebuild_parameter": lambda view, *_: view,
            "torch._utils._rebuild_parameter_with_state": lambda view, *_: view,
            "torch._tensor._rebuild_from_type_v2": lambda make, _, fields, *__: make(*fields),
            **{f"torch.{kind}Storage": dtype for kind, dtype in STORAGES.items()},
        }
        return known.get(f"{module.removesuffix('.cuda')}.{name}", Ignored)

    def persistent_load(self, reference: Any) -> object:
        if reference[0] != "storage":
            return Ignored
        self.dtypes[reference[2]] = reference[1]
        return reference[2]


def read(file: IO[bytes]) -> tuple[object, Callable[[View], torch.Tensor]]:
    """What torch.save was given, with a `View` for each tensor; and the function that reads one."""
    storages = {}
    is_zip = file.read(2) == b"PK"
    file.seek(0)
    if is_zip:
        archive = zipfile.ZipFile(file)
        folder = archive.namelist()[0].split("/")[0]
        reader = Reader(archive.open(f"{folder}/data.pkl"))
        saved = reader.load()
    else:  # three pickles of headers, the object, its storages' names, and then each one's length and bytes
        if [Reader(file).load() for _ in range(3)][0] != LEGACY_MAGIC:
            raise ValueError("torch.save did not write it")
        reader = Reader(file)
        saved = reader.load()
        for name in Reader(file).load():
            storages[name] = file.read(int.from_bytes(file.read(8), "little") * reader.dtypes[name].itemsize)

    def tensor_of(view: View) -> torch.Tensor:
        stored = bytearray(archive.read(f"{folder}/data/{view.storage}") if is_zip else storages[view.storage])
        dtype = reader.dtypes[view.storage]
        values = torch.frombuffer(stored, dtype=dtype) if stored else torch.empty(0, dtype=dtype)
        return values.as_strided(view.shape, view.strides, view.offset)

    return saved, tensor_of


def views_in(saved: object) -> dict[str, View]:
    if not isinstance(saved, dict):
        return {}
    for key in NESTS:
        if nested := views_in(saved.get(key)):
            return nested
    return {str(name): value for name, value in saved.items() if isinstance(value, View)}


def chosen_views(source: pathlib.Path, saved: object, key: str | None) -> dict[str, View]:
    entries = saved if isinstance(saved, dict) else {}
    if views := views_in(saved if key is None else entries.get(key)):
        return views
    if others := [str(name) for name, value in entries.items() if views_in(value)]:
        sys.exit(f"{source} has tensors under {', '.join(others)}. Choose one with --key.")
    where = f"under {key}" if key else f"at its top or under {', '.join(NESTS)}"
    sys.exit(f"{source} has no tensors {where}. If it holds a whole model, save its state_dict().")


def convert(source: pathlib.Path, target: pathlib.Path, half: bool, key: str | None = None) -> None:
    if target.exists():
        sys.exit(f"{target} exists already. Remove it, or choose another name.")
    try:
        with source.open("rb") as file:
            saved, tensor_of = read(file)
            # Copies, since the format has neither strides nor shared memory.
            tensors = {
                name: tensor_of(view).clone(memory_format=torch.contiguous_format)
                for name, view in chosen_views(source, saved, key).items()
            }
    except Exception as error:  # a damaged pickle may raise any
        sys.exit(f"{source}: cannot read it as a PyTorch file: {str(error) or 'it is cut short'}")
    if half:
        tensors = {name: t.half() if t.is_floating_point() else t for name, t in tensors.items()}
    try:
        save_file(tensors, target)
    except (OSError, SafetensorError) as error:
        sys.exit(f"{target}: cannot write it: {error}")
    print(f"Wrote {len(tensors)} tensors to {target}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=pathlib.Path, help="a .pt or .pth file")
    parser.add_argument("target", type=pathlib.Path, help="the .safetensors file to write")
    parser.add_argument("--half", action="store_true", help="store float16, in half the space")
    parser.add_argument("--key", help="the checkpoint's entry that holds the network, such as state_dict_ema")
    arguments = parser.parse_args()
    convert(arguments.source, arguments.target, arguments.half, arguments.key)
