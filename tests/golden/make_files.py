"""Writes the small files in files/ with the programs whose formats Tessera reads.

It needs mxnet 1.9 (and so numpy<1.24), opencv-python-headless for im2rec, Pillow 11.3 or later, and webdataset 1.0.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import mxnet as mx
import numpy as np
import webdataset
from PIL import Image, ImageOps

OUT = Path(__file__).parent / "files"
CLASSES = 12
PER_CLASS = 2
SAMPLES = CLASSES * PER_CLASS
MAGIC = bytes.fromhex("0a23d7ce")


def picture(index: int) -> bytes:
    """The same PGM file as `picture` in the tests. Two in three hold RecordIO's magic where it splits the record."""
    pixels = bytearray((37 * index + (index % 5 + 1) * place) % 256 for place in range(64))
    for place in (1, 9)[: index % 3]:
        pixels[place : place + 4] = MAGIC
    return b"P5 8 8 255\n" + pixels


def write_with_im2rec(scratch: Path) -> None:
    """A shuffled set as im2rec makes it of a folder, and the same with two labels on each image."""

    def im2rec(*arguments: str) -> None:
        subprocess.run([sys.executable, "-m", "mxnet.tools.im2rec", *arguments, "images"], cwd=scratch, check=True)

    for index in range(SAMPLES):
        path = scratch / f"images/c{index // PER_CLASS:02}/{index % PER_CLASS}.pgm"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture(index))
    im2rec("--exts", ".pgm", "--list", "--recursive", "im2rec")
    im2rec("--pass-through", "im2rec")
    lines = (scratch / "im2rec.lst").read_text().splitlines(keepends=True)
    (scratch / "two_labels.lst").write_text("".join(line.replace("\tc", "\t99\tc") for line in lines))
    im2rec("--pass-through", "--pack-label", "two_labels")
    for name in ("im2rec.lst", "im2rec.rec", "im2rec.idx", "two_labels.rec", "two_labels.idx"):
        shutil.copy(scratch / name, OUT)


def write_as_insightface() -> None:
    """The images from key 1 on, then the header at key 0, then each identity's range of keys."""
    folder = OUT / "insightface"
    folder.mkdir()
    writer = mx.recordio.MXIndexedRecordIO(str(folder / "train.idx"), str(folder / "train.rec"), "w")

    def write(key: int, labels: list[int], image: bytes = b"") -> None:
        writer.write_idx(key, mx.recordio.pack(mx.recordio.IRHeader(0, labels, key, 0), image))

    for index in range(SAMPLES):
        write(1 + index, [index // PER_CLASS, 1], picture(index))
    write(0, [1 + SAMPLES, 1 + SAMPLES + CLASSES])
    for label in range(CLASSES):
        write(1 + SAMPLES + label, [1 + label * PER_CLASS, 1 + (label + 1) * PER_CLASS])
    writer.close()
    (folder / "property").write_text(f"{CLASSES},8,8")


def write_with_webdataset() -> None:
    """The set in two shards. Then two samples with JSON, under names that each form of tar stores in its own way."""
    folder = OUT / "webdataset"
    folder.mkdir()
    with webdataset.ShardWriter(str(folder / "faces-%04d.tar"), maxcount=14, mtime=0) as shards:
        for index in range(SAMPLES):
            shards.write({"__key__": f"{index:06}", "pgm": picture(index), "cls": index // PER_CLASS})
    for form in ("ustar", "pax", "gnu"):
        with webdataset.TarWriter(str(folder / f"{form}.tar"), format=f"{form.upper()}_FORMAT", mtime=0.5) as shard:
            for index, name in enumerate(("Zoë", "Ana")):
                facts = {"person": {"name": name}, "score": float("nan")}
                shard.write({"__key__": f"{'long' * 30}/{name}", "pgm": picture(index), "json": facts})


def write_images() -> None:
    """Each file, and beside it what Pillow makes of it: upright, over white, as PPM."""
    folder = OUT / "images"
    folder.mkdir()
    source = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 5, 4), dtype=np.uint8))
    turned = Image.Exif()
    turned[0x0112] = 6
    animated: dict[str, object] = {"save_all": True, "append_images": [Image.new("RGBA", source.size, "red")]}
    exact: dict[str, object] = {"quality": 100, "subsampling": "4:4:4"}
    cases: list[tuple[str, str, dict[str, object]]] = [
        ("one_bit.bmp", "1", {}),
        ("grey.bmp", "L", {}),
        ("palette.bmp", "P", {}),
        ("colour.bmp", "RGB", {}),
        ("padded.bmp", "RGBA", {}),
        ("lossy.webp", "RGB", {}),
        ("transparent.webp", "RGBA", {"lossless": True}),
        ("turned.webp", "RGB", {"lossless": True, "exif": turned}),
        ("inks.jpg", "CMYK", {}),
        ("animated.webp", "RGBA", {"lossless": True, **animated}),
        ("animated.png", "RGBA", animated),
        ("palette.gif", "P", {}),
        ("transparent.gif", "P", {"transparency": 3}),
        ("animated.gif", "P", animated),
        ("one_bit.tif", "1", {"compression": "group4"}),
        ("grey.tif", "L", {"compression": "tiff_lzw"}),
        ("palette.tif", "P", {}),
        ("inks.tif", "CMYK", {}),
        ("transparent.tif", "RGBA", {"compression": "tiff_adobe_deflate"}),
        ("transparent_grey.tif", "LA", {}),
        ("turned.tif", "RGB", {"exif": turned, "compression": "packbits"}),
        ("pages.tif", "RGB", {"big_tiff": True, **animated}),
        ("transparent.avif", "RGBA", exact),
        ("turned.avif", "RGB", {"exif": turned, **exact}),
        ("animated.avif", "RGB", {**exact, **animated}),
    ]
    for name, mode, options in cases:
        (source.convert("RGB").quantize(16) if mode == "P" else source.convert(mode)).save(folder / name, **options)
        image = ImageOps.exif_transpose(Image.open(folder / name)).convert("RGBA")
        expected = Image.new("RGB", image.size, "white")
        expected.paste(image, mask=image)
        expected.save(folder / f"{name}.ppm")


def write_arrays() -> None:
    np.save(OUT / "features.npy", np.asfortranarray(np.arange(6, dtype=np.float16).reshape(3, 2) / 4))
    np.save(OUT / "labels.npy", np.array(["né", "007", "né"]))


if __name__ == "__main__":
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        write_with_im2rec(Path(scratch))
    write_as_insightface()
    write_with_webdataset()
    write_images()
    write_arrays()
