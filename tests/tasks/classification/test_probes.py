import numpy as np
import pytest

from mixcore.schemas.evaluation import SampleScores
from mixcore.tasks.statistics import Ranking, jackknife
from support.images import imported, picture
from support.ranks import on_ranks, run, run_here

SPEC = {"epochs": 6, "val_fraction": 0.3, "precision": "fp32", "mix_method": "none"}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return imported(tmp_path_factory.mktemp("bands"), dict.fromkeys("abc", 60))


def test_attacks_grow_with_their_reach_and_a_robust_model_survives_a_small_one(store):
    weak, strong = (
        run_here(store, **SPEC, probes="all", attack_epsilon=epsilon).result
        for epsilon in (0.001, 0.3)
    )
    assert weak["fgsm_accuracy"] == weak["probe_accuracy"] == weak["val_accuracy"] == 1
    assert strong["iterated_fgsm_accuracy"] <= strong["fgsm_accuracy"] < 0.5
    assert weak["occlusion_accuracy"] == strong["occlusion_accuracy"] > 0.5
    assert weak["between_error"] < 0.1
    assert weak["generalisation_gap"] == weak["unmixed_train_accuracy"] - 1


def test_probes_are_the_same_at_any_world_size(tmp_path):
    def faint(label, rng, side):
        return picture(label if rng.random() < 0.6 else rng.integers(3), rng, side)

    store = imported(tmp_path, dict.fromkeys("abc", 23), draw=faint)
    parent = run_here(store, **SPEC).model
    still = SPEC | {"epochs": 1, "lr": 1e-20, "freeze_bn": True, "probes": "all"}
    one, two = (on_ranks(n, run, store, still, init_from=parent)[0].result for n in (1, 2))
    assert 0 < one["between_error"] < 1
    assert two == pytest.approx(one, abs=1e-5)


def test_memorisation_shows_in_the_last_epoch(store):
    noisy = {"label_noise": 0.5, "epochs": 40, "keep": "last", "probes": ["gap"]}
    done = run_here(store, **SPEC | noisy)
    rows, result = done.rows("epoch"), done.result
    assert result["best_epoch"] == 40
    assert result["val_accuracy"] == rows[-1]["val_accuracy"]
    assert rows[0]["corrupted_label_accuracy"] < 0.6
    assert result["corrupted_label_accuracy"] > 0.9 > 0.1 > result["true_label_accuracy"]
    assert result["generalisation_gap"] > 0.1


def test_the_tally_averages_to_the_score_of_each_split(store):
    done = run_here(store, **SPEC | {"label_noise": 0.6, "test_fraction": 0.2})
    sample_scores = SampleScores.model_validate_json(
        done.model.with_name("tally.json").read_bytes()
    )
    assert (done.result["train_samples"], done.result["test_samples"]) == (90, 36)
    for split in ("val", "test"):
        score = done.result[f"{split}_accuracy"]
        assert np.mean(sample_scores.splits[split].parts) == pytest.approx(score)
        assert np.mean(sample_scores.splits[split].classes) == pytest.approx(score)


def test_the_jackknife_gives_the_sampling_error_of_average_precision():
    rng, scores, errors = np.random.default_rng(0), [], []
    for _ in range(150):
        labels = rng.random((200, 3)) < 0.3
        ranking = Ranking((labels + rng.normal(size=labels.shape)).round(1), labels)
        parts = jackknife(lambda kept, r=ranking: r.average_precisions(kept).mean(), np.arange(200))
        scores.append(np.mean(parts))
        errors.append(np.std(parts, ddof=1) / np.sqrt(len(parts)))
    assert np.mean(errors) == pytest.approx(np.std(scores), rel=0.2)
