"""Scoring a finished classifier on new data."""

from typing import Any

import numpy as np

from mixcore.data.store import Rows, Store
from mixcore.inference.predictor import Array, Predictor
from mixcore.tasks.classification.rules import RANKING_METRICS
from mixcore.tasks.classification.scores import MultiLabelScores, SingleLabelScores
from mixcore.tasks.scorer import ClassScorer
from mixcore.tasks.statistics import mean_of_known
from mixcore.tasks.warnings import listed

SMALLEST, BELOW_ONE = np.finfo(np.float32).tiny, np.finfo(np.float32).epsneg
"""How near float32 comes to 0 and to 1. A probability that was rounded further would give an
infinite loss."""


class SingleLabelScorer(ClassScorer):
    def __init__(self, predictor: Predictor, data: Store) -> None:
        super().__init__(predictor, data)
        self.labels = self.places[data.labels()]
        self.ranked = self.card.spec.get("metric") in RANKING_METRICS

    def counts(self, rows: Rows) -> Array:
        return np.bincount(self.labels[rows], minlength=len(self.classes))

    def outcome(self, row: int, outputs: Array, given: Any) -> Array:
        label = self.labels[row]
        loss = -np.log(max(outputs[label], SMALLEST)) if label < self.known else np.nan
        each = np.pad(outputs, (0, len(self.classes) - self.known)) if self.ranked else ()
        return np.array([loss, outputs.max(), outputs.argmax(), *each], np.float32)

    def scores(self, outcomes: list[Array], rows: Rows) -> SingleLabelScores:
        table = np.stack(outcomes)
        losses = table[:, 0]
        losses[np.isnan(losses)] = mean_of_known(losses)  # An unknown class has none.
        probabilities = table[:, 3:] if self.ranked else None
        labels, balanced = self.labels[rows], bool(self.card.spec.get("balance"))
        scores = SingleLabelScores(table, labels, self.renamed, rows, probabilities, balanced)
        if scores.ranking:
            scores.ranking.ranked_classes = self.known
            scores.measures |= scores.ranking_measures(np.ones(len(rows), bool))
        return scores


class MultiLabelScorer(ClassScorer):
    def __init__(self, predictor: Predictor, data: Store) -> None:
        super().__init__(predictor, data)
        given = data.labels()
        self.labels = np.zeros((len(given), len(self.classes)), bool)
        if given.ndim == 1:
            self.labels[np.arange(len(given)), self.places[given]] = True
            self.warnings.append(
                "The model gives several labels to a sample, and the data has one for each. "
                "Every other class is taken to be absent from it."
            )
        else:
            for column, place in zip(given.T, self.places, strict=True):
                self.labels[:, place] |= column
        if absent := np.setdiff1d(np.arange(self.known), self.places).tolist():
            self.warnings.append(
                f"No sample is labelled {listed([self.classes[place] for place in absent])}, so "
                "predicting that counts as an error in every score but mAP and AUROC."
            )

    def counts(self, rows: Rows) -> Array:
        return np.asarray(self.labels[rows].sum(0))

    def outcome(self, row: int, outputs: Array, given: Any) -> Array:
        present = self.labels[row, : self.known]
        right = np.where(present, outputs.clip(SMALLEST), (1 - outputs).clip(BELOW_ONE))
        outcome = np.zeros(1 + len(self.classes), np.float32)
        outcome[0], outcome[1 : 1 + self.known] = -np.log(right).sum(), outputs
        return outcome

    def scores(self, outcomes: list[Array], rows: Rows) -> MultiLabelScores:
        table = np.stack(outcomes)
        outcomes.clear()  # The table is as large as samples times classes, so one copy is enough.
        labels, thresholds = self.labels[rows], self.card.thresholds
        scores = MultiLabelScores(table, labels, self.renamed, rows, thresholds)
        scores.ranking.ranked_classes = self.known
        scores.measures |= scores.ranking_measures(np.ones(len(rows), bool))
        return scores


SCORERS = {"classification": SingleLabelScorer, "multilabel": MultiLabelScorer}
