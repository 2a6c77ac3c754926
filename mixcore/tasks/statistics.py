"""The arithmetic behind the scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixcore.data.store import Rows, Store
from mixcore.schemas.evaluation import CalibrationBin, SplitSampleScores

BINS = 15
JACKKNIFE_PARTS = 40

Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]


class SplitScores(ABC):
    """The base of a task's `Scores`. All follows from measuring some of the samples."""

    def __init__(self, store: Store, rows: Rows) -> None:
        self.store, self.rows = store, rows
        self.measures = self.measure(np.ones(len(rows), bool))

    @cached_property
    def units(self) -> Rows:
        return units_of(self.store, self.rows)

    @abstractmethod
    def measure(self, kept: Flags) -> dict[str, float]: ...

    @abstractmethod
    def class_scores(self) -> list[float | None]:
        """Each class's recall or average precision."""

    def parts(self, name: str) -> list[float]:
        return jackknife(lambda kept: self.measure(kept)[name], self.units)

    def sample_scores(self, name: str) -> SplitSampleScores:
        parts, classes = self.parts(name), self.class_scores()
        return SplitSampleScores(samples=len(self.rows), parts=parts, classes=classes)


class Ranking:
    """The samples in order of score, for each class. Sorting once makes a jackknife cheap."""

    def __init__(self, scores: Floats, labels: Flags) -> None:
        self.order = np.argsort(-scores.T, kind="stable")
        self.positive = np.take_along_axis(labels.T, self.order, 1)
        ranked = np.take_along_axis(-scores.T, self.order, 1)
        # Samples that tie share the precision at the last of them.
        self.ends = np.array([row.searchsorted(row, "right") - 1 for row in ranked])
        self.ranked_classes = scores.shape[1]
        """Any further class has no scores, so it finds nothing. Ties would earn it its share."""

    def average_precisions(self, kept: Flags) -> Floats:
        """Each class's average precision over the `kept` samples, or NaN where it has none."""
        seen = kept[self.order]
        hits = seen & self.positive
        precision = np.take_along_axis(hits.cumsum(1) / seen.cumsum(1).clip(1), self.ends, 1)
        precision[self.ranked_classes :] = 0
        return np.asarray((precision * hits).sum(1) / np.where(hits.any(1), hits.sum(1), np.nan))

    def areas_under_roc(self, kept: Flags) -> Floats:
        """Each class's AUROC over the `kept` samples, or NaN where it has all of them or none."""
        seen = kept[self.order]
        hits, others = seen & self.positive, seen & ~self.positive

        def down_to(flags: Flags) -> Rows:
            return np.take_along_axis(flags.cumsum(1), self.ends, 1)

        # A tie is counted once as a win and once as a loss, which makes it worth a half.
        lead = (down_to(hits) * others).sum(1) - (down_to(others) * hits).sum(1)
        pairs = hits.sum(1) * others.sum(1)
        return np.asarray(0.5 + lead / np.where(pairs, 2 * pairs, np.nan))


def units_of(store: Store, rows: Rows) -> Rows:
    """Numbers the independent samples among `rows`. Copies and a group's members share one."""
    return np.unique(store.group_keys()[rows], return_inverse=True)[1]


def jackknife(score: Callable[[Flags], float], units: Rows) -> list[float]:
    """Pseudo-values of `score`, which takes the samples to keep, centred on its whole value."""
    count = min(JACKKNIFE_PARTS, int(units.max()) + 1)
    if count == 1:
        return [score(units >= 0)]
    without = np.array([score(units % count != part) for part in range(count)])
    parts: list[float] = (score(units >= 0) + (count - 1) * (without.mean() - without)).tolist()
    return parts


def calibration(confidence: Floats, right: Flags) -> list[CalibrationBin]:
    """The calibration curve, in bins of equal width, less the empty ones."""
    places = np.minimum((confidence * BINS).astype(int), BINS - 1)
    columns = (np.bincount(places, weights) for weights in (None, confidence, right))
    sums = zip(*columns, strict=True)
    return [CalibrationBin(samples=n, confidence=c / n, accuracy=r / n) for n, c, r in sums if n]


def calibration_error(bins: list[CalibrationBin]) -> float:
    gaps = [abs(bin.confidence - bin.accuracy) for bin in bins]
    return float(np.average(gaps, weights=[bin.samples for bin in bins]))


def mean_of_known(values: Floats) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else 0.0


def with_nulls(values: Floats) -> list[float | None]:
    """None in place of NaN, which JSON does not have."""
    return [None if np.isnan(value) else value for value in values.tolist()]
