"""fastnet for a GPU: about forty times the arithmetic, for the last points of accuracy."""

from dataclasses import replace
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from mixcore.models.convolution import conv3x3
from mixcore.models.fastnet import FASTNET, Layer, WhitenedNet, Whitening

CHANNELS = (128, 256, 512)


class FastNetXL(WhitenedNet):
    def __init__(self, num_classes: int, image_size: int, dropout: float = 0.0) -> None:
        stem = Whitening(12, 4, 2) if image_size >= 48 else Whitening(12, 2, 1)
        stages = (_Stage(*pair) for pair in pairwise((len(stem.weight), *CHANNELS)))
        super().__init__(stem, nn.Sequential(*stages), CHANNELS[-1], num_classes, dropout, 32)


class _Stage(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.widen, self.refine = _Padded(inputs, outputs, pool=True), _Padded(outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        widened: Tensor = self.widen(x)
        refined: Tensor = self.refine(widened)
        return widened + refined


class _Padded(Layer):
    def forward(self, x: Tensor) -> Tensor:
        x = conv3x3(x, self.weight, padding=1)
        if self.pool and min(x.shape[2:]) > 1:
            x = F.max_pool2d(x, 2)
        return F.gelu(self.norm(x))


FASTNET_XL = replace(
    FASTNET, name="fastnet_xl", build=lambda it, n, _: FastNetXL(n, it.image_size, it.dropout)
)
