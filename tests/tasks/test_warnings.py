import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, f1_score

from mixcore.data.store import Store
from mixcore.tasks.classification.scores import MultiLabelScores, SingleLabelScores
from mixcore.training.ranks import Ranks
from support.images import imported
from support.ranks import task_of


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(imported(tmp_path_factory.mktemp("rare"), {"common": 100, "rare": 6, "third": 14}))


def scores_of(store, predicted, count=120, **options):
    outcomes = np.column_stack([np.ones((120, 2)), predicted])[:count]
    return SingleLabelScores(outcomes, store.labels()[:count], store, np.arange(count), **options)


@pytest.mark.parametrize("seed", range(5))
def test_balanced_accuracy_and_macro_f1_are_scikit_learns(store, seed):
    rng = np.random.default_rng(seed)
    predicted, labels = rng.integers(seed % 2 + 2, size=120), store.labels()
    found = scores_of(store, predicted).measures
    assert found["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(labels, predicted))
    assert found["macro_f1"] == pytest.approx(f1_score(labels, predicted, average="macro"))
    truth, outcomes = rng.random((120, 3)) < 0.3, rng.random((120, 4))
    found, said = (
        MultiLabelScores(outcomes, truth, store, np.arange(120), None).measures,
        outcomes[:, 1:] >= 0.5,
    )
    each = [balanced_accuracy_score(*pair) for pair in zip(truth.T, said.T, strict=True)]
    assert found["balanced_accuracy"] == pytest.approx(np.mean(each))
    assert found["macro_f1"] == pytest.approx(f1_score(truth, said, average="macro"))


def warnings_of(what, scores):
    return scores.warnings(what, scores.report())


def test_a_good_score_on_enough_samples_has_no_warning(store):
    assert warnings_of("val", scores_of(store, store.labels())) == []


def test_a_model_that_always_gives_the_commonest_class_is_found_out(store):
    constant, never = warnings_of("val", scores_of(store, np.zeros(120)))
    assert "always answering 'common', which scores 83.3%" in constant
    assert "never predicts 'rare', 'third'." in never


def test_a_balanced_model_is_held_to_its_balanced_accuracy(store):
    wary = np.where(np.arange(120) < 30, 1, store.labels())
    assert (
        "validation accuracy is no better" in warnings_of("validation", scores_of(store, wary))[0]
    )
    assert warnings_of("val", scores_of(store, wary, balanced=True)) == []
    constant = warnings_of("val", scores_of(store, np.zeros(120), balanced=True))[0]
    assert "balanced accuracy is no better than always answering 'common'" in constant


def test_few_samples_are_named(store):
    found = warnings_of("test", scores_of(store, store.labels(), 25))
    assert "test score rests on 25 samples, so by chance alone it can be up to 20" in found[-1]


@pytest.mark.parametrize(("unmixed", "warned"), [(1, False), (2, True)])
def test_a_job_that_leaves_no_epoch_to_mix_in_says_so(store, unmixed, warned):
    task = task_of(
        Ranks(torch.device("cpu")), store.folder, {"epochs": 2, "mix_off_epochs": unmixed}
    )
    assert any("Nothing was mixed" in it for it in task.warnings) == warned
