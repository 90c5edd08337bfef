#!/usr/bin/env python3
"""Writes what the PyTorch recipe's router computes in float64, with dropout: gradients, and weights after 3 steps.

python3 make_router.py router.safetensors [WIDTH HIDDEN LAYERS]
"""

import pathlib
import sys

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

sys.path.append(str(pathlib.Path(__file__).parents[2] / "tools/bench"))
from torch_recipes import Router

SEED = 3
NAMES = {"update.0": "update_in", "update.3": "update_out", "update.4": "update_norm", "gate.0": "gate_in"}
NAMES |= {"gate.3": "gate_out", "norm": "norm"}


def philox(blocks, step, purpose):
    state, key = [blocks, 0 * blocks, 0 * blocks + step, 0 * blocks + purpose], [SEED, 0]
    for _ in range(10):
        first, second = state[0] * np.uint64(0xD2511F53), state[2] * np.uint64(0xCD9E8D57)
        state = [second >> 32 ^ state[1] ^ key[0], second % 2**32, first >> 32 ^ state[3] ^ key[1], first % 2**32]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return np.stack(state, -1).astype(np.uint32)


class Masks:
    """Stands in for PyTorch's generator, with the masks of ops/tokens/mask_kernels.h for one step."""

    def __init__(self, step, layers):
        self.step = step
        self.numbers = iter(5 * layer + use for layer in range(layers) for use in (1, 2, 4, 5, 3))

    def uniform(self, like):
        rows, blocks = like[..., 0].numel(), (like.shape[-1] + 7) // 8
        words = philox(np.arange(rows * blocks, dtype=np.uint64), self.step, next(self.numbers))
        return torch.tensor(words.view(np.uint16).reshape(*like.shape[:-1], -1)[..., : like.shape[-1]] / 65536)

    def dropout(self, x, probability, training, inplace=False):
        probability = round(probability * 65536) / 65536
        return x * (self.uniform(x) >= probability) / (1 - probability) if training else x


def our_name(name):
    module, _, leaf = name.rpartition(".")
    return f"0.layer.{NAMES[module]}.{leaf}" if module in NAMES else f"0.layer.attention.{name}"


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    torch.Tensor.float = torch.Tensor.double
    torch.manual_seed(0)
    width, hidden, layers = map(int, sys.argv[2:] or (16, 24, 4))
    table, layer, out = torch.nn.Embedding(12, width), Router(width, hidden), torch.nn.Linear(width, 8)
    named = {"0.table.weight": table.weight, "1.weight": out.weight, "1.bias": out.bias}
    named |= {our_name(name): parameter for name, parameter in layer.named_parameters()}
    for parameter in named.values():
        parameter.data += 0.02 * torch.randn_like(parameter)
    last = torch.tensor([7, 3, 5, 1, 7, 6])
    tokens, labels = torch.randint(1, 12, (6, 8)) * (torch.arange(8) <= last[:, None]), torch.randint(8, (6,))

    def predict():
        h = table(tokens)
        for _ in range(layers):
            h = layer(h, tokens == 0)
        return out(h[torch.arange(6), last])

    tensors = {"tokens": tokens, "labels": labels, "layers": torch.tensor(layers)}
    tensors |= {f"start/{name}": parameter.clone() for name, parameter in named.items()}
    optimizer = torch.optim.AdamW(named.values(), 1.5e-4, weight_decay=0.01)
    for step in range(3):
        masks = Masks(step, layers)
        F.dropout, torch.rand_like = masks.dropout, masks.uniform
        optimizer.zero_grad()
        loss = F.cross_entropy(predict(), labels)
        loss.backward()
        if step == 0:
            tensors |= {"loss": loss} | {f"grad/{name}": parameter.grad.clone() for name, parameter in named.items()}
        torch.nn.utils.clip_grad_norm_(named.values(), 5)
        optimizer.step()
    layer.eval()
    F.dropout = lambda x, *_: x
    tensors["trained_logits"] = predict()
    save_file({name: t.detach().contiguous() for name, t in tensors.items()}, sys.argv[1])
