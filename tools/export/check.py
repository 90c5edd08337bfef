#!/usr/bin/env python3
"""Has other programs read what Tessera writes: onnxruntime and PyTorch the exports, and TensorBoard the events.

It trains each built-in model for a few steps, prints a line for each comparison, and fails if one is off.
"""

import argparse
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from onnx_embed import prepare
from PIL import Image
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

TOLERANCE = 1e-4
HEIGHT, WIDTH = 40, 48
COLOUR = ["data.mean=[0.4,0.5,0.6]", "data.std=[0.2,0.3,0.25]"]
VIT = "type: vit, width: 16, depth: 2, heads: 2, patch: 8"
HUB = "names: transformers, embedding: 0, grid: 7"
MODELS = {
    "iresnet": ["model={type: iresnet, widths: [8, 16, 16], depths: [1, 2, 1], embedding: 24, dropout: 0.2}", *COLOUR],
    "resnet18": ["model={type: resnet, layers: 18, width: 4, embedding: 0}", "data.channels=1"],
    "resnet50": ["model={type: resnet, layers: 50, width: 2, embedding: 24}", *COLOUR],
    "deep_ten": ["model={type: deep_ten, layers: 18, width: 4, reduced: 8, codewords: 5}", *COLOUR],
    "resnet_gem": ["model={type: resnet, layers: 18, width: 4, pool: gem, learn_gem_p: true, last_stride: 1}", *COLOUR],
    "vit": [f"model={{{VIT}, embedding: 24, grid: 3, resampling: antialiased, stochastic_depth: 0.1}}", *COLOUR],
    "vit_mean": [f"model={{{VIT}, embedding: 0, pool: mean, class_token: false, norm_after_pool: true}}", *COLOUR],
    "dinov2": [f"model={{{VIT}, {HUB}, layer_scale: true, registers: 2, resampling: antialiased}}", *COLOUR],
    "clip": [f"model={{{VIT}, {HUB}, pre_norm: true, patch_bias: false, activation: quick_gelu}}", *COLOUR],
    "hub_vit": [f"model={{{VIT}, {HUB}}}", "data.fit=crop", "data.crop_share=0.8", "data.interpolation=bicubic"],
    "hub_resnet": ["model={type: resnet, layers: 50, width: 2, embedding: 0, names: transformers}", *COLOUR],
    "face_vit": ["model={type: face_vit, width: 16, depth: 2, heads: 4, embedding: 24}", *COLOUR],
    "mobilefacenet": ["model={type: mobilefacenet, blocks: [1, 1, 2, 1], scale: 2, embedding: 24}", *COLOUR],
    "mlp": ["model={type: mlp, widths: [32, 16], embedding: 24, dropout: 0.2}", *COLOUR],
}

Comparison = tuple[str, float]  # what was compared, and the largest difference


def run(*command: str | Path, **environment: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")


def difference(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(actual - expected).max()) if actual.shape == expected.shape else np.inf


def make_config(folder: Path) -> Path:
    """Over noisy copies of four pictures. They have the input's size, since two resizes may differ by a level."""
    random = np.random.default_rng(0)
    for label in range(4):
        picture = np.kron(random.uniform(0, 200, (HEIGHT // 8, WIDTH // 8, 3)), np.ones((8, 8, 1)))
        (folder / f"images/{label}").mkdir(parents=True)
        for index in range(8):
            pixels = picture + random.uniform(0, 55, picture.shape)
            deep_grey = (pixels[..., 0] * 256).astype("uint16")
            Image.fromarray(pixels.astype("uint8") if index else deep_grey).save(folder / f"images/{label}/{index}.png")
    images = {"type": "folder", "path": str(folder / "images")}
    config = {
        "data": {"train": images, "eval": images, "size": [HEIGHT, WIDTH], "batch_size": 16},
        "device": "cpu",
        "head": {"type": "arcface", "margin": 0.1, "scale": 8},
        "optimizer": {"type": "adamw", "lr": 0.003},
        "train": {"steps": 60, "log_every": 5, "checkpoint_every": 25},
    }
    (folder / "config.yaml").write_text(json.dumps(config, indent=1))
    return folder / "config.yaml"


def compare_operators(tests: Path, folder: Path) -> Iterator[Comparison]:
    folder.mkdir()
    run(tests, "--gtest_filter=Onnx.*", TESSERA_ONNX_CASES=str(folder))
    models = sorted(folder.glob("*.onnx"))
    if not models:
        sys.exit("This build cannot write ONNX.")
    for model in models:
        case = load_file(model.with_suffix(".safetensors"))
        [output] = onnxruntime.InferenceSession(model).run(None, {"input": case["input"]})
        yield f"operators '{model.stem}', onnxruntime", difference(output, case["output"])


def compare_exports(tessera: Path, folder: Path, images: list[str], with_torch: bool) -> Iterator[Comparison]:
    run(tessera, "embed", folder, *images, "-o", folder / "ours.npy", "precision=fp32")
    ours = np.load(folder / "ours.npy")
    if np.ptp(ours, axis=0).max() < 100 * TOLERANCE:
        sys.exit(f"{folder}: all images have nearly one embedding, so comparing them would show nothing")

    run(tessera, "export", folder, "-o", folder / "net.onnx")
    session = onnxruntime.InferenceSession(folder / "net.onnx")
    inputs = np.stack([prepare(path, session.get_modelmeta().custom_metadata_map) for path in images])
    for batch in (1, len(images)):
        [theirs] = session.run(["embedding"], {"input": inputs[:batch]})
        yield f"{folder.name}, onnxruntime, batch of {batch}", difference(theirs, ours[:batch])

    if with_torch:
        import torch
        from torch_models import load

        run(tessera, "export", folder, "-o", folder / "net.safetensors")
        with torch.no_grad():
            features = load(str(folder / "net.safetensors"))(torch.from_numpy(inputs))
        yield f"{folder.name}, PyTorch", difference(torch.nn.functional.normalize(features).numpy(), ours)


def compare_events(folder: Path) -> Iterator[Comparison]:
    expected: dict[str, list[tuple[int, float]]] = {}
    for record in map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()):
        step, split = record.pop("step"), record.pop("split")
        for name, value in record.items():
            expected.setdefault(f"{split}/{name}", []).append((step, float(np.float32(value))))
    logging.getLogger("tensorboard").setLevel(logging.ERROR)  # it warns of each restart
    events = EventAccumulator(str(folder)).Reload()
    read = {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
    yield f"{sum(map(len, expected.values()))} scalars of a resumed run, TensorBoard", 0 if read == expected else np.inf


def compare_all(programs: Path, folder: Path, with_torch: bool) -> Iterator[Comparison]:
    tessera, config = programs / "tessera", make_config(folder)
    images = sorted(map(str, folder.glob("images/*/*.png")))
    yield from compare_operators(programs / "test_train", folder / "operators")
    for name, overrides in MODELS.items():
        training = [str(tessera), "train", str(config), f"output={folder / name}", *overrides]
        run(*training)
        yield from compare_exports(tessera, folder / name, images, with_torch)

    shutil.rmtree(folder / name / "checkpoints/step-60")
    run(*training)  # repeats ten steps
    run(*training)  # repeats the evaluation
    yield from compare_events(folder / name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder with tessera and test_train, such as build/bin")
    parser.add_argument("--torch", action="store_true", help="also load the safetensors files in PyTorch")
    arguments = parser.parse_args()
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        for what, largest in compare_all(arguments.programs.resolve(), Path(scratch), arguments.torch):
            print(f"{'ok ' if largest <= TOLERANCE else 'OFF'} {largest:7.1e}  {what}", flush=True)
            failures += not largest <= TOLERANCE
    sys.exit(1 if failures else 0)
