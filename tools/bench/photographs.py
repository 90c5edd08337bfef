#!/usr/bin/env python3
"""Writes a folder of made-up JPEG files of 1600x1200 and about 390 kB, and a config that trains ResNet-50 on them.

python3 photographs.py FOLDER && tessera train FOLDER/photographs.yaml
"""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image

CONFIG = """output: {folder}/run
data:
  train: {{type: folder, path: {folder}/images, augment: {{crop: 0.4, aspect: 1.33, flip: true}}}}
  size: 224
  batch_size: 256
model: {{type: resnet}}
train: {{steps: 100, log_every: 20}}
"""


def photograph(random: np.random.Generator) -> bytes:
    """Noise at every scale, of which the coarser is the stronger, at the lowest quality that reaches the size."""
    pixels = np.full((1200, 1600, 3), 128.0)
    for shrink in 2, 4, 16, 64:
        noise = Image.fromarray(random.integers(0, 256, (1200 // shrink, 1600 // shrink, 3), np.uint8))
        pixels += (np.asarray(noise.resize((1600, 1200), Image.Resampling.BICUBIC)) - 128.0) * shrink**0.5 / 16
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    for quality in range(60, 101):
        file = io.BytesIO()
        image.save(file, "JPEG", quality=quality)
        if file.tell() >= 385_000:
            break
    return file.getvalue()


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    random = np.random.default_rng(0)
    for label in range(4):
        content = photograph(random)
        (folder / f"images/{label}").mkdir(parents=True, exist_ok=True)
        for copy in range(1024):
            (folder / f"images/{label}/{copy}.jpg").write_bytes(content)
    (folder / "photographs.yaml").write_text(CONFIG.format(folder=folder))


if __name__ == "__main__":
    main()
