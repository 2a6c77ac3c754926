"""RICAP: four crops of four samples meet at a random point, and their labels count by area.

Takahashi et al., "Data Augmentation using Random Image Cropping and Patching for Deep CNNs",
arXiv 1811.09030.
"""

from dataclasses import dataclass
from itertools import cycle

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.devices import upload
from mixcore.mixing.pairs import Indices, Pairs
from mixcore.mixing.plan import Mix
from mixcore.mixing.tensors import cells, duplicate, pick

AXES = 2
FAR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
"""Whether each quarter is below the point, and whether to its right."""


def draw(rng: np.random.Generator, shape: tuple[int, ...], draws: int, alpha: float) -> Mix:
    size = np.array(shape[-2:])
    point = np.rint(rng.beta(alpha, alpha, (draws, 1, 2)) * size).astype(np.int64)
    sides = np.where(FAR, size - point, point)
    return Ricap(FAR * point, sides, rng.integers(size - sides + 1))


@dataclass(frozen=True, eq=False)
class Ricap(Mix):
    """Each field is (draws, 4, 2). The quarters show the sample, its partner, and so on."""

    corners: Indices
    sides: Indices
    origins: Indices
    """Where each crop starts in the image that it is taken from."""

    def shares(self) -> NDArray[np.float64]:
        return np.asarray(self.weights().sum(1))

    def weights(self) -> NDArray[np.float64]:
        areas = self.sides.prod(2)
        return np.asarray(areas[:, 1:] / areas.sum(1, keepdims=True))

    def blend(self, x: Tensor, pairs: Pairs) -> Tensor:
        height, width = x.shape[-2:]
        samples = np.stack([pairs.sources(hops) for hops in range(4)], 1)
        # Within a quarter, every pixel is read from the same distance away.
        moves = samples * height * width + (self.origins - self.corners) @ (width, 1)
        columns, point = np.arange(width), self.corners[:, 3]
        right = (columns >= point[:, 1:])[:, None]
        halves = np.where(right, moves[:, 1::2, None], moves[:, ::2, None]) + columns
        split = np.broadcast_to(point[:, :1], (len(moves), 1))
        table = upload(np.hstack([halves[:, 0], halves[:, 1], split * width]), x.device)
        upper, lower, limit = table[:, None].split([width, width, 1], 2)
        rows = torch.arange(0, height * width, width, device=x.device)[:, None]
        return pick(x, torch.where(rows < limit, upper, lower).add_(rows))

    def edit(self, x: Tensor, source: Tensor, pairs: Pairs) -> None:
        pixels, unmixed = cells(x, duplicate(x) if source is x else source)
        crops = np.concatenate([self.corners, self.sides, self.origins], 2).tolist()
        samples = np.stack([pairs.sources(hops) for hops in range(4)], 1).tolist()
        for shown, quarters in zip(samples, cycle(crops)):
            for sample, (top, left, height, width, y0, x0) in zip(shown, quarters, strict=True):
                if height and width:
                    crop = unmixed[sample, ..., y0 : y0 + height, x0 : x0 + width]
                    pixels[shown[0], ..., top : top + height, left : left + width] = crop
