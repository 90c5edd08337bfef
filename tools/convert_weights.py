#!/usr/bin/env python3
"""Turns a PyTorch state dictionary, such as an InsightFace backbone, into a file for `model.weights`.

    python3 convert_weights.py backbone.pth backbone.safetensors

It needs `pip install torch safetensors numpy`. The input is read as data: no code in it runs.
"""

import argparse
import pathlib
import pickle
import sys

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

# Where training scripts put the network in a checkpoint that also holds other things.
NESTS = ("state_dict", "state_dict_backbone", "model", "model_state_dict")


def tensors_in(saved: object) -> dict[str, torch.Tensor]:
    if not isinstance(saved, dict):
        return {}
    for key in NESTS:
        if nested := tensors_in(saved.get(key)):
            return nested
    return {str(name): value for name, value in saved.items() if isinstance(value, torch.Tensor)}


def convert(source: pathlib.Path, target: pathlib.Path, half: bool) -> None:
    if target.exists():
        sys.exit(f"{target} exists already. Remove it, or choose another name.")
    try:
        tensors = tensors_in(torch.load(source, map_location="cpu", weights_only=True))
    except pickle.UnpicklingError:
        sys.exit(f"{source} is not a file of plain tensors. If it holds a whole model, save its state_dict().")
    except (OSError, RuntimeError, EOFError, LookupError) as error:
        sys.exit(f"{source}: cannot read it as a PyTorch file: {str(error) or 'it is cut short'}")
    if not tensors:
        sys.exit(f"{source} has no tensors, at its top or under {', '.join(NESTS)}.")
    if half:
        tensors = {name: t.half() if t.is_floating_point() else t for name, t in tensors.items()}
    try:
        # Copies, since the format has neither strides nor shared memory.
        save_file({name: t.clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}, target)
    except (OSError, SafetensorError) as error:
        sys.exit(f"{target}: cannot write it: {error}")
    print(f"Wrote {len(tensors)} tensors to {target}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=pathlib.Path, help="a .pt or .pth file")
    parser.add_argument("target", type=pathlib.Path, help="the .safetensors file to write")
    parser.add_argument("--half", action="store_true", help="store float16, in half the space")
    arguments = parser.parse_args()
    convert(arguments.source, arguments.target, arguments.half)
