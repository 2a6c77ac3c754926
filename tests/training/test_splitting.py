"""A batch teaches the same, however ranks and passes divide it."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from mixcore.schemas.methods import METHODS
from mixcore.training.ranks import Ranks
from mixcore.training.task import Position, Shard
from mixcore.training.train_step import TrainStep
from support import ranks
from support.ranks import on_ranks, run, task_of

CPU = Ranks(torch.device("cpu"))
AUGMENT = {"flip": True, "shift": 0.1, "crop_scale": 0.6, "erase": 0.5, "mask": 0.2}
VIT = {"model": "test_vit", "image_size": 16, "epochs": 1, "precision": "fp32", "prob": 1}
NORMED = {"model": "preact_resnet18", "precision": "fp32", "prob": 1, "optimizer": "sgd"}


@pytest.mark.parametrize("mode", ["batch", "sample"])
@pytest.mark.parametrize("method", [*METHODS, [*METHODS]], ids=str)
def test_a_shard_is_augmented_and_mixed_as_it_is_in_the_whole_batch(store, method, mode):
    task = task_of(CPU, store, {"mix_method": method, "mix_mode": mode, "augment": AUGMENT})
    rng = np.random.default_rng(0)
    for step in range(12):
        rows, at = rng.permutation(task.rows["train"])[: rng.integers(2, 12)], Position(step, 9, 0)
        start, stop = sorted(rng.choice(len(rows) + 1, 2, replace=False).tolist())
        whole, part = task.batch(Shard.whole(rows), at), task.batch(Shard(rows, start, stop), at)
        for expected, found in zip(whole[:2], part[:2], strict=True):
            assert_close(found[: stop - start], expected[start:stop])


@pytest.mark.parametrize(
    ("method", "size", "passes"),
    [("cutmix", 3, 1), ("ricap", 2, 3), ("manifold_mixup", 1, 6), ("manifold_mixup", 3, 2)],
)
def test_samples_meet_the_same_partners_even_in_passes_of_one(store, method, size, passes):
    spec = VIT | {"mix_method": method, "batch_size": 6, "train_limit": 36, "augment": AUGMENT}
    [alone] = on_ranks(1, ranks.gradients, store, spec | {"optimizer": "sgd"})
    split = spec | {"optimizer": "sgd", "micro_batches": passes}
    for shared in on_ranks(size, ranks.gradients, store, split):
        np.testing.assert_allclose(shared, alone, atol=1e-4)


@pytest.mark.parametrize("transport", ["shared memory", "gloo"])
def test_ranks_with_few_samples_each_normalise_as_one_rank_does(store, transport):
    spec = NORMED | {"batch_size": 11, "train_limit": 11, "epochs": 1, "lr": 1e-3}
    [alone] = on_ranks(1, ranks.gradients, store, spec)
    for shared in on_ranks(2, ranks.gradients, store, spec, apart=transport == "gloo"):
        assert np.linalg.norm(shared - alone) < 0.01 * np.linalg.norm(alone)


def test_small_passes_give_the_whole_batchs_loss_and_statistics_and_nearly_its_gradient(store):
    spec = NORMED | {"batch_size": 32, "train_limit": 32, "epochs": 1, "lr": 1e-9}
    whole, split = (run(CPU, store, spec | {"micro_batches": passes}) for passes in (1, 8))
    assert split.rows("step")[0] == pytest.approx(whole.rows("step")[0], abs=1e-4)
    for name, value in load_file(whole.model).items():
        if "running" in name:
            assert_close(load_file(split.model)[name], value, atol=1e-4, rtol=1e-3)
    [exact], [near] = (ranks.gradients(CPU, store, spec | {"micro_batches": n}) for n in (1, 8))
    assert exact @ near > 0.8 * np.linalg.norm(exact) * np.linalg.norm(near)


def test_running_statistics_come_from_every_rank(store):
    spec = {"batch_size": 64, "train_limit": 64, "epochs": 1, "precision": "fp32"}
    alone, split = (load_file(on_ranks(size, run, store, spec)[0].model) for size in (1, 2))
    assert_close(split["body.0.norm.running_mean"], alone["body.0.norm.running_mean"])


def test_running_statistics_keep_their_pace_in_passes_that_normalise_alone(store):
    train_step = TrainStep(task_of(CPU, store, {"batch_size": 64, "micro_batches": 2}), CPU)
    assert (1 - train_step.model.body[0].norm.momentum) ** 2 == pytest.approx(0.8)


@pytest.mark.parametrize("passes", [1, 2])
def test_a_large_model_is_sent_while_its_backward_pass_goes_on(store, passes):
    spec = NORMED | {"batch_size": 64, "freeze_bn": True, "micro_batches": passes}
    for order in on_ranks(2, ranks.order_of_sending, store, spec, apart=True):
        assert order == ["first layer"] * (passes - 1) + ["sent", "first layer", "sent"]


def test_ranks_that_share_muons_work_end_with_the_weights_of_one(store):
    spec = {"batch_size": 16, "train_limit": 32, "epochs": 1, "precision": "fp32", "lr": 0.01}
    alone, shared = (on_ranks(size, ranks.orthogonalised, store, spec) for size in (1, 2))
    assert sum(count for count, _ in shared) == alone[0][0]
    assert all(count for count, _ in shared)
    assert_close(load_file(shared[0][1].model), load_file(alone[0][1].model), atol=2e-3, rtol=1e-3)


def test_the_others_notice_when_a_rank_ends(store):
    errors = on_ranks(3, ranks.meet_without_the_last_rank)
    assert all(isinstance(error, torch.distributed.DistError) for error in errors[:2])
