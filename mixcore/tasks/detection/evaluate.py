"""Scoring a finished detector on new data."""

import numpy as np

from mixcore.data.store import Rows, Store
from mixcore.inference.predictor import Array
from mixcore.tasks.detection.boxes import BoxTable
from mixcore.tasks.detection.predict import DetectionPredictor, Placed
from mixcore.tasks.detection.scores import DetectionScores
from mixcore.tasks.scorer import ClassScorer


class DetectionScorer(ClassScorer):
    predictor: DetectionPredictor

    def __init__(self, predictor: DetectionPredictor, data: Store) -> None:
        super().__init__(predictor, data)
        self.boxes = BoxTable(data.folder)
        self.boxes.relabel(self.places)

    def counts(self, rows: Rows) -> Array:
        boxes = np.concatenate([self.boxes[row] for row in rows])
        return np.bincount(boxes["label"][~boxes["crowd"]], minlength=len(self.classes))

    def outcome(self, row: int, outputs: Array, given: Placed) -> Array:
        return self.predictor.boxes(outputs, given).numpy()

    def scores(self, outcomes: list[Array], rows: Rows) -> DetectionScores:
        scores = DetectionScores(np.zeros(len(rows)), outcomes, self.renamed, self.boxes, rows)
        del scores.measures["loss"]  # It needs logits, and a finished model gives only scores.
        return scores


SCORERS = {"detection": DetectionScorer}
