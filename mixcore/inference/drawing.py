"""A detector's prediction, drawn on its image. Imports no torch."""

from PIL import Image

from mixcore.data.boxes.drawing import Outline, colour_of, draw_outlines
from mixcore.data.boxes.frames import frame_of
from mixcore.data.decode import decode
from mixcore.errors import InvalidInput
from mixcore.inference.inputs import Input, files
from mixcore.predictions import Prediction

LONGEST = 8192
"""Images are decoded as squares, which for a long panorama would not fit in memory."""


def draw(row: Prediction, image: Input, min_score: float) -> Image.Image:
    if row.boxes is None:
        raise InvalidInput(f"{row.file} has no boxes to draw: {row.error or 'no detector saw it'}.")
    match list(files(image)):
        case [file]:
            size = frame_of(data := file.read()).size
        case _:
            raise InvalidInput(f"Expected the one image that {row.file} is about, got a folder.")
    picture = Image.fromarray(decode(data, min(max(size), LONGEST))[0]).resize(size)
    colours = {label: colour_of(place) for place, label in enumerate(row.scores)}
    boxes = reversed(row.sure_boxes(min_score))  # The best is drawn last, on top.
    outlines = [Outline(it.box, colours[it.label], f"{it.label} {it.score:.2f}") for it in boxes]
    return draw_outlines(picture, outlines)
