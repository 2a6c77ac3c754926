"""Choosing the best epoch, and measuring how much that choice flatters its validation scores."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean

from mixcore.schemas.tasks import Score
from mixcore.training.task import Scores

FOLDS = 5

Measures = dict[str, float]


def merit(score: Score, measures: Mapping[str, float | None], prefix: str = "") -> list[float]:
    """Greater for the better of two models. The loss settles a tie."""
    value, loss = (measures.get(prefix + name) or 0 for name in (score.name, "loss"))
    return [value if score.higher_is_better else -value, -loss]


@dataclass
class FoldChoice:
    """The epoch that is best without one fold of the validation samples."""

    merit: list[float]
    measures: Measures
    """That epoch's scores on the fold, as jackknife pseudo-values."""


@dataclass
class CrossValidatedChoice:
    """Each fold is scored with the epoch that the other folds choose, which it had no say in."""

    folds: list[FoldChoice] = field(default_factory=list)

    def observe(self, score: Score, scores: Scores) -> None:
        count = min(FOLDS, int(scores.units.max()) + 1)
        if count < 2:
            return
        without = [scores.measure(scores.units % count != fold) for fold in range(count)]
        means = {name: fmean(it[name] for it in without) for name in without[0]}
        for fold, others in enumerate(without):
            own = {
                name: scores.measures[name] + (count - 1) * (mean - others[name])
                for name, mean in means.items()
            }
            choice = FoldChoice(merit(score, others), own)
            if fold == len(self.folds):
                self.folds.append(choice)
            elif choice.merit >= self.folds[fold].merit:
                self.folds[fold] = choice

    def optimism(self, score: Score, best: float | None) -> float:
        """By how much `best`, the chosen epoch's value of `score`, beats the folds' own choices."""
        if best is None or not self.folds or score.name not in self.folds[0].measures:
            return 0.0
        gap = best - fmean(fold.measures[score.name] for fold in self.folds)
        return max(0.0, round(gap if score.higher_is_better else -gap, 9))
