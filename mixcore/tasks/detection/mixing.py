"""Augmentation and mixing that take an image's boxes along with its pixels.

Zhang et al., "Bag of Freebies for Training Object Detection Neural Networks", arXiv 1902.04103.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from mixcore.data.crops import Windows, in_pixels
from mixcore.mixing.methods.cutmix import CutMix
from mixcore.mixing.plan import Plan
from mixcore.tasks.detection.boxes import BOX, CornerBoxes, Corners, areas, clipped
from mixcore.tasks.detection.canvas import Size, resized

VISIBLE = 0.5
"""A box that shows less than this share of its area is dropped."""
WEIGHTED = np.dtype([*BOX.descr, ("weight", "<f4")])


def weighted(boxes: CornerBoxes) -> CornerBoxes:
    result = np.ones(len(boxes), WEIGHTED)
    result[list(BOX.names or ())] = boxes
    return result


class View(NamedTuple):
    """How one image is augmented."""

    window: Windows
    """The crop: one row of `Windows`."""
    shift: tuple[int, int]
    """To the right and down."""
    flip: bool


def place(canvas: Tensor, image: Tensor, boxes: CornerBoxes, size: Size, view: View) -> CornerBoxes:
    """Draw a `view` of `image` at `size`. `boxes` go from shares of the image to the canvas."""
    top, left, height, width = in_pixels(view.window[None], image.shape[:2])[0].tolist()
    pixels = resized(image[top : top + height, left : left + width], size)
    corners = boxes["corners"] * np.tile(image.shape[1::-1], 2) - [left, top] * 2
    corners *= np.tile(np.array(size) / [width, height], 2)
    if view.flip:
        pixels = pixels.flip(1)
        corners[:, [0, 2]] = size[0] - corners[:, [2, 0]]
    # What a shift uncovers stays blank: a reflection would show objects that have no box.
    x, y = view.shift
    right, bottom = min(x + size[0], canvas.shape[1]), min(y + size[1], canvas.shape[0])
    left, top = max(x, 0), max(y, 0)
    canvas[top:bottom, left:right] = pixels[top - y : bottom - y, left - x : right - x]
    moved = boxes.copy()
    moved["corners"] = corners + [x, y] * 2
    return _within(moved, [left, top, right, bottom])


def mix_boxes(scenes: list[CornerBoxes], plan: Plan) -> list[CornerBoxes]:
    """Each image's weighted boxes, once its pixels have been mixed as `plan` says."""
    mixed, shares = list(scenes), plan.shares()
    for step in plan.steps:
        for position, row in enumerate(step.rows.tolist()):
            own, other = scenes[row].copy(), scenes[plan.partners[row]].copy()
            if isinstance(step.mix, CutMix):
                edges = step.mix.boxes.edges
                patch = edges[position % len(edges)][[1, 0, 3, 2]]
                own, other = _around(own, patch), _within(other, patch)
            else:
                own["weight"] *= 1 - shares[row]
                other["weight"] *= shares[row]
            both = np.concatenate([own, other])
            mixed[row] = both[both["weight"] > 0]
    return mixed


def _within(boxes: CornerBoxes, window: Any) -> CornerBoxes:
    result = boxes.copy()
    result["corners"] = clipped(boxes["corners"], window)
    return result[_visible(boxes, areas(result["corners"]))]


def _around(boxes: CornerBoxes, patch: Any) -> CornerBoxes:
    hidden = areas(clipped(boxes["corners"], patch))
    return boxes[_visible(boxes, areas(boxes["corners"]) - hidden)]


def _visible(boxes: CornerBoxes, shown: Corners) -> NDArray[np.bool_]:
    # Any part of a crowd is still a crowd.
    enough = boxes["crowd"] | (shown >= VISIBLE * areas(boxes["corners"]))
    return np.asarray((shown > 0) & enough)
