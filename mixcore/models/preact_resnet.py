"""The pre-activation ResNet-18 for 32 px images that the mixup paper trains.

He et al., "Identity Mappings in Deep Residual Networks" (2016).
"""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from mixcore.models.entry import ModelEntry


class PreActBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        active = F.relu_(self.bn1(x))
        residual: Tensor = self.conv2(F.relu_(self.bn2(self.conv1(active))))
        return residual.add_(self.shortcut(active) if self.shortcut else x)


class PreActResNet18(nn.Sequential):
    def __init__(self, num_classes: int, dropout: float = 0.0) -> None:
        widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
        super().__init__(
            nn.Conv2d(3, 64, 3, 1, 1, bias=False),
            *(PreActBlock(a, b, stride=b // a) for a, b in pairwise(widths)),
            nn.BatchNorm2d(512),
            nn.ReLU(inplace=True),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Dropout(dropout),
            nn.Linear(512, num_classes),
        )


PREACT_RESNET18 = ModelEntry(
    "preact_resnet18",
    lambda recipe, outputs, _: PreActResNet18(outputs, recipe.dropout),
    classifier=lambda model: model[-1],
    stages=lambda model: [it for it in model if isinstance(it, PreActBlock)],
    size=32,
)
