"""An image's own shape, which `decode` leaves behind."""

from io import BytesIO
from typing import NamedTuple

from PIL import ExifTags, Image

from mixcore.data.decode import FORMATS, longer_side

TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
"""For each EXIF orientation that swaps the axes, whether it then mirrors x and y."""


class Frame(NamedTuple):
    size: tuple[int, int]
    """The width and height of the upright image."""
    orientation: int
    """The EXIF tag that makes it so."""


def frame_of(data: bytes) -> Frame:
    longer_side(data)  # Refuses what `decode` would, before a PNG is unpacked to find its tags.
    image = Image.open(BytesIO(data), formats=FORMATS)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    # Pillow gives a TIFF's size as it will be once it is turned.
    turned = orientation in TURNS and image.format != "TIFF"
    return Frame(image.size[::-1] if turned else image.size, orientation)
