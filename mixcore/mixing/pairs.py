"""Which samples one method changes, and which samples it reads to do so."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.devices import upload
from mixcore.mixing.tensors import gather

Indices = NDArray[np.int64]
Samples = TypeVar("Samples", Tensor, NDArray[Any])


def random_cycle(rng: np.random.Generator, size: int) -> Indices:
    """A permutation that is one cycle: each sample's partner is any other with equal chance."""
    order = rng.permutation(size)
    partners = np.empty_like(order)
    partners[order[:-1]] = order[1:]
    partners[order[-1:]] = order[:1]
    return partners


def next_in_line(size: int) -> Indices:
    """The cycle in which each sample's partner is the one after it."""
    return np.arange(1, size + 1) % max(size, 1)


class Pairs:
    """The ascending `rows` of a batch on `device`, each with its entry in `partners`."""

    def __init__(self, rows: Indices, partners: Indices, device: torch.device) -> None:
        self.rows = rows
        self.whole = len(rows) == len(partners)
        self._partners = partners[rows]
        self._all_partners = partners
        self._device = device

    def sources(self, hops: int) -> Indices:
        """The rows for 0, their partners for 1, the partners of those for 2, and so on."""
        return self._all_partners[self.sources(hops - 1)] if hops else self.rows

    @cached_property
    def _index(self) -> Tensor:
        return upload(self.rows, self._device)

    def own(self, x: Tensor) -> Tensor:
        """The rows themselves. This may be `x`, so do not write to it."""
        return x if self.whole else gather(x, self._index)

    def partners(self, x: Tensor) -> Tensor:
        """A copy of the rows' partners."""
        return gather(x, upload(self._partners, self._device))

    def put(self, x: Tensor, values: Tensor) -> None:
        """Overwrite the rows."""
        if self.whole:
            x.copy_(values)
        else:
            x.index_copy_(0, self._index, values)

    def walk(
        self, source: Samples, copy: Callable[[Samples], Samples]
    ) -> Iterator[tuple[int, int, Samples]]:
        """Yield (position in `rows`, row, its partner's sample), so that `source` can be edited.

        A row comes just before its partner, which is then still unmixed, and still in the cache
        for its own turn. Only the start of a closed cycle has to be saved, with `copy`.
        """
        rows: list[int] = self.rows.tolist()
        partners: list[int] = self._partners.tolist()
        pending = dict(zip(rows, enumerate(partners), strict=True))
        unread: set[int] = pending.keys() - partners
        for start in [*unread, *rows]:
            if start not in pending:
                continue
            first = source[start] if start in unread else copy(source[start])
            row = start
            while row in pending:
                position, partner = pending.pop(row)
                yield position, row, first if partner == start else source[partner]
                row = partner
