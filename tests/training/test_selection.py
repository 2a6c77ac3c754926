"""What is reported of a score, on simulated models whose true score is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from mixcore.schemas.evaluation import ClassScores, SplitReport
from mixcore.tasks.classification.rules import ACCURACY, BALANCED_ACCURACY
from mixcore.tasks.classification.scores import SingleLabelScores
from mixcore.training.intervals import interval
from mixcore.training.result import ScoredSplit
from mixcore.training.selection import CrossValidatedChoice


def simulated(rng, counts, recalls):
    labels = np.repeat(range(len(counts)), counts)
    rows, wrong = np.arange(len(labels)), rng.random(len(labels)) >= np.repeat(recalls, counts)
    outcomes = np.column_stack([rng.random((len(rows), 2)), (labels + wrong) % len(counts)])
    manifest = SimpleNamespace(classes=[*map(str, range(len(counts)))])
    store = SimpleNamespace(manifest=manifest, group_keys=lambda: rows)
    return SingleLabelScores(outcomes, labels, store, rows)


def report_of(counts):
    classes = [ClassScores(label="", samples=it, precision=0, recall=0) for it in counts]
    return SplitReport(samples=sum(counts), classes=classes)


def best_and_reported(rng, accuracies):
    choice, epochs = (
        CrossValidatedChoice(),
        [simulated(rng, [50, 50], [it] * 2) for it in accuracies],
    )
    for scores in epochs:
        choice.observe(ACCURACY, scores)
    best = max(epochs, key=lambda it: it.measures["accuracy"])
    optimism = {ACCURACY: choice.optimism(ACCURACY, best.measures["accuracy"])}
    split = ScoredSplit(best, report_of([50, 50]), best.sample_scores("accuracy"))
    return best.measures["accuracy"], split.fields("val", ACCURACY, optimism)["val_accuracy"]


def test_the_best_of_equal_epochs_is_reported_at_their_true_score():
    rng = np.random.default_rng(0)
    best, reported = np.mean([best_and_reported(rng, [0.7] * 10) for _ in range(100)], 0)
    assert best > 0.76
    assert reported == pytest.approx(0.7, abs=0.015)


def test_an_epoch_that_is_clearly_best_keeps_its_score():
    best, reported = best_and_reported(np.random.default_rng(0), [0.5, 0.9, 0.6])
    assert reported == best


@pytest.mark.parametrize(
    ("score", "counts", "recalls"),
    [
        (ACCURACY, [50, 50], [0.7, 0.7]),
        (ACCURACY, [20, 20], [0.98, 0.98]),
        (BALANCED_ACCURACY, [80, 15, 4], [0.95, 0.7, 0.8]),
    ],
)
def test_the_interval_covers_the_true_score_and_is_not_idly_wide(score, counts, recalls):
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        scores = simulated(rng, counts, recalls)
        value, parts = scores.measures[score.name], scores.sample_scores(score.name)
        found.append((value, *interval(score, value, parts, report_of(counts))))
    values, lows, highs = np.transpose(found)
    assert ((lows <= np.mean(recalls)) & (np.mean(recalls) <= highs)).mean() > 0.9
    assert (highs - lows).mean() < 6 * values.std()
