#!/usr/bin/env python3
"""Times the Python package on a GPU. Prints JSON lines as torch_baselines.py does.

    python3 python_package.py operators head step

`operators` and `head` have the cases and the names of `tessera bench`, whose lines come first, as the mode `tessera`.
That replays a CUDA graph, as `python graph` does; `python eager` also pays for each launch. `step` is a whole step of a
compiled timm model, under a compiled PyTorch head and under ours.
"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import tessera.torch as tt
import timm
import torch
from head_cases import HeadCase
from torch import Tensor
from torch_baselines import Step, bf16, report, sgd
from torch_head import Head


def native(*words: str) -> None:
    subprocess.run([Path(sys.executable).with_name("tessera"), "bench", *words], check=True)


def timed(case: str, mode: str, step: Step, inner: int = 1) -> None:
    """While a default device is set, every call of PyTorch's takes a detour through Python."""
    torch.set_default_device(None)
    report(case, mode, step, inner=inner)
    torch.set_default_device("cuda")


def both_modes(case: str, step: Step, inner: int = 1) -> None:
    for mode in "python eager", "python graph":
        timed(case, mode, step, inner)


def both_passes(case: str, function: Callable[..., Tensor], *inputs: Tensor, inner: int = 1) -> None:
    cotangent = torch.randn_like(function(*inputs))
    leaves = [tensor.requires_grad_() for tensor in inputs]
    both_modes(case, lambda: torch.autograd.grad(function(*leaves), leaves, cotangent), inner)


def operators() -> None:
    native("scan", "attention", "encoding")
    narrow = partial(torch.randn, dtype=torch.bfloat16)
    for shape in (8192, 8192), (1, 1 << 26):
        both_modes(f"scan {shape} right", partial(tt.discounted_cumsum_right, torch.randn(shape), 0.99), inner=20)
    both_passes("activation 256x512x512 fp32", tt.geometric_attention_activation, torch.randn(256, 512, 512))
    for batch, length in (32, 512), (2, 4096):
        q, k, v = (narrow(batch, 8, length, 64) for _ in range(3))
        both_passes(f"attention B={batch} H=8 N={length} d=64", tt.geometric_attention, q, k, v)
    maps, codewords = narrow(16, 3600, 512).transpose(1, 2), 0.01 * narrow(32, 512)
    both_passes("encoding B=16 N=3600 D=512 K=32", tt.encoding, maps, codewords, -torch.rand(32), inner=5)


def our_head(classes: int) -> tuple[tt.MarginHead, tt.SGD]:
    head = tt.MarginHead(classes, 512, precision=torch.bfloat16)
    return head, tt.SGD(head, lr=0.01, momentum=0.9, weight_decay=5e-4)


def learn(loss: Callable[[], Tensor], *optimizers: torch.optim.Optimizer) -> None:
    loss().backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()


def time_head(case: HeadCase) -> None:
    native(*case.words())
    head, optimizer = our_head(case.classes)
    x, labels = torch.randn(case.batch, 512, requires_grad=True), torch.randint(case.classes, (case.batch,))

    def step() -> None:
        learn(lambda: head(x, labels), optimizer)
        x.grad = None

    both_modes(case.name, step)


def time_step(classes: int, ours: bool) -> None:
    model = timm.create_model("resnet50", num_classes=512).to(memory_format=torch.channels_last)
    images = torch.randn(256, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    labels, backbone = torch.randint(classes, (256,)), torch.compile(model, dynamic=False)
    if ours:
        head, head_optimizer = our_head(classes)
    else:
        head = torch.compile(Head(HeadCase("", 256, classes)), dynamic=False)
        head_optimizer = sgd(head.parameters())

    def loss() -> Tensor:
        with bf16():
            features = backbone(images)
        return head(features.float(), labels)

    step = partial(learn, loss, sgd(model.parameters()), head_optimizer)
    timed(f"step timm resnet50 B=256 C={classes}", "compile, tessera's head" if ours else "compile", step)


if __name__ == "__main__":
    torch.set_default_device("cuda")
    chosen = sys.argv[1:] or ["operators", "head", "step"]
    if "operators" in chosen:
        operators()
    for class_count in 250_000, 2_000_000:
        if "head" in chosen:
            time_head(HeadCase("", classes=class_count))
        if "step" in chosen:
            time_step(class_count, ours=False)
            time_step(class_count, ours=True)
