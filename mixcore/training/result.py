"""A finished job's scores, as the fields of its result."""

from collections.abc import Mapping
from dataclasses import dataclass

from mixcore.schemas.dataset import Split
from mixcore.schemas.evaluation import SplitReport, SplitSampleScores
from mixcore.schemas.tasks import Score
from mixcore.training.intervals import interval, named_interval
from mixcore.training.task import Scores


@dataclass(frozen=True)
class ScoredSplit:
    """All that is known of the final model on one split."""

    scores: Scores
    report: SplitReport
    sample_scores: SplitSampleScores

    @classmethod
    def of(cls, scores: Scores, metric: Score) -> "ScoredSplit":
        return cls(scores, scores.report(), scores.sample_scores(metric.name))

    def fields(
        self, split: Split, metric: Score, optimism: Mapping[Score, float]
    ) -> dict[str, float]:
        """The measures less their `optimism`, and the interval of the job's `metric`."""
        found = dict(self.scores.measures)
        for score, excess in optimism.items():
            if score.name in found:
                value = found[score.name] - (excess if score.higher_is_better else -excess)
                found[score.name] = max(value, 0.0) if score.is_share else value
        value = found[metric.name]
        ends = interval(metric, value, self.sample_scores, self.report)
        found |= named_interval(metric.name, ends)
        if optimism:
            found[f"{metric.name}_optimism"] = abs(self.scores.measures[metric.name] - value)
        return named(split, found | {"samples": self.report.samples})


def named(split: Split, measures: Mapping[str, float]) -> dict[str, float]:
    return {f"{split}_{name}": value for name, value in measures.items()}
