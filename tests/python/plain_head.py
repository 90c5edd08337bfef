"""The head as its papers define it, in plain PyTorch, and the training that compares ours with it."""

import math

import tessera.torch as tt
import torch
import torch.nn.functional as F

CLASSES, FEATURES, BATCH = 23, 8, 12

HEADS = {
    "arcface": {},
    "wide margin": {"margin": 1.5, "scale": 80},
    "not monotonic": {"margin": 1.5, "monotonic": False},
    "cosface": {"margin": 0, "cos_margin": 0.35},
    "adaface": {"kind": "adaface"},
    "fc": {"kind": "fc", "label_smoothing": 0.1},
    "sub-centres": {"sub_centers": 3, "label_smoothing": 0.1},
    "class margins": {"class_margins": torch.linspace(0.05, 0.5, CLASSES).tolist()},
    "small workspace": {"workspace": 1024},
}
OPTIMIZERS = {
    "sgd": (tt.SGD, torch.optim.SGD, {"lr": 0.01, "momentum": 0.9, "weight_decay": 5e-4}),
    "plain sgd": (tt.SGD, torch.optim.SGD, {"lr": 0.01}),
    "nesterov": (tt.SGD, torch.optim.SGD, {"lr": 0.01, "momentum": 0.9, "nesterov": True}),
    "adamw": (tt.AdamW, torch.optim.AdamW, {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-4, "weight_decay": 0.1}),
}


class PlainHead(torch.nn.Module):
    """Starts as `model`, a MarginHead that has all classes."""

    def __init__(self, model):
        super().__init__()
        self.options = [model]
        self.weight = torch.nn.Parameter(model.weight.detach().double().clone())
        self.bias = None if model.bias is None else torch.nn.Parameter(model.bias.detach().double().clone())
        self.mean, self.std = 20, 100

    def forward(self, x, labels, margin=None, cos_margin=None, share=1, scored=None):
        (o,) = self.options
        if o.kind == "fc":
            logits = F.linear(x, self.weight, self.bias)
        else:
            rows = F.normalize(self.weight.view(o.classes, -1, o.features), dim=2)
            cosines = torch.einsum("bd,ckd->bck", F.normalize(x), rows).amax(2)
            own = labels.clamp(min=0)
            if margin is None:
                margin = x.new_tensor(o.margin) if o.class_margins is None else o.class_margins[own]
            cos_margin = o.cos_margin if cos_margin is None else cos_margin
            label_cosines = self.with_margin(cosines.gather(1, own[:, None])[:, 0], x, labels, margin, share)
            logits = o.scale * cosines.scatter(1, own[:, None], (label_cosines - share * cos_margin)[:, None])
        if scored is not None:
            logits = logits.masked_fill(~scored, -math.inf)
        return F.cross_entropy(logits, labels, ignore_index=-1, label_smoothing=o.label_smoothing)

    def with_margin(self, cosine, x, labels, margin, share):
        (o,) = self.options
        angle = cosine.acos()
        if o.kind == "adaface":
            lengths = x.detach().norm(dim=1).clamp(1e-3, 100)
            self.mean += 0.01 * (lengths[labels >= 0].mean() - self.mean)
            self.std += 0.01 * (lengths[labels >= 0].std() - self.std)
            quality = (0.333 * (lengths - self.mean) / (self.std + 1e-3)).clamp(-1, 1)
            return (angle - margin * quality).clamp(1e-3, math.pi - 1e-3).cos() - margin * (1 + quality)
        margin = share * margin
        turned = (angle + margin).cos()
        return torch.where(angle + margin > math.pi, cosine - margin * margin.sin(), turned) if o.monotonic else turned


def make_head(device="cpu", storage=torch.float64, **options):
    return tt.MarginHead(CLASSES, FEATURES, storage=storage, device=device, **options)


def batches(count, device="cpu", dtype=torch.float64):
    generator = torch.Generator().manual_seed(1)
    for _ in range(count):
        labels = torch.randint(CLASSES, (BATCH,), generator=generator)
        labels[3] = -1
        yield torch.randn(BATCH, FEATURES, generator=generator).to(device, dtype), labels.to(device)


def train(head, optimizer, data, rows=slice(None), scheduler=None):
    """The losses and the features' gradients, from these `rows` of each batch."""
    losses, gradients = [], []
    for x, labels in data:
        x = x[rows].clone().requires_grad_()
        loss = head(x, labels[rows])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if scheduler:
            scheduler.step()
        losses.append(loss.detach())
        gradients.append(x.grad)
    return torch.stack(losses), torch.stack(gradients)


def assert_near(actual, expected, bound=1e-9):
    torch.testing.assert_close(actual, expected, rtol=0, atol=bound, check_dtype=False, check_device=False)
