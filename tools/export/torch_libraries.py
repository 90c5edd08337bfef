"""Loads an exported backbone into timm's or transformers' own class, whichever has its names."""

import functools
import tempfile
from typing import Any

from safetensors.torch import save_file
from torch import Tensor, nn

State = dict[str, Tensor]
Options = dict[str, Any]


def find(state: State, tail: str) -> list[Tensor]:
    return [tensor for name, tensor in state.items() if name.endswith(tail)]


def require_options(options: Options, **needed: object) -> None:
    for key, value in needed.items():
        if options.get(key, value) != value:
            raise ValueError(
                f"the network has {key}: {options[key]}, but that library's class has only {value}. "
                "timm's classes have more options than transformers': export with model.names=timm for those."
            )


class TimmVit(nn.Module):
    def __init__(self, state: State, options: Options) -> None:
        super().__init__()
        import timm

        width, channels, patch, _ = state["patch_embed.proj.weight"].shape
        self.grid, self.resampling = tuple(options["grid"]), options["resampling"]
        if {"cls_token", "reg_token"} <= state.keys() and state["pos_embed"].size(1) == 1 + self.grid[0] * self.grid[1]:
            of_class, of_patches = state["pos_embed"].tensor_split([1], 1)  # timm has positions for all tokens or none
            state = state | {"cls_token": state["cls_token"] + of_class, "pos_embed": of_patches}
        self.network = timm.models.VisionTransformer(
            img_size=(self.grid[0] * patch, self.grid[1] * patch),
            patch_size=patch,
            in_chans=channels,
            num_classes=0,
            global_pool="token" if options["pool"] == "token" else "avg",
            embed_dim=width,
            depth=len(find(state, "qkv.weight")),
            num_heads=options["heads"],
            mlp_ratio=(len(state["blocks.0.mlp.fc1.weight"]) + 0.5) / width,  # timm rounds the product down
            qkv_bias="blocks.0.attn.qkv.bias" in state,
            init_values=1.0 if "blocks.0.ls1.gamma" in state else None,
            class_token="cls_token" in state,
            no_embed_class=state["pos_embed"].size(1) == self.grid[0] * self.grid[1],
            reg_tokens=state["reg_token"].size(1) if "reg_token" in state else 0,
            pre_norm="norm_pre.weight" in state,
            fc_norm="fc_norm.weight" in state,
            dynamic_img_size=True,
            norm_layer=functools.partial(nn.LayerNorm, eps=float(options["eps"])),
            act_layer=options["activation"],
        )
        self.network.load_state_dict(state)
        self.patch = patch

    def forward(self, images: Tensor) -> Tensor:
        rows, columns = (side // self.patch for side in images.shape[2:])
        if (rows, columns) != self.grid:
            require_options({"resampling": self.resampling}, resampling="antialiased")
        return self.network(images[:, :, : rows * self.patch, : columns * self.patch])


def transformers_resnet(state: State, options: Options) -> tuple[str, Options]:
    require_options(options, pool="mean", last_stride=2)
    width, channels = state["embedder.embedder.convolution.weight"].shape[:2]
    bottleneck = bool(find(state, "layer.2.convolution.weight"))
    firsts = [name for name in state if name.endswith("layer.0.convolution.weight")]
    return "ResNetModel", {
        "num_channels": channels,
        "embedding_size": width,
        "hidden_sizes": [(4 if bottleneck else 1) * width << stage for stage in range(4)],
        "depths": [sum(f"stages.{stage}." in name for name in firsts) for stage in range(4)],
        "layer_type": "bottleneck" if bottleneck else "basic",
    }


def transformers_vit(state: State, options: Options) -> tuple[str, Options]:
    registers = find(state, "register_tokens")
    require_options(options, pool="token", resampling="antialiased" if registers else "bicubic")
    width, channels, patch, _ = next(tensor.shape for tensor in state.values() if tensor.dim() == 4)
    hidden = find(state, "fc1.weight") or find(state, "intermediate.dense.weight")
    rows, columns = options["grid"]
    config = {
        "hidden_size": width,
        "num_channels": channels,
        "patch_size": patch,
        "image_size": rows * patch if rows == columns else [rows * patch, columns * patch],
        "num_hidden_layers": len(hidden),
        "num_attention_heads": options["heads"],
        "hidden_act": options["activation"],
        "layer_norm_eps": float(options["eps"]),
    }
    if registers:
        config["num_register_tokens"] = registers[0].size(1)
    if find(state, "lambda1"):
        kind = "Dinov2WithRegistersModel" if registers else "Dinov2Model"
        return kind, config | {"mlp_ratio": len(hidden[0]) // width}
    return "CLIPVisionModel" if find(state, "class_embedding") else "ViTModel", config | {
        "intermediate_size": len(hidden[0])
    }


class TransformersModel(nn.Module):
    def __init__(self, state: State, options: Options) -> None:
        super().__init__()
        import transformers

        describe = transformers_resnet if "embedder.embedder.convolution.weight" in state else transformers_vit
        self.kind, config = describe(state, options)
        kind = getattr(transformers, self.kind)
        with tempfile.TemporaryDirectory() as folder:
            kind.config_class(**config).save_pretrained(folder)
            save_file(state, f"{folder}/model.safetensors", {"format": "pt"})
            self.network, report = kind.from_pretrained(folder, output_loading_info=True)
        faults = [*report["missing_keys"], *report["unexpected_keys"]]
        if faults := [name for name in faults if not name.startswith("pooler.") and "num_batches" not in name]:
            raise ValueError(f"{self.kind} and the file differ in {faults}")

    def forward(self, images: Tensor) -> Tensor:
        if self.kind == "ViTModel":  # which resamples a table that is not square even at its own size, and fails
            resamples = list(images.shape[2:]) != self.network.config.image_size
            return self.network(images, interpolate_pos_encoding=resamples).last_hidden_state[:, 0]
        resampled = {"interpolate_pos_encoding": True} if self.kind == "CLIPVisionModel" else {}
        return self.network(images, **resampled).pooler_output.flatten(1)


def from_library(state: State, options: Options) -> nn.Module:
    if "class_token" in state:
        raise ValueError("the file has torchvision's names. Load it there, or export it with model.names=timm")
    return TimmVit(state, options) if "pos_embed" in state else TransformersModel(state, options)
