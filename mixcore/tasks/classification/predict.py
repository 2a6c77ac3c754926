"""Prediction with a classifier."""

from itertools import compress
from typing import Any

import numpy as np

from mixcore.inference.predictor import Array, Predictor
from mixcore.schemas.predictions import THRESHOLD, Prediction


class ClassPredictor(Predictor):
    def activate(self, outputs: Any) -> Any:
        return (outputs / self.card.temperature).softmax(1)

    def row(self, file: str, outputs: Array, given: Any) -> Prediction:
        classes = self.card.classes
        by_class = dict(zip(classes, outputs.tolist(), strict=True))
        return Prediction(file=file, label=classes[outputs.argmax()], scores=by_class)


class MultilabelPredictor(ClassPredictor):
    def activate(self, outputs: Any) -> Any:
        return (outputs / self.card.temperature).sigmoid()

    def row(self, file: str, outputs: Array, given: Any) -> Prediction:
        row = super().row(file, outputs, given)
        present = outputs >= np.asarray(self.card.thresholds or THRESHOLD)
        found = compress(self.card.classes, present)
        row.labels = sorted(found, key=row.scores.__getitem__, reverse=True)
        return row


PREDICTORS = {"classification": ClassPredictor, "multilabel": MultilabelPredictor}
