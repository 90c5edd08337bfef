#!/usr/bin/env python3
"""The cases of step_cases.py in PyTorch, compiled and replayed as a graph. Prints what torch_baselines.py does."""

from collections.abc import Callable
from functools import partial

import timm
import torch
from step_cases import STEP_CASES, StepCase
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch_baselines import arcface_loss, bf16, iresnet, report, sgd


def with_neck(name: str) -> nn.Module:
    backbone = timm.create_model(name, num_classes=0)
    return nn.Sequential(backbone, nn.Linear(backbone.num_features, 512, bias=False), nn.BatchNorm1d(512))


class FaceVit(nn.Module):
    def __init__(self, width: int = 512, depth: int = 12, tokens: int = 144) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 9, 9)
        self.positions = nn.Parameter(0.02 * torch.randn(tokens, width))
        blocks = (Block(width, 8, act_layer=nn.ReLU6, drop_path=0.05 * i / (depth - 1)) for i in range(depth))
        self.rest = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Flatten())
        for inputs in tokens * width, width:
            self.rest.extend([nn.Linear(inputs, width, bias=False), nn.BatchNorm1d(width)])

    def forward(self, images: Tensor) -> Tensor:
        return self.rest(self.patches(images).flatten(2).mT + self.positions)


def conv_unit(inputs: int, outputs: int, window: int = 1, stride: int = 1, groups: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, window, stride, int(window == 3), groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.PReLU(outputs))


class InvertedBottleneck(nn.Module):
    def __init__(self, inputs: int, inner: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.has_shortcut = stride == 1
        self.main = nn.Sequential(
            conv_unit(inputs, inner), conv_unit(inner, inner, 3, stride, inner), conv_unit(inner, outputs)[:2]
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.main(x) if self.has_shortcut else self.main(x)


def mobilefacenet() -> nn.Module:
    layers = nn.Sequential(conv_unit(3, 128, 3, 2), conv_unit(128, 128, 3, 1, 64))
    stages = [(128, 128, 128, 128, 4), (128, 256, 256, 256, 6), (256, 512, 256, 256, 2)]
    for inputs, halving, outputs, inner, depth in stages:
        layers.append(InvertedBottleneck(inputs, halving, outputs, 2))
        layers.extend([InvertedBottleneck(outputs, inner, outputs, 1) for _ in range(depth)])
    top = [conv_unit(256, 512), conv_unit(512, 512, 7, groups=512)[:2], nn.Flatten()]
    return layers.extend([*top, nn.Linear(512, 512, bias=False), nn.BatchNorm1d(512)])


face_iresnet = partial(iresnet, (64, 128, 256, 512), channels=3, side=112, dim=512)
MODELS: dict[str, Callable[[], nn.Module]] = {
    "iresnet50": partial(face_iresnet, (3, 4, 14, 3)),
    "iresnet100": partial(face_iresnet, (3, 13, 30, 3)),
    "resnet50": partial(with_neck, "resnet50"),
    "vit": partial(with_neck, "vit_base_patch16_224"),
    "face_vit": FaceVit,
    "mobilefacenet": mobilefacenet,
}


def measure(case: StepCase, name: str | None = None) -> None:
    network = case.network
    net = MODELS[case.model]().to(memory_format=torch.channels_last)
    images = torch.randn(case.batch, 3, network.size, network.size).to(memory_format=torch.channels_last)
    weight = nn.Parameter(0.01 * torch.randn(network.classes, 512))
    label = torch.randint(network.classes, (case.batch,))
    parameters = [*net.parameters(), weight]
    adamw = network.optimizer == "adamw"
    optimizer = torch.optim.AdamW(parameters, fused=True, capturable=True) if adamw else sgd(parameters)

    @torch.compile(dynamic=False)
    def loss() -> Tensor:
        with bf16():
            features = net(images)
        return arcface_loss(features, weight, label)

    def train() -> None:
        loss().backward()
        nn.utils.clip_grad_norm_(net.parameters(), 5)
        optimizer.step()
        optimizer.zero_grad()

    report(name or case.name, "graph", train)


if __name__ == "__main__":
    torch.set_default_device("cuda")
    for each in STEP_CASES:
        measure(each)
    # torch_baselines.py compiles the network and the head apart, which is a little slower.
    measure(StepCase("iresnet50", 128), "step iresnet50 B=128 C=93431")
