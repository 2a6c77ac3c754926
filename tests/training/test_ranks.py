from datetime import timedelta

import numpy as np
import pytest
import torch

from mixcore.errors import TrainingError
from mixcore.training.ranks import Ranks
from support import ranks
from support.images import imported
from support.ranks import on_ranks

NO_BATCHNORM = {
    "model": "test_vit",
    "image_size": 16,
    "mix_method": "none",
    "augment": "none",
    "epochs": 1,
    "precision": "fp32",
}


@pytest.mark.parametrize(
    ("size", "batch", "passes"), [(2, 8, 1), (2, 7, 1), (3, 2, 1), (2, 9, 3)], ids=str
)
def test_any_ranks_give_the_gradients_of_one(store, size, batch, passes):
    spec = NO_BATCHNORM | {"train_limit": batch}
    [alone] = on_ranks(1, ranks.gradients, store, spec)
    assert np.abs(alone).max() > 1e-3
    for shared in on_ranks(size, ranks.gradients, store, spec | {"micro_batches": passes}):
        np.testing.assert_allclose(shared, alone, atol=1e-5)


@pytest.mark.parametrize("size", [1, 2, 4])
def test_evaluation_counts_each_sample_once(tmp_path, size):
    store = imported(tmp_path, {"train/a": 2, "train/b": 2, "val/a": 1, "val/b": 2})
    for scores in on_ranks(size, ranks.score_a_constant_guess, store):
        assert scores["accuracy"] == 1 / 3


@pytest.mark.parametrize(
    "spec",
    [
        {"mix_method": "none", "augment": {"shift": 0.25}},
        {"mix_method": "mixup", "mix_mode": "sample", "augment": "none"},
    ],
    ids=["augmentation", "mixing"],
)
def test_ranks_draw_differently_and_repeat_on_a_rerun(store, spec):
    first, again = (on_ranks(2, ranks.first_batch, store, spec) for _ in range(2))
    assert not np.array_equal(first[0][0], first[1][0])
    np.testing.assert_equal(first, again)


def test_nan_on_one_rank_stops_all_of_them(store):
    for error in on_ranks(2, ranks.run_with_nan_on_the_last_rank, store, {"batch_size": 16}):
        assert isinstance(error, TrainingError)
        assert "NaN at step 3. Lower lr" in str(error)


def test_every_rank_returns_the_leaders_result(store):
    leader, other = on_ranks(2, ranks.run, store, {"epochs": 3, "batch_size": 16, "ema": 0.5})
    assert leader.result == other.result
    assert not other.reports


def test_a_peer_that_never_comes_is_not_the_jobs_error(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr("mixcore.training.ranks.COLLECTIVE_TIMEOUT", timedelta(seconds=0.2))
    with pytest.raises(torch.distributed.DistError):
        Ranks.join(tmp_path / "meeting", torch.device("cpu"), 0, 2)
