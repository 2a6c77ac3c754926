"""What the training loop needs from a task."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from torch import Tensor, nn

from mixcore.data.source import Split
from mixcore.data.store import Rows
from mixcore.recipe import Recipe

Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Position:
    step: int
    steps: int
    epoch: int
    """From 0."""


class Task(Protocol[Batch]):
    recipe: Recipe
    rows: dict[Split, Rows]
    metrics: tuple[str, ...]
    """What `loss` measures beside the loss. The first one chooses the best epoch."""

    def build_model(self, initialise: bool) -> nn.Module:
        """The model on its device. Unless `initialise`, a checkpoint will give its weights."""

    def batch(self, rows: Rows, at: Position, upcoming: Rows) -> Batch:
        """A function of the seed, the position and the rank. `upcoming` may be read ahead."""

    def loss(self, model: nn.Module, batch: Batch, part: slice) -> Tensor:
        """The mean loss over `part` of the batch, followed by the mean of each metric."""

    def evaluate(self, model: nn.Module, split: Split) -> dict[str, float]:
        """The loss and the metrics of a whole split. Every rank calls this, and gets the same."""

    def export(self, weights: dict[str, Tensor], path: Path) -> None: ...
