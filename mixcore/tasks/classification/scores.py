"""A classifier's scores and report on a split, from its outputs for each sample."""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixcore.data.store import Rows, Store
from mixcore.data.thumbnails import TILE, data_url, thumbnail
from mixcore.schemas import evaluation
from mixcore.schemas.evaluation import ClassScores, Mistake, SplitReport
from mixcore.schemas.measures import title
from mixcore.schemas.predictions import THRESHOLD
from mixcore.tasks import statistics
from mixcore.tasks.statistics import Flags, Floats, SplitScores
from mixcore.tasks.warnings import class_warnings, quoted

MISTAKES = 32
CONFUSIONS = 20
MATRIX_CLASSES = 200


class ClassifierScores(SplitScores):
    """What one label and several have in common."""

    right: Flags
    ranking: statistics.Ranking | None

    def __init__(self, store: Store, rows: Rows, confidence: Floats, outcomes: Flags) -> None:
        super().__init__(store, rows)
        self.bins = statistics.calibration(np.nan_to_num(confidence).ravel(), outcomes.ravel())
        self.measures["calibration_error"] = statistics.calibration_error(self.bins)

    def parts(self, name: str) -> list[float]:
        if name != "accuracy":
            return super().parts(name)
        accuracy = self.measures["accuracy"]
        surplus = np.bincount(self.units, self.right - accuracy)
        parts: list[float] = (accuracy + surplus * len(surplus) / len(self.rows)).round(9).tolist()
        return parts

    def ranking_measures(self, kept: Flags) -> dict[str, float]:
        if not self.ranking:
            return {}
        return {
            "map": statistics.mean_of_known(self.ranking.average_precisions(kept)),
            "auroc": statistics.mean_of_known(self.ranking.areas_under_roc(kept)),
        }


class SingleLabelScores(ClassifierScores):
    def __init__(
        self,
        outcomes: Floats,
        labels: NDArray[Any],
        store: Store,
        rows: Rows,
        probabilities: Floats | None = None,
        balanced: bool = False,
    ) -> None:
        """A row of `outcomes` starts with the loss, the confidence and the class predicted.

        AUROC and mAP are measured if every class's `probabilities` are given. A `balanced` model
        gives up accuracy on purpose, so its warnings go by its balanced accuracy.
        """
        self.outcomes, self.labels, self.classes = outcomes, labels, store.manifest.classes
        self.losses, self.confidence, predicted = outcomes[:, :3].astype(float).T
        self.predicted = predicted.astype(int)
        self.right, self.balanced = self.predicted == labels, balanced
        self.ranking = None
        if probabilities is not None:
            one_hot = labels[:, None] == np.arange(probabilities.shape[1])
            self.ranking = statistics.Ranking(np.nan_to_num(probabilities), one_hot)
        self.counts = self._counts(np.ones(len(rows), bool))
        super().__init__(store, rows, self.confidence, self.right)

    def measure(self, kept: Flags) -> dict[str, float]:
        hits, guesses, totals = self._counts(kept)
        return {
            "loss": float(self.losses[kept].mean()),
            "accuracy": float(self.right[kept].mean()),
            "balanced_accuracy": _mean_share(hits, totals),
            "macro_f1": _mean_share(2 * hits, guesses + totals),
        } | self.ranking_measures(kept)

    def class_scores(self) -> list[float | None]:
        return [scores.recall for scores in _class_scores(self.classes, *self.counts)]

    def _counts(self, kept: Flags) -> list[NDArray[Any]]:
        """Each class's hits, guesses and samples."""
        parts = self.labels[kept & self.right], self.predicted[kept], self.labels[kept]
        return [np.bincount(part, minlength=len(self.classes)) for part in parts]

    def warnings(self, what: str, report: SplitReport) -> list[str]:
        found, commonest = [], max(report.classes, key=lambda it: it.samples)
        name, constant = "accuracy", commonest.samples / report.samples
        if self.balanced:
            name, constant = "balanced_accuracy", 1 / sum(it.samples > 0 for it in report.classes)
        if self.measures[name] <= constant:
            found.append(
                f"The {what} {title(name)} is no better than always answering "
                f"{quoted(commonest.label)}, which scores {constant:.1%}."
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


class MultiLabelScores(ClassifierScores):
    warnings = staticmethod(class_warnings)
    ranking: statistics.Ranking

    def __init__(
        self,
        outcomes: Floats,
        labels: NDArray[Any],
        store: Store,
        rows: Rows,
        thresholds: list[float] | None,
        predicted: Flags | None = None,
    ) -> None:
        """A row of `outcomes` starts with the loss and each class's probability.

        The model's `thresholds` decide what it predicts, unless that is given as `predicted`.
        Classes that they do not cover have the usual one.
        """
        self.outcomes, self.labels, self.classes = outcomes, labels > 0, store.manifest.classes
        count, known = len(self.classes), thresholds or []
        self.losses, self.scores = outcomes[:, 0], np.nan_to_num(outcomes[:, 1 : 1 + count])
        self.thresholds = known + [THRESHOLD] * (count - len(known))
        self.predicted = self.scores >= self.thresholds if predicted is None else predicted
        self.right = (self.predicted == self.labels).all(1)
        self.ranking = statistics.Ranking(self.scores, self.labels)
        self.counts = self._counts(np.ones(len(rows), bool))
        super().__init__(store, rows, self.scores, self.labels)

    def measure(self, kept: Flags) -> dict[str, float]:
        hits, guesses, totals = self._counts(kept)
        negatives = kept.sum() - totals
        rejections = negatives - guesses + hits
        return {
            "loss": float(self.losses[kept].mean(dtype=float)),
            **self.ranking_measures(kept),
            "accuracy": float(self.right[kept].mean()),
            "balanced_accuracy": _mean_share(np.r_[hits, rejections], np.r_[totals, negatives]),
            "macro_f1": _mean_share(2 * hits, guesses + totals),
        }

    @cached_property
    def precisions(self) -> list[float | None]:
        return statistics.with_nulls(self.ranking.average_precisions(self.units >= 0))

    def class_scores(self) -> list[float | None]:
        return self.precisions

    def _counts(self, kept: Flags) -> list[NDArray[Any]]:
        """Each class's hits, guesses and samples."""
        predicted, labels = self.predicted[kept], self.labels[kept]
        return [part.sum(0) for part in (predicted & labels, predicted, labels)]

    def report(self) -> SplitReport:
        classes = _class_scores(self.classes, *self.counts)
        for place, scores in enumerate(classes):
            scores.average_precision = self.precisions[place]
            scores.threshold = self.thresholds[place]
        errors = np.abs(self.scores - self.labels).max(1)
        wrong = np.flatnonzero(~self.right)
        worst = wrong[np.argsort(-errors[wrong], kind="stable")[:MISTAKES]]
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
