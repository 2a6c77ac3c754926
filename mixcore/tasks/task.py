"""What the training loop needs from a task."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

from torch import Tensor, nn

from mixcore.data.decode import Pixels
from mixcore.data.source import Split
from mixcore.data.store import Rows, Store
from mixcore.evaluation import SplitReport, SplitTally
from mixcore.mixing.plan import Plan
from mixcore.models.file import ModelCard
from mixcore.recipe import Recipe

Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Position:
    step: int
    steps: int
    epoch: int
    """From 0."""


@dataclass
class Shown:
    """One sample of a training batch, for a person."""

    picture: Pixels
    weights: dict[str, float]
    heading: str | None = None


class Scores(Protocol):
    """How a model did on one split."""

    measures: dict[str, float]
    """The loss, the task's `score`, and whatever else is cheap enough for every epoch."""

    def report(self) -> SplitReport: ...

    def tally(self) -> SplitTally: ...


class Task(Protocol[Batch]):
    recipe: Recipe
    card: ModelCard
    store: Store
    rows: dict[Split, Rows]
    metrics: tuple[str, ...]
    """What `loss` measures beside the loss."""
    score: str
    """The measure that chooses the best epoch."""

    def build_model(self, initialise: bool) -> nn.Module:
        """The model on its device. Unless `initialise`, a checkpoint will give its weights."""

    def batch(self, rows: Rows, at: Position, upcoming: Rows) -> Batch:
        """A function of the seed, the position and the rank. `upcoming` may be read ahead."""

    def plan(self, samples: int, at: Position) -> Plan:
        """How `batch` mixes so many samples."""

    def show(self, rows: Rows, at: Position, count: int) -> list[Shown]:
        """The first `count` samples of a batch. This builds no cache."""

    def loss(self, model: nn.Module, batch: Batch, part: slice) -> Tensor:
        """The mean loss over `part` of the batch, followed by the mean of each metric."""

    def evaluate(self, model: nn.Module, split: Split) -> Scores:
        """Every rank calls this, and gets the same."""

    def probe(self, model: nn.Module, final: bool) -> dict[str, float]:
        """Whatever else the recipe asks to be measured, after an epoch or at the end."""
