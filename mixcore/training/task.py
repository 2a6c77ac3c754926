"""What the training loop needs from a task."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from mixcore.data.caches import Cache
from mixcore.data.decode import Pixels
from mixcore.data.store import Rows, Store
from mixcore.mixing.plan import Plan
from mixcore.schemas.dataset import Split
from mixcore.schemas.evaluation import SplitReport, SplitSampleScores
from mixcore.schemas.job import JobSpec, Precision
from mixcore.schemas.model_card import ModelCard
from mixcore.schemas.recipe import Recipe
from mixcore.schemas.tasks import Score, TaskRules, task_module
from mixcore.training.candidates import Rung
from mixcore.training.defaults import Devices
from mixcore.training.lineage import Hashes
from mixcore.training.ranks import Ranks

Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Position:
    step: int
    steps: int
    epoch: int
    """The epoch, from 0."""


@dataclass(frozen=True)
class Shard:
    """One rank's part of a step's batch."""

    batch: Rows
    start: int
    stop: int

    @classmethod
    def whole(cls, batch: Rows) -> "Shard":
        return cls(batch, 0, len(batch))

    def __len__(self) -> int:
        return self.stop - self.start

    def places(self, overlap: int) -> Rows:
        """Its places in the batch, and up to `overlap` more that hold its samples' partners."""
        stop = self.stop + (overlap if len(self) < len(self.batch) else 0)
        return np.arange(self.start, stop) % len(self.batch)


@dataclass
class PreviewSample:
    """One sample of a training batch, as the preview shows it."""

    picture: Pixels
    weights: dict[str, float]
    heading: str | None = None


class Scores(Protocol):
    """A model's scores on one split."""

    measures: dict[str, float]
    """The loss, the task's `score`, and whatever else is cheap enough for every epoch."""

    @property
    def units(self) -> Rows:
        """Numbers the independent samples. Copies and a group's members share a number."""

    def measure(self, kept: NDArray[np.bool_]) -> dict[str, float]:
        """The loss and the task's scores on some of the samples."""

    def report(self) -> SplitReport: ...

    def warnings(self, what: str, report: SplitReport) -> list[str]:
        """Reasons not to take the score at face value. `what` names the split."""

    def sample_scores(self, name: str) -> SplitSampleScores: ...


class Task(Protocol[Batch]):
    recipe: Recipe
    card: ModelCard
    store: Store
    rows: dict[Split, Rows]
    inherited: Hashes
    """The files that the first weights were trained on, as far as mixcore trained them."""
    warnings: list[str]
    metrics: tuple[str, ...]
    """What `loss` measures beside the loss."""
    rules: TaskRules
    score: Score
    """The job's `metric`, which chooses the best epoch."""

    @property
    def cache(self) -> Cache:
        """The cache that training reads. All but `plan` and `show` need it to be built."""

    @property
    def sample_shape(self) -> tuple[int, int]:
        """The height and the width of the model's input, once it has grown to its full size."""

    @property
    def candidates(self) -> list[str]:
        """The models that `auto` should try. Empty if there is nothing to choose."""

    @property
    def ladder(self) -> list[Rung]:
        """The recipes among which a time limit chooses."""

    def trial_score(self, model: nn.Module | None, samples: int) -> float:
        """The `score` of a linear fit to a model's features, or to the pixels if there is none."""

    def forward_seconds(self, model: nn.Module, precision: Precision) -> float:
        """The time that the whole model takes for one sample."""

    def scoring_seconds(self, model: nn.Module) -> float:
        """The time that scoring takes for each held-out sample."""

    def fill_caches(self) -> Iterator[None]:
        """Compute what the run would otherwise cache as it goes. All ranks yield equally often."""

    def build_model(self, initialise: bool) -> nn.Module:
        """The model on its device. Unless `initialise`, a checkpoint will give its weights."""

    def classifier(self, model: nn.Module) -> nn.Module:
        """The part of the model that is never frozen."""

    def batch(self, shard: Shard, at: Position) -> Batch:
        """The batch for this seed and position. Its first samples are the shard's own, just as
        one rank would have augmented and mixed them."""

    def prefetch(self, shard: Shard) -> None:
        """Start reading what `batch` will need in a few steps."""

    def plan(self, samples: int, at: Position) -> Plan:
        """How `batch` mixes so many samples."""

    def show(self, rows: Rows, at: Position, count: int) -> list[PreviewSample]:
        """The first `count` samples of a batch. This builds no cache."""

    def loss(self, model: nn.Module, batch: Batch, part: slice) -> Tensor:
        """The mean loss over `part` of the batch, followed by the mean of each metric."""

    def evaluate(self, model: nn.Module, split: Split) -> Scores:
        """Score the model on a split. Every rank calls this, and gets the same."""

    def calibrate(self, validation: Scores) -> Scores:
        """Fit what the card holds beside the weights to the final model's `validation` scores.

        Later scores are those of the calibrated model. The ones returned are cross-fitted.
        """

    def probe(self, model: nn.Module, final: bool) -> dict[str, float]:
        """Whatever else the recipe asks to be measured, after an epoch or at the end."""


def open_task(
    spec: JobSpec,
    store: Store,
    ranks: Ranks,
    init_from: Path | None = None,
    devices: Devices | None = None,
) -> Task[Any]:
    """The dataset's task, with the defaults for `devices`, which are usually the ranks' own."""
    if devices is None:
        precision = ranks.best_precision() if spec.precision == "auto" else spec.precision
        devices = Devices(ranks.size, precision, gpu=ranks.device.type == "cuda")
    kind = task_module(store.manifest.task, "task").TASK
    task: Task[Any] = kind(spec, store, ranks, init_from, devices)
    return task
