"""Brings paths, arrays and PIL images to the three forms that the native module takes."""

import io
import os
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from tessera._messages import InputError

_SINGLE = str, bytes, bytearray, os.PathLike, io.IOBase


def _is_pil(image: object) -> bool:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(image, module.Image)


def as_images(inputs: Any) -> Iterable[Any]:
    """`inputs`, or a list of it if it is one image."""
    if isinstance(inputs, np.ndarray) and inputs.dtype.kind not in "OSU":
        is_one = inputs.ndim < 3 or (inputs.ndim == 3 and inputs.shape[2] <= 4)
        if not is_one and inputs.ndim == 3 and len(inputs) == 3:
            raise InputError(
                f"embed: {list(inputs.shape)} could be one image with its channels first, or three grey ones. "
                "Give x.transpose(1, 2, 0) for the first, and list(x) for the second."
            )
    else:
        is_one = isinstance(inputs, _SINGLE) or _is_pil(inputs) or not isinstance(inputs, Iterable)
    return [inputs] if is_one else inputs


def native_image(image: Any) -> bytes | bytearray | np.ndarray:
    """A path as bytes, an encoded file as a bytearray, or uint8 pixels [H, W, 1 or 3].

    It is a copy, since whoever yields the images may use one buffer for all.
    """
    if isinstance(image, str | os.PathLike):
        return os.fsencode(image)
    if isinstance(image, io.BufferedIOBase | io.RawIOBase):
        image = image.read()
    if isinstance(image, bytes | bytearray):
        return bytearray(image)
    if _is_pil(image):
        return _from_pil(image)
    if not isinstance(image, np.ndarray):
        raise InputError(f"embed: needs paths, files' bytes, NumPy arrays or PIL images, but got {type(image)}")
    pixels = image[:, :, None] if image.ndim == 2 else image
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in (1, 3) or pixels.size == 0:
        raise InputError(
            f"embed: an image must be uint8 [H, W], [H, W, 1] or [H, W, 3], but is {image.dtype}{list(image.shape)}"
        )
    return np.array(pixels, order="C")


def _from_pil(image: Any) -> bytes | bytearray | np.ndarray:
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode in ("I", "F"):
        raise InputError(f"embed: the PIL mode {image.mode} has no fixed range; convert the image to L or RGB")
    if image.mode.startswith("I;16"):  # in any order of bytes
        image = Image.fromarray(np.asarray(image).astype(np.uint16))
    elif image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.mode in ("PA", "RGBa") else "RGB")
    if image.mode in ("L", "RGB") and "transparency" not in image.info:
        return native_image(np.asarray(image))
    encoded = io.BytesIO()  # so that transparency and 16 bits come out as they do from a file
    image.save(encoded, "PNG", compress_level=0)
    return bytearray(encoded.getbuffer())
