"""Classification, as a task of the training loop, with one label for each sample or several."""

from functools import partial
from pathlib import Path

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from mixcore.data.store import Store
from mixcore.schemas.dataset import Split
from mixcore.schemas.job import JobSpec
from mixcore.tasks.classification.head import fit_head, start_at_priors
from mixcore.tasks.classification.objectives import (
    LogitAdjustment,
    MultiLabel,
    SingleLabel,
)
from mixcore.tasks.classification.probes import Probes
from mixcore.tasks.classification.rules import RANKING_METRICS, THRESHOLD_METRICS
from mixcore.tasks.linear_probe import leave_one_out
from mixcore.tasks.supervised import SupervisedTask
from mixcore.training.defaults import Devices
from mixcore.training.ranks import Ranks
from mixcore.training.seeds import Stream, generator
from mixcore.training.task import Scores

RARE_RATIO = 8
"""A class is rare if the commonest has this many times its samples."""
TRIAL_FLOOR = 0.01
"""The least probability in a trial, whose linear fit can also give less than none."""


class ClassificationTask(SupervisedTask):
    objective: SingleLabel | MultiLabel

    def __init__(
        self, spec: JobSpec, store: Store, ranks: Ranks, init_from: Path | None, devices: Devices
    ) -> None:
        super().__init__(spec, store, ranks, init_from, devices)
        multilabel, classes = store.manifest.multilabel, len(self.card.classes)
        corrupt = MultiLabel.corrupt if multilabel else SingleLabel.corrupt
        self.true_labels, self.labels = store.labels(), store.labels()
        rng, train = generator(spec.seed, Stream.LABEL_NOISE), self.rows["train"]
        self.corrupted = rows = rng.choice(train, round(spec.label_noise * len(train)), False)
        self.labels[rows] = corrupt(self.labels[rows], classes, rng)
        self.objective = self._objective()
        self.metrics = self.objective.metrics
        self.fit_layer = partial(fit_head, balance=self.balance)

    def has_rare_classes(self) -> bool:
        """This follows the dataset alone, so that all of a study's runs have the same metric."""
        if self.store.manifest.multilabel:
            return False
        counts = np.unique(self.store.labels()[self.store.split(0)["train"]], return_counts=True)[1]
        return bool(counts.max() >= RARE_RATIO * counts.min())

    def evaluate(self, model: nn.Module, split: Split) -> Scores:
        scores, metric = super().evaluate(model, split), self.score.name
        # At a threshold of 0.5, the best epoch would not be the best once thresholds are fitted.
        if self.store.manifest.multilabel and split == "val" and metric in THRESHOLD_METRICS:
            return self.objective.calibrate(scores, metric).scores
        return scores

    def calibrate(self, validation: Scores) -> Scores:
        fit = self.objective.calibrate(validation, self.score.name)
        self.card = self.card.calibrated(fit.temperature, fit.thresholds)
        self.objective = self._objective()
        return fit.scores

    def _objective(self) -> SingleLabel | MultiLabel:
        """The objective that scores a network's logits as a model with this card predicts."""
        card, labels = self.card, self.labels[self.rows["train"]]
        if labels.ndim == 2:
            return MultiLabel(np.asarray(labels.any(0)), card.temperature, card.thresholds)
        counts = np.bincount(labels, minlength=len(card.classes))
        adjustment = LogitAdjustment(counts, self.ranks.device) if self.balance else None
        return SingleLabel(card.temperature, self.score.name in RANKING_METRICS, adjustment)

    def build_model(self, initialise: bool) -> nn.Module:
        model = super().build_model(initialise)
        if initialise and self.labels.ndim == 2 and not (self.keeps_head or self.recipe.fit_head):
            start_at_priors(self.classifier(model), self.labels[self.rows["train"]].mean(0))
        return model

    def trial_logits(self, features: Tensor, labels: Tensor) -> Tensor:
        if labels.ndim == 2:
            return leave_one_out(features, labels).logit(TRIAL_FLOOR)
        targets = F.one_hot(labels, len(self.card.classes))
        return leave_one_out(features, targets).clamp(min=TRIAL_FLOOR).log()

    def probe(self, model: nn.Module, final: bool) -> dict[str, float]:
        probes = Probes(self, model)
        found = probes.memorisation(self.corrupted) if len(self.corrupted) else {}
        return found | probes.chosen() if final else found


TASK = ClassificationTask
