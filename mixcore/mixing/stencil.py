"""A mask that is made on a device, where its area is counted too."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.mixing.pairs import Pairs
from mixcore.mixing.plan import Mix


@dataclass(frozen=True, eq=False)
class Stencil(Mix):
    mask: Tensor
    """(rows, H, W), or (1, H, W) for all rows. True where the partner shows."""
    coverage: Tensor
    """(rows, 1) or (1, 1): stands in for `shares`, which the host could only learn by waiting."""

    def shares(self) -> NDArray[np.float64]:
        return np.full(1, np.nan)

    def blend(self, x: Tensor, pairs: Pairs) -> Tensor:
        return overlay(self.mask, x, pairs)


def overlay(mask: Tensor, x: Tensor, pairs: Pairs) -> Tensor:
    """The rows of `x`, showing their partners where `mask` is true."""
    mask = mask.view(len(mask), *[1] * (x.ndim - 3), *x.shape[-2:])
    return torch.where(mask, pairs.partners(x), pairs.own(x))
