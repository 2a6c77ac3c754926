"""Regression, as a task of the training loop. Targets are standardised, and mixed like labels."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.data.store import Rows, Store
from mixcore.schemas.job import JobSpec
from mixcore.tasks.regression.importing import read_targets
from mixcore.tasks.regression.scores import RegressionScores
from mixcore.tasks.statistics import Floats
from mixcore.tasks.supervised import SupervisedTask
from mixcore.training.defaults import Defaults, Devices, RunFacts
from mixcore.training.ranks import Ranks
from mixcore.training.task import Scores


class SquaredError:
    metrics: tuple[str, ...] = ()

    def __init__(self, targets: Floats, mean: float, std: float) -> None:
        self.targets, self.mean, self.std = targets, mean, std

    def loss(self, outputs: Tensor, target: Tensor, smoothing: float) -> Tensor:
        return (outputs - target).square().mean(0)

    def outcomes(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return torch.column_stack([(outputs - labels).square(), outputs])

    def scores(
        self, outcomes: NDArray[Any], labels: NDArray[Any], store: Store, rows: Rows
    ) -> Scores:
        losses, outputs = outcomes.astype(float).T
        predicted = outputs * self.std + self.mean
        return RegressionScores(losses, predicted, self.targets[rows], store, rows)


class RegressionTask(SupervisedTask):
    metrics: tuple[str, ...] = ()

    def __init__(
        self, spec: JobSpec, store: Store, ranks: Ranks, init_from: Path | None, devices: Devices
    ) -> None:
        super().__init__(spec, store, ranks, init_from, devices)
        targets = read_targets(store)
        trained = targets[self.rows["train"]]
        scale = {"target_mean": float(trained.mean()), "target_std": float(trained.std()) or 1.0}
        if self.parent and self.keeps_head:
            scale = self.parent.model_dump(include=set(scale))
        self.card = self.card.model_copy(update=scale)
        self.mean, self.std = scale["target_mean"], scale["target_std"]
        self.objective, self.fit_layer = SquaredError(targets, self.mean, self.std), fit_ridge
        standardised = (targets[:, None] - self.mean) / self.std
        self.labels = self.true_labels = standardised.astype(np.float32)

    def own_defaults(self, run: RunFacts) -> Defaults:
        """A crop could change a count or a size."""
        return {"label_smoothing": 0, "augment": {"crop_scale": 1, "crop_ratio": 1}}

    def weights_of(self, target: Tensor) -> dict[str, float]:
        return {self.card.classes[0]: float(f"{target.item() * self.std + self.mean:.6g}")}


@torch.no_grad()
def fit_ridge(layer: Any, features: Tensor, targets: Tensor) -> None:
    """Set an output layer by ridge regression, with the penalty that cross-validates best."""
    from sklearn.linear_model import RidgeCV

    x = features.cpu().double().numpy()
    penalties = (len(x) * x.var(0).mean() + 1e-12) * np.logspace(-3, 3, 13)
    fit = RidgeCV(penalties).fit(x, targets.numpy().ravel())
    layer.weight.copy_(torch.from_numpy(fit.coef_).view_as(layer.weight))
    if layer.bias is not None:
        layer.bias.fill_(fit.intercept_)


TASK = RegressionTask
