"""ResizeMix: the whole partner is shrunk and pasted inside the image.

Qin et al., "ResizeMix: Mixing Data with Preserved Object Information and True Labels",
arXiv 2012.11101.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.devices import upload
from mixcore.mixing.pairs import Indices, Pairs
from mixcore.mixing.plan import Mix
from mixcore.mixing.rectangles import Rectangles
from mixcore.mixing.tensors import cells, pick

AXES = 2
SCALES = 0.1, 0.8


def draw(rng: np.random.Generator, shape: tuple[int, ...], draws: int, alpha: float) -> Mix:
    size = np.array(shape[-2:])
    sides = np.rint(rng.uniform(*SCALES, (draws, 1)) * size).astype(np.int64).clip(1)
    corners = rng.integers(size - sides + 1)
    return ResizeMix(Rectangles(np.hstack([corners, corners + sides]), shape[-2:]))


@dataclass(frozen=True, eq=False)
class ResizeMix(Mix):
    boxes: Rectangles

    def shares(self) -> NDArray[np.float64]:
        return self.boxes.coverage()

    def blend(self, x: Tensor, pairs: Pairs) -> Tensor:
        height, width = self.boxes.size
        down, across = self._lines(0), self._lines(1)
        # A pixel's number is its row's part plus its column's. Outside the box the sum is negative.
        outside, starts = -len(x) * height * width, pairs.sources(1)[:, None] * height
        parts = (
            np.where(down < 0, outside, (starts + down) * width),
            np.broadcast_to(np.where(across < 0, outside, across), (len(starts), width)),
        )
        rows, columns = upload(np.hstack(parts), x.device).split([height, width], 1)
        pixels = rows[:, :, None] + columns[:, None]
        inside = (pixels >= 0).view(len(pixels), *[1] * (x.ndim - 3), height, width)
        return torch.where(inside, pick(x, pixels.clamp_(min=0)), pairs.own(x))

    def edit(self, x: Tensor, source: Tensor, pairs: Pairs) -> None:
        pixels, unmixed = cells(x, source)
        regions, rows, columns = self.boxes.regions(), self._lines(0), self._lines(1)
        for position, row, partner in pairs.walk(unmixed, np.copy):
            box = position % len(regions)
            down, across = regions[box]
            shrunk = partner.take(rows[box, down], -2).take(columns[box, across], -1)
            pixels[row, ..., down, across] = shrunk

    def _lines(self, axis: int) -> Indices:
        """For each box, the partner's line nearest to each line of the image, or -1 outside."""
        length, edges = self.boxes.size[axis], self.boxes.edges
        start, side = edges[:, axis, None], (edges[:, axis + 2] - edges[:, axis])[:, None]
        within = np.arange(length) - start
        nearest = (2 * within + 1) * length // (2 * side)
        return np.where((within >= 0) & (within < side), nearest, -1)
