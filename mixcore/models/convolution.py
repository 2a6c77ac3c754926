"""The quickest ways to convolve and pool over 3 x 3. Weights and their names stay as they are."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mixcore.models.winograd import winograd

WINOGRAD_FILTERS = 64 * 64
WINOGRAD_PIXELS = 256
"""With fewer filters, or fewer outputs in the batch, the transforms cost more than they save."""
WINOGRAD_PAYS = torch.backends.cpu.get_cpu_capability() != "AVX512"
"""With AVX-512, oneDNN's direct kernels were a quarter quicker."""


def conv3x3(x: Tensor, weight: Tensor, padding: int, stride: int = 1) -> Tensor:
    """`F.conv2d` for a padding of 0 or 1."""
    if torch.compiler.is_compiling():  # A traced graph cannot choose by the size of its batch.
        return F.conv2d(x, weight, stride=stride, padding=padding)
    count, channels, height, width = x.shape
    if x.is_cpu and padding and max(height, width) <= min(stride, 2):
        # Small images shrink to one pixel, and the other taps then meet only padding.
        taps = weight[:, :, 1 : 1 + height, 1 : 1 + width]
        y = F.linear(x.movedim(1, -1).flatten(1), taps.movedim(1, -1).flatten(1))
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


class MaxPool3x3(nn.MaxPool2d):
    """With a stride of 2 and a padding of 1, as in a ResNet's stem.

    torch's kernel also finds where each maximum is, which only a backward pass needs.
    """

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad or not x.is_cpu or torch.compiler.is_compiling():
            return F.max_pool2d(x, 3, 2, 1)
        for axis in (2, 3):
            lines = x.movedim(axis, 0)
            pooled, between = lines[::2].clone(), lines[1::2]
            pooled[: len(between)].clamp_min_(between)
            pooled[1:].clamp_min_(between[: len(pooled) - 1])
            x = pooled.movedim(0, axis)
        return x


def tune_for_cpu(model: nn.Module) -> None:
    """Send the model's plain 3 x 3 layers through `conv3x3` and `MaxPool3x3`."""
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
        elif (
            type(layer) is nn.MaxPool2d
            and (layer.kernel_size, layer.stride, layer.padding, layer.dilation) == (3, 2, 1, 1)
            and not layer.ceil_mode
        ):
            layer.__class__ = MaxPool3x3
