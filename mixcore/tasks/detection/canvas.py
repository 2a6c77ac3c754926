"""Images of any shape in one batch. Each keeps its aspect ratio, at the top left of a canvas."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.data.crops import resize
from mixcore.devices import upload

MULTIPLE = 32
"""A detector's coarsest stride."""

Size = tuple[int, int]
"""A width and a height."""


def canvas_for(sizes: NDArray[Any], side: int) -> Size:
    """The smallest canvas that holds each image once its longer side is `side`."""
    needed = (sizes * side / sizes.max(1, keepdims=True)).round().max(0).clip(1)
    width, height = (np.ceil(needed / MULTIPLE).astype(int) * MULTIPLE).tolist()
    return width, height


def fitted(size: Any, side: int, canvas: Size) -> Size:
    """What an image of `size` is resized to."""
    scale = min(side / max(size), canvas[0] / size[0], canvas[1] / size[1])
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def blank(count: int, canvas: Size, mean: Sequence[float], device: torch.device) -> Tensor:
    """(N, H, W, 3) bytes of the colour that is normalised to 0."""
    line = np.tile(np.round(255 * np.array(mean)).astype(np.uint8), (canvas[0], 1))
    return upload(line, device).repeat(count, canvas[1], 1, 1)


def resized(image: Tensor, size: Size) -> Tensor:
    """Resize an image of (H, W, 3) bytes."""
    pixels = resize(image[None], size[::-1], "bilinear")[0]
    return pixels if pixels.is_cpu else pixels.round().byte()
