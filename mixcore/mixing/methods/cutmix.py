"""CutMix: a box of the image shows the partner, whose label counts for the area pasted.

Yun et al., "CutMix: Regularization Strategy to Train Strong Classifiers with Localizable
Features", arXiv 1905.04899.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.mixing.pairs import Pairs
from mixcore.mixing.plan import Mix
from mixcore.mixing.rectangles import Rectangles
from mixcore.mixing.tensors import bits, has_large_samples

AXES = 2


def draw(rng: np.random.Generator, shape: tuple[int, ...], draws: int, alpha: float) -> Mix:
    lam = rng.beta(alpha, alpha, (draws, 1))
    sides = (np.sqrt(1 - lam) * shape[-2:]).astype(np.int64)
    return CutMix(Rectangles.random(rng, shape[-2:], sides))


@dataclass(frozen=True, eq=False)
class CutMix(Mix):
    boxes: Rectangles

    def shares(self) -> NDArray[np.float64]:
        return self.boxes.coverage()

    def blend(self, x: Tensor, pairs: Pairs) -> Tensor:
        return torch.where(self.boxes.mask(x), pairs.partners(x), pairs.own(x))

    def edit(self, x: Tensor, source: Tensor, pairs: Pairs) -> None:
        regions = self.boxes.regions()
        if len(regions) == 1:
            down, across = regions[0]
            if not has_large_samples(x):
                pairs.put(x[..., down, across], pairs.partners(source[..., down, across]))
                return
            regions *= len(pairs.rows)
        pixels = bits(x)
        for position, row, partner in pairs.walk(bits(source), np.copy):
            down, across = regions[position]
            pixels[row, ..., down, across] = partner[..., down, across]
