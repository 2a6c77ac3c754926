"""Convolutions whose weights are kept in oneDNN's own layout.

On a CPU, torch reorders each weight at every call, which is a third of one image's forward pass.
"""

from copy import deepcopy

import torch
from torch import Tensor, nn

from mixcore.models.linear import tune_linear

_OPS = ("_reorder_convolution_weight", "_convolution_pointwise")
"""The oneDNN operators of torch's compiler. They are private, so a release may lack them."""


def packed(network: nn.Module) -> nn.Module:
    """A copy of `network` for float32 inference on a CPU, which shares its weights."""
    if not torch.backends.mkldnn.is_available():
        return network
    if not all(hasattr(torch.ops.mkldnn, name) for name in _OPS):
        return network
    copy = deepcopy(network, {id(weight): weight for weight in network.parameters()})
    for layer in copy.modules():
        plain = type(layer) is nn.Conv2d and not isinstance(layer.padding, str)
        if plain and layer.padding_mode == "zeros" and layer.groups == 1:
            layer.__class__ = _PackedConv2d
    tune_linear(copy)
    return copy


class _PackedConv2d(nn.Conv2d):
    _packed: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        ops, geometry = torch.ops.mkldnn, (self.padding, self.stride, self.dilation, self.groups)
        if self._packed is None:  # The best layout depends on the input's size.
            self._packed = ops._reorder_convolution_weight(self.weight, *geometry, list(x.shape))
        x = x.contiguous(memory_format=torch.channels_last)
        y: Tensor = ops._convolution_pointwise(
            x, self._packed, self.bias, *geometry, "none", [], ""
        )
        return y
