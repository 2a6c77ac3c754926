"""How sure a mean difference is, when both the seeds and the evaluation samples are random.

One arm's differences from its control form a matrix of seeds by parts of the evaluation set: a
crossed two-way random-effects design.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from mixcore.schemas.study import CONFIDENCE, MAX_SEEDS, Interval, Verdict

RISK = 0.8 * (1 - CONFIDENCE)
"""The intervals are approximate, so a fifth of the allowed error is kept in reserve."""
SEED_DOUBT = 0.3
"""Degrees of freedom take the seeds' variance at a bound that it exceeds with this chance."""
FEWEST_SEEDS = 5
"""To advise. With fewer, the interval depends too much on whether they happen to agree."""
GROWTHS = (1, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100, 200, 500, 1000)


@dataclass(frozen=True)
class Difference:
    mean: float
    seeds: int
    parts: int
    units: int
    """The independent samples behind the parts."""
    seed_variance: float
    part_variance: float
    residual_variance: float

    @classmethod
    def of(cls, matrix: NDArray[np.float64], units: int) -> Self | None:
        """None with one seed or one part, which say nothing of their own spread."""
        seeds, parts = matrix.shape
        if min(seeds, parts) < 2:
            return None
        mean, by_seed, by_part = matrix.mean(), matrix.mean(1), matrix.mean(0)
        residuals = matrix - by_seed[:, None] - by_part + mean
        residual = float(np.square(residuals).sum()) / (seeds - 1) / (parts - 1)
        seed = max(0, float(by_seed.var(ddof=1)) - residual / parts)
        part = max(0, float(by_part.var(ddof=1)) - residual / seeds)
        return cls(float(mean), seeds, parts, units, seed, part, residual)

    def interval(self, arms: int) -> Interval:
        """With Bonferroni's correction, so that those of all `arms` hold together."""
        reach = self._reach(arms, self.seeds, 1)
        bound = 1 if abs(self.mean) <= 1 else math.inf  # Not every score is a share.
        return max(self.mean - reach, -bound), min(self.mean + reach, bound)

    def settled_by(self, arms: int, margin: float) -> tuple[int, float] | None:
        """The seeds, and the factor on the samples, that give a verdict if the estimates hold."""
        enough = max(abs(self.mean), margin - abs(self.mean))
        for growth in GROWTHS:
            # Whoever must collect data anyway is not also sent to the limit of seeds.
            most = MAX_SEEDS if growth in (1, GROWTHS[-1]) else max(self.seeds, 20)
            for seeds in range(max(self.seeds, FEWEST_SEEDS), most + 1):
                if self._reach(arms, seeds, growth) < enough:
                    return seeds, growth
        return None

    def _reach(self, arms: int, seeds: int, growth: float) -> float:
        parts, level = self.parts * growth, 1 - RISK / arms / 2
        from_seeds = (self.seed_variance + self.residual_variance / parts) / seeds
        from_parts = self.part_variance / parts
        # A few seeds often agree by luck. Taken at its word, Satterthwaite's formula then gives
        # them the many degrees of freedom of the parts, and the interval is far too narrow.
        doubted = from_seeds * (seeds - 1) / special.chdtri(seeds - 1, 1 - SEED_DOUBT)
        spread = doubted**2 / (seeds - 1) + from_parts**2 / (parts - 1)
        freedom = (doubted + from_parts) ** 2 / spread if spread else seeds - 1
        seen = special.stdtrit(freedom, level) * math.sqrt(from_seeds + from_parts)
        # Arms that agree on every sample may differ on others. This is Wilson's term for that.
        unseen = special.ndtri(level) ** 2 / (self.units * growth)
        return math.hypot(seen, unseen)


def verdict(interval: Interval | None, margin: float) -> Verdict:
    if interval is None:
        return "inconclusive"
    low, high = interval
    if low > 0:
        return "helps"
    if high < 0:
        return "hurts"
    return "no_difference" if -margin < low and high < margin else "inconclusive"
