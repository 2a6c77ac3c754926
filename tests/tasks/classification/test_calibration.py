"""Temperatures and thresholds, fitted to logits whose true probabilities are known."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn import metrics

from mixcore.tasks.classification.calibration import fit_thresholds, sigmoid
from mixcore.tasks.classification.objectives import LogitAdjustment, MultiLabel, SingleLabel

CPU = torch.device("cpu")


def scores_of(objective, logits, labels):
    count, classes = logits.shape
    manifest = SimpleNamespace(classes=[*map(str, range(classes))])
    store = SimpleNamespace(manifest=manifest, group_keys=lambda: np.arange(count))
    outcomes = objective.outcomes(logits, labels).numpy()
    return objective.scores(outcomes, labels.numpy(), store, np.arange(count))


def calibrated_logits(count, classes):
    torch.manual_seed(0)
    logits = 3 * torch.randn(count, classes)
    return logits, torch.multinomial(logits.softmax(1), 1)[:, 0]


@pytest.mark.parametrize(
    ("classes", "temperature", "balance"), [(2, 0.3, False), (200, 4, False), (5, 0.5, True)]
)
def test_the_temperature_that_distorted_the_logits_is_found(classes, temperature, balance):
    logits, labels = calibrated_logits(3000, classes)
    objective = SingleLabel(adjustment=LogitAdjustment(np.ones(classes), CPU) if balance else None)
    before = scores_of(objective, logits * temperature, labels)
    fit = objective.calibrate(before, "accuracy")
    assert fit.temperature == pytest.approx(temperature, rel=0.1)
    after = fit.scores.measures
    assert after["calibration_error"] < 0.035 < 0.1 < before.measures["calibration_error"]
    assert after["loss"] == pytest.approx(F.cross_entropy(logits, labels).item(), rel=0.02)
    assert after["accuracy"] == before.measures["accuracy"]


@pytest.mark.parametrize("count", [1, 10, 1000])
def test_samples_with_no_mistake_give_a_moderate_temperature(count):
    labels = torch.arange(count) % 3
    scores = scores_of(SingleLabel(), 3.0 * F.one_hot(labels, 3), labels)
    assert 0.15 < SingleLabel().calibrate(scores, "accuracy").temperature < 1


def test_auroc_and_map_are_scikit_learns_even_with_ties():
    logits, labels = calibrated_logits(300, 3)
    logits[100:200] = logits[:100]
    found = scores_of(SingleLabel(ranked=True), logits, labels).measures
    truth, probabilities = F.one_hot(labels), logits.log_softmax(1).exp()
    assert found["auroc"] == pytest.approx(metrics.roc_auc_score(truth, probabilities))
    assert found["map"] == pytest.approx(metrics.average_precision_score(truth, probabilities))


def test_thresholds_follow_the_metric_and_recover_rare_labels():
    rng = np.random.default_rng(0)
    logits = rng.normal(-3.5, 1, (4000, 8))
    labels = rng.random(logits.shape) < sigmoid(logits)
    thresholds = fit_thresholds(logits[:500], labels[:500], "macro_f1")
    f1 = [
        metrics.f1_score(labels[500:], sigmoid(logits[500:]) >= it, average="macro")
        for it in (0.5, thresholds)
    ]
    assert f1[0] < 0.03 < 0.15 < f1[1]
    assert fit_thresholds(logits, labels, "accuracy").min() > 0.25
    balanced = fit_thresholds(logits, labels, "balanced_accuracy")
    assert balanced.mean() == pytest.approx(labels.mean(), rel=0.25)


def test_thresholds_fitted_to_noise_do_not_flatter_the_reported_f1():
    torch.manual_seed(0)
    logits, labels = torch.randn(2060, 100) - 2, torch.rand(2060, 100) < 0.1
    objective = MultiLabel(np.ones(100, bool))
    fit = objective.calibrate(scores_of(objective, logits[:60], labels[:60]), "macro_f1")
    final = MultiLabel(objective.trained, fit.temperature, fit.thresholds)
    seen, fresh = (
        scores_of(final, logits[rows], labels[rows]).measures["macro_f1"]
        for rows in (slice(60), slice(60, None))
    )
    assert fit.scores.measures["macro_f1"] < fresh + 0.01 < seen
