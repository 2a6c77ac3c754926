"""What the evaluation of a finished model does differently for each task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from mixcore.data.store import Rows, Store
from mixcore.errors import DataError
from mixcore.inference.predictor import Array, Predictor
from mixcore.tasks.warnings import listed

if TYPE_CHECKING:
    from mixcore.training.task import Scores


class Scorer(ABC):
    """Turns a model's outputs for a dataset's samples into the task's usual `Scores`."""

    def __init__(self, predictor: Predictor, data: Store) -> None:
        self.predictor, self.card, self.data = predictor, predictor.card, data
        self.warnings: list[str] = []

    @abstractmethod
    def outcome(self, row: int, outputs: Array, given: Any) -> Array:
        """All that `scores` needs of a sample's outputs. `given` is its decoded input."""

    @abstractmethod
    def scores(self, outcomes: list[Array], rows: Rows) -> Scores: ...

    def unknown_classes(self, rows: Rows) -> dict[str, int]:
        """The classes of `rows` that the model does not know, each with its count."""
        return {}


class ClassScorer(Scorer):
    """The base of tasks with classes, which are matched by name."""

    def __init__(self, predictor: Predictor, data: Store) -> None:
        super().__init__(predictor, data)
        self.known = len(self.card.classes)
        self.classes, self.places = match_classes(self.card.classes, data.manifest.classes)
        self.renamed = copy(data)
        """The dataset under `classes`, for the names and the pictures in a report."""
        self.renamed.manifest = data.manifest.model_copy(update={"classes": self.classes})

    @abstractmethod
    def counts(self, rows: Rows) -> Array:
        """How often each of `classes` occurs in `rows`."""

    def unknown_classes(self, rows: Rows) -> dict[str, int]:
        counts = self.counts(rows).tolist()
        found = {self.classes[place]: it for place, it in enumerate(counts) if it}
        if found and not any(counts[: self.known]):
            raise DataError(
                f"The data and the model have no class in common. The data has {listed([*found])}, "
                f"and the model knows {listed(self.card.classes)}."
            )
        known = set(self.card.classes)
        return {name: count for name, count in found.items() if name not in known}


def match_classes(known: list[str], given: list[str]) -> tuple[list[str], Rows]:
    """The model's classes followed by those that it lacks, and the place of each `given` one.

    As in an import, letter case is passed over where only one class could be meant.
    """
    classes, exact = list(known), {name: place for place, name in enumerate(known)}
    alike: dict[str, list[int]] = {}
    for place, name in enumerate(known):
        alike.setdefault(name.casefold(), []).append(place)
    places = []
    for name in given:
        found = [exact[name]] if name in exact else alike.get(name.casefold(), [])
        if len(found) != 1:
            found = [len(classes)]
            classes.append(name)
        places.append(found[0])
    return classes, np.array(places, np.intp)
