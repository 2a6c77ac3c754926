"""SaliencyMix: CutMix with the box centred on what stands out most in the partner.

Uddin et al., "SaliencyMix: A Saliency Guided Data Augmentation Strategy for Better
Regularization", arXiv 2006.01791.
"""

from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.devices import upload
from mixcore.mixing.methods.cutmix import CutMix
from mixcore.mixing.pairs import Indices, Pairs
from mixcore.mixing.plan import Mix, Stencil
from mixcore.mixing.rectangles import Rectangles
from mixcore.mixing.tensors import even_sample

AXES = 2
MAP_SIDE = 32
CENTRE, SURROUND = 1 / 32, 1 / 8
"""The deviations of two Gaussian blurs, as shares of the axis."""


def draw(rng: np.random.Generator, shape: tuple[int, ...], draws: int, alpha: float) -> Mix:
    lam = rng.beta(alpha, alpha, (draws, 1))
    return SaliencyMix((np.sqrt(1 - lam) * shape[-2:]).astype(np.int64))


@dataclass(frozen=True, eq=False)
class SaliencyMix(Mix):
    sides: Indices

    def shares(self) -> NDArray[np.float64]:
        return np.full(1, np.nan)

    def fit(self, x: Tensor, pairs: Pairs) -> Mix:
        if x.is_cpu:
            centres = peaks(x).numpy()[pairs.sources(1)]
            return CutMix(Rectangles.around(centres, x.shape[-2:], self.sides))
        return self.stencil(x, pairs)

    def stencil(self, x: Tensor, pairs: Pairs) -> Stencil:
        height, width = x.shape[-2:]
        # Both axes are laid end to end, so that each operation is one kernel and not two.
        axis = np.repeat([0, 1], (height, width))
        lines, sides = np.r_[:height, :width], self.sides[:, axis]
        # A line is in the box if the centre is within these limits.
        last = lines + sides // 2
        table = upload(np.vstack([axis, last - sides, last]), x.device)
        after, until = table[1:].chunk(2)
        centres = pairs.partners(peaks(x)).index_select(1, table[0])
        down, across = ((after < centres) & (centres <= until)).split([height, width], 1)
        mask = down[:, :, None] & across[:, None]
        return Stencil(mask, mask.flatten(1).mean(1, keepdim=True, dtype=torch.float32))

    def blend(self, x: Tensor, pairs: Pairs) -> Tensor:
        return self.fit(x, pairs).blend(x, pairs)


def peaks(x: Tensor) -> Tensor:
    """The (row, column) of each image whose brightness differs most from its surroundings'."""
    (down, across), left, right, points = _filters(x.shape[-2], x.shape[-1], x.device)
    sampled = x.detach()[..., down, across]
    with torch.autocast("cpu" if x.is_cpu else "cuda", enabled=False):
        grey = _brightness(sampled.reshape(len(x), -1, *sampled.shape[-2:]))
        centre, surround = (grey @ right).chunk(2, 2)
        contrast = left @ torch.cat([centre, surround], 1)
    return points.index_select(0, contrast.abs_().flatten(1).argmax(1))


def _brightness(images: Tensor) -> Tensor:
    if images.is_cpu:  # Its `sum` is several times slower over a few interleaved channels.
        return reduce(torch.add, images.float().unbind(1))
    return images.sum(1, dtype=torch.float32)


@lru_cache
def _filters(
    height: int, width: int, device: torch.device
) -> tuple[list[slice], Tensor, Tensor, Tensor]:
    """Where to sample; the matrices that blur twice and subtract; the pixel of each point."""
    slices = even_sample((height, width), MAP_SIDE)
    rows, columns = np.arange(height)[slices[0]], np.arange(width)[slices[1]]
    left = np.hstack([_blur(len(rows), CENTRE), -_blur(len(rows), SURROUND)])
    right = np.hstack([_blur(len(columns), CENTRE).T, _blur(len(columns), SURROUND).T])
    points = np.stack(np.meshgrid(rows, columns, indexing="ij"), 2).reshape(-1, 2)
    return slices, upload(left, device), upload(right, device), upload(points, device)


def _blur(length: int, deviation: float) -> NDArray[np.float32]:
    distances = (np.arange(length)[:, None] - np.arange(length)) / (deviation * length)
    # Cut off, since a CPU is very slow over denormal numbers.
    weights = np.exp(-(distances**2) / 2) * (np.abs(distances) < 4)
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)
