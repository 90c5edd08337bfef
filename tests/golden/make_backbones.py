#!/usr/bin/env python3
"""Writes tiny float64 networks' outputs and gradients, computed by transformers, timm, torchvision and PyTorch.

    python3 make_backbones.py backbones.safetensors

No weights are stored: each tensor is a `pattern` of its name. Nor are whole gradients, but only each one's product
with such a pattern. The metadata has each case's config.json, and its tensors' names and shapes as its library saves
them.
"""

import json
import math
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
import torchvision
import transformers
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

sys.path.append(str(Path(__file__).parents[2] / "tools/export"))
from torch_faces import FaceVit, MobileFaceNet

SAMPLES = 3


class Case(NamedTuple):
    network: nn.Module
    run: Callable[[Any, Tensor], Tensor]
    size: tuple[int, int]
    config: dict[str, Any] = {}  # its config.json
    keys: str = "embedding: 0"  # what Tessera's config must say besides


def pattern(name: str, shape: torch.Size) -> Tensor:
    """Values in [-0.5, 0.5), which backbones_test.cpp works out too."""
    i = torch.arange(math.prod(shape))
    return ((7 * i * i + (31 + i) * sum(name.encode())) % 1009).reshape(shape) / 1009 - 0.5


def first_value(name: str, shape: torch.Size) -> Tensor:
    if len(shape) == 1:
        return pattern(name, shape) + (0 if name.endswith("bias") else 1)
    return pattern(name, shape) * 4 / math.sqrt(math.prod(shape[1:]))


def uniform(count: int) -> Tensor:
    """Tessera's first draw after manual_seed(0), which is Philox4x32-10 with a key of zeros."""
    words = []
    for block in range(-(-count // 4)):
        state, low, high = [block, 0, 0, 0], 0, 0
        for _ in range(10):
            (a, b), (c, d) = divmod(0xD2511F53 * state[0], 2**32), divmod(0xCD9E8D57 * state[2], 2**32)
            state = [c ^ state[1] ^ low, d, a ^ state[3] ^ high, b]
            low, high = (low + 0x9E3779B9) % 2**32, (high + 0xBB67AE85) % 2**32
        words += state
    return torch.tensor([word >> 8 for word in words[:count]]) / 2**24


def of_transformers(kind: Any, size: tuple[int, int], run: Callable[[Any, Tensor], Tensor], **options: Any) -> Case:
    config = kind.config_class(**options)
    return Case(kind(config), run, size, config.to_diff_dict())


def of_timm(name: str, size: tuple[int, int], **options: Any) -> Case:
    shape = {"img_size": 12, "patch_size": 4, "embed_dim": 8, "depth": 2, "num_heads": 2, **options}
    network = timm.create_model(name, num_classes=0, dynamic_img_size=True, **shape)
    return Case(network, lambda m, x: m(x), size, {"architecture": name, "model_args": shape})


def cases() -> Iterator[tuple[str, Case]]:
    def first_token(network: Any, images: Tensor) -> Tensor:
        return network(images, interpolate_pos_encoding=True).last_hidden_state[:, 0]

    def pooled(network: Any, images: Tensor) -> Tensor:
        return network(images).pooler_output.flatten(1)

    def clip_pooled(network: Any, images: Tensor) -> Tensor:
        return network(images, interpolate_pos_encoding=True).pooler_output

    def gem(network: Any, images: Tensor) -> Tensor:
        return network.forward_features(images).clamp(min=1e-6).pow(2.5).mean((2, 3)).pow(1 / 2.5)

    vit = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 12, "patch_size": 4}
    yield "vit", of_transformers(transformers.ViTModel, (16, 22), first_token, intermediate_size=12, **vit)
    yield "dinov2", of_transformers(transformers.Dinov2Model, (8, 8), pooled, **vit)
    yield "registers", of_transformers(transformers.Dinov2WithRegistersModel, (8, 20), pooled, **vit)
    yield "clip", of_transformers(transformers.CLIPVisionModel, (20, 20), clip_pooled, intermediate_size=12, **vit)
    resnet = {"embedding_size": 2, "hidden_sizes": [2, 4, 8, 16], "depths": [2, 2, 2, 2], "layer_type": "basic"}
    yield "resnet", of_transformers(transformers.ResNetModel, (64, 48), pooled, **resnet)

    yield "timm", of_timm("vit_small_patch16_224", (16, 8))
    yield "timm_clip", of_timm("vit_base_patch16_clip_quickgelu_224", (12, 12))
    yield "timm_registers", of_timm("vit_small_patch14_reg4_dinov2", (8, 16))
    yield "timm_fc_norm", of_timm("vit_small_patch16_224", (12, 12), global_pool="avg", reg_tokens=2)
    yield "timm_no_class_token", of_timm("vit_medium_patch16_gap_256", (16, 16))

    network = torchvision.models.VisionTransformer(12, 4, 2, 2, 8, 12)
    network.heads = nn.Identity()
    yield "torchvision", Case(network, lambda m, x: m(x), (12, 12), keys="embedding: 0, heads: 2")

    network = timm.models.ResNet(timm.models.resnet.BasicBlock, [2, 2, 2, 2], channels=[2, 4, 8, 16], num_classes=0)
    network.conv1, network.bn1 = nn.Conv2d(3, 2, 7, 2, 3, bias=False), nn.BatchNorm2d(2)
    network.layer1[0] = timm.models.resnet.BasicBlock(2, 2)
    network.layer4[0].conv1.stride = network.layer4[0].downsample[0].stride = (1, 1)
    keys = "layers: 18, width: 2, embedding: 0, pool: gem, gem_p: 2.5, last_stride: 1"
    yield "gem", Case(network, gem, (48, 64), keys=keys)

    kept = uniform(SAMPLES * 12).reshape(SAMPLES, 12).argsort(1)[:, :9]
    keys = "heads: 2, stochastic_depth: 0, token_dropout: 0.25"
    yield "face_vit", Case(FaceVit(3, 5, 12, 8, 2, 2, 4), lambda m, x: m(x, kept), (16, 21), keys=keys)
    yield "mobilefacenet", Case(MobileFaceNet(3, (1, 2, 1, 1), 2, (2, 3), 4), lambda m, x: m(x), (20, 33), keys="")


def as_saved(network: Any) -> dict[str, Tensor]:
    """transformers saves other names than its modules have."""
    if not isinstance(network, transformers.PreTrainedModel):
        return {name: tensor.clone() for name, tensor in network.state_dict().items()}
    with tempfile.TemporaryDirectory() as folder:
        network.save_pretrained(folder)
        return {name: tensor.clone() for name, tensor in load_file(f"{folder}/model.safetensors").items()}


def saved_names(network: nn.Module) -> dict[str, Tensor]:
    """Each floating tensor of the network, by the name that it is saved under."""
    tensors = [tensor for tensor in network.state_dict(keep_vars=True).values() if tensor.is_floating_point()]
    for number, tensor in enumerate(tensors):
        tensor.data.fill_(number)
    return {
        name: tensors[int(t.flatten()[0])] for name, t in sorted(as_saved(network).items()) if t.is_floating_point()
    }


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    # The libraries resample positions in float32, which would hide a fault below 1e-7.
    setattr(torch, "float32", torch.float64)  # noqa: B010
    setattr(torch.Tensor, "float", torch.Tensor.double)  # noqa: B010
    results, metadata = {}, {}
    for label, case in cases():
        named = saved_names(case.network.train())
        for name, tensor in named.items():
            tensor.data.copy_(first_value(name, tensor.shape))
        output = case.run(case.network, 4 * pattern("images", torch.Size([SAMPLES, 3, *case.size])))
        output.backward(pattern("output", output.shape))
        products = [
            torch.zeros(()) if t.grad is None else (t.grad * pattern(n, t.shape)).sum() for n, t in named.items()
        ]
        results |= {f"{label}/output": output.detach().contiguous(), f"{label}/gradients": torch.stack(products)}
        shapes = {name: list(tensor.shape) for name, tensor in named.items()}
        entry = {"config": case.config, "keys": case.keys, "size": case.size, "shapes": shapes}
        metadata[label] = json.dumps(entry, separators=(",", ":"))
    save_file(results, sys.argv[1], metadata)
