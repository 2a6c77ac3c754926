"""What a classifier's outputs mean: one label for each sample, or any number of them."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from mixcore.data.store import Rows, Store
from mixcore.tasks.classification.scores import MultiLabelScores, SingleLabelScores
from mixcore.training.task import Scores


class SingleLabel:
    metrics: tuple[str, ...] = ("accuracy",)

    def loss(self, logits: Tensor, target: Tensor, smoothing: float) -> Tensor:
        # A prediction earns the weight that its class has in the target, before smoothing.
        credit = target.gather(1, logits.argmax(1, keepdim=True)).mean()
        credit = (credit - smoothing / target.shape[1]) / (1 - smoothing)
        return torch.stack([F.cross_entropy(logits, target), credit.clamp(0, 1)])

    def outcomes(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = F.cross_entropy(logits, labels, reduction="none")
        return torch.column_stack([losses, *logits.softmax(1).max(1)])

    def scores(
        self, outcomes: NDArray[Any], labels: NDArray[Any], store: Store, rows: Rows
    ) -> Scores:
        return SingleLabelScores(outcomes, labels, store, rows)

    def corrupt(self, labels: NDArray[Any], classes: int, rng: np.random.Generator) -> NDArray[Any]:
        return np.asarray((labels + rng.integers(1, classes, len(labels))) % classes)


class MultiLabel:
    """The loss is summed over the classes, so a learning rate means what it does for one label."""

    metrics: tuple[str, ...] = ()

    def loss(self, logits: Tensor, target: Tensor, smoothing: float) -> Tensor:
        return self._losses(logits, target).mean(0, keepdim=True)

    def outcomes(self, logits: Tensor, labels: Tensor) -> Tensor:
        return torch.column_stack([self._losses(logits, labels.float()), logits.sigmoid()])

    def scores(
        self, outcomes: NDArray[Any], labels: NDArray[Any], store: Store, rows: Rows
    ) -> Scores:
        return MultiLabelScores(outcomes, labels, store, rows)

    def corrupt(self, labels: NDArray[Any], classes: int, rng: np.random.Generator) -> NDArray[Any]:
        shifts = rng.integers(1, classes, (len(labels), 1))
        return np.take_along_axis(labels, (np.arange(classes) + shifts) % classes, 1)

    def _losses(self, logits: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, target, reduction="none").sum(1)
