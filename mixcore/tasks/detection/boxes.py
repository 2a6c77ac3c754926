"""The boxes of an imported dataset.

boxes.bin     every box, image by image
extents.bin   each image's size and number of boxes
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags

from mixcore.data.decode import open_image

BOXES, EXTENTS = "boxes.bin", "extents.bin"
BOX = np.dtype([("corners", "<f4", 4), ("label", "<i4"), ("crowd", "?")])
"""Left, top, right and bottom, in pixels of the upright image. A crowd is neither right nor wrong
to find, like a VOC object that is marked difficult."""
EXTENT = np.dtype([("size", "<i4", 2), ("boxes", "<i4")])
"""An upright image's width and height, and how many of the boxes are its own."""

CornerBoxes = NDArray[np.void]
"""An array of `BOX` records."""
Corners = NDArray[np.floating[Any]]
TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
"""For each EXIF orientation that swaps the axes, whether it then mirrors x and y."""


class Frame(NamedTuple):
    size: tuple[int, int]
    """The width and height of the upright image."""
    orientation: int
    """The EXIF orientation tag."""


def frame_of(data: bytes) -> Frame:
    image = open_image(data)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    # Pillow gives a TIFF's size as it will be once it is turned.
    turned = orientation in TURNS and image.format != "TIFF"
    return Frame(image.size[::-1] if turned else image.size, orientation)


class BoxTable:
    def __init__(self, folder: Path) -> None:
        extents = np.fromfile(folder / EXTENTS, EXTENT)
        self.sizes: NDArray[np.int32] = extents["size"]
        self._boxes = np.fromfile(folder / BOXES, BOX)
        self._starts = np.r_[0, extents["boxes"].cumsum()]

    def relabel(self, places: NDArray[np.intp]) -> None:
        """Give class `i` the index `places[i]`, in this table alone."""
        self._boxes["label"] = places[self._boxes["label"]]

    def __getitem__(self, row: int | np.integer) -> CornerBoxes:
        """An image's boxes, as a copy, so that nothing done to a sample reaches its next use."""
        return self._boxes[self._starts[row] : self._starts[row + 1]].copy()


def areas(corners: Corners) -> Corners:
    return np.asarray((corners[..., 2:] - corners[..., :2]).clip(0).prod(-1))


def clipped(corners: Corners, window: Any) -> Corners:
    """The part of each box that is inside `window`, which is another."""
    return np.asarray(corners.clip(np.tile(window[:2], 2), np.tile(window[2:], 2)))
