"""A classifier's loss, and what its scores need of its logits, for one label or several."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from mixcore.data.store import Rows, Store
from mixcore.schemas.predictions import THRESHOLD
from mixcore.tasks.classification.calibration import (
    FOLDS,
    KEPT_LOGITS,
    TopLogits,
    binary_losses,
    fit_confidence,
    fit_sigmoid,
    fit_softmax,
    fit_thresholds,
    sigmoid,
)
from mixcore.tasks.classification.rules import RANKING_METRICS
from mixcore.tasks.classification.scores import MultiLabelScores, SingleLabelScores
from mixcore.tasks.statistics import Flags, Floats
from mixcore.training.task import Scores


class Calibrated(NamedTuple):
    temperature: float
    thresholds: list[float] | None
    scores: Scores
    """Cross-fitted: each sample is scored with what was fitted to the other folds."""


class LogitAdjustment:
    """Has the loss supply the class priors, so that the network learns to do without them.

    From Menon et al., "Long-tail learning via logit adjustment" (arXiv 2007.07314).
    """

    def __init__(self, counts: NDArray[Any], device: torch.device) -> None:
        self.priors = torch.tensor(counts / counts.sum(), dtype=torch.float32, device=device)
        # A class with no sample is not let off, or nothing would teach the network to rule it out.
        self.offsets = (self.priors / self.priors.max()).log().nan_to_num(neginf=0)

    def __call__(self, logits: Tensor, target: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
        # Smoothing follows the priors too. An even share can be many times a rare class's prior,
        # and that class would then win on every sample.
        return logits + self.offsets, target + smoothing * (self.priors - 1 / target.shape[1])


@dataclass(frozen=True)
class SingleLabel:
    metrics: ClassVar[tuple[str, ...]] = ("accuracy",)

    temperature: float = 1
    ranked: bool = False
    """Whether to measure AUROC and mAP, which keep every class's probability for every sample."""
    adjustment: LogitAdjustment | None = None

    def loss(self, logits: Tensor, target: Tensor, smoothing: float) -> Tensor:
        # A prediction earns the weight that its class has in the target, before smoothing.
        credit = target.gather(1, logits.argmax(1, keepdim=True)).mean()
        credit = (credit - smoothing / target.shape[1]) / (1 - smoothing)
        if self.adjustment:
            logits, target = self.adjustment(logits, target, smoothing)
        return torch.stack([F.cross_entropy(logits, target), credit.clamp(0, 1)])

    def outcomes(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The loss, the confidence, the class predicted, any probabilities, and `TopLogits`."""
        logits = (logits / self.temperature).log_softmax(1)
        top, guesses = logits.max(1)
        columns = [F.nll_loss(logits, labels, reduction="none"), top.exp(), guesses]
        if self.ranked:
            columns.append(logits.exp())
        ordered = logits.sort(1, descending=True).values
        columns.append(ordered[:, :KEPT_LOGITS])
        if rest := ordered[:, KEPT_LOGITS:].shape[1]:
            columns.append(ordered[:, KEPT_LOGITS:].logsumexp(1) - math.log(rest))
        return torch.column_stack(columns)

    def scores(
        self, outcomes: NDArray[Any], labels: NDArray[Any], store: Store, rows: Rows
    ) -> SingleLabelScores:
        probabilities = outcomes[:, 3 : 3 + len(store.manifest.classes)] if self.ranked else None
        return SingleLabelScores(
            outcomes, labels, store, rows, probabilities, bool(self.adjustment)
        )

    def calibrate(self, scores: Scores, metric: str) -> Calibrated:
        assert isinstance(scores, SingleLabelScores)
        outcomes, classes, folds = scores.outcomes.copy(), len(scores.classes), scores.units % FOLDS
        logits = TopLogits(outcomes[:, 3 + classes * self.ranked :], -scores.losses, classes)
        if self.adjustment:
            # Its probabilities assume equal classes, which these samples do not have. No
            # temperature mends them all, so it is fitted to the one that is shown as confidence.
            temperature, others = fit_confidence(logits, scores.right, folds)
        else:
            temperature, others = fit_softmax(logits, folds)
        logits = logits.scaled(others[folds])
        outcomes[:, 0], outcomes[:, 1] = logits.losses(), sigmoid(logits.log_odds())
        fitted = self.scores(outcomes, scores.labels, scores.store, scores.rows)
        return Calibrated(temperature, None, fitted)

    @staticmethod
    def corrupt(labels: NDArray[Any], classes: int, rng: np.random.Generator) -> NDArray[Any]:
        return np.asarray((labels + rng.integers(1, classes, len(labels))) % classes)


@dataclass(frozen=True)
class MultiLabel:
    """Binary cross-entropy, summed over classes, so that `lr` means what it does for one label."""

    metrics: ClassVar[tuple[str, ...]] = ()

    trained: Flags
    """The classes that training has samples of. No threshold can recover the others."""
    temperature: float = 1
    thresholds: list[float] | None = None

    def loss(self, logits: Tensor, target: Tensor, smoothing: float) -> Tensor:
        return self._losses(logits, target).mean(0, keepdim=True)

    def outcomes(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits = logits / self.temperature
        return torch.column_stack([self._losses(logits, labels.float()), logits.sigmoid(), logits])

    def scores(
        self, outcomes: NDArray[Any], labels: NDArray[Any], store: Store, rows: Rows
    ) -> MultiLabelScores:
        return MultiLabelScores(outcomes, labels, store, rows, self.thresholds)

    def calibrate(self, scores: Scores, metric: str) -> Calibrated:
        assert isinstance(scores, MultiLabelScores)
        labels, folds = scores.labels, scores.units % FOLDS
        logits = np.nan_to_num(scores.outcomes[:, -len(scores.classes) :])

        def thresholds(kept: Flags, temperature: float) -> Floats:
            found = fit_thresholds(logits[kept] / temperature, labels[kept], metric)
            return np.where(self.trained, found, THRESHOLD)

        temperature, others = fit_sigmoid(logits, labels, folds)
        stored = [float(f"{it:.6g}") for it in thresholds(folds >= 0, temperature)]
        by_fold = np.array([thresholds(folds != fold, it) for fold, it in enumerate(others)])
        scaled = logits / others[folds, None]
        losses, probabilities = binary_losses(scaled, labels).sum(1), sigmoid(scaled)
        outcomes = np.column_stack([losses, probabilities, logits])
        predicted = probabilities >= by_fold[folds]
        fitted = MultiLabelScores(outcomes, labels, scores.store, scores.rows, stored, predicted)
        # No temperature reorders a class's samples, but one for each fold would.
        fitted.ranking = scores.ranking
        fitted.measures |= {name: scores.measures[name] for name in RANKING_METRICS}
        return Calibrated(temperature, stored, fitted)

    @staticmethod
    def corrupt(labels: NDArray[Any], classes: int, rng: np.random.Generator) -> NDArray[Any]:
        shifts = rng.integers(1, classes, (len(labels), 1))
        return np.take_along_axis(labels, (np.arange(classes) + shifts) % classes, 1)

    def _losses(self, logits: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, target, reduction="none").sum(1)
