"""Cutout: one square of each image becomes zero, and the label stays.

DeVries and Taylor, "Improved Regularization of Convolutional Neural Networks with Cutout",
arXiv 1708.04552. Each side is half its own axis, so a long spectrogram loses the same share as a
square photo does.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.mixing.pairs import Pairs
from mixcore.mixing.plan import Mix
from mixcore.mixing.rectangles import Rectangles
from mixcore.mixing.tensors import bits

AXES = 2


def draw(rng: np.random.Generator, shape: tuple[int, ...], draws: int, alpha: float) -> Mix:
    # The method is defined per image, so the rows never share a box.
    sides = np.full((shape[0], 2), [max(axis // 2, 1) for axis in shape[-2:]])
    return Cutout(Rectangles.random(rng, shape[-2:], sides))


@dataclass(frozen=True, eq=False)
class Cutout(Mix):
    boxes: Rectangles
    """One for each row."""

    def shares(self) -> NDArray[np.float64]:
        return np.zeros(1)

    def blend(self, x: Tensor, pairs: Pairs) -> Tensor:
        return torch.where(self.boxes.mask(x), 0, pairs.own(x))

    def edit(self, x: Tensor, source: Tensor, pairs: Pairs) -> None:
        pixels = bits(x)
        for row, (down, across) in zip(pairs.rows.tolist(), self.boxes.regions(), strict=True):
            pixels[row, ..., down, across] = 0
