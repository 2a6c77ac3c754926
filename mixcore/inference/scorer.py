"""A classifier's whole graph, from pixels to probabilities."""

import torch
from torch import Tensor, nn

from mixcore.data.augment import Normalise
from mixcore.models.file import ModelCard


class Scorer(nn.Module):
    def __init__(
        self, card: ModelCard, network: nn.Module, exclusive: bool, device: torch.device
    ) -> None:
        super().__init__()
        self.normalise, self.network = Normalise(card.mean, card.std, device), network
        self.activation = nn.Softmax(1) if exclusive else nn.Sigmoid()

    def forward(self, pixels: Tensor) -> Tensor:
        scores: Tensor = self.activation(self.network(self.normalise(pixels)))
        return scores
