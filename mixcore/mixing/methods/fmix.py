"""FMix: the partner shows through a mask of random blobs, cut from smooth noise.

Harris et al., "FMix: Enhancing Mixed Sample Data Augmentation", arXiv 2002.12047.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.devices import upload
from mixcore.mixing.pairs import Pairs
from mixcore.mixing.plan import Mix, Stencil, overlay
from mixcore.mixing.tensors import cells, even_sample

AXES = 2
DECAY = 3
CYCLES = 8
"""The most cycles along an axis. Faster waves hold less than 0.01% of the noise's variance."""
RANKED_PIXELS = 2**15
"""With more pixels than this in all masks, the threshold is found from an even sample."""
SAMPLED_SIDE = 32

Float32s = NDArray[np.float32]


def draw(rng: np.random.Generator, shape: tuple[int, ...], draws: int, alpha: float) -> Mix:
    lam = rng.beta(alpha, alpha, draws)
    gains = _gains(*shape[-2:])
    return FMix(lam, rng.standard_normal((draws, *gains.shape), np.float32) * gains, shape[-2:])


@dataclass(frozen=True, eq=False)
class FMix(Mix):
    lam: NDArray[np.float64]
    spectra: Float32s
    size: tuple[int, ...]

    @cached_property
    def masks(self) -> NDArray[np.bool_]:
        """True where the partner shows, which is where the noise is lowest."""
        noise = self._noise()
        return noise < self._levels(noise[:, *self._grid])

    def shares(self) -> NDArray[np.float64]:
        return np.array([np.count_nonzero(mask) for mask in self.masks]) / math.prod(self.size)

    def fit(self, x: Tensor, pairs: Pairs) -> Mix:
        # The host would take longer over large masks than a GPU takes over the whole step.
        return self.stencil(x, pairs) if self._large and not x.is_cpu else self

    def stencil(self, x: Tensor, pairs: Pairs) -> Stencil:
        down, across = (upload(_waves(length), x.device) for length in self.size)
        with torch.autocast("cuda", enabled=False):
            noise = down @ upload(self.spectra, x.device) @ across.T
        mask = noise < upload(self._levels(self._noise(*self._grid)), x.device)
        return Stencil(mask, mask.flatten(1).mean(1, keepdim=True, dtype=torch.float32))

    def blend(self, x: Tensor, pairs: Pairs) -> Tensor:
        return overlay(upload(self.masks, x.device), x, pairs)

    def edit(self, x: Tensor, source: Tensor, pairs: Pairs) -> None:
        pixels, unmixed = cells(x, source)
        for position, row, partner in pairs.walk(unmixed, np.copy):
            np.copyto(pixels[row], partner, where=self.masks[position % len(self.masks)])

    @property
    def _large(self) -> bool:
        return len(self.lam) * math.prod(self.size) > RANKED_PIXELS

    def _noise(self, down: slice = slice(None), across: slice = slice(None)) -> Float32s:
        left, right = _waves(self.size[0])[down], _waves(self.size[1])[across].T.copy()
        return np.asarray(left @ (self.spectra @ right))

    @property
    def _grid(self) -> list[slice]:
        """The rows and the columns whose noise is ranked."""
        return even_sample(self.size, SAMPLED_SIDE) if self._large else [slice(None)] * AXES

    def _levels(self, noise: Float32s) -> Float32s:
        """For each draw, the value that `lam` of the noise reaches."""
        ranked = np.sort(noise.reshape(len(noise), -1))
        count = ranked.shape[1]
        below = np.rint((1 - self.lam) * count).astype(np.int64)
        # Halfway between two pixels, so that a device's other rounding moves neither.
        neighbours = (below[:, None] + [-1, 0]).clip(0, count - 1)
        levels: Float32s = np.take_along_axis(ranked, neighbours, 1).mean(1)
        levels[below == 0], levels[below == count] = -np.inf, np.inf
        return levels.reshape(-1, 1, 1)


def _frequencies(length: int) -> NDArray[np.float64]:
    cycles = np.fft.fftfreq(length, 1 / length).round()
    return np.asarray(cycles[np.abs(cycles) <= CYCLES] / length, np.float64)


@lru_cache
def _gains(height: int, width: int) -> Float32s:
    frequency = np.hypot(_frequencies(height)[:, None], _frequencies(width))
    return np.asarray(np.maximum(frequency * max(height, width), 1) ** -DECAY, np.float32)


@lru_cache
def _waves(length: int) -> Float32s:
    """Hartley's basis, in which real noise gives what complex noise gives in Fourier's."""
    angles = 2 * np.pi * np.arange(length)[:, None] * _frequencies(length)
    return np.asarray(np.cos(angles) + np.sin(angles), np.float32)
