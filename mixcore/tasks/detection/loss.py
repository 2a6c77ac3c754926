"""FCOS's loss, with a weight for each box.

Boxes are given their cells on the host. The device then sees one shape whatever their number, and
is never waited for, so a step can be replayed as a CUDA graph.
"""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from mixcore.tasks.detection.boxes import CornerBoxes, areas
from mixcore.tasks.detection.canvas import Size
from mixcore.tasks.detection.model import STRIDES, cells

NEIGHBOURS = np.array([(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1)])
LONGEST = 8
"""A box belongs to the finest level at which its longer side is at most this many cells."""
BACKGROUND = -1
_TINY = 1e-6


class Assigner:
    def __init__(self, canvas: Size) -> None:
        self.cells, self.strides = cells(canvas), np.array(STRIDES)
        self.centres = (self.cells[:, :2] + self.cells[:, 2:]) / 2
        self.grids = np.array(canvas) // self.strides[:, None]
        self.starts = np.r_[0, self.grids.prod(1).cumsum()]

    def __call__(self, scenes: list[CornerBoxes]) -> NDArray[np.float32]:
        """For each image and cell: the corners and class that it should give, and its weight."""
        targets = np.empty((len(scenes), len(self.cells), 6), np.float32)
        targets[..., :4], targets[..., 4], targets[..., 5] = self.cells, BACKGROUND, 1
        boxes = np.concatenate(scenes)
        image_of = np.repeat(np.arange(len(scenes)), [len(scene) for scene in scenes])
        crowd = boxes["crowd"]
        for image, box in zip(image_of[crowd], boxes[crowd], strict=True):
            targets[image, _inside(self.centres, box["corners"]), 5] *= 1 - box["weight"]
        # Of boxes that want one cell the smallest gets it, unless mixup has left it faint.
        order = np.argsort(areas(boxes["corners"]) / boxes["weight"], kind="stable")
        order = order[~crowd[order]]
        boxes, image_of = boxes[order], image_of[order]
        box_of, cell_of = self._claims(boxes)
        _, first = np.unique(image_of[box_of] * len(self.cells) + cell_of, return_index=True)
        values = np.column_stack([boxes["corners"], boxes["label"], boxes["weight"]])
        targets[image_of[box_of[first]], cell_of[first]] = values[box_of[first]]
        return targets

    def _claims(self, boxes: CornerBoxes) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Pairs of a box and a cell: its central one, and the neighbours that are inside it."""
        corners = boxes["corners"][:, None]
        longer = (corners[..., 2:] - corners[..., :2]).max(2)
        level = (LONGEST * self.strides[:-1]).searchsorted(longer)
        stride, grid = self.strides[level][..., None], self.grids[level]
        places = ((corners[..., :2] + corners[..., 2:]) / 2 // stride).astype(int) + NEIGHBOURS
        wanted = _inside((places + 0.5) * stride, corners) | ~NEIGHBOURS.any(1)
        wanted &= ((places >= 0) & (places < grid)).all(2)
        index = self.starts[level] + places[..., 1] * grid[..., 0] + places[..., 0]
        return wanted.nonzero()[0], index[wanted]


def losses(outputs: Tensor, targets: Tensor) -> Tensor:
    """Each image's class, box and IoU losses, summed over its cells."""
    label, weight = targets[..., 4:5], targets[..., 5]
    logits = outputs[..., 5:]
    wanted = (label == torch.arange(logits.shape[2], device=label.device)).float()
    overlap, generalised = _overlaps(outputs[..., :4], targets[..., :4])
    quality = F.binary_cross_entropy_with_logits(
        outputs[..., 4], overlap.detach(), reduction="none"
    )
    of_objects = weight * (label[..., 0] != BACKGROUND)
    parts = [
        weight * sigmoid_focal_loss(logits, wanted).sum(2),
        of_objects * (1 - generalised),
        of_objects * quality,
    ]
    return torch.stack(parts, 1).sum(2)


def _inside(points: NDArray[np.floating], corners: NDArray[np.floating]) -> NDArray[np.bool_]:
    return np.asarray(((corners[..., :2] < points) & (points < corners[..., 2:])).all(-1))


def _overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU. torchvision's loss indexes by a mask, which waits for the device."""

    def area(start: Tensor, end: Tensor) -> Tensor:
        width, height = (end - start).clamp(min=0).unbind(-1)
        return width * height

    (start, end), (other_start, other_end) = first.chunk(2, -1), second.chunk(2, -1)
    shared = area(start.maximum(other_start), end.minimum(other_end))
    union = area(start, end) + area(other_start, other_end) - shared + _TINY
    hull = area(start.minimum(other_start), end.maximum(other_end)) + _TINY
    return shared / union, shared / union - (hull - union) / hull
