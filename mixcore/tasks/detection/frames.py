"""An image's own shape, which `decode` leaves behind."""

from typing import NamedTuple

from PIL import ExifTags

from mixcore.data.decode import open_image

TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
"""For each EXIF orientation that swaps the axes, whether it then mirrors x and y."""


class Frame(NamedTuple):
    size: tuple[int, int]
    """The width and height of the upright image."""
    orientation: int
    """The EXIF tag that makes it so."""


def frame_of(data: bytes) -> Frame:
    image = open_image(data)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    # Pillow gives a TIFF's size as it will be once it is turned.
    turned = orientation in TURNS and image.format != "TIFF"
    return Frame(image.size[::-1] if turned else image.size, orientation)
