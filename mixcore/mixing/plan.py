"""What is drawn for one batch, and what a method has to provide."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from torch import Tensor

from mixcore.mixing.pairs import Indices, Pairs


class Mix(ABC):
    """One method's random parameters: one set that all its rows share, or one for each row."""

    depth: ClassVar[int] = 1
    """How many other samples go into each result."""

    @abstractmethod
    def shares(self, x: Tensor, pairs: Pairs) -> Tensor:
        """The label weight of each partner: float32, (1 or rows, depth), on the device of `x`.

        `x` is the unmixed batch, so the weights may depend on its content.
        """

    @abstractmethod
    def blend(self, own: Tensor, partners: list[Tensor]) -> Tensor:
        """The mixed rows, by differentiable whole-batch operations that never wait for a device.

        `own` must stay as it is. `partners` are copies, free to be overwritten.
        """

    def edit(self, x: Tensor, source: Tensor, pairs: Pairs) -> None:
        """Mix the rows of `x` in place, on the CPU and outside autograd. Override for speed.

        Partners are read from `source`, the unmixed batch, which may be `x` itself.
        """
        pairs.put(x, self.blend(pairs.own(x), pairs.partners(source)))


class Method(Protocol):
    """The module `mixcore.mixing.<name>`."""

    AXES: int
    """The fewest axes that a sample can have."""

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
