"""Augmentation of whole batches on their device. Every random number is drawn on the host."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from mixcore.mixing.tensors import upload
from mixcore.recipe import Augmentation

Boxes = NDArray[np.int64]
"""(N, 4): top, left, height and width."""


class Normalise:
    """From (N, H, W, 3) values in 0 to 255, to a standardised channels-last (N, 3, H, W) batch."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], device: torch.device) -> None:
        self.scale = upload(1 / (255 * np.array(std)), device, torch.float32)
        self.shift = upload(-np.array(mean) / np.array(std), device, torch.float32)

    def __call__(self, images: Tensor) -> Tensor:
        width = images.shape[2]
        # Whole rows vectorise, where three channels would not.
        rows = images.float().flatten(2)
        torch.addcmul(self.shift.repeat(width), rows, self.scale.repeat(width), out=rows)
        return rows.view(images.shape).permute(0, 3, 1, 2)

    def extremes(self) -> tuple[Tensor, Tensor]:
        """What black and white become."""
        return self.shift.view(3, 1, 1), (self.shift + 255 * self.scale).view(3, 1, 1)

    def undo(self, batch: Tensor) -> Tensor:
        return ((batch.permute(0, 2, 3, 1) - self.shift) / self.scale).round().clamp(0, 255).byte()


def augment(
    images: Tensor,
    settings: Augmentation,
    flips: NDArray[np.bool_],
    size: int,
    normalise: Normalise,
    rng: np.random.Generator,
) -> Tensor:
    """A training batch of side `size`, made from (N, side, side, 3) bytes."""
    count, side = images.shape[:2]
    reach = round(settings.shift * side)
    if reach or settings.flip:
        images = move(images, rng.integers(-reach, reach + 1, (count, 2)), flips & settings.flip)
    if settings.crop_scale < 1 or settings.crop_ratio > 1:
        boxes = draw_boxes(rng, count, side, (settings.crop_scale, 1), settings.crop_ratio)
        images = (crop_each if images.is_cpu else crop_all)(images, boxes, size)
    elif size != side:
        images = _resize(images, size)
    batch = normalise(images)
    if settings.erase:
        # The ranges of Zhong et al., "Random Erasing Data Augmentation".
        boxes = draw_boxes(rng, count, size, (0.02, 1 / 3), 3.3)
        erase(batch, boxes * (rng.random((count, 1)) < settings.erase))
    if settings.mask:
        # As in Park et al., "SpecAugment".
        widths = rng.integers(round(settings.mask * size) + 1, size=(count, 2))
        rows, columns = _inside(np.hstack([rng.integers(size - widths + 1), widths]), batch)
        batch.masked_fill_(rows | columns, 0)
    return batch


def draw_boxes(
    rng: np.random.Generator, count: int, side: int, shares: tuple[float, float], stretch: float
) -> Boxes:
    area = rng.uniform(*shares, (count, 1))
    ratio = stretch ** rng.uniform(-1, 1, (count, 1))
    extent = (side * np.sqrt(area * ratio ** np.array([-1, 1]))).round().clip(1, side).astype(int)
    return np.hstack([rng.integers(0, side - extent + 1), extent])


def move(images: Tensor, offsets: NDArray[np.int64], flips: NDArray[np.bool_]) -> Tensor:
    """Shift each image, reflecting it at the edges, and mirror those in `flips`."""
    count, side = images.shape[:2]
    lines = np.abs(np.arange(side) + offsets[:, :, None])
    lines = np.minimum(lines, 2 * (side - 1) - lines)
    rows = lines[:, 0] + side * np.arange(count)[:, None]
    columns = np.where(flips[:, None], lines[:, 1, ::-1], lines[:, 1])
    columns = (3 * columns[:, :, None] + np.arange(3)).reshape(count, 1, -1)
    moved = images.reshape(count * side, -1).index_select(0, upload(rows.ravel(), images.device))
    index = upload(columns, images.device).expand(-1, side, -1)
    return moved.view(count, side, -1).gather(2, index).view_as(images)


def crop_each(images: Tensor, boxes: Boxes, size: int) -> Tensor:
    """On a CPU, resizing bytes one image at a time is several times faster than `crop_all`."""
    crops = [
        _resize(images[row, None, top : top + height, left : left + width], size)
        for row, (top, left, height, width) in enumerate(boxes.tolist())
    ]
    return torch.cat(crops)


def crop_all(images: Tensor, boxes: Boxes, size: int) -> Tensor:
    centres = (np.arange(size) + 0.5) / size
    lines = (boxes[:, :2, None] + boxes[:, 2:, None] * centres) * (2 / images.shape[1]) - 1
    rows, columns = upload(lines, images.device, torch.float32).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(columns[:, None, :], rows[:, :, None]), dim=-1)
    planes = images.permute(0, 3, 1, 2).float()
    crops = F.grid_sample(planes, grid, padding_mode="border", align_corners=False)
    return crops.permute(0, 2, 3, 1)


def erase(batch: Tensor, boxes: Boxes) -> None:
    rows, columns = _inside(boxes, batch)
    batch.masked_fill_(rows & columns, 0)


def _inside(boxes: Boxes, batch: Tensor) -> tuple[Tensor, Tensor]:
    """The rows and the columns of each box, shaped to broadcast against `batch`."""
    lines = np.arange(batch.shape[-1]) - boxes[:, :2, None]
    rows, columns = upload((lines >= 0) & (lines < boxes[:, 2:, None]), batch.device).unbind(1)
    return rows[:, None, :, None], columns[:, None, None, :]


def _resize(images: Tensor, size: int) -> Tensor:
    planes = images.permute(0, 3, 1, 2)
    planes = planes if planes.is_cpu else planes.float()  # Only the CPU kernel takes bytes.
    return F.interpolate(planes, (size, size), mode="bilinear", antialias=True).permute(0, 2, 3, 1)
