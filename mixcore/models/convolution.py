"""The quickest way to compute a 3 x 3 convolution. Weights and their names stay as they are."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mixcore.models.winograd import winograd

WINOGRAD_FILTERS = 64 * 64
WINOGRAD_PIXELS = 256
"""Winograd's thresholds: with fewer filters or outputs, its transforms cost more than they save."""
WINOGRAD_PAYS = torch.backends.cpu.get_cpu_capability() != "AVX512"
"""Whether to use Winograd. With AVX-512, oneDNN's direct kernels were a quarter quicker."""


def conv3x3(x: Tensor, weight: Tensor, padding: int, stride: int = 1) -> Tensor:
    """`F.conv2d` for a padding of 0 or 1."""
    if torch.compiler.is_compiling():  # A traced graph cannot choose by the size of its batch.
        return F.conv2d(x, weight, stride=stride, padding=padding)
    count, channels, height, width = x.shape
    if x.is_cpu and padding and max(height, width) <= min(stride, 2):
        # Small images shrink to one pixel, and the other weights then meet only padding.
        weights = weight[:, :, 1 : 1 + height, 1 : 1 + width]
        y = F.linear(x.movedim(1, -1).flatten(1), weights.movedim(1, -1).flatten(1))
        return y.view(count, 1, 1, -1).movedim(-1, 1)
    if (
        WINOGRAD_PAYS
        and x.is_cpu
        and stride == 1
        and channels * len(weight) >= WINOGRAD_FILTERS
        and count * (height + 2 * padding - 2) * (width + 2 * padding - 2) >= WINOGRAD_PIXELS
        and x.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    ):
        return winograd(x, weight, padding)
    return F.conv2d(x, weight, stride=stride, padding=padding)


class Conv3x3(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        return conv3x3(x, self.weight, int(self.padding[0]), self.stride[0])


def tune_for_cpu(model: nn.Module) -> None:
    """Send the model's plain 3 x 3 layers through `conv3x3`."""
    for layer in model.modules():
        if (
            type(layer) is nn.Conv2d
            and (layer.kernel_size, layer.dilation, layer.groups) == ((3, 3), (1, 1), 1)
            and layer.bias is None
            and layer.padding_mode == "zeros"
            and layer.padding in ((0, 0), (1, 1))
            and layer.stride in ((1, 1), (2, 2))
        ):
            layer.__class__ = Conv3x3
