"""Chooses the samples that training leaves out, from their content alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mixcore.data.rebalance import Mask, rebalance

Keys = NDArray[np.uint64]


def hold_out(
    keys: Keys, membership: sparse.csr_array, fraction: float, balanced: bool = True
) -> Mask:
    """About `fraction` of each class, a column of `membership`. Rows with one key go together.

    The rarest class chooses first, as in Sechidis et al., "On the stratification of multi-label
    data" (2011). Each class keeps a sample to train on. Formats 1 and 2 stop there, and
    are not `balanced`: they hold out a sample of every class, however large the share becomes.
    """
    _, unit_of, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    rows = np.arange(len(keys))
    units = sparse.csr_array((np.ones(len(keys), np.int64), (unit_of, rows))) @ membership
    held_out, by_class = _HeldOut(units, fraction), units.tocsc()
    for label in np.argsort(held_out.totals, kind="stable").tolist():
        members = by_class.indices[by_class.indptr[label] : by_class.indptr[label + 1]]
        for unit in members.tolist():
            if held_out.held[label] >= held_out.wanted[label]:
                break
            if held_out.fits(unit) and held_out.improves(unit):
                held_out.take(unit)
        if not held_out.held[label]:
            # Every group is larger than the share, and too much validates better than nothing.
            room = len(keys) // 2 - sizes[held_out.taken].sum()
            smallest = members[np.argsort(sizes[members], kind="stable")]
            for unit in filter(held_out.fits, smallest[sizes[smallest] <= room].tolist()):
                held_out.take(unit)
                break
    taken = rebalance(units, sizes, held_out.taken, fraction) if balanced else held_out.taken
    return taken[unit_of]


class _HeldOut:
    """How much of each class is held out so far, in lists, which index faster than arrays."""

    def __init__(self, units: sparse.csr_array, fraction: float) -> None:
        self.starts, self.labels = units.indptr.tolist(), units.indices.tolist()
        self.counts = units.data.tolist()
        self.totals: list[int] = units.sum(0).tolist()
        self.wanted = [max(1, round(fraction * total)) for total in self.totals]
        self.held = [0] * len(self.totals)
        self.taken = np.zeros(units.shape[0], bool)

    def fits(self, unit: int) -> bool:
        return not self.taken[unit] and all(
            self.held[label] + count < self.totals[label] for label, count in self._parts(unit)
        )

    def improves(self, unit: int) -> bool:
        """Whether the squared distance from the wanted shares falls."""
        gain: float = sum(
            count * (2 * (self.wanted[label] - self.held[label]) - count) / self.totals[label] ** 2
            for label, count in self._parts(unit)
        )
        return gain >= 0

    def take(self, unit: int) -> None:
        self.taken[unit] = True
        for label, count in self._parts(unit):
            self.held[label] += count

    def _parts(self, unit: int) -> Iterator[tuple[int, int]]:
        span = slice(self.starts[unit], self.starts[unit + 1])
        return zip(self.labels[span], self.counts[span], strict=True)


def hold_out_format_1(hashes: Keys, labels: NDArray[Any], fraction: float) -> Mask:
    """The hold-out rule of format 1, kept so that all jobs on such a dataset validate alike."""
    held = []
    ordered = hashes[np.lexsort((hashes, labels))]
    for members in np.split(ordered, np.cumsum(np.bincount(labels))[:-1]):
        wanted = members[: max(1, round(fraction * len(members)))]
        held.append(wanted[wanted != members[-1]])
    return np.isin(hashes, np.concatenate(held))
