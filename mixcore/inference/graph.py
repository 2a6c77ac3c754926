"""A model's whole graph, from pixels to scores."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from mixcore.data.augment import Normalise
from mixcore.schemas.model_card import ModelCard

Activation = Callable[[Tensor], Tensor]


class InferenceGraph(nn.Module):
    def __init__(
        self, card: ModelCard, network: nn.Module, activate: Activation, device: torch.device
    ) -> None:
        super().__init__()
        self.normalise = Normalise(card.mean, card.std, device)
        self.network, self.activate = network, activate

    def forward(self, pixels: Tensor) -> Tensor:
        return self.activate(self.network(self.normalise(pixels)))
