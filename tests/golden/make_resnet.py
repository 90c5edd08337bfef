#!/usr/bin/env python3
"""Writes two tiny float64 ResNets' outputs, gradients, and weights after three steps, computed by PyTorch.

python3 make_resnet.py resnet.safetensors
"""

import copy
import sys

import timm
import torch
from safetensors.torch import save_file

OPTIMIZERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, lr=0.05, momentum=0.9, weight_decay=0.01),
    "adamw": lambda parameters: torch.optim.AdamW(parameters, lr=0.01, weight_decay=0.1),
}


def tiny(block):
    """timm's network with two stages, and a stem of 2 channels in place of 64."""
    network = timm.models.ResNet(block, [2, 1], channels=[2, 4], num_classes=3)
    network.conv1, network.bn1 = torch.nn.Conv2d(3, 2, 7, 2, 3, bias=False), torch.nn.BatchNorm2d(2)
    stages, _ = timm.models.resnet.make_blocks([block, block], [2, 4], [2, 1], inplanes=2)
    network.layer1, network.layer2 = stages[0][1], stages[1][1]
    network.layer3 = network.layer4 = torch.nn.Identity()
    network.fc = torch.nn.Linear(4 * block.expansion, 3)
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return network


def state(prefix, network):
    return {f"{prefix}/{name}": t.clone() for name, t in network.state_dict().items() if t.is_floating_point()}


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    images, labels = torch.randn(4, 3, 17, 14), torch.tensor([0, 2, 1, 2])
    tensors = {"images": images, "labels": labels}
    for kind, block in [("basic", timm.models.resnet.BasicBlock), ("bottleneck", timm.models.resnet.Bottleneck)]:
        start = tiny(block)
        tensors.update(state(f"{kind}/start", start))
        for rule, make in OPTIMIZERS.items():
            network = copy.deepcopy(start)
            optimizer = make(network.parameters())
            for step in range(3):
                optimizer.zero_grad()
                logits = network(images)
                torch.nn.functional.cross_entropy(logits, labels).backward()
                if step == 0:
                    tensors[f"{kind}/logits"] = logits
                    tensors.update({f"{kind}/grad/{name}": p.grad.clone() for name, p in network.named_parameters()})
                optimizer.step()
            tensors.update(state(f"{kind}/{rule}", network))
            tensors[f"{kind}/{rule}_logits"] = network.eval()(images)
    save_file({name: t.detach().contiguous() for name, t in tensors.items()}, sys.argv[1])
