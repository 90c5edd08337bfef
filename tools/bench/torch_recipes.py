#!/usr/bin/env python3
"""The recipes of configs/, in PyTorch.

    python3 torch_recipes.py fashion /usr/share/datasets/fashion-mnist [SEED]   # CPU or GPU
    python3 torch_recipes.py omniglot DIR [SEED]                                # GPU
    python3 torch_recipes.py glyphs DIR [SEED]                                  # GPU
    python3 torch_recipes.py deep_ten DIR WEIGHTS [SEED]                        # GPU; needs timm
    python3 torch_recipes.py average_pooling DIR WEIGHTS [SEED]                 # the same without Encoding
    python3 torch_recipes.py lookup forward|backward [SEED]                     # GPU

Prints JSON lines. `train_s` counts training steps only, with the data already on the device.
"""

import gzip
import itertools
import json
import math
import pathlib
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch_baselines import arcface_loss, bf16, captured, geometric_weights, iresnet

GPU = torch.cuda.is_available()

Row = dict[str, float]


def shifted(images: Tensor, reach: int) -> Tensor:
    """Each image moved by up to `reach` pixels each way, its edge repeated."""
    count, _, side, _ = images.shape
    rows, columns = (
        (torch.arange(side) + torch.randint(-reach, reach + 1, (count, 1))).clamp(0, side - 1) for _ in range(2)
    )
    return images[torch.arange(count)[:, None, None], 0, rows[:, :, None], columns[:, None, :]][:, None]


def warm_cosine(done: float) -> float:
    return done / 0.05 if done < 0.05 else (1 + math.cos(math.pi * (done - 0.05) / 0.95)) / 2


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
    centres = nn.Parameter(max(math.sqrt(2 / (dim + classes)), 0.01) * torch.randn(classes, dim))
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
        rate.fill_(0.1 * warm_cosine((index + 1) / len(batches)))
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


def glyphs(folder: str) -> Iterator[Row]:
    """Top-1 among 38,694 characters in an unseen typeface, from the files of tools/glyphs.py."""

    def read(part: str) -> tuple[Tensor, Tensor]:
        pixels = np.fromfile(f"{folder}/{part}-images-idx3-ubyte", np.uint8, offset=16)
        labels = np.fromfile(f"{folder}/{part}-labels-idx1-ubyte", ">i4", offset=8).astype(np.int64)
        return torch.tensor(pixels).view(-1, 1, 48, 48) / 127.5 - 1, torch.tensor(labels)

    (x, y), (test_x, test_y) = read("train"), read("test")
    net = iresnet((32, 64, 128, 256), (1, 1, 2, 1), channels=1, side=48, dim=512)
    centres, speed = train_arcface(net, x, y, 512, epochs=16, reach=3, margin=0.5, scale=64.0, batch=512)
    rows = F.normalize(centres)
    guess = torch.cat([(part @ rows.T).argmax(1) for part in embed(net, test_x).split(2048)])
    yield {"top1": float((guess == test_y).float().mean()), **speed}


class Encoding(nn.Module):
    def __init__(self, dim: int, count: int) -> None:
        super().__init__()
        self.codewords = nn.Parameter((2 * torch.rand(count, dim) - 1) / math.sqrt(count * dim))
        self.scale = nn.Parameter((2 * torch.rand(count) - 1) / math.sqrt(count))

    def forward(self, maps: Tensor) -> Tensor:
        residuals = maps.flatten(2).mT[:, :, None] - self.codewords
        assignment = (self.scale * residuals.square().sum(-1)).softmax(-1)
        return F.normalize((assignment[..., None] * residuals).sum(1).flatten(1))


def kth_tips(folder: str, weights: str, top: nn.Module, dim: int, epochs: int = 50, side: int = 200) -> Iterator[Row]:
    """configs/kth_tips_deep_ten.yaml, with `top` on the feature maps of a pretrained ResNet-18."""
    import timm
    from safetensors.torch import load_file
    from torchvision import transforms as T

    def read(part: str) -> tuple[list[Image.Image], Tensor]:
        groups = [sorted(d.iterdir()) for d in sorted(pathlib.Path(folder, part).iterdir())]
        labels = torch.tensor([i for i, g in enumerate(groups) for _ in g])
        return [Image.open(f).convert("L") for g in groups for f in g], labels

    def prepared(images: list[Image.Image], change: Callable[[Image.Image], Image.Image]) -> Tensor:
        with torch.device("cpu"):
            pixels = np.stack([change(image) for image in images])
        return T.functional.normalize(
            torch.tensor(pixels)[:, None].expand(-1, 3, -1, -1) / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
        )

    (x, y), (test_x, test_y) = read("train"), read("test")
    augment = T.Compose([T.RandomResizedCrop(side, (0.5, 1)), T.ColorJitter(0.2, 0.2), T.RandomHorizontalFlip()])
    backbone = timm.create_model("resnet18")
    backbone.load_state_dict(load_file(weights))
    backbone.reset_classifier(0, global_pool="")
    net = nn.Sequential(backbone, top)
    classes = int(y.max()) + 1
    centres = nn.Parameter(math.sqrt(2 / (dim + classes)) * torch.randn(classes, dim))
    groups = [{"params": backbone.parameters(), "lr": 1e-3}, {"params": [*top.parameters(), centres], "lr": 1e-2}]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.01)
    batches = torch.cat([torch.randperm(len(x))[: len(x) // 32 * 32] for _ in range(epochs)]).view(-1, 32).tolist()
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda index: warm_cosine((index + 1) / len(batches)))
    for chosen in batches:
        with bf16():
            features = net(prepared([x[i] for i in chosen], augment))
        arcface_loss(features, centres, y[chosen], margin=0.2, scale=16.0).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 5)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    guess = (embed(net, prepared(test_x, T.Resize((side, side)))) @ F.normalize(centres).T).argmax(1)
    yield {"top1": float((guess == test_y).float().mean())}


def deep_ten(folder: str, weights: str) -> Iterator[Row]:
    top = nn.Sequential(nn.Conv2d(512, 128, 1, bias=False), nn.BatchNorm2d(128), nn.ReLU(), Encoding(128, 32))
    return kth_tips(folder, weights, top, 32 * 128)


def average_pooling(folder: str, weights: str) -> Iterator[Row]:
    top = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 512, bias=False), nn.BatchNorm1d(512))
    return kth_tips(folder, weights, top, 512)


class Router(nn.Module):
    """One Neural Data Router layer with a single head, as docs/sequences.md states it."""

    def __init__(self, width: int = 256, hidden: int = 512) -> None:
        super().__init__()
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.direction, self.query_bias = nn.Linear(width, 2), nn.Parameter(torch.zeros(width))
        self.alpha, self.beta, self.gamma = (nn.Parameter(torch.tensor(v)) for v in (width**-0.5, 1.0, 0.0))
        self.norm, self.drop = nn.LayerNorm(width), nn.Dropout(0.5)
        self.update = nn.Sequential(
            nn.Linear(width, hidden), nn.ReLU(), self.drop, nn.Linear(hidden, width), nn.LayerNorm(width)
        )
        self.gate = nn.Sequential(nn.Linear(width, width), nn.ReLU(), self.drop, nn.Linear(width, width))
        for layer, gain in [
            (self.query, 1),
            (self.key, 1),
            (self.value, 1),
            (self.merge, 1),
            (self.update[0], 2**0.5),
            (self.update[3], 5 / 3),
            (self.gate[0], 2**0.5),
            (self.gate[3], 1),
        ]:
            nn.init.xavier_uniform_(layer.weight, gain)
        nn.init.constant_(self.gate[3].bias, -3)

    def forward(self, h: Tensor, padding: Tensor) -> Tensor:
        with bf16():
            content = (self.query(h) + self.query_bias) @ F.dropout(self.key(h), 0.1, self.training).transpose(1, 2)
            back, front = self.direction(h).float().split(1, -1)
            place = torch.arange(h.shape[1], device=h.device)
            logits = (
                self.alpha * content.float() + self.beta * torch.where(place > place[:, None], front, back) + self.gamma
            )
            logits = logits.masked_fill((place == place[:, None]) | padding[:, None], -math.inf)
            a = self.norm(h + self.drop(self.merge(geometric_weights(logits, normalize=False) @ self.value(h))))
            gate = self.gate(a).float().sigmoid()
            if self.training:
                gate = gate * (torch.rand_like(gate[..., :1]) >= 0.1)
            return torch.lerp(h, self.update(a).float(), gate)


def lookup(direction: str) -> Iterator[Row]:
    """Compositional table lookup: 8 symbols, 9 bijections; trained on depths 1-5, tested on 9-10."""
    random = np.random.default_rng(0)
    tables, begin, end = np.stack([random.permutation(8) for _ in range(9)]), 17, 18

    def problems(counts: dict[int, int]) -> tuple[Tensor, Tensor]:
        rows, answers = [], []
        for depth, count in counts.items():
            for code in random.choice(8 * 9**depth, min(count, 8 * 9**depth), replace=False):
                symbol, chain = code % 8, [code // 8 // 9**i % 9 for i in range(depth)]
                body = [symbol] + [8 + f for f in chain]
                rows.append(
                    [begin, *(body if direction == "forward" else body[::-1]), end] + [19] * (max(counts) - depth)
                )
                answers.append(list(itertools.accumulate(chain, lambda s, f: tables[f, s], initial=symbol))[-1])
        return torch.tensor(np.array(rows)), torch.tensor(np.array(answers))

    x, y = problems(dict.fromkeys(range(1, 6), 23_576))
    held_out = {
        "depth_6_8": problems(dict.fromkeys((6, 7, 8), 1000)),
        "depth_9_10": problems(dict.fromkeys((9, 10), 1000)),
    }
    table, layer, out = nn.Embedding(20, 256), Router(), nn.Linear(256, 8)
    parameters = [*table.parameters(), *layer.parameters(), *out.parameters()]
    optimizer = torch.optim.AdamW(parameters, 1.5e-4, weight_decay=0.01, fused=True, capturable=True)

    def predict(tokens: Tensor, block: nn.Module) -> Tensor:
        h = table(tokens)
        for _ in range(14):
            h = block(h, tokens == 19)
        return out((h * (tokens == end)[..., None]).sum(1))

    compiled = torch.compile(layer, dynamic=False)

    def step() -> None:
        chosen = torch.randint(len(x), (512,))
        F.cross_entropy(predict(x[chosen], compiled), y[chosen]).backward()
        nn.utils.clip_grad_norm_(parameters, 5)
        optimizer.step()
        optimizer.zero_grad()

    run, start = captured(step), time.time()
    for done in range(1, 30_001):
        run()
        if done % 2500 == 0:
            layer.eval()
            with torch.no_grad():
                scores = {
                    name: round(float((predict(t, layer).argmax(1) == a).float().mean()), 4)
                    for name, (t, a) in held_out.items()
                }
            layer.train()
            yield {"step": done, **scores, "train_s": round(time.time() - start)}


if __name__ == "__main__":
    torch.set_default_device("cuda" if GPU else "cpu")
    recipe, *arguments = sys.argv[1:]
    torch.manual_seed(int(arguments.pop()) if len(arguments) > 1 and arguments[-1].isdigit() else 0)
    recipes: list[Callable[..., Iterator[Row]]] = [fashion, omniglot, glyphs, deep_ten, average_pooling, lookup]
    for row in {known.__name__: known for known in recipes}[recipe](*arguments):
        print(json.dumps({"recipe": recipe, **row}), flush=True)
