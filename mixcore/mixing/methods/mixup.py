"""mixup: `lam * sample + (1 - lam) * partner`, and the same for the labels.

Zhang et al., "mixup: Beyond Empirical Risk Minimization", arXiv 1710.09412.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.devices import upload
from mixcore.mixing.pairs import Pairs
from mixcore.mixing.plan import Mix
from mixcore.mixing.tensors import has_large_samples

AXES = 0


def draw(rng: np.random.Generator, shape: tuple[int, ...], draws: int, alpha: float) -> Mix:
    # torch's Beta underflows at small alphas, and then returns 0.5 instead of nearly 0 or 1.
    return Mixup(rng.beta(alpha, alpha, draws))


@dataclass(frozen=True, eq=False)
class Mixup(Mix):
    lam: NDArray[np.float64]
    """The weight of the sample itself."""

    def shares(self) -> NDArray[np.float64]:
        return 1 - self.lam

    def blend(self, x: Tensor, pairs: Pairs) -> Tensor:
        return _move(pairs.partners(x), pairs.own(x), self.lam)

    def edit(self, x: Tensor, source: Tensor, pairs: Pairs) -> None:
        if has_large_samples(x):
            shares = np.broadcast_to(self.shares(), len(pairs.rows)).tolist()
            for position, row, partner in pairs.walk(source, torch.clone):
                x[row].lerp_(partner, shares[position])
        elif pairs.whole:
            _move(x, pairs.partners(source), self.shares())
        else:
            super().edit(x, source, pairs)


def _move(start: Tensor, end: Tensor, weights: NDArray[np.float64]) -> Tensor:
    """Move each row of `start`, in place, its weight of the way to `end`."""
    if len(weights) == 1:
        return start.lerp_(end, float(weights[0]))
    column = weights.reshape(-1, *[1] * (start.ndim - 1))
    return start.lerp_(end, upload(column, start.device, start.dtype))
