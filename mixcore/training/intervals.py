"""How far a score may be from the one that the same model would get on endless data."""

import math
from statistics import NormalDist

import numpy as np

from mixcore.schemas.evaluation import SplitReport, SplitSampleScores
from mixcore.schemas.study import CONFIDENCE
from mixcore.schemas.tasks import Score

Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


def interval(
    score: Score, value: float, sample_scores: SplitSampleScores, report: SplitReport
) -> tuple[float, float] | None:
    """The 95% interval around `value`. None with one independent sample, which shows no spread.

    For a share this is Wilson's interval, with as many samples as would give the parts' spread.
    """
    parts = sample_scores.parts
    if len(parts) < 2:
        return None
    variance = float(np.var(parts)) / len(parts)
    if not score.is_share:
        reach = Z * math.sqrt(variance * len(parts) / (len(parts) - 1))
        low, high = value - reach, value + reach
        # An error is not below 0, and R² is not above 1.
        return (low, min(high, 1)) if score.higher_is_better else (max(low, 0), high)
    # Samples that are all right show no spread, so their number sets a limit of its own.
    samples = float(len(parts))
    if score.is_class_mean:
        counts = [it.samples for it in report.classes if it.samples] or [1]
        samples = len(counts) ** 2 / sum(1 / count for count in counts)
    if variance > 1e-15 and 0 < value < 1:
        samples = min(samples, value * (1 - value) / variance)
    extra = Z**2 / samples
    centre = (value + extra / 2) / (1 + extra)
    reach = math.sqrt(extra * value * (1 - value) + extra**2 / 4) / (1 + extra)
    return min(max(centre - reach, 0), value), max(min(centre + reach, 1), value)


def named_interval(name: str, ends: tuple[float, float] | None) -> dict[str, float]:
    """An interval as fields of a result, beside the measure called `name`."""
    return {f"{name}_low": ends[0], f"{name}_high": ends[1]} if ends else {}
