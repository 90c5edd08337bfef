"""InsightFace's vision transformer and MobileFaceNet in PyTorch, with its parameter names."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.proj = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self.proj(nn.functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm1, self.attn, self.norm2 = nn.LayerNorm(width), Attention(width, heads), nn.LayerNorm(width)
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)})

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.norm1(x))
        return x + self.mlp["fc2"](nn.functional.relu6(self.mlp["fc1"](self.norm2(x))))


class FaceVit(nn.Module):
    def __init__(self, channels: int, patch: int, tokens: int, width: int, depth: int, heads: int, embedding: int):
        super().__init__()
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(channels, width, patch, patch)})
        self.pos_embed = nn.Parameter(torch.zeros(1, tokens, width))
        self.mask_token = nn.Parameter(torch.zeros(1, 1, width))
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        self.feature = nn.Sequential(
            nn.Linear(tokens * width, width, bias=False),
            nn.BatchNorm1d(width, eps=2e-5),
            nn.Linear(width, embedding, bias=False),
            nn.BatchNorm1d(embedding, eps=2e-5),
        )

    def forward(self, images: Tensor, kept: Tensor | None = None) -> Tensor:
        """`kept` [B, K] lists the tokens that pass the blocks. By default all do."""
        x = self.patch_embed["proj"](images).flatten(2).mT + self.pos_embed
        if kept is None:
            return self.feature(self.norm(self.blocks(x)).flatten(1))
        index = kept.unsqueeze(2).expand(-1, -1, x.size(2))
        encoded = self.norm(self.blocks(x.gather(1, index)))
        return self.feature(self.mask_token.expand_as(x).scatter(1, index, encoded).flatten(1))


class Listed(nn.Module):
    def __init__(self, *layers: nn.Module, shortcut: bool = False) -> None:
        super().__init__()
        self.layers, self.shortcut = nn.Sequential(*layers), shortcut

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x) if self.shortcut else self.layers(x)


def unit(conv: nn.Conv2d, prelu: bool = True) -> Listed:
    return Listed(conv, nn.BatchNorm2d(conv.out_channels), *([nn.PReLU(conv.out_channels)] if prelu else []))


def bottleneck(inputs: int, inner: int, outputs: int, stride: int) -> Listed:
    return Listed(
        unit(nn.Conv2d(inputs, inner, 1, bias=False)),
        unit(nn.Conv2d(inner, inner, 3, stride, 1, groups=inner, bias=False)),
        unit(nn.Conv2d(inner, outputs, 1, bias=False), prelu=False),
        shortcut=stride == 1,
    )


def residuals(count: int, outer: int, inner: int) -> Listed:
    return Listed(*(bottleneck(outer, inner, outer, 1) for _ in range(count)))


class MobileFaceNet(nn.Module):
    def __init__(self, channels: int, blocks: Sequence[int], scale: int, last_map: tuple[int, int], embedding: int):
        super().__init__()
        narrow, broad = 64 * scale, 128 * scale
        grouped = unit(nn.Conv2d(narrow, narrow, 3, 1, 1, groups=64, bias=False))
        self.layers = nn.Sequential(
            unit(nn.Conv2d(channels, narrow, 3, 2, 1, bias=False)),
            grouped if blocks[0] == 1 else residuals(blocks[0], narrow, 128),
            bottleneck(narrow, 128, narrow, 2),
            residuals(blocks[1], narrow, 128),
            bottleneck(narrow, 256, broad, 2),
            residuals(blocks[2], broad, 256),
            bottleneck(broad, 512, broad, 2),
            residuals(blocks[3], broad, 256),
        )
        self.conv_sep = unit(nn.Conv2d(broad, 512, 1, bias=False))
        self.features = Listed(
            unit(nn.Conv2d(512, 512, last_map, groups=512, bias=False), prelu=False),
            nn.Flatten(),
            nn.Linear(512, embedding, bias=False),
            nn.BatchNorm1d(embedding),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.features(self.conv_sep(self.layers(images)))
