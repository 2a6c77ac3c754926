"""Fits a classifier's temperature, and a multi-label one's thresholds, to held-out samples.

Each fit is made once on all the samples, for the model, and once without each fold, so that the
samples can be scored by a fit that has not seen them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mixcore.data.store import Rows
from mixcore.schemas.predictions import THRESHOLD
from mixcore.tasks.statistics import Flags, Floats

FOLDS = 10
KEPT_LOGITS = 64
LOG_TEMPERATURES = np.arange(-3, 4, 0.04)
PRIOR_SPREAD = 1.0
"""The standard deviation of the log of the temperature, before any sample is seen."""
FITTED_VALUES = 500_000
"""One number needs no more logits than this to be fitted."""
LOGIT_STEP, LOGIT_LIMIT = 0.1, 12
PRIOR_POSITIVES = 30
"""With this many positives, a class's labels and the model's probabilities count equally."""


@dataclass(frozen=True)
class TopLogits:
    """As much of each sample's logits as rescaling them needs, however many classes there are."""

    top: Floats
    """The largest, in order. Past `KEPT_LOGITS`, one more column stands for each of the rest."""
    true: Floats
    """The logit of the true class."""
    classes: int

    def __getitem__(self, rows: Rows) -> "TopLogits":
        return TopLogits(self.top[rows], self.true[rows], self.classes)

    def scaled(self, temperatures: Floats) -> "TopLogits":
        """Divided by a temperature for each sample."""
        return TopLogits(self.top / temperatures[:, None], self.true / temperatures, self.classes)

    def losses(self, temperature: float = 1) -> Floats:
        lead = (self.top[:, 0] - self.true) / temperature
        return np.asarray(softplus(-self.log_odds(temperature)) + lead)

    def log_odds(self, temperature: float = 1) -> Floats:
        """The log-odds of the likeliest class against all the others."""
        if self.classes == 1:
            return np.full(len(self.top), float(LOGIT_LIMIT))
        top = self.top.astype(float)
        others = np.exp((top[:, 1:] - top[:, 1:2]) / temperature)
        others[:, -1] *= self.classes - others.shape[1]
        return np.asarray((top[:, 0] - top[:, 1]) / temperature - np.log(others.sum(1)))


def softplus(x: Floats) -> Floats:
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


def sigmoid(logits: Floats) -> Floats:
    return np.asarray(np.exp(-softplus(-logits)))


def binary_losses(logits: Floats, outcomes: Flags) -> Floats:
    return softplus(np.where(outcomes, -logits, logits))


def fit_softmax(logits: TopLogits, folds: Rows) -> tuple[float, Floats]:
    """The temperature with the lowest cross-entropy, and each fold's (arXiv 1706.04599)."""
    kept = _thinned(*logits.top.shape)
    return _fit_temperature(logits[kept].losses, folds[kept])


def fit_confidence(logits: TopLogits, right: Flags, folds: Rows) -> tuple[float, Floats]:
    """The temperature at which the top probability best predicts being right, and each fold's."""
    kept = _thinned(*logits.top.shape)
    log_odds = logits[kept].log_odds
    return _fit_temperature(lambda it: binary_losses(log_odds(it), right[kept]), folds[kept])


def fit_sigmoid(logits: Floats, labels: Flags, folds: Rows) -> tuple[float, Floats]:
    """The temperature at which each probability best predicts its label, and each fold's."""
    kept = _thinned(*logits.shape)
    logits, labels = logits[kept], labels[kept]
    return _fit_temperature(lambda it: binary_losses(logits / it, labels).sum(1), folds[kept])


def fit_thresholds(logits: Floats, labels: Flags, metric: str) -> Floats:
    """For each class, the probability from which predicting it does best by `metric`.

    `logits` are calibrated. A few positives would put the threshold wherever they happen to lie,
    so the labels are shrunk towards the model's own probabilities, the more the fewer there are.
    """
    positives = labels.sum(0)
    trust = positives / (positives + PRIOR_POSITIVES)
    expected = trust * labels + (1 - trust) * sigmoid(logits)
    edges = np.arange(-LOGIT_LIMIT, LOGIT_LIMIT, LOGIT_STEP)
    bins = ((logits + LOGIT_LIMIT) // LOGIT_STEP).clip(0, len(edges) - 1).astype(int)
    bins += len(edges) * np.arange(len(positives))

    def from_each_edge(weights: Floats | None) -> Floats:
        sums = np.bincount(bins.ravel(), weights, len(edges) * len(positives))
        return np.asarray(sums.reshape(-1, len(edges))[:, ::-1].cumsum(1)[:, ::-1])

    hits, guesses = from_each_edge(expected.ravel()), from_each_edge(None)
    present = hits[:, :1].clip(1e-9)
    if metric == "accuracy":
        gain = 2 * hits - guesses
    elif metric == "balanced_accuracy":
        gain = hits / present - (guesses - hits) / (len(labels) - present).clip(1e-9)
    else:
        gain = 2 * hits / (guesses + present)
    # Of thresholds that do equally well, the one nearest to a half is taken.
    best = sigmoid(edges[(gain - 1e-9 * np.abs(edges)).argmax(1)])
    # Predicting a class everywhere is best for F1 where the model knows nothing of it, but of no
    # use to anyone. A calibrated model's best threshold is never below half the class's share.
    return np.where(positives > 0, np.maximum(best, positives / max(len(labels), 1) / 2), THRESHOLD)


def _fit_temperature(losses: Callable[[float], Floats], folds: Rows) -> tuple[float, Floats]:
    """The posterior mean, on a log scale, given all the samples and given all but each fold.

    With no mistake to learn from, the loss falls with the temperature, and the prior holds it.
    """
    each = map(losses, np.exp(LOG_TEMPERATURES))
    by_fold = np.array([np.bincount(folds, it, FOLDS) for it in each]).T
    whole = by_fold.sum(0) + (LOG_TEMPERATURES / PRIOR_SPREAD) ** 2 / 2
    costs = np.vstack([whole, whole - by_fold])
    weights = np.exp(costs.min(1, keepdims=True) - costs)
    temperatures = np.exp(weights @ LOG_TEMPERATURES / weights.sum(1))
    return round(float(temperatures[0]), 4), temperatures[1:]


def _thinned(samples: int, width: int) -> Rows:
    count = min(samples, max(1, FITTED_VALUES // width))
    return np.arange(count) * samples // count
