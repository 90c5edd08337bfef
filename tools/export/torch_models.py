"""Tessera's built-in networks in PyTorch, for the files of `tessera export RUN -o FILE.safetensors`.

    network = load("net.safetensors")
    embeddings = torch.nn.functional.normalize(network(images))

A network's sizes are read off its tensors. This needs torch, torchvision and safetensors; and timm for a `vit`, or
transformers for a file with its names.
"""

import json
from collections import OrderedDict
from collections.abc import Callable
from itertools import count, takewhile
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch_faces import FaceVit, MobileFaceNet
from torchvision.models.resnet import BasicBlock, Bottleneck

State = dict[str, Tensor]
Layers = dict[str, nn.Module]
Options = dict[str, Any]  # what no shape tells


def conv(state: State, name: str, stride: int = 1) -> nn.Conv2d:
    outputs, inputs, window, _ = state[f"{name}.weight"].shape
    return nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False)


def linear(state: State, name: str) -> nn.Linear:
    outputs, inputs = state[f"{name}.weight"].shape
    return nn.Linear(inputs, outputs, bias=f"{name}.bias" in state)


def width(state: State, name: str) -> int:
    return len(state[f"{name}.weight"])


def shortcut(state: State, block: str, stride: int) -> nn.Module | None:
    name = f"{block}.downsample.0"
    if f"{name}.weight" not in state:
        return None
    return nn.Sequential(conv(state, name, stride), nn.BatchNorm2d(width(state, name)))


def stages(state: State, make_block: Callable[[State, str, int], nn.Module], strides: dict[int, int]) -> Layers:
    layers: Layers = {}
    for stage in takewhile(lambda stage: f"layer{stage}.0.conv1.weight" in state, count(1)):
        names = takewhile(lambda name: f"{name}.conv1.weight" in state, (f"layer{stage}.{i}" for i in count()))
        stride = strides.get(stage, 2)
        layers[f"layer{stage}"] = nn.Sequential(
            *(make_block(state, name, stride if index == 0 else 1) for index, name in enumerate(names))
        )
    return layers


class IBlock(nn.Module):
    def __init__(self, state: State, name: str, stride: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv(state, f"{name}.conv1"), conv(state, f"{name}.conv2", stride)
        self.bn1, self.bn2, self.bn3 = (nn.BatchNorm2d(width(state, f"{name}.bn{i}")) for i in (1, 2, 3))
        self.prelu = nn.PReLU(width(state, f"{name}.prelu"))
        self.downsample = shortcut(state, name, stride) or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.bn3(self.conv2(self.prelu(self.bn2(self.conv1(self.bn1(x)))))) + self.downsample(x)


def iresnet(state: State) -> Layers:
    return {
        "conv1": conv(state, "conv1"),
        "bn1": nn.BatchNorm2d(width(state, "bn1")),
        "prelu": nn.PReLU(width(state, "prelu")),
        **stages(state, IBlock, strides={}),
        "bn2": nn.BatchNorm2d(width(state, "bn2")),
        "flatten": nn.Flatten(),
        "fc": linear(state, "fc"),
        "features": nn.BatchNorm1d(width(state, "features")),
    }


def resnet_block(state: State, name: str, stride: int) -> nn.Module:
    planes, inputs = state[f"{name}.conv1.weight"].shape[:2]
    block = Bottleneck if f"{name}.conv3.weight" in state else BasicBlock
    return block(inputs, planes, stride, shortcut(state, name, stride))


def resnet_backbone(state: State, last_stride: int = 2) -> Layers:
    return {
        "conv1": conv(state, "conv1", 2),
        "bn1": nn.BatchNorm2d(width(state, "bn1")),
        "relu": nn.ReLU(),
        "maxpool": nn.MaxPool2d(3, 2, 1),
        **stages(state, resnet_block, strides={1: 1, 4: last_stride}),
    }


class Gem(nn.Module):
    def __init__(self, p: float, learned: bool) -> None:
        super().__init__()
        self.p = nn.Parameter(torch.tensor([p])) if learned else p

    def forward(self, maps: Tensor) -> Tensor:
        return maps.clamp(min=1e-6).pow(self.p).mean((2, 3)).pow(1 / self.p)


def neck(state: State) -> Layers:
    if "projection.weight" not in state:
        return {}
    return {"projection": linear(state, "projection"), "features": nn.BatchNorm1d(width(state, "features"))}


def resnet(state: State, options: Options) -> Layers:
    pool = Gem(float(options["gem_p"]), "pool.p" in state) if options.get("pool") == "gem" else nn.AdaptiveAvgPool2d(1)
    return resnet_backbone(state, options.get("last_stride", 2)) | {"pool": pool, "flatten": nn.Flatten()} | neck(state)


class NormalizedEncoding(nn.Module):
    def __init__(self, codewords: int, channels: int) -> None:
        super().__init__()
        self.codewords = nn.Parameter(torch.zeros(codewords, channels))
        self.scale = nn.Parameter(torch.zeros(codewords))

    def forward(self, maps: Tensor) -> Tensor:
        residuals = maps.flatten(2).mT.unsqueeze(2) - self.codewords
        weights = torch.softmax(self.scale * residuals.square().sum(3), 2)
        return nn.functional.normalize(torch.einsum("bnk,bnkd->bkd", weights, residuals).flatten(1))


def deep_ten(state: State) -> Layers:
    return resnet_backbone(state) | {
        "reduce": conv(state, "reduce"),
        "reduce_bn": nn.BatchNorm2d(width(state, "reduce_bn")),
        "reduce_relu": nn.ReLU(),
        "encoding": NormalizedEncoding(*state["encoding.codewords"].shape),
    }


def mlp(state: State) -> Layers:
    layers: Layers = {"flatten": nn.Flatten()}
    *hidden, last = sorted({name.split(".")[0] for name in state}, key=int)
    for name in hidden:
        layers |= {name: linear(state, name), f"relu{name}": nn.ReLU()}
    return layers | {last: linear(state, last)}


def numbered(state: State, pattern: str) -> int:
    return len(list(takewhile(lambda number: pattern.format(number) in state, count())))


def face_vit(state: State, options: Options) -> nn.Module:
    size, channels, patch, _ = state["patch_embed.proj.weight"].shape
    tokens, depth = state["pos_embed"].size(1), numbered(state, "blocks.{}.norm1.weight")
    return FaceVit(channels, patch, tokens, size, depth, options["heads"], width(state, "feature.2"))


def mobilefacenet(state: State) -> nn.Module:
    narrow, channels = state["layers.0.layers.0.weight"].shape[:2]
    blocks = [numbered(state, f"layers.{stage}.layers.{{}}.layers.0.layers.0.weight") or 1 for stage in (1, 3, 5, 7)]
    rows, columns = state["features.layers.0.layers.0.weight"].shape[2:]
    return MobileFaceNet(channels, blocks, narrow // 64, (rows, columns), width(state, "features.layers.2"))


def network_of(model: str, state: State, options: Options) -> nn.Module:
    """With the file's values."""
    if model == "vit" or "embedder.embedder.convolution.weight" in state:
        from torch_libraries import from_library

        top = nn.Sequential(OrderedDict(neck(state)))
        top.load_state_dict({name: t for name, t in state.items() if name.startswith(("projection.", "features."))})
        rest = {name: t for name, t in state.items() if name not in top.state_dict()}
        return nn.Sequential(from_library(rest, options), top)
    makers: dict[str, Callable[[], nn.Module | Layers]] = {
        "iresnet": lambda: iresnet(state),
        "resnet": lambda: resnet(state, options),
        "deep_ten": lambda: deep_ten(state),
        "mlp": lambda: mlp(state),
        "face_vit": lambda: face_vit(state, options),
        "mobilefacenet": lambda: mobilefacenet(state),
    }
    if model not in makers:
        raise ValueError(f"the file holds the model '{model}', but only vit, {', '.join(makers)} are known here")
    made = makers[model]()
    network = nn.Sequential(OrderedDict(made)) if isinstance(made, dict) else made
    network.load_state_dict(state)
    return network


def load(path: str) -> nn.Module:
    """The network of an exported file, in evaluation mode. It leaves its embeddings at their length."""
    with safe_open(path, "pt") as file:
        metadata, state = file.metadata(), {name: file.get_tensor(name) for name in file.keys()}
    network = network_of(metadata["model"], state, json.loads(metadata.get("model_options", "{}")))
    return network.eval()
