import numpy as np
import pytest
import torch

from mixcore.errors import TrainingError
from mixcore.mixing.targets import dense_targets
from mixcore.models.file import read_card
from mixcore.schemas.job import JobSpec
from mixcore.schemas.tasks import field_errors, rules_of
from mixcore.tasks.classification.head import fit_head
from mixcore.tasks.classification.objectives import LogitAdjustment, SingleLabel
from support.images import imported
from support.ranks import run_here

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("task", "given", "rare", "expected"),
    [
        ("classification", {}, False, ("accuracy", False)),
        ("speech", {}, True, ("balanced_accuracy", True)),
        ("classification", {"metric": "accuracy"}, True, ("accuracy", False)),
        ("classification", {"metric": "macro_f1"}, True, ("macro_f1", True)),
        ("classification", {"metric": "balanced_accuracy"}, False, ("balanced_accuracy", True)),
        ("classification", {"balance": False}, True, ("accuracy", False)),
        ("multilabel", {"metric": "balanced_accuracy"}, False, ("balanced_accuracy", False)),
    ],
)
def test_metric_and_balance_follow_each_other_and_the_data(task, given, rare, expected):
    score, balance = rules_of(task).scoring(JobSpec(dataset="d", **given), rare)
    assert (score.name, balance) == expected


@pytest.mark.parametrize(
    ("task", "given", "message"),
    [
        ("regression", {"metric": "auroc"}, "has no auroc. Choose one of r2, mae, loss."),
        ("detection", {"balance": True}, "does not apply to detection"),
        ("speech_multilabel", {"balance": True}, "each get a threshold"),
    ],
)
def test_what_a_task_lacks_is_refused(task, given, message):
    ((field, said),) = field_errors(JobSpec(dataset="d", **given), task, None)
    assert field in given
    assert message in said


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_on_an_input_that_says_nothing_the_balanced_optimum_favours_no_class(smoothing):
    counts = np.array([190, 9, 1])
    labels = torch.from_numpy(np.repeat(range(3), counts))
    logits = torch.zeros(1, 3, requires_grad=True)
    target = dense_targets(labels, 3, smoothing, CPU)
    objective = SingleLabel(adjustment=LogitAdjustment(counts, CPU))
    objective.loss(logits.expand(200, 3), target, smoothing)[0].backward()
    assert logits.grad.abs().max() < 1e-5


def test_a_balanced_head_gives_both_classes_the_same_recall():
    torch.manual_seed(0)
    labels = (torch.arange(4000) < 200).long()
    features, head = torch.randn(4000, 4) + 0.7 * labels[:, None], torch.nn.Linear(4, 2)
    gaps = []
    for balance in (False, True):
        fit_head(head, features, labels, balance)
        right = (head(features).argmax(1) == labels).float()
        gaps.append(abs(right[200:].mean() - right[:200].mean()))
    assert gaps[1] < 0.08 < 0.5 < gaps[0]


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """A bright picture is of the rare class a third of the time, and a dark one never."""

    def draw(label, rng, side):
        bright = label or rng.random() < 0.2
        return (rng.integers(0, 3, (side, side, 3)) + 200 * bright).astype(np.uint8)

    counts = {"train/common": 300, "train/rare": 30, "test/common": 60, "test/rare": 20}
    return imported(tmp_path_factory.mktemp("skewed"), counts, draw=draw)


def test_a_rare_class_is_kept_by_default(skewed):
    quick = {"epochs": 4, "width": 0.25, "mix_method": "none"}
    balanced, plain = run_here(skewed, **quick), run_here(skewed, metric="loss", **quick)
    assert (balanced.spec["metric"], balanced.spec["balance"]) == ("balanced_accuracy", True)
    result = balanced.result
    assert result["test_balanced_accuracy_low"] > plain.result["test_balanced_accuracy"]
    assert read_card(balanced.model).temperature == result["temperature"]
    lowest = min(plain.rows("epoch"), key=lambda row: row["val_loss"])
    assert plain.result["best_epoch"] == lowest["epoch"]
    assert plain.result["val_loss_low"] < plain.result["val_loss"] < plain.result["val_loss_high"]
    with pytest.raises(TrainingError, match="has no r2"):
        run_here(skewed, metric="r2")
