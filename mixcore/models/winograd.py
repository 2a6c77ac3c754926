"""3 x 3 convolution with about a quarter of the multiplications, for CPUs in float32.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016). An image is cut into
overlapping tiles. Tiles and filters are evaluated at a few points, like polynomials, where
convolving is multiplying: one matrix product over the channels for each point. GPU libraries do
this on their own, and torch's CPU kernels do not.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

POINTS = (0, 1, -1, 2, -2, 1 / 2)
"""With infinity. Output tiles of side `n` take the first `n + 1`. More would cost accuracy."""
CHUNK_VALUES = 2**18
CHUNK_TILES = 128
"""For each thread, a chunk of the batch stays in cache, yet makes a matrix product worth while."""


@cache
def _transforms(side: int) -> tuple[Tensor, ...]:
    """Along one axis: from points to outputs, from taps to points, from inputs to points."""

    def evaluate(terms: int) -> Any:
        return np.vstack([np.vander(POINTS[: side + 1], terms, increasing=True), np.eye(terms)[-1]])

    lines = evaluate(side).T, evaluate(3), np.linalg.inv(evaluate(side + 2)).T
    return tuple(torch.from_numpy(line).float().contiguous() for line in lines)


def _apply(transform: Tensor, tiles: Tensor) -> Tensor:
    """Transform the first two axes of `tiles`, and flatten the others into one."""
    outputs, inputs = transform.shape
    return transform @ (transform @ tiles.reshape(inputs, -1)).view(outputs, inputs, -1)


class _Tiling:
    """How (N, H, W, C) batches are cut. Tiles are laid out as (point, tile, channel).

    Tiles of the output lie side by side. Those of the input are two pixels larger, and overlap.
    """

    def __init__(self, height: int, width: int, channels: int) -> None:
        def cost(side: int) -> int:
            points = (side + 2) ** 2
            return (
                -(-height // side) * -(-width // side) * points * (channels + 64)
            )  # The transforms cost about 64 channels.

        self.side = side = min(range(2, len(POINTS)), key=cost)
        self.rows, self.columns = -(-height // side), -(-width // side)
        self.points = (side + 2) ** 2
        self.to_outputs, self.from_taps, self.from_inputs = _transforms(side)
        tiles = max(CHUNK_TILES, CHUNK_VALUES // (self.points * channels))
        self.chunk = max(1, tiles * torch.get_num_threads() // (self.rows * self.columns))

    def chunks(self, *batches: Tensor) -> Iterator[tuple[Tensor, ...]]:
        return zip(*(x.permute(0, 2, 3, 1).split(self.chunk) for x in batches), strict=True)

    def cut(self, x: Tensor, padding: int, transform: Tensor) -> Tensor:
        side, span = self.side, transform.shape[1]
        below = (self.rows - 1) * side + span - padding - x.shape[1]
        right = (self.columns - 1) * side + span - padding - x.shape[2]
        if padding or below or right:
            x = F.pad(x, (0, 0, padding, right, padding, below))
        tiles = x.unfold(1, span, side).unfold(2, span, side).permute(4, 5, 0, 1, 2, 3)
        return _apply(transform, tiles.contiguous()).view(self.points, -1, x.shape[-1])

    def join(self, values: Tensor, padding: int, transform: Tensor, out: Tensor) -> None:
        """The reverse of `cut`, into `out`. Where tiles overlap, they add up."""
        side, span, rows, columns = self.side, len(transform), self.rows, self.columns
        count, height, width, channels = out.shape
        tiles = _apply(transform, values).view(span, span, count, rows, columns, channels)
        tiles = tiles.permute(2, 3, 0, 4, 1, 5)
        if span == side and tiles.numel() == out.numel():
            out.view(tiles.shape).copy_(tiles)
            return
        if span > side and rows * columns > 1:
            grid = out.new_zeros(count, rows + 1, side, columns + 1, side, channels)
            grid[:, :rows, :, :columns] = tiles[:, :, :side, :, :side]
            grid[:, 1:, :2, :columns] += tiles[:, :, side:, :, :side]
            grid[:, :rows, :, 1:, :2] += tiles[:, :, :side, :, side:]
            grid[:, 1:, :2, 1:, :2] += tiles[:, :, side:, :, side:]
            tiles = grid
        image = tiles.flatten(3, 4).flatten(1, 2)
        out.copy_(image[:, padding : padding + height, padding : padding + width])


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, padding: int) -> Tensor:
        size = [length + 2 * padding - 2 for length in x.shape[2:]]
        tiling = _Tiling(size[0], size[1], x.shape[1])
        taps = weight.permute(2, 3, 0, 1).contiguous()
        filters = _apply(tiling.from_taps, taps).view(tiling.points, *weight.shape[:2])
        shape = (len(x), len(weight), *size)
        y = torch.empty(shape, dtype=x.dtype, memory_format=torch.channels_last)
        for inputs, outputs in tiling.chunks(x, y):
            values = tiling.cut(inputs, padding, tiling.from_inputs) @ filters.mT
            tiling.join(values, 0, tiling.to_outputs, outputs)
        ctx.tiling, ctx.padding = tiling, padding
        ctx.save_for_backward(x, filters)
        return y

    @staticmethod
    def backward(ctx: Any, y_grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        tiling, padding = ctx.tiling, ctx.padding
        x, filters = ctx.saved_tensors
        x_wanted, weight_wanted, _ = ctx.needs_input_grad
        x_grad = torch.empty_like(x, memory_format=torch.channels_last)
        filters_grad = torch.zeros_like(filters)
        for inputs, inputs_grad, outputs_grad in tiling.chunks(x, x_grad, y_grad):
            grad = tiling.cut(outputs_grad, 0, tiling.to_outputs.T)
            if weight_wanted:
                # Cutting again costs about what reading saved tiles would, and takes no memory.
                filters_grad.baddbmm_(grad.mT, tiling.cut(inputs, padding, tiling.from_inputs))
            if x_wanted:
                tiling.join(grad @ filters, padding, tiling.from_inputs.T, inputs_grad)
        taps_grad = _apply(tiling.from_taps.T, filters_grad).view(3, 3, *filters.shape[1:])
        weight_grad = taps_grad.permute(2, 3, 0, 1)
        return x_grad if x_wanted else None, weight_grad if weight_wanted else None, None


def winograd(x: Tensor, weight: Tensor, padding: int) -> Tensor:
    """`F.conv2d` for a 3 x 3 weight and a padding of 0 or 1, to within about 1e-5."""
    y: Tensor = _Winograd.apply(x, weight, padding)
    return y
