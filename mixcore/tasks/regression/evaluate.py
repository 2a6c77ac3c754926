"""Scoring a finished regression model on new data."""

from typing import Any

import numpy as np

from mixcore.data.store import Rows, Store
from mixcore.inference.predictor import Array, Predictor
from mixcore.tasks.regression.importing import read_targets
from mixcore.tasks.regression.scores import RegressionScores
from mixcore.tasks.scorer import Scorer
from mixcore.tasks.warnings import quoted


class ValueScorer(Scorer):
    def __init__(self, predictor: Predictor, data: Store) -> None:
        super().__init__(predictor, data)
        learnt, given = self.card.classes[0], data.manifest.classes[0]
        if learnt.casefold() != given.casefold():
            self.warnings.append(
                f"The model predicts {quoted(learnt)}, and is scored against {quoted(given)}."
            )

    def outcome(self, row: int, outputs: Array, given: Any) -> Array:
        return outputs.astype(float)

    def scores(self, outcomes: list[Array], rows: Rows) -> RegressionScores:
        predicted, targets = np.concatenate(outcomes), read_targets(self.data)[rows]
        losses = np.square((predicted - targets) / self.card.model_dump()["target_std"])
        return RegressionScores(losses, predicted, targets, self.data, rows)


SCORERS = {"regression": ValueScorer}
