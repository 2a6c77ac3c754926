"""The quickest way to apply a linear layer to many float32 rows on a CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FEWEST_ROWS = 64


class TokenLinear(nn.Linear):
    """As a 1 x 1 convolution it goes to oneDNN, which on AMD's CPUs is far quicker than MKL."""

    def forward(self, x: Tensor) -> Tensor:
        plain = torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu") or not x.is_cpu
        if plain or x.dtype != torch.float32 or x.ndim < 3 or x.shape[:-1].numel() < FEWEST_ROWS:
            return F.linear(x, self.weight, self.bias)
        rows = x.reshape(1, -1, 1, self.in_features).movedim(-1, 1)
        # `F.conv2d` would go back to MKL if it had one thread.
        filters = self.weight[:, :, None, None]
        y = torch.mkldnn_convolution(rows, filters, self.bias, (0, 0), (1, 1), (1, 1), 1)
        return y.movedim(1, -1).reshape(*x.shape[:-1], self.out_features)


def tune_linear(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.Linear and torch.backends.mkldnn.is_available():
            layer.__class__ = TokenLinear
