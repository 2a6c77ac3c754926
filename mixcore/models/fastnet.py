"""A small network that learns images of up to 64 px in a few epochs with Muon.

The whitening stem, the identity initialisation and the scaled logits follow the airbench paper
(arXiv 2404.00498).
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_FILTERS = 16
_VARIANCE_FLOOR = 5e-4
_LOGIT_SCALE = 20


class FastNet(nn.Module):
    """Takes RGB batches of any size. `image_size` decides only how often they are halved."""

    def __init__(
        self, num_classes: int, image_size: int, dropout: float = 0.0, width: float = 1.0
    ) -> None:
        super().__init__()
        first, second, third = (max(8, round(c * width / 8) * 8) for c in (32, 64, 128))
        self.stem = Whitening(stride=2 if image_size >= 20 else 1)
        self.body = nn.Sequential(
            _block(2 * _FILTERS, first, pool=image_size >= 12),
            _block(first, second, pool=image_size >= 6),
            _block(second, third, pool=image_size >= 48),
            _block(third, third, pool=False),
        )
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(third, num_classes)
        nn.init.zeros_(self.classifier.weight)
        nn.init.zeros_(self.classifier.bias)

    def get_classifier(self) -> nn.Linear:
        return self.classifier

    def calibrate(self, images: Tensor) -> None:
        """Fit the stem to a batch of normalised training images, before training."""
        self.stem.fit(images)

    def forward(self, images: Tensor) -> Tensor:
        features = self.body(self.stem(images)).amax((2, 3))
        features = features * (_LOGIT_SCALE / self.classifier.in_features)
        logits: Tensor = self.classifier(self.dropout(features))
        return logits


class Whitening(nn.Module):
    """Fixed filters: the leading principal components of image patches, at unit variance."""

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.weight = nn.Parameter(torch.randn(2 * _FILTERS, 3, 4, 4) / 7, requires_grad=False)

    @torch.no_grad()
    def fit(self, images: Tensor) -> None:
        side = self.weight.shape[-1]
        patches = F.unfold(images.cpu().double(), side, stride=side).mT.flatten(0, 1)
        variances, components = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (components * (variances + _VARIANCE_FLOOR).rsqrt()).T[-_FILTERS:]
        # Each filter comes with its negation, so that the ReLU loses nothing.
        self.weight.copy_(torch.cat([filters, -filters]).view(self.weight.shape))

    def forward(self, images: Tensor) -> Tensor:
        return F.conv2d(images, self.weight, stride=self.stride, padding=1).relu_()


def _block(inputs: int, outputs: int, pool: bool) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(conv.weight[:inputs])
    norm = nn.BatchNorm2d(outputs, momentum=0.2)
    norm.weight.requires_grad_(False)
    # Pooling first leaves the norm and the activation a quarter of the work.
    pooling = nn.MaxPool2d(2, ceil_mode=True) if pool else nn.Identity()
    return nn.Sequential(conv, pooling, norm, nn.ReLU(inplace=True))
