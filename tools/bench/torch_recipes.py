#!/usr/bin/env python3
"""The recipes of configs/, in PyTorch.

    python3 torch_recipes.py fashion /usr/share/datasets/fashion-mnist [SEED]   # CPU or GPU
    python3 torch_recipes.py omniglot DIR [SEED]                                # GPU

Prints JSON lines. `train_s` counts training steps only, with the data already on the device.
"""

import gzip
import json
import math
import pathlib
import sys
import time
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch_baselines import arcface_loss, bf16, captured, iresnet

GPU = torch.cuda.is_available()

Row = dict[str, float]


def shifted(images: Tensor, reach: int) -> Tensor:
    """Each image moved by up to `reach` pixels each way, its edge repeated."""
    count, _, side, _ = images.shape
    rows, columns = (
        (torch.arange(side) + torch.randint(-reach, reach + 1, (count, 1))).clamp(0, side - 1) for _ in range(2)
    )
    return images[torch.arange(count)[:, None, None], 0, rows[:, :, None], columns[:, None, :]][:, None]


def train_arcface(
    net: nn.Module,
    images: Tensor,
    labels: Tensor,
    dim: int,
    epochs: int,
    reach: int,
    margin: float,
    scale: float,
    batch: int = 128,
) -> tuple[Tensor, Row]:
    """SGD 0.1, momentum 0.9, decay 5e-4, linear warm-up over 5% then cosine, backbone clipped at 5."""
    classes = int(labels.max()) + 1
    centres = nn.Parameter(math.sqrt(2 / (dim + classes)) * torch.randn(classes, dim))
    rate, chosen = torch.tensor(0.0), torch.arange(batch)
    optimizer = torch.optim.SGD([*net.parameters(), centres], lr=rate, momentum=0.9, weight_decay=5e-4, fused=True)

    def step() -> None:
        with bf16():
            features = net(shifted(images[chosen], reach) if reach else images[chosen])
        arcface_loss(features, centres, labels[chosen], margin, scale).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 5)
        optimizer.step()
        optimizer.zero_grad()

    run = captured(step) if GPU else step
    batches = torch.cat([torch.randperm(len(images))[: len(images) // batch * batch] for _ in range(epochs)]).view(
        -1, batch
    )
    start = time.time()
    for index, indices in enumerate(batches):
        done = (index + 1) / len(batches)
        rate.fill_(0.1 * (done / 0.05 if done < 0.05 else (1 + math.cos(math.pi * (done - 0.05) / 0.95)) / 2))
        chosen.copy_(indices)
        run()
    float(centres.detach().sum())
    seconds = time.time() - start
    return centres.detach(), {"train_s": round(seconds, 1), "images_per_s": round(batches.numel() / seconds)}


@torch.no_grad()
def embed(net: nn.Module, images: Tensor) -> Tensor:
    return F.normalize(torch.cat([net.eval()(part) for part in images.split(500)]))


def fashion(folder: str) -> Iterator[Row]:
    def read(name: str, header: int) -> Tensor:
        return torch.tensor(np.frombuffer(gzip.open(f"{folder}/{name}-ubyte.gz").read(), np.uint8, offset=header))

    (x, y), (test_x, test_y) = (
        (read(f"{part}-images-idx3", 16).view(-1, 1, 28, 28) / 127.5 - 1, read(f"{part}-labels-idx1", 8).long())
        for part in ("train", "t10k")
    )
    net = iresnet((16, 32, 64), (1, 1, 1), channels=1, side=28, dim=64)
    centres, speed = train_arcface(net, x, y, 64, epochs=2, reach=0, margin=0.3, scale=16.0)
    guess = (embed(net, test_x) @ F.normalize(centres).T).argmax(1)
    yield {"top1": float((guess == test_y).float().mean()), **speed}


def omniglot(folder: str) -> Iterator[Row]:
    """Trained on 964 characters; recall@1 among the 13,180 drawings of 659 characters never seen."""

    def read(part: str) -> tuple[Tensor, Tensor]:
        groups = [sorted(d.glob("*.png")) for d in sorted(pathlib.Path(folder, part).iterdir()) if d.is_dir()]
        pixels = np.stack([Image.open(f).convert("L").resize((64, 64), Image.BILINEAR) for g in groups for f in g])
        return torch.tensor(pixels)[:, None] / 127.5 - 1, torch.tensor([i for i, g in enumerate(groups) for _ in g])

    (x, y), (test_x, test_y) = read("background"), read("evaluation")
    net = iresnet((64, 128, 256, 512), (2, 2, 2, 2), channels=1, side=64, dim=256)
    _, speed = train_arcface(net, x, y, 256, epochs=30, reach=4, margin=0.5, scale=64.0)
    features = embed(net, test_x)
    nearest = (features @ features.T).fill_diagonal_(-2).argmax(1)
    yield {"recall_at_1": float((test_y[nearest] == test_y).float().mean()), **speed}


if __name__ == "__main__":
    torch.set_default_device("cuda" if GPU else "cpu")
    recipe, argument, *seed = sys.argv[1:]
    torch.manual_seed(int(seed[0]) if seed else 0)
    for row in {"fashion": fashion, "omniglot": omniglot}[recipe](argument):
        print(json.dumps({"recipe": recipe, **row}), flush=True)
