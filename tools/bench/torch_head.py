#!/usr/bin/env python3
"""The cases of head_cases.py that have float32 rows, in PyTorch. Prints JSON lines as torch_baselines.py does."""

import math

import torch
import torch.nn.functional as F
from head_cases import HEAD_CASES, HeadCase
from torch import Tensor, nn
from torch_baselines import bf16, report, sgd


class Head(nn.Module):
    def __init__(self, case: HeadCase) -> None:
        super().__init__()
        self.case = case
        self.weight = nn.Parameter(0.01 * torch.randn(case.classes * case.sub_centers, case.features))
        self.bias = nn.Parameter(torch.zeros(case.classes)) if case.type == "fc" else None
        self.class_margins = 0.05 + 0.45 * torch.rand(case.classes)
        self.length_mean, self.length_std = torch.tensor(20.0), torch.tensor(100.0)

    def label_cosine(self, cosine: Tensor, x: Tensor, label: Tensor) -> Tensor:
        angle = torch.acos(cosine.clamp(-1 + 1e-6, 1 - 1e-6))
        if self.case.type != "adaface":
            return torch.cos(angle + (self.class_margins[label] if self.case.class_margins else 0.5))
        length = x.detach().norm(dim=1).clamp(1e-3, 100)
        self.length_mean.lerp_(length.mean(), 0.01)
        self.length_std.lerp_(length.std(), 0.01)
        quality = (0.333 * (length - self.length_mean) / (self.length_std + 1e-3)).clamp(-1, 1)
        return torch.cos((angle - 0.4 * quality).clamp(1e-3, math.pi - 1e-3)) - 0.4 * (1 + quality)

    def forward(self, x: Tensor, label: Tensor) -> Tensor:
        case = self.case
        if case.type == "fc":
            with bf16():
                logits = F.linear(x, self.weight, self.bias)
                return F.cross_entropy(logits, label, label_smoothing=case.label_smoothing)
        unit, rows = F.normalize(x), F.normalize(self.weight)
        with bf16():
            cosines = F.linear(unit, rows)
        if case.sub_centers == 1:
            own_cosine = (unit * rows[label]).sum(1)
        else:
            cosines = cosines.unflatten(1, (-1, case.sub_centers)).amax(2)
            own_cosine = (unit[:, None] * rows.unflatten(0, (-1, case.sub_centers))[label]).sum(2).amax(1)
        own = self.label_cosine(own_cosine, x, label)
        is_label = torch.arange(case.classes, device=x.device) == label[:, None]
        logits = case.scale * torch.where(is_label, own[:, None], cosines.float())
        target = case.scale * own
        if case.label_smoothing:
            target = torch.lerp(target, logits.mean(1), case.label_smoothing)
        return (torch.logsumexp(logits, 1) - target).mean()


def measure(case: HeadCase) -> None:
    head = Head(case)
    x, label = torch.randn(case.batch, case.features, requires_grad=True), torch.randint(case.classes, (case.batch,))
    adamw = case.optimizer == "adamw"
    optimizer = torch.optim.AdamW(head.parameters(), fused=True) if adamw else sgd(head.parameters())
    loss = torch.compile(head, dynamic=False)

    def step() -> None:
        loss(x, label).backward()
        optimizer.step()
        optimizer.zero_grad()
        x.grad = None

    report(case.name, "compile", step, repeats=7)


if __name__ == "__main__":
    torch.set_default_device("cuda")
    for each in HEAD_CASES:
        if each.storage == "float32":
            measure(each)
