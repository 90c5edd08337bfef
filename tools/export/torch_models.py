"""Tessera's built-in networks in PyTorch, for the files of `tessera export RUN -o FILE.safetensors`.

    network = load("net.safetensors")
    embeddings = torch.nn.functional.normalize(network(images))

A network's sizes are read off its tensors. This needs torch, torchvision and safetensors.
"""

from collections import OrderedDict
from collections.abc import Callable
from itertools import count, takewhile

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock, Bottleneck

State = dict[str, Tensor]
Layers = dict[str, nn.Module]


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


def stages(state: State, make_block: Callable[[State, str, int], nn.Module], first_stride: int) -> Layers:
    layers: Layers = {}
    for stage in takewhile(lambda stage: f"layer{stage}.0.conv1.weight" in state, count(1)):
        names = takewhile(lambda name: f"{name}.conv1.weight" in state, (f"layer{stage}.{i}" for i in count()))
        stride = first_stride if stage == 1 else 2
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
        **stages(state, IBlock, first_stride=2),
        "bn2": nn.BatchNorm2d(width(state, "bn2")),
        "flatten": nn.Flatten(),
        "fc": linear(state, "fc"),
        "features": nn.BatchNorm1d(width(state, "features")),
    }


def resnet_block(state: State, name: str, stride: int) -> nn.Module:
    planes, inputs = state[f"{name}.conv1.weight"].shape[:2]
    block = Bottleneck if f"{name}.conv3.weight" in state else BasicBlock
    return block(inputs, planes, stride, shortcut(state, name, stride))


def resnet_backbone(state: State) -> Layers:
    return {
        "conv1": conv(state, "conv1", 2),
        "bn1": nn.BatchNorm2d(width(state, "bn1")),
        "relu": nn.ReLU(),
        "maxpool": nn.MaxPool2d(3, 2, 1),
        **stages(state, resnet_block, first_stride=1),
    }


def resnet(state: State) -> Layers:
    layers = resnet_backbone(state) | {"avgpool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten()}
    if "projection.weight" in state:
        layers |= {"projection": linear(state, "projection"), "features": nn.BatchNorm1d(width(state, "features"))}
    return layers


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


MODELS = {"iresnet": iresnet, "resnet": resnet, "deep_ten": deep_ten, "mlp": mlp}


def load(path: str) -> nn.Module:
    """The network of an exported file, in evaluation mode. It leaves its embeddings at their length."""
    with safe_open(path, "pt") as file:
        model, state = file.metadata()["model"], {name: file.get_tensor(name) for name in file.keys()}
    if model not in MODELS:
        raise ValueError(f"{path} holds the model '{model}', but only {', '.join(MODELS)} are known here")
    network = nn.Sequential(OrderedDict(MODELS[model](state)))
    network.load_state_dict(state)
    return network.eval()
