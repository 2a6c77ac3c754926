"""A classifier's scores and report on a split, from its outputs for each sample."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixcore.data.store import Rows, Store
from mixcore.data.thumbnails import TILE, data_url, thumbnail
from mixcore.schemas import evaluation
from mixcore.schemas.evaluation import ClassScores, Mistake, SplitReport, SplitSampleScores
from mixcore.schemas.predictions import THRESHOLD
from mixcore.tasks import statistics
from mixcore.tasks.statistics import Flags, Floats
from mixcore.tasks.warnings import class_warnings, quoted

MISTAKES = 32
CONFUSIONS = 20
MATRIX_CLASSES = 200


class SingleLabelScores:
    def __init__(self, outcomes: Floats, labels: NDArray[Any], store: Store, rows: Rows) -> None:
        self.store, self.rows, self.classes = store, rows, store.manifest.classes
        self.labels = labels
        losses, self.confidence, predicted = outcomes.astype(float).T
        self.predicted = predicted.astype(int)
        self.right = self.predicted == self.labels
        parts = self.labels[self.right], self.predicted, self.labels
        self.counts = [np.bincount(part, minlength=len(self.classes)) for part in parts]
        hits, guesses, totals = self.counts
        self.bins = statistics.calibration(np.nan_to_num(self.confidence), self.right)
        self.measures = {
            "loss": float(losses.mean()),
            "accuracy": float(self.right.mean()),
            "balanced_accuracy": _mean_share(hits, totals),
            "macro_f1": _mean_share(2 * hits, guesses + totals),
            "calibration_error": statistics.calibration_error(self.bins),
        }

    def sample_scores(self) -> SplitSampleScores:
        units, accuracy = statistics.units_of(self.store, self.rows), self.measures["accuracy"]
        surplus = np.bincount(units, self.right - accuracy)
        return SplitSampleScores(
            samples=len(self.rows),
            parts=(accuracy + surplus * len(surplus) / len(units)).round(9).tolist(),
            classes=[scores.recall for scores in _class_scores(self.classes, *self.counts)],
        )

    def warnings(self, what: str, report: SplitReport) -> list[str]:
        found, commonest = [], max(report.classes, key=lambda it: it.samples)
        if self.right.sum() <= commonest.samples:
            found.append(
                f"The {what} accuracy is no better than always answering {quoted(commonest.label)}"
                f", which scores {commonest.samples / report.samples:.1%}."
            )
        return found + class_warnings(what, report)

    def report(self) -> SplitReport:
        names, count = self.classes, len(self.classes)
        wrong = np.flatnonzero(~self.right)
        pairs = Counter(zip(self.labels[wrong], self.predicted[wrong], strict=True))
        matrix = None
        if count <= MATRIX_CLASSES:
            cells = np.bincount(self.labels * count + self.predicted, minlength=count**2)
            matrix = cells.reshape(count, count).tolist()
        worst = wrong[np.argsort(-self.confidence[wrong], kind="stable")[:MISTAKES]]
        said = [(names[self.labels[i]], names[self.predicted[i]]) for i in worst]
        return SplitReport(
            samples=len(self.rows),
            classes=_class_scores(self.classes, *self.counts),
            confusion_matrix=matrix,
            confusions=[
                evaluation.Confusion(label=names[label], predicted=names[guess], samples=samples)
                for (label, guess), samples in pairs.most_common(CONFUSIONS)
            ],
            calibration=self.bins,
            calibration_error=self.measures["calibration_error"],
            mistakes=_mistakes(self.store, self.rows[worst], said, self.confidence[worst]),
        )


class MultiLabelScores:
    warnings = staticmethod(class_warnings)

    def __init__(self, outcomes: Floats, labels: NDArray[Any], store: Store, rows: Rows) -> None:
        self.store, self.rows, self.classes = store, rows, store.manifest.classes
        self.labels, self.scores = labels > 0, np.nan_to_num(outcomes[:, 1:])
        self.predicted = self.scores >= THRESHOLD
        self.ranking = statistics.Ranking(self.scores, self.labels)
        self.precisions = self.ranking.average_precisions(np.ones(len(rows), bool))
        parts = self.predicted & self.labels, self.predicted, self.labels
        self.counts = [part.sum(0) for part in parts]
        hits, guesses, totals = self.counts
        negatives = len(rows) - totals
        rejections = negatives - guesses + hits
        self.bins = statistics.calibration(self.scores.ravel(), self.labels.ravel())
        self.measures = {
            "loss": float(outcomes[:, 0].mean(dtype=float)),
            "map": statistics.mean_of_known(self.precisions),
            "accuracy": float((self.predicted == self.labels).all(1).mean()),
            "balanced_accuracy": _mean_share(np.r_[hits, rejections], np.r_[totals, negatives]),
            "macro_f1": _mean_share(2 * hits, guesses + totals),
            "calibration_error": statistics.calibration_error(self.bins),
        }

    def sample_scores(self) -> SplitSampleScores:
        precisions = self.ranking.average_precisions
        return statistics.map_sample_scores(precisions, self.precisions, self.store, self.rows)

    def report(self) -> SplitReport:
        classes = _class_scores(self.classes, *self.counts)
        for scores, precision in zip(classes, self.precisions.tolist(), strict=True):
            scores.average_precision = precision if scores.samples else None
        errors = np.abs(self.scores - self.labels).max(1)
        wrong = (self.predicted != self.labels).any(1).sum()
        worst = np.argsort(-errors, kind="stable")[: min(MISTAKES, wrong)]
        said = [(self._names(self.labels[i]), self._names(self.predicted[i])) for i in worst]
        return SplitReport(
            samples=len(self.rows),
            classes=classes,
            calibration=self.bins,
            calibration_error=self.measures["calibration_error"],
            mistakes=_mistakes(self.store, self.rows[worst], said, errors[worst]),
        )

    def _names(self, present: Flags) -> str:
        return ", ".join(self.classes[index] for index in np.flatnonzero(present))


def _mean_share(parts: NDArray[Any], wholes: NDArray[Any]) -> float:
    """The mean of `parts / wholes`, over the classes whose whole is not 0."""
    return statistics.mean_of_known(parts / np.where(wholes, wholes, np.nan))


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
            image=data_url(thumbnail(store.picture(row, size)), "JPEG"),
        )
        for row, name, (label, predicted), confidence in zip(
            rows.tolist(), store.names(rows), said, confidences.tolist(), strict=True
        )
    ]
