"""Brings a hold-out near its share, where rare classes or large groups have pushed it away.

This is a local search that moves whole units, and lowers the weighted squared distance from each
class's share and from the overall share. It counts in integers, so that all machines agree.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Mask = NDArray[np.bool_]
Numbers = NDArray[np.int64]

SLACK_SAMPLES, SLACK_SHARE = 2, 0.1
"""A count is near enough if it is within either of these of what is wanted."""
PARTS, WEIGHT = 16, 4096
"""Fixed-point scales: the parts of a sample, and the weight of a class of one sample."""
PASSES, BLOCK, PARTNERS = 3, 512, 4


def rebalance(units: sparse.csr_array, sizes: Numbers, taken: Mask, fraction: float) -> Mask:
    """`taken` if it is near `fraction`, and otherwise a choice of units that is nearer.

    `units` counts each unit's samples by class, and `sizes` counts them in all.
    """
    search = _Search(units, sizes, taken, fraction)
    if search.near().all() or not taken.any():
        return taken
    # The overall share gains weight slowly, so the moves that cost the classes least come first.
    while search.weights[-1] <= WEIGHT:
        for _ in range(PASSES):
            search.move_singly()
            if not search.near().all():
                search.swap()
        if search.near(0.5)[-1]:
            break
        search.weights[-1] *= 4
    return search.taken


class _Search:
    """The last column of `counts` is the units' sizes, which makes the whole one more class."""

    def __init__(
        self, units: sparse.csr_array, sizes: Numbers, taken: Mask, fraction: float
    ) -> None:
        self.counts = sparse.hstack([units, sparse.csr_array(sizes[:, None])], "csr")
        self.sizes, self.taken = sizes, taken.copy()
        self.totals: Numbers = self.counts.sum(0)
        self.held: Numbers = taken @ self.counts
        self.wanted = (PARTS * fraction * self.totals).round().astype(np.int64)
        self.weights = np.ceil(WEIGHT / np.sqrt(self.totals.clip(1))).astype(np.int64)
        # A score that lacks a main class is worse than a share that is too large.
        main = self.wanted >= np.clip(self.wanted[-1] // 10, PARTS, 3 * PARTS)
        main[-1] = True
        self.fewest = np.minimum(main, self.held)

    def near(self, strictness: float = 1) -> Mask:
        slack = strictness * np.maximum(PARTS * SLACK_SAMPLES, SLACK_SHARE * self.wanted)
        return np.asarray(np.abs(PARTS * self.held - self.wanted) <= slack)

    def move_singly(self) -> None:
        # High keys go out first and low keys go in first, so the choice lasts as data is added.
        order = np.r_[np.flatnonzero(self.taken)[::-1], np.flatnonzero(~self.taken)]
        for start in range(0, len(order), BLOCK):
            block = order[start : start + BLOCK]
            for unit in block[self._gains(block) > 0].tolist():
                self._try(unit)

    def swap(self) -> None:
        """Exchange groups that are too large to move alone. For small ones it costs stability."""
        held = np.flatnonzero(self.taken & (self.sizes > 2 * SLACK_SAMPLES))[::-1][:BLOCK]
        free = np.flatnonzero(~self.taken)[:BLOCK]
        shared = (self.counts[held].multiply(self.weights) @ self.counts[free].T).toarray()
        gains = self._gains(held)[:, None] + self._gains(free) + 2 * PARTS * shared
        for row in np.argsort(-gains.max(1), kind="stable"):
            best = np.argsort(-gains[row], kind="stable")
            for other in free[best[(gains[row, best] > 0) & ~self.taken[free[best]]][:PARTNERS]]:
                if self._try(held[row], other):
                    break

    def _gains(self, units: NDArray[np.intp]) -> Numbers:
        """How much the distance would fall if each of `units` alone changed sides."""
        counts, signs = self.counts[units], np.where(self.taken[units], -1, 1)
        pull = counts @ (self.weights * (self.wanted - PARTS * self.held))
        return np.asarray(2 * signs * pull - PARTS * (counts.power(2) @ self.weights))

    def _try(self, *units: int) -> bool:
        """Move `units` to the other side, if that is allowed and lowers the distance."""
        steps: dict[int, int] = {}
        for unit in units:
            span = slice(self.counts.indptr[unit], self.counts.indptr[unit + 1])
            for label, count in zip(self.counts.indices[span], self.counts.data[span], strict=True):
                steps[label] = steps.get(label, 0) + (-count if self.taken[unit] else count)
        labels, step = np.array([list(steps), list(steps.values())])
        after = self.held[labels] + step
        gain = step * (2 * (self.wanted[labels] - PARTS * after) + PARTS * step)
        allowed = (self.fewest[labels] <= after) & (after < self.totals[labels])
        if moved := bool(gain @ self.weights[labels] > 0 and allowed.all()):
            self.held[labels] = after
            self.taken[list(units)] ^= True
        return moved
