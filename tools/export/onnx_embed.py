#!/usr/bin/env python3
"""Embeds images with an exported ONNX file alone, preparing them as its metadata says.

    python3 onnx_embed.py net.onnx OUT.npy IMAGE...

This needs onnxruntime, numpy and Pillow.
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def read_upright(path: str) -> Image.Image:
    """As RGBA. Pillow would clip 16-bit grey, where Tessera keeps the upper 8 bits."""
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I"):
        grey = np.asarray(image)
        alpha = np.where(grey == image.info.get("transparency", -1), 0, 255)
        image = Image.fromarray(np.dstack([grey >> 8, alpha]).astype("uint8"))
    return image.convert("RGBA")


def central_share(
    image: Image.Image, size: tuple[int, int], resampling: Image.Resampling, metadata: dict[str, str]
) -> Image.Image:
    width, height = (int(side / float(metadata["crop_share"])) for side in size)
    width, height = max(width, height * image.width // image.height), max(height, width * image.height // image.width)
    rounded = round if metadata["crop_rounding"] == "even" else int
    left, top = rounded((width - size[0]) / 2), rounded((height - size[1]) / 2)
    return image.resize((width, height), resampling).crop((left, top, left + size[0], top + size[1]))


def prepare(path: str, metadata: dict[str, str]) -> np.ndarray:
    """The network's input for one image file: float32 [channels, height, width]."""
    channels, height, width = json.loads(metadata["input_shape"])
    background = tuple(round(255 * value) for value in np.broadcast_to(json.loads(metadata["background"]), 3))
    upright = read_upright(path)
    image = Image.alpha_composite(Image.new("RGBA", upright.size, background), upright).convert(metadata["colour"])
    size, resampling = (width, height), Image.Resampling[metadata.get("interpolation", "bilinear").upper()]
    if "crop_share" in metadata:
        image = central_share(image, size, resampling, metadata)
    elif metadata["fit"] == "crop":
        image = ImageOps.fit(image, size, resampling)
    elif metadata["fit"] == "pad":
        image = ImageOps.pad(image, size, resampling, background if channels == 3 else background[0])
    else:
        image = image.resize(size, resampling)
    pixels = np.asarray(image).reshape(height, width, channels) / 255
    return ((pixels - json.loads(metadata["mean"])) / json.loads(metadata["std"])).transpose(2, 0, 1).astype("float32")


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    session = onnxruntime.InferenceSession(sys.argv[1])
    metadata = session.get_modelmeta().custom_metadata_map
    rows = [session.run(None, {"input": prepare(path, metadata)[None]})[0] for path in sys.argv[3:]]
    np.save(sys.argv[2], np.concatenate(rows))
