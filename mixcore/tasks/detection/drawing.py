"""Boxes drawn on a picture. Imports no torch."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from anyascii import anyascii
from PIL import Image, ImageColor, ImageDraw, ImageFont

from mixcore.data.decode import Pixels, decode
from mixcore.data.importer.survey import own_decoding
from mixcore.data.inputs import PredictionInput, files
from mixcore.errors import InvalidInput
from mixcore.schemas.predictions import Prediction
from mixcore.tasks.detection.boxes import frame_of

GOLDEN_ANGLE = 137.5


class Outline(NamedTuple):
    corners: Sequence[float]
    colour: str
    text: str = ""


def colour_of(label: int) -> str:
    """A class's colour. Neighbouring classes get hues that are far apart."""
    return f"hsl({round(label * GOLDEN_ANGLE) % 360}, 90%, 40%)"


def draw_outlines(image: Image.Image, outlines: Iterable[Outline]) -> Image.Image:
    side = max(image.size)
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(max(9, side // 50))
    for corners, colour, text in outlines:
        pen.rectangle(tuple(corners), outline=ImageColor.getrgb(colour), width=1 + side // 400)
        if text := " ".join(anyascii(text[:40]).split()):
            pen.rectangle(pen.textbbox((corners[0], corners[1]), text, font), colour)
            pen.text((corners[0], corners[1]), text, "white", font)
    return image


def draw_tile(pixels: Pixels, size: Any, outlines: Iterable[Outline], side: int) -> Pixels:
    """A square of `side`, showing `pixels` in the shape of `size`, which the outlines are in."""
    scale = side / max(size)
    width, height = (max(1, round(length * scale)) for length in size)
    scaled = [it._replace(corners=[at * scale for at in it.corners]) for it in outlines]
    tile = Image.new("RGB", (side, side), "white")
    picture = draw_outlines(Image.fromarray(pixels).resize((width, height)), scaled)
    tile.paste(picture, (0, side - height))  # Next to its caption.
    return np.asarray(tile)


LONGEST = 8192
"""The largest side to decode at: as a square, a long panorama would not fit in memory."""


def draw_prediction(row: Prediction, image: PredictionInput, min_score: float) -> Image.Image:
    if row.boxes is None:
        raise InvalidInput(f"{row.file} has no boxes to draw: {row.error or 'no detector saw it'}.")
    match list(files(image)):
        case [file]:
            size = frame_of(data := file.read()).size
        case _:
            raise InvalidInput(f"Expected the one image that {row.file} is about, got a folder.")
    pixels, _ = decode(data, min(max(size), LONGEST), own_decoding(data))
    picture = Image.fromarray(pixels).resize(size)
    colours = {label: colour_of(place) for place, label in enumerate(row.scores)}
    boxes = reversed(row.sure_boxes(min_score))  # The best is drawn last, on top.
    outlines = [Outline(it.box, colours[it.label], f"{it.label} {it.score:.2f}") for it in boxes]
    return draw_outlines(picture, outlines)
