"""Augmentation of whole batches on their device. Every random number is drawn on the host."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.data.crops import CropRegions, Windows, draw_windows, in_pixels
from mixcore.devices import upload
from mixcore.schemas.recipe import Augmentation

Uniforms = NDArray[np.float64]


class Draws(NamedTuple):
    """Uniform numbers for each augmentation, with a row for each sample."""

    crop: Uniforms
    shift: Uniforms
    erase: Uniforms
    mask: Uniforms

    @classmethod
    def of(cls, rng: np.random.Generator, count: int, places: NDArray[np.intp]) -> Self:
        """The draws at `places` in a batch of `count`, which are the same on whichever rank."""
        return cls(*np.split(rng.random((count, 15))[places], [4, 6, 11], 1))

    def windows(self, settings: Augmentation) -> Windows:
        return draw_windows(self.crop, (settings.crop_scale, 1), settings.crop_ratio)

    def offsets(self, reach: int | NDArray[np.int64]) -> NDArray[np.int64]:
        """A random (down, across) shift for each sample, of up to `reach` either way."""
        return np.asarray((self.shift * (2 * reach + 1)).astype(int) - reach)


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
        """The normalised values of black and of white."""
        return self.shift.view(3, 1, 1), (self.shift + 255 * self.scale).view(3, 1, 1)

    def undo(self, batch: Tensor) -> Tensor:
        return ((batch.permute(0, 2, 3, 1) - self.shift) / self.scale).round().clamp(0, 255).byte()


def augment(
    images: Tensor,
    settings: Augmentation,
    flips: NDArray[np.bool_],
    normalise: Normalise,
    draws: Draws,
) -> Tensor:
    """A training batch, made from (N, size, size, 3) images that have been cropped already."""
    size = images.shape[1]
    reach = round(settings.shift * size)
    if reach or settings.flip:
        images = move(images, draws.offsets(reach), flips & settings.flip)
    batch = normalise(images)
    if settings.erase:
        # The ranges of Zhong et al., "Random Erasing Data Augmentation".
        boxes = in_pixels(draw_windows(draws.erase[:, 1:], (0.02, 1 / 3), 3.3), (size, size))
        erase(batch, boxes * (draws.erase[:, :1] < settings.erase))
    if settings.mask:
        # As in Park et al., "SpecAugment".
        widths = (draws.mask[:, 2:] * (round(settings.mask * size) + 1)).astype(int)
        starts = (draws.mask[:, :2] * (size - widths + 1)).astype(int)
        rows, columns = _inside(np.hstack([starts, widths]), batch)
        batch.masked_fill_(rows | columns, 0)
    return batch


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


def erase(batch: Tensor, boxes: CropRegions) -> None:
    rows, columns = _inside(boxes, batch)
    batch.masked_fill_(rows & columns, 0)


def _inside(boxes: CropRegions, batch: Tensor) -> tuple[Tensor, Tensor]:
    """The rows and the columns of each box, shaped to broadcast against `batch`."""
    lines = np.arange(batch.shape[-1]) - boxes[:, :2, None]
    rows, columns = upload((lines >= 0) & (lines < boxes[:, 2:, None]), batch.device).unbind(1)
    return rows[:, None, :, None], columns[:, None, None, :]
