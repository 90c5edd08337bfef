#!/usr/bin/env python3
"""Writes a tiny float64 iResNet's weights, outputs and gradients, computed by PyTorch.

python3 make_iresnet.py iresnet.safetensors
"""

import sys
from collections import OrderedDict

import torch
from safetensors.torch import save_file
from torch import nn


class Block(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), nn.Conv2d(inputs, width, 3, 1, 1, bias=False)
        self.bn2, self.prelu = nn.BatchNorm2d(width), nn.PReLU(width)
        self.conv2, self.bn3 = nn.Conv2d(width, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        shortcut = [nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)]
        self.downsample = nn.Sequential(*(shortcut if stride > 1 else []))

    def forward(self, x):
        return self.bn3(self.conv2(self.prelu(self.bn2(self.conv1(self.bn1(x)))))) + self.downsample(x)


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    network = nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(3, 4, 3, 1, 1, bias=False),
            bn1=nn.BatchNorm2d(4),
            prelu=nn.PReLU(4),
            layer1=nn.Sequential(Block(4, 4, 2)),
            layer2=nn.Sequential(Block(4, 8, 2), Block(8, 8, 1)),
            bn2=nn.BatchNorm2d(8),
            flatten=nn.Flatten(),
            fc=nn.Linear(8 * 3 * 2, 6),
            features=nn.BatchNorm1d(6),
        )
    )
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    tensors = {f"start/{name}": t.clone() for name, t in network.state_dict().items() if t.is_floating_point()}
    tensors.update(images=torch.randn(5, 3, 9, 7), cotangent=torch.randn(5, 6))
    tensors["train"] = network(tensors["images"])
    tensors["train"].backward(tensors["cotangent"])
    tensors.update({f"grad/{name}": p.grad for name, p in network.named_parameters()})
    tensors["eval"] = network.eval()(tensors["images"])
    save_file({name: t.detach().contiguous() for name, t in tensors.items()}, sys.argv[1])
