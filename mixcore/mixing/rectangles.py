"""Rectangles on the last two axes of a batch."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.devices import upload


@dataclass(frozen=True, eq=False)
class Rectangles:
    edges: NDArray[np.int64]
    """One row of (top, left, bottom, right) for each box. Bottom and right are exclusive."""
    size: tuple[int, ...]
    """The height and width of the images."""

    @classmethod
    def random(
        cls, rng: np.random.Generator, size: tuple[int, ...], sides: NDArray[np.int64]
    ) -> Self:
        """Boxes of the given (height, width) rows, centred on any pixel and then clipped."""
        return cls.around((rng.random(sides.shape) * size).astype(np.int64), size, sides)

    @classmethod
    def around(
        cls, centres: NDArray[np.int64], size: tuple[int, ...], sides: NDArray[np.int64]
    ) -> Self:
        corners = centres - sides // 2
        edges = np.maximum(corners, 0), np.minimum(corners + sides, size)
        return cls(np.concatenate(edges, axis=1), size)

    def coverage(self) -> NDArray[np.float64]:
        """The share of the image inside each box."""
        sides = self.edges[:, 2:] - self.edges[:, :2]
        return sides[:, 0] * sides[:, 1] / max(self.size[0] * self.size[1], 1)

    def regions(self) -> list[tuple[slice, slice]]:
        edges = self.edges.tolist()
        return [(slice(top, bottom), slice(left, right)) for top, left, bottom, right in edges]

    def mask(self, x: Tensor) -> Tensor:
        """True inside the boxes, shaped to broadcast against `x`."""
        edges = upload(self.edges, x.device).view(-1, 4, *[1] * (x.ndim - 1))
        top, left, bottom, right = edges.unbind(1)
        down = torch.arange(self.size[0], device=x.device).unsqueeze(1)
        across = torch.arange(self.size[1], device=x.device)
        return ((top <= down) & (down < bottom)) & ((left <= across) & (across < right))
