"""A detector's scores and report on a split."""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from mixcore.data.store import Rows, Store
from mixcore.data.thumbnails import data_url
from mixcore.schemas.evaluation import ClassScores, Mistake, SplitReport
from mixcore.schemas.predictions import MIN_SCORE
from mixcore.tasks.detection.average_precision import Evaluator, Matches
from mixcore.tasks.detection.boxes import BoxTable
from mixcore.tasks.detection.drawing import Outline, draw_tile
from mixcore.tasks.statistics import Flags, Floats, SplitScores, mean_of_known, with_nulls
from mixcore.tasks.warnings import class_warnings

MISTAKES, PICTURE = 16, 256
RIGHT, SPURIOUS, MISSED = "green", "red", "blue"


class DetectionScores(SplitScores):
    warnings = staticmethod(class_warnings)

    def __init__(
        self, losses: Floats, found: list[Floats], store: Store, boxes: BoxTable, rows: Rows
    ) -> None:
        self.classes = store.manifest.classes
        self.boxes, self.found, self.truth = boxes, found, [boxes[row] for row in rows.tolist()]
        self.evaluator = Evaluator(self.truth, found, len(self.classes))
        self.precisions = self.evaluator.average_precisions(np.ones(len(rows), bool))
        self.losses = losses
        super().__init__(store, rows)

    def measure(self, kept: Flags) -> dict[str, float]:
        precisions = self.precisions if kept.all() else self.evaluator.average_precisions(kept)
        return {
            "loss": float(self.losses[kept].mean(dtype=float)),
            "map": mean_of_known(precisions),
            "map50": mean_of_known(precisions[0]),
        }

    def class_scores(self) -> list[float | None]:
        return with_nulls(self.precisions.mean(0))

    def report(self) -> SplitReport:
        counts = np.zeros((3, len(self.classes)), int)
        for truth, found, matches in zip(self.truth, self.found, self._matches, strict=True):
            labels = found[:, 5].astype(int)
            parts = labels[matches.right], labels[matches.spurious], truth["label"][matches.missed]
            counts += [np.bincount(part, minlength=len(self.classes)) for part in parts]
        averages = with_nulls(self.precisions.mean(0)), with_nulls(self.precisions[0])
        classes = [
            ClassScores(
                label=label,
                samples=right + missed,
                precision=right / (right + spurious) if right + spurious else None,
                recall=right / (right + missed) if right + missed else None,
                average_precision=overall,
                average_precision50=at_half,
            )
            for label, right, spurious, missed, overall, at_half in zip(
                self.classes, *counts.tolist(), *averages, strict=True
            )
        ]
        errors = np.array([len(it.spurious) + len(it.missed) for it in self._matches])
        worst = np.argsort(-errors, kind="stable")[: min(MISTAKES, np.count_nonzero(errors))]
        mistakes = map(self._mistake, worst.tolist(), self.store.names(self.rows[worst]))
        return SplitReport(samples=len(self.rows), classes=classes, mistakes=list(mistakes))

    @cached_property
    def _matches(self) -> list[Matches]:
        return [self.evaluator.matches(image, MIN_SCORE) for image in range(len(self.rows))]

    def _mistake(self, image: int, name: str) -> Mistake:
        row, truth, found = int(self.rows[image]), self.truth[image], self.found[image]
        right, spurious, missed = self._matches[image]
        outlines = [Outline(found[place, :4].tolist(), RIGHT) for place in right]
        for box in truth[missed]:
            outlines.append(Outline(box["corners"], MISSED, self.classes[box["label"]]))
        for *corners, _, label in found[spurious].tolist():
            outlines.append(Outline(corners, SPURIOUS, self.classes[int(label)]))
        pixels, size = self.store.picture(row, PICTURE), self.boxes.sizes[row]
        return Mistake(
            file=name,
            label=self._names(truth["label"][~truth["crowd"]]),
            predicted=self._names(found[right + spurious, 5]),
            confidence=found[spurious, 4].max(initial=0),
            spurious=len(spurious),
            missed=len(missed),
            image=data_url(Image.fromarray(draw_tile(pixels, size, outlines, PICTURE)), "JPEG"),
        )

    def _names(self, labels: Any) -> str:
        counts = sorted(Counter(map(int, labels)).items())
        return ", ".join(f"{count} {self.classes[label]}" for label, count in counts) or "nothing"
