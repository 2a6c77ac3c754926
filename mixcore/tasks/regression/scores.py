"""How a regression model did on a split."""

import numpy as np

from mixcore.data.store import Rows, Store
from mixcore.data.thumbnails import TILE, data_url, thumbnail
from mixcore.runtime.text import count
from mixcore.schemas.evaluation import Mistake, SplitReport
from mixcore.schemas.tasks import spell_number
from mixcore.tasks.statistics import Flags, Floats, SplitScores

MISTAKES, FEW_SAMPLES = 32, 100


class RegressionScores(SplitScores):
    def __init__(
        self, losses: Floats, predicted: Floats, targets: Floats, store: Store, rows: Rows
    ) -> None:
        self.losses, self.predicted, self.targets = losses, predicted, targets
        self.errors = np.abs(predicted - targets)
        super().__init__(store, rows)

    def measure(self, kept: Flags) -> dict[str, float]:
        loss, mae = float(self.losses[kept].mean()), float(self.errors[kept].mean())
        return {"loss": loss, "r2": self._r2(kept), "mae": mae}

    def class_scores(self) -> list[float | None]:
        return [None]

    def report(self) -> SplitReport:
        worst = np.argsort(-self.errors, kind="stable")[:MISTAKES]
        size = min(TILE, self.store.manifest.side)
        mistakes = [
            Mistake(
                file=name,
                label=spell_number(self.targets[place]),
                predicted=spell_number(self.predicted[place]),
                image=data_url(thumbnail(self.store.picture(self.rows[place], size)), "JPEG"),
            )
            for place, name in zip(worst, self.store.names(self.rows[worst]), strict=True)
        ]
        return SplitReport(samples=len(self.rows), classes=[], mistakes=mistakes)

    def warnings(self, what: str, report: SplitReport) -> list[str]:
        found = []
        if self.measures["r2"] <= 0:
            found.append(f"On the {what} samples, the model is no better than their mean.")
        if report.samples < FEW_SAMPLES:
            found.append(f"The {what} scores rest on only {count(report.samples, 'sample')}.")
        return found

    def _r2(self, kept: Flags) -> float:
        """The share of the targets' variance that the model explains. 0 if they have none."""
        variance = self.targets[kept].var() if kept.any() else 0
        return float(1 - np.mean(self.errors[kept] ** 2) / variance) if variance else 0.0
