"""How a classifier did on a split, from what it said of each sample."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixcore.data.decode import decode
from mixcore.data.sheet import TILE, data_url, thumbnail
from mixcore.data.store import Rows, Store
from mixcore.evaluation import CalibrationBin, ClassScores, Confusion, Mistake, SplitReport

BINS = 15
MISTAKES = 32
CONFUSIONS = 20
MATRIX_CLASSES = 200

Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]


class SingleLabelScores:
    def __init__(self, outcomes: Floats, store: Store, rows: Rows) -> None:
        self.store, self.rows, self.classes = store, rows, store.manifest.classes
        self.labels = store.labels()[rows]
        losses, self.confidence, predicted = outcomes.astype(float).T
        self.predicted = predicted.astype(int)
        self.right = self.predicted == self.labels
        self.measures = {"loss": float(losses.mean()), "accuracy": float(self.right.mean())}

    def report(self) -> SplitReport:
        names, count = self.classes, len(self.classes)
        hits, guesses, totals = (
            np.bincount(part, minlength=count)
            for part in (self.labels[self.right], self.predicted, self.labels)
        )
        wrong = np.flatnonzero(~self.right)
        pairs = Counter(zip(self.labels[wrong], self.predicted[wrong], strict=True))
        matrix = None
        if count <= MATRIX_CLASSES:
            cells = np.bincount(self.labels * count + self.predicted, minlength=count**2)
            matrix = cells.reshape(count, count).tolist()
        worst = wrong[np.argsort(-self.confidence[wrong], kind="stable")[:MISTAKES]]
        said = [(names[self.labels[i]], names[self.predicted[i]]) for i in worst]
        bins = calibration(self.confidence, self.right)
        return SplitReport(
            samples=len(self.rows),
            classes=_class_scores(names, hits, guesses, totals),
            confusion_matrix=matrix,
            confusions=[
                Confusion(label=names[label], predicted=names[guess], samples=samples)
                for (label, guess), samples in pairs.most_common(CONFUSIONS)
            ],
            calibration=bins,
            calibration_error=calibration_error(bins),
            mistakes=_mistakes(self.store, self.rows[worst], said, self.confidence[worst]),
        )


class MultiLabelScores:
    """A class is predicted where its score reaches a half."""

    def __init__(self, outcomes: Floats, store: Store, rows: Rows) -> None:
        self.store, self.rows, self.classes = store, rows, store.manifest.classes
        self.labels, self.scores = store.labels()[rows] > 0, outcomes[:, 1:]
        self.predicted = self.scores >= 0.5
        self.precisions = average_precisions(self.scores, self.labels)
        self.measures = {
            "loss": float(outcomes[:, 0].mean(dtype=float)),
            "map": _mean_of_known(self.precisions),
            "accuracy": float((self.predicted == self.labels).all(1).mean()),
        }

    def report(self) -> SplitReport:
        hits = (self.predicted & self.labels).sum(0)
        classes = _class_scores(self.classes, hits, self.predicted.sum(0), self.labels.sum(0))
        for scores, precision in zip(classes, self.precisions.tolist(), strict=True):
            scores.average_precision = precision if scores.samples else None
        errors = np.abs(self.scores - self.labels).max(1)
        worst = np.argsort(-errors, kind="stable")[: min(MISTAKES, (errors > 0.5).sum())]
        said = [(self._spell(self.labels[i]), self._spell(self.predicted[i])) for i in worst]
        bins = calibration(self.scores.ravel(), self.labels.ravel())
        return SplitReport(
            samples=len(self.rows),
            classes=classes,
            calibration=bins,
            calibration_error=calibration_error(bins),
            mistakes=_mistakes(self.store, self.rows[worst], said, errors[worst]),
        )

    def _spell(self, present: Flags) -> str:
        return ", ".join(self.classes[index] for index in np.flatnonzero(present))


def average_precisions(scores: Floats, labels: Flags) -> Floats:
    """For each class, or NaN where it has no sample."""
    from sklearn.metrics import average_precision_score

    columns = zip(labels.T, np.nan_to_num(scores.T), strict=True)
    return np.array([average_precision_score(y, p) if y.any() else np.nan for y, p in columns])


def calibration(confidence: Floats, right: Flags) -> list[CalibrationBin]:
    """Bins of equal width, less the empty ones."""
    places = np.minimum((confidence * BINS).astype(int), BINS - 1)
    sums = zip(
        *(np.bincount(places, weights) for weights in (None, confidence, right)), strict=True
    )
    return [CalibrationBin(samples=n, confidence=c / n, accuracy=r / n) for n, c, r in sums if n]


def calibration_error(bins: list[CalibrationBin]) -> float:
    gaps = [abs(bin.confidence - bin.accuracy) for bin in bins]
    return float(np.average(gaps, weights=[bin.samples for bin in bins]))


def _mean_of_known(values: Floats) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else 0.0


def _class_scores(names: list[str], *counts: NDArray[Any]) -> list[ClassScores]:
    return [
        ClassScores(
            label=name,
            samples=total,
            precision=hits / guesses if guesses else None,
            recall=hits / total if total else None,
        )
        for name, hits, guesses, total in zip(names, *counts, strict=True)
    ]


def _mistakes(
    store: Store, rows: Rows, said: list[tuple[str, str]], confidences: Floats
) -> list[Mistake]:
    size = min(TILE, store.manifest.side)
    return [
        Mistake(
            file=name,
            label=label,
            predicted=predicted,
            confidence=confidence,
            image=data_url(thumbnail(decode(store.original(row), size)[0]), "JPEG"),
        )
        for row, name, (label, predicted), confidence in zip(
            rows.tolist(), store.names(rows), said, confidences.tolist(), strict=True
        )
    ]
