"""A small network that learns images of up to 64 px in a few epochs with Muon.

The whitening stem, the identity initialisation and the scaled logits follow the airbench paper
(arXiv 2404.00498).
"""

from dataclasses import replace
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mixcore.models.convolution import conv3x3
from mixcore.models.entry import ModelEntry
from mixcore.schemas.recipe import SMALL_SIDE

_VARIANCE_FLOOR = 5e-4
"""Keeps whitening from amplifying directions in which the data never varies, as in grey images."""
_SMALLEST_UNPADDED = 5
_FINE_WIDTH = 1.5
XL_CHANNELS = (128, 256, 512)


class WhitenedNet(nn.Module):
    """A whitening stem, a body, and a classifier on the maximum of each of its `features`."""

    def __init__(
        self,
        stem: "Whitening",
        body: nn.Module,
        features: int,
        num_classes: int,
        dropout: float,
        logit_scale: float,
    ) -> None:
        super().__init__()
        self.stem, self.body = stem, body
        # Adam moves every weight equally far, so unscaled logits would move faster with width.
        self.scale = logit_scale / features
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(features, num_classes)
        nn.init.zeros_(self.classifier.weight)
        nn.init.zeros_(self.classifier.bias)

    def calibrate(self, images: Tensor) -> None:
        """Fit the stem to a batch of normalised training images, before training."""
        self.stem.fit(images)

    def forward(self, images: Tensor) -> Tensor:
        # Adaptive pooling's backward pass is not deterministic, and amax's gives NaN when compiled.
        features = self.body(self.stem(images)).flatten(2).max(2).values
        logits: Tensor = self.classifier(self.dropout(features * self.scale))
        return logits


class FastNet(WhitenedNet):
    """Takes RGB batches of any size from 4 px. `image_size` decides how often they are halved.

    `width` multiplies the channels. From 1.5 the network also looks at twice the resolution and
    gains a layer, which suits runs of more than a few epochs.
    """

    def __init__(
        self, num_classes: int, image_size: int, dropout: float = 0.0, width: float = 1.0
    ) -> None:
        fine = width >= _FINE_WIDTH
        channels = (16, 64, 104, 128) if fine else (40, 64, 96, 128)
        first, second, third, last = (max(8, round(c * width / 8) * 8) for c in channels)
        if fine:
            patch, stride = (4, 2) if image_size >= 48 else (2, 1)
            stem = Whitening(12, patch, stride)
            pools = image_size >= 20, image_size >= 12
        else:
            stem = Whitening(16, patch=4, stride=2 if image_size >= 20 else 1)
            pools = image_size >= 12, image_size >= 48
        body = nn.Sequential(
            Layer(len(stem.weight), first, pool=pools[0]),
            Layer(first, second, pool=pools[1]),
            Residual(second, second) if fine else nn.Identity(),
            Layer(second, third, pool=True),
            Layer(third, last),
        )
        super().__init__(stem, body, last, num_classes, dropout, 32 if fine else 24)


class Whitening(nn.Module):
    """Fixed filters: the leading principal components of image patches, at unit variance."""

    weight: Tensor

    def __init__(self, components: int, patch: int, stride: int) -> None:
        super().__init__()
        self.patch, self.stride = patch, stride
        filters = torch.randn(2 * components, 3, patch, patch)
        self.register_buffer("weight", filters * filters[0].numel() ** -0.5)

    def fit(self, images: Tensor) -> None:
        images = images.detach().cpu().double()
        patches = F.unfold(images, self.patch, stride=self.patch).mT.flatten(0, 1)
        variances, components = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (components * (variances + _VARIANCE_FLOOR).rsqrt()).T[-len(self.weight) // 2 :]
        # Each filter comes with its negation, so that the ReLU loses nothing.
        self.weight.copy_(torch.cat([filters, -filters]).view(self.weight.shape))

    def forward(self, images: Tensor) -> Tensor:
        padding = (self.patch - 1) // 2
        return F.conv2d(images, self.weight, stride=self.stride, padding=padding).relu_()


class Layer(nn.Module):
    """A 3x3 convolution that starts as the identity, an optional halving, a norm and a ReLU."""

    def __init__(self, inputs: int, outputs: int, pool: bool = False) -> None:
        super().__init__()
        self.pool = pool
        self.weight = nn.Parameter(torch.empty(outputs, inputs, 3, 3))
        nn.init.kaiming_uniform_(self.weight, a=5**0.5)
        nn.init.dirac_(self.weight[:inputs])
        # The running statistics must keep up with runs of a few dozen steps.
        self.norm = nn.BatchNorm2d(outputs, momentum=0.2)
        # The next layer can absorb any scale.
        self.norm.weight.requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        # On maps this small, a padded border is much of the work and adds no accuracy. It is
        # kept where it makes the pooled side odd, since trimming there cost accuracy at 28 px.
        side = min(x.shape[2:])
        trim = self.pool and side >= _SMALLEST_UNPADDED and side % 4 != 2
        x = conv3x3(x, self.weight, padding=0 if trim else 1)
        if self.pool:  # Pooling first leaves the norm and the ReLU a quarter of the work.
            x = F.max_pool2d(x, 2, ceil_mode=True)
        return F.relu(self.norm(x), inplace=True)


class Residual(Layer):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


FASTNET = ModelEntry(
    "fastnet",
    lambda it, outputs, _: FastNet(outputs, it.image_size, it.dropout, it.width or 1),
    classifier=lambda model: model.classifier,
    stages=lambda model: [it for it in model.body if not isinstance(it, nn.Identity)],
    size=SMALL_SIDE,
    calibrate=WhitenedNet.calibrate,
)


class FastNetXL(WhitenedNet):
    """fastnet for a GPU: about forty times the arithmetic, for the last points of accuracy."""

    def __init__(self, num_classes: int, image_size: int, dropout: float = 0.0) -> None:
        stem = Whitening(12, 4, 2) if image_size >= 48 else Whitening(12, 2, 1)
        stages = (_Stage(*pair) for pair in pairwise((len(stem.weight), *XL_CHANNELS)))
        super().__init__(stem, nn.Sequential(*stages), XL_CHANNELS[-1], num_classes, dropout, 32)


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
