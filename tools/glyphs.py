#!/usr/bin/env python3
"""Draws the data of configs/glyphs_arcface.yaml: 38,694 Han and Hangul characters, in five typefaces.

    sudo apt-get install fonts-unifont fonts-wqy-microhei fonts-wqy-zenhei fonts-noto-cjk fonts-hanazono
    pip install fonttools pillow
    python3 tools/glyphs.py data/glyphs

Four typefaces make the training set and the fifth the test set, as IDX files.
"""

import argparse
import multiprocessing
import struct
from pathlib import Path

from fontTools.ttLib import TTFont
from PIL import Image, ImageDraw, ImageFont

SIDE = 48
CHARACTERS = {*range(0x3400, 0x4DC0), *range(0x4E00, 0xA000), *range(0xAC00, 0xD7A4)}
PARTS = {
    "train": {
        "unifont.otf": "fonts-unifont",
        "wqy-microhei.ttc": "fonts-wqy-microhei",
        "wqy-zenhei.ttc": "fonts-wqy-zenhei",
        "NotoSansCJK-Regular.ttc": "fonts-noto-cjk",
    },
    "test": {"HanaMinA.ttf": "fonts-hanazono"},
}


def find_font(folder: Path, name: str, package: str) -> Path:
    for path in sorted(folder.rglob(name)):
        return path
    raise SystemExit(f"{name} is not below {folder}. Install {package}, or name another folder with --fonts.")


def characters_of(font: Path) -> set[int]:
    return CHARACTERS & set(TTFont(font, fontNumber=0, lazy=True).getBestCmap())


def draw(font: Path, codes: list[int]) -> bytes:
    """Each character white on black, with its ink centred."""
    face = ImageFont.truetype(str(font), 40)
    pixels = bytearray()
    for character in map(chr, codes):
        left, top, right, bottom = face.getbbox(character)
        image = Image.new("L", (SIDE, SIDE))
        ImageDraw.Draw(image).text(((SIDE - left - right) // 2, (SIDE - top - bottom) // 2), character, 255, face)
        pixels += image.tobytes()
    return bytes(pixels)


def write_part(stem: Path, codes_by_font: dict[Path, list[int]], label_of: dict[int, int]) -> int:
    jobs = [(font, codes[at : at + 2000]) for font, codes in codes_by_font.items() for at in range(0, len(codes), 2000)]
    with multiprocessing.Pool() as pool:
        pixels = b"".join(pool.starmap(draw, jobs))
    labels = [label_of[code] for _, codes in jobs for code in codes]
    Path(f"{stem}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 0x803, len(labels), SIDE, SIDE) + pixels)
    Path(f"{stem}-labels-idx1-ubyte").write_bytes(struct.pack(f">{2 + len(labels)}i", 0xC01, len(labels), *labels))
    return len(labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path, help="the folder to write")
    parser.add_argument("--fonts", type=Path, default=Path("/usr/share/fonts"), help="where to look for the fonts")
    arguments = parser.parse_args()

    fonts = {part: [find_font(arguments.fonts, *font) for font in names.items()] for part, names in PARTS.items()}
    has = {font: characters_of(font) for some in fonts.values() for font in some}
    common = [code for code in sorted(CHARACTERS) if sum(code in codes for codes in has.values()) >= 4]
    label_of = {code: label for label, code in enumerate(common)}
    arguments.output.mkdir(parents=True, exist_ok=True)
    for part, some in fonts.items():
        codes_by_font = {font: [code for code in common if code in has[font]] for font in some}
        count = write_part(arguments.output / part, codes_by_font, label_of)
        print(f"{part}: {count} images, of {len(common)} classes")


if __name__ == "__main__":
    main()
