#!/usr/bin/env python3
"""Times geometric attention on the logits of a trained model. Prints JSON lines as torch_baselines.py does.

The model has four layers with 8 heads of 64, and learns to fill in hidden bytes of this project's own C++ sources.
"""

import json
from pathlib import Path

import tessera.torch as tt
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_baselines import bf16, both_passes, report

HEADS, WIDTH, HIDDEN_BYTE = 8, 512, 0


def attend(q: Tensor, k: Tensor, v: Tensor, back: Tensor, front: Tensor) -> Tensor:
    return tt.geometric_attention(q, k, v, back=back, front=front)


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.merge = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
        self.qkv, self.direction = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, 2 * HEADS)
        self.rest = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))
        self.attended: list[Tensor] = []

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        qkv = self.qkv(normed).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        sides = self.direction(normed).unflatten(2, (2, HEADS)).permute(2, 0, 3, 1)
        self.attended = [*qkv.unbind(), *sides.unbind()]
        x = x + self.merge(attend(*self.attended).transpose(1, 2).flatten(2))
        return x + self.rest(x)


def loss_on(model: nn.Module, text: Tensor, batch: int, length: int) -> Tensor:
    starts = torch.randint(len(text) - length, (batch, 1), device=text.device)
    tokens = text[starts + torch.arange(length, device=text.device)]
    hidden = torch.rand_like(tokens, dtype=torch.float32) < 0.15
    with bf16():
        logits = model(tokens.masked_fill(hidden, HIDDEN_BYTE))
    return F.cross_entropy(logits.flatten(0, 1).float(), tokens.masked_fill(~hidden, -100).flatten())


def main() -> None:
    torch.manual_seed(0)
    sources = sorted((Path(__file__).resolve().parents[2] / "train").rglob("*.cpp"))
    text = torch.tensor(list(b"".join(map(Path.read_bytes, sources))), device="cuda")
    layers = [Layer() for _ in range(4)]
    model = nn.Sequential(nn.Embedding(256, WIDTH), *layers, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256)).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    for step in range(1000):
        loss = loss_on(model, text, 32, 512)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step in (0, 999):
            print(json.dumps({"step": step + 1, "loss": round(loss.item(), 3)}), flush=True)
    for batch, length in (32, 512), (2, 4096):
        with torch.no_grad():
            loss_on(model, text, batch, length)
        for number, layer in enumerate(layers):
            inputs = [tensor.contiguous().detach().requires_grad_() for tensor in layer.attended]
            report(f"attention B={batch} H=8 N={length} d=64 layer {number}", "graph", both_passes(attend, inputs))


if __name__ == "__main__":
    main()
