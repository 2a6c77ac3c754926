"""Cropping and resizing images, with one antialiased filter on every device."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from mixcore.devices import upload

Filter = Literal["bilinear", "bicubic"]
Windows = NDArray[np.float64]
"""(N, 4) crops for images of any shape: the offset as a share of the spare room, down and
across, from 0 up to 1; and its height and width as shares of the image's."""
CropRegions = NDArray[np.int64]
"""(N, 4): top, left, height and width."""


def draw_windows(
    draws: NDArray[np.float64], shares: tuple[float, float], stretch: float
) -> Windows:
    """Random resized crops, from (N, 4) uniform numbers, with an area between the two `shares`."""
    area = shares[0] + draws[:, 2:3] * (shares[1] - shares[0])
    ratio = stretch ** (2 * draws[:, 3:] - 1)
    return np.hstack([draws[:, :2], np.sqrt(area * ratio ** np.array([-1, 1])).clip(max=1)])


def whole(count: int) -> Windows:
    return np.tile([0.0, 0.0, 1.0, 1.0], (count, 1))


def in_pixels(windows: Windows, shapes: ArrayLike) -> CropRegions:
    """The windows in pixels. `shapes` is the height and width of each image, or of all of them."""
    shapes = np.asarray(shapes)
    extent = (windows[:, 2:] * shapes).round().clip(1).astype(int)
    return np.hstack([(windows[:, :2] * (shapes - extent + 1)).astype(int), extent])


def crop(images: Tensor, windows: Windows, size: int) -> Tensor:
    """Crop and resize each of a (N, H, W, 3) batch of small images."""
    if (windows[:, 2:] == 1).all():
        same = images.shape[1:3] == (size, size)
        return images if same else resize(images, (size, size), "bilinear")
    boxes = in_pixels(windows, images.shape[1:3])
    if not images.is_cpu:
        return crop_all(images, boxes, size, "bilinear")
    pairs = zip(images, boxes.tolist(), strict=True)
    return torch.stack([crop_one(image, box, size, "bilinear") for image, box in pairs])


def resize(images: Tensor, shape: Sequence[int], filter: Filter) -> Tensor:
    """Resize a (N, H, W, 3) batch to a height and a width. Gives bytes on a CPU, else floats."""
    planes = images.permute(0, 3, 1, 2)
    planes = planes if planes.is_cpu else planes.float()
    return F.interpolate(planes, shape, mode=filter, antialias=True).permute(0, 2, 3, 1)


def crop_one(image: Tensor, box: Sequence[int], size: int, filter: Filter) -> Tensor:
    """Crop and resize one image. On a CPU, this is several times faster than `crop_all`."""
    top, left, height, width = box
    return resize(image[None, top : top + height, left : left + width], (size, size), filter)[0]


def crop_all(images: Tensor, boxes: CropRegions, size: int, filter: Filter) -> Tensor:
    """What `crop_one` gives for each image, as two batched matrix products.

    Nothing outside a box counts, so images of many shapes can be padded into one batch.
    """
    count, height, width, _ = images.shape
    length = 1 << (max(height, width) - 1).bit_length()
    lines, kernel = _kernel(length, size, filter, images.device)
    starts, extents = upload(boxes, images.device).split(2, 1)
    weights = kernel.new_zeros(count, 2, size, length)
    weights.scatter_add_(3, lines[extents] + starts[..., None, None], kernel[extents])
    with torch.autocast("cpu" if images.is_cpu else "cuda", enabled=False):
        rows = weights[:, 0, :, :height] @ images.flatten(2).to(kernel.dtype)
        columns = rows.unflatten(2, (width, 3)).mT.flatten(1, 2) @ weights[:, 1, :, :width].mT
    crops: Tensor = columns.clamp_(0, 255).unflatten(1, (size, 3)).mT
    return crops


@lru_cache(16)
def _kernel(length: int, size: int, filter: Filter, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each extent up to `length` and each output line: the lines read, and their weights."""
    extents = np.arange(length + 1).clip(1)[:, None, None]
    centres = (np.arange(size)[:, None] + 0.5) * extents / size
    spread, reach = np.maximum(extents / size, 1), 2 if filter == "bicubic" else 1
    lines = np.floor(centres - reach * spread + 0.5) + np.arange(int(2 * reach * spread.max()) + 1)
    x = np.abs(lines + 0.5 - centres) / spread
    if filter == "bicubic":  # Keys's kernel with a = -0.5, as in Pillow.
        kernel = np.where(x < 1, (1.5 * x - 2.5) * x**2 + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)
    else:
        kernel = 1 - x
    kernel *= (x < reach) & (lines >= 0) & (lines < extents)
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    return (
        upload(lines.clip(0, extents - 1), device, torch.int64),
        upload(kernel / kernel.sum(2, keepdims=True), device, dtype),
    )
