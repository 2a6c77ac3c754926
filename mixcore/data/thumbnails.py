"""Contact sheets: grids of thumbnails with captions."""

from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO

from anyascii import anyascii
from PIL import Image, ImageDraw, ImageFont

from mixcore.data.decode import Pixels

TILE, GAP, LINE = 128, 6, 14

Tile = tuple[Pixels, Sequence[str]]
"""A picture of any size, and the lines of its caption."""


def draw_sheet(tiles: Sequence[Tile], columns: int = 8) -> Image.Image:
    columns = min(columns, len(tiles))
    lines = max(len(caption) for _, caption in tiles)
    width, height = TILE + GAP, TILE + lines * LINE + GAP
    size = columns * width + GAP, -(-len(tiles) // columns) * height + GAP
    sheet = Image.new("RGB", size, "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(LINE - 3)
    for place, (pixels, caption) in enumerate(tiles):
        left, top = GAP + place % columns * width, GAP + place // columns * height
        sheet.paste(thumbnail(pixels), (left, top))
        for line, text in enumerate(caption):
            text = " ".join(anyascii(text[:40]).split())  # The font has no other letters.
            while pen.textlength(text, font) > TILE:
                text = text[:-2] + "…"
            pen.text((left, top + TILE + line * LINE), text, "black", font)
    return sheet


def thumbnail(pixels: Pixels) -> Image.Image:
    # Smoothing a small image would hide the edges of what was pasted into it.
    resample = Image.Resampling.NEAREST if len(pixels) < TILE else Image.Resampling.BICUBIC
    return Image.fromarray(pixels).resize((TILE, TILE), resample)


def to_bytes(image: Image.Image, format: str) -> bytes:
    file = BytesIO()
    image.save(file, format, quality=88, compress_level=1)
    return file.getvalue()


def data_url(image: Image.Image, format: str) -> str:
    return f"data:image/{format.lower()};base64,{b64encode(to_bytes(image, format)).decode()}"
