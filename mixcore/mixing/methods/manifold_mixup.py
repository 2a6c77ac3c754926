"""Manifold Mixup: mixup at one place for each batch, which is the input or a layer's output.

Verma et al., "Manifold Mixup: Better Representations by Interpolating Hidden States",
arXiv 1806.05236.
"""

from dataclasses import dataclass

import numpy as np

from mixcore.mixing.methods.mixup import Mixup
from mixcore.mixing.plan import Mix

AXES = 0


def draw(rng: np.random.Generator, shape: tuple[int, ...], draws: int, alpha: float) -> Mix:
    return ManifoldMixup(rng.beta(alpha, alpha, draws), rng.random())


@dataclass(frozen=True, eq=False)
class ManifoldMixup(Mixup):
    depth: float
    """Uniform from 0 to 1, so that a plan fits a model with any number of layers."""

    def place(self, layers: int) -> int:
        return int(self.depth * (layers + 1))
