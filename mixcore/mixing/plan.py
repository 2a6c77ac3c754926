"""What is drawn for one batch, and what a method has to provide."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.mixing.pairs import Indices, Pairs, next_in_line


class Mix(ABC):
    """One method's random parameters: one set that all its rows share, or one for each row.

    A subclass is a dataclass, in whose arrays the first axis counts those sets.
    """

    @abstractmethod
    def shares(self) -> NDArray[np.float64]:
        """The weight of the partner's label: one for all rows, or one for each.

        NaN where it depends on the batch.
        """

    def weights(self) -> NDArray[np.float64]:
        """`shares`, split into a column for the partner, one for its partner, and so on."""
        return self.shares()[:, None]

    def fit(self, x: Tensor, pairs: Pairs) -> "Mix":
        """What is applied to `x`, for a method that has to see the unmixed batch first."""
        return self

    def place(self, layers: int) -> int | None:
        """For a method that can mix inside a model: 0 for the input, or after which layer."""
        return None

    @abstractmethod
    def blend(self, x: Tensor, pairs: Pairs) -> Tensor:
        """The mixed rows as a new tensor.

        Made by differentiable whole-batch operations that never wait for a device.
        """

    def edit(self, x: Tensor, source: Tensor, pairs: Pairs) -> None:
        """Mix the rows of `x` in place, on the CPU and outside autograd. Override for speed.

        Partners are read from `source`, the unmixed batch, which may be `x` itself.
        """
        pairs.put(x, self.blend(source, pairs))


@dataclass(frozen=True, eq=False)
class Stencil(Mix):
    """A mix through a mask that is made on a device, where its area is counted too."""

    mask: Tensor
    """(rows, H, W), or (1, H, W) for all rows. True where the partner shows."""
    coverage: Tensor
    """The masked share, (rows, 1) or (1, 1). It replaces `shares`, which would need a sync."""

    def shares(self) -> NDArray[np.float64]:
        return np.full(1, np.nan)

    def blend(self, x: Tensor, pairs: Pairs) -> Tensor:
        return overlay(self.mask, x, pairs)


def overlay(mask: Tensor, x: Tensor, pairs: Pairs) -> Tensor:
    """The rows of `x`, showing their partners where `mask` is true."""
    mask = mask.view(len(mask), *[1] * (x.ndim - 3), *x.shape[-2:])
    return torch.where(mask, pairs.partners(x), pairs.own(x))


class Method(Protocol):
    """The module `mixcore.mixing.methods.<name>`."""

    AXES: int
    """How many of a sample's last axes the method works on."""

    def draw(
        self, rng: np.random.Generator, shape: tuple[int, ...], draws: int, alpha: float
    ) -> Mix | None:
        """Parameters for `shape[0]` rows, or None to leave them alone.

        `draws` is 1 if the rows share their parameters, else `shape[0]`. `alpha` is above 0, or
        NaN for a method that takes none.
        """


@dataclass(frozen=True, eq=False)
class Step:
    """One method's part of a batch."""

    mix: Mix
    rows: Indices
    """The samples that it changes, in ascending order."""


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything random about mixing one batch."""

    partners: Indices
    """A permutation: sample `i` is mixed with sample `partners[i]`."""
    steps: tuple[Step, ...]
    """No row is in two steps. A row that is in none stays unmixed."""
    size: tuple[int, ...] = ()
    """The lengths of the last axes, as far as the steps depend on them."""

    def shares(self) -> NDArray[np.float64]:
        """The weight of each sample's partner in its target, which is `1 - lam`.

        For RICAP, that of all three other samples. NaN for SaliencyMix, where the images decide.
        """
        shares = np.zeros(len(self.partners))
        for step in self.steps:
            shares[step.rows] = step.mix.shares()
        return shares

    def place(self, layers: int) -> int:
        """After which of a model's `layers` the batch is mixed, from 1. 0 if only at the input."""
        places = (step.mix.place(layers) for step in self.steps)
        return next((place for place in places if place is not None), 0)

    def window(self, places: Indices) -> "Plan":
        """The plan for consecutive `places` of a batch that was drawn as `shuffled`.

        Samples are mixed as in the whole batch, but for the last few, whose partners are missing.
        """
        steps = []
        for step in self.steps:
            positions = np.full(len(self.partners), -1)
            positions[step.rows] = np.arange(len(step.rows))
            if len(rows := np.flatnonzero(positions[places] >= 0)):
                steps.append(Step(_take(step.mix, positions[places[rows]], len(step.rows)), rows))
        return Plan(next_in_line(len(places)), tuple(steps), self.size)


def _take(value: Any, positions: Indices, rows: int) -> Any:
    """A `Mix` for so many `rows`, or a part of one, cut down to those at `positions`."""
    if is_dataclass(value) and not isinstance(value, type):
        parts = {it.name: _take(getattr(value, it.name), positions, rows) for it in fields(value)}
        return replace(value, **parts)
    return value[positions] if isinstance(value, np.ndarray) and len(value) == rows else value
