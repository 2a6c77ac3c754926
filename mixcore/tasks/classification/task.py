"""Classification, as a task of the training loop, with one label for each sample or several."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from mixcore.data.store import Store
from mixcore.schemas.job import JobSpec
from mixcore.tasks.classification.head import fit_head, start_at_priors
from mixcore.tasks.classification.probes import Probes
from mixcore.tasks.classification.scores import MultiLabelScores, SingleLabelScores
from mixcore.tasks.supervised import SupervisedTask
from mixcore.training.defaults import Devices
from mixcore.training.ranks import Ranks
from mixcore.training.seeds import Stream, generator


class SingleLabel:
    metrics: tuple[str, ...] = ("accuracy",)
    scores = staticmethod(SingleLabelScores)

    def loss(self, logits: Tensor, target: Tensor, smoothing: float) -> Tensor:
        # A prediction earns the weight that its class has in the target, before smoothing.
        credit = target.gather(1, logits.argmax(1, keepdim=True)).mean()
        credit = (credit - smoothing / target.shape[1]) / (1 - smoothing)
        return torch.stack([F.cross_entropy(logits, target), credit.clamp(0, 1)])

    def outcomes(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = F.cross_entropy(logits, labels, reduction="none")
        return torch.column_stack([losses, *logits.softmax(1).max(1)])

    def corrupt(self, labels: NDArray[Any], classes: int, rng: np.random.Generator) -> NDArray[Any]:
        return np.asarray((labels + rng.integers(1, classes, len(labels))) % classes)


class MultiLabel:
    """Binary cross-entropy, summed over classes, so that `lr` means what it does for one label."""

    metrics: tuple[str, ...] = ()
    scores = staticmethod(MultiLabelScores)

    def loss(self, logits: Tensor, target: Tensor, smoothing: float) -> Tensor:
        return self._losses(logits, target).mean(0, keepdim=True)

    def outcomes(self, logits: Tensor, labels: Tensor) -> Tensor:
        return torch.column_stack([self._losses(logits, labels.float()), logits.sigmoid()])

    def corrupt(self, labels: NDArray[Any], classes: int, rng: np.random.Generator) -> NDArray[Any]:
        shifts = rng.integers(1, classes, (len(labels), 1))
        return np.take_along_axis(labels, (np.arange(classes) + shifts) % classes, 1)

    def _losses(self, logits: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, target, reduction="none").sum(1)


class ClassificationTask(SupervisedTask):
    def __init__(
        self, spec: JobSpec, store: Store, ranks: Ranks, init_from: Path | None, devices: Devices
    ) -> None:
        super().__init__(spec, store, ranks, init_from, devices)
        objective = MultiLabel() if store.manifest.multilabel else SingleLabel()
        self.objective, self.metrics, self.fit_layer = objective, objective.metrics, fit_head
        self.true_labels, self.labels = store.labels(), store.labels()
        rng, train = generator(spec.seed, Stream.LABEL_NOISE), self.rows["train"]
        self.corrupted = rows = rng.choice(train, round(spec.label_noise * len(train)), False)
        self.labels[rows] = objective.corrupt(self.labels[rows], len(self.card.classes), rng)

    def build_model(self, initialise: bool) -> nn.Module:
        model = super().build_model(initialise)
        if initialise and self.labels.ndim == 2 and not (self.keeps_head or self.recipe.fit_head):
            start_at_priors(self.classifier(model), self.labels[self.rows["train"]].mean(0))
        return model

    def probe(self, model: nn.Module, final: bool) -> dict[str, float]:
        probes = Probes(self, model)
        found = probes.memorisation(self.corrupted) if len(self.corrupted) else {}
        return found | probes.chosen() if final else found


TASK = ClassificationTask
