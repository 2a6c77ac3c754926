"""Which samples one method changes, and which samples it reads to do so."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from mixcore.mixing.tensors import gather, upload

Indices = NDArray[np.int64]
Samples = TypeVar("Samples", Tensor, NDArray[Any])


def random_cycle(rng: np.random.Generator, size: int) -> Indices:
    """A permutation that is one cycle: each sample's partner is any other with equal chance."""
    order = rng.permutation(size)
    partners = np.empty_like(order)
    partners[order[:-1]] = order[1:]
    partners[order[-1:]] = order[:1]
    return partners


class Pairs:
    """The ascending `rows` of batch `x`, each with the next `depth` samples along `partners`."""

    def __init__(self, x: Tensor, rows: Indices, partners: Indices, depth: int) -> None:
        chain = [rows]
        for _ in range(depth):
            chain.append(partners[chain[-1]])
        self.rows = rows
        self.whole = len(rows) == len(x)
        self._chain = chain
        self._indices = upload(np.array(chain), x.device)

    def own(self, x: Tensor) -> Tensor:
        """The rows themselves. This may be `x`, so do not write to it."""
        return x if self.whole else gather(x, self._indices[0])

    def partners(self, x: Tensor) -> list[Tensor]:
        """Copies of the rows' partners, of those samples' partners, and so on."""
        return [gather(x, self._indices[link]) for link in range(1, len(self._chain))]

    def put(self, x: Tensor, values: Tensor) -> None:
        """Overwrite the rows."""
        if self.whole:
            x.copy_(values)
        else:
            x.index_copy_(0, self._indices[0], values)

    def walk(
        self, source: Samples, copy: Callable[[Samples], Samples]
    ) -> Iterator[tuple[int, int, Samples]]:
        """Yield (position in `rows`, row, its partner's sample), so that `source` can be edited.

        A row comes just before its partner, which is then still unmixed, and still in the cache
        for its own turn. Only the start of a closed cycle has to be saved, with `copy`.
        """
        rows, partners = self.rows.tolist(), self._chain[1].tolist()
        pending = dict(zip(rows, enumerate(partners), strict=True))
        unread = pending.keys() - partners
        for start in [*unread, *rows]:
            if start not in pending:
                continue
            first = source[start] if start in unread else copy(source[start])
            row = start
            while row in pending:
                position, partner = pending.pop(row)
                yield position, row, first if partner == start else source[partner]
                row = partner
