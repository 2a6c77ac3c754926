import pytest
import torch

from mixcore.schemas.job import JobSpec
from mixcore.training.ranks import Ranks
from mixcore.training.run import train
from support.ranks import on_ranks, run, same_weights

SPEC = {
    "epochs": 2,
    "batch_size": 16,
    "dropout": 0.2,
    "ema": 0.9,
    "start_size": 8,
    "mix_method": ["mixup", "cutmix"],
    "augment": {"flip": True, "shift": 0.1, "crop_scale": 0.7, "erase": 0.3},
}
STEPS_PER_EPOCH = 5


@pytest.mark.parametrize(
    ("size", "stop_after", "settings"),
    [
        (1, STEPS_PER_EPOCH, {}),
        (1, 3, {"optimizer": "adamw", "precision": "fp16", "schedule": "plateau"}),
        (2, 7, {"optimizer": "sgd", "micro_batches": 2}),
        (3, 4, {"model": "resnet10t", "start_size": 32}),
    ],
    ids=str,
)
def test_a_resumed_run_equals_a_straight_one(store, size, stop_after, settings):
    spec = SPEC | settings
    straight = on_ranks(size, run, store, spec)[0]
    first = on_ranks(size, run, store, spec, stop_after)[0]
    second = on_ranks(size, run, store, spec, checkpoints=first.checkpoints)[0]
    assert first.result is None
    assert second.reports[0].step == stop_after
    assert second.result == straight.result
    assert same_weights(second.model, straight.model)
    for kind in ("step", "epoch"):
        assert first.rows(kind) + second.rows(kind) == straight.rows(kind)


@pytest.mark.parametrize("size", [1, 4])
def test_another_number_of_ranks_goes_on_with_the_same_data(store, size):
    # With no BatchNorm and nothing random but the order, the losses show which samples came.
    spec = {"model": "test_vit", "image_size": 16, "mix_method": "none", "augment": "none"}
    spec |= {"epochs": 2, "batch_size": 16, "optimizer": "sgd", "precision": "fp32"}
    straight = on_ranks(2, run, store, spec)[0]
    first = on_ranks(2, run, store, spec, 3)[0]
    second = on_ranks(size, run, store, spec, checkpoints=first.checkpoints)[0]
    losses = [row["train_loss"] for row in first.rows("step") + second.rows("step")]
    assert losses == pytest.approx([row["train_loss"] for row in straight.rows("step")], abs=1e-4)


@pytest.mark.parametrize("damage", ["flip", "truncate", "delete"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(store, damage):
    [straight] = on_ranks(1, run, store, SPEC | {"checkpoint_every_steps": 4})
    newest = straight.checkpoints[0]
    data = bytearray(newest.read_bytes())
    data[len(data) // 2] ^= 1
    newest.write_bytes(data[:100] if damage == "truncate" else data)
    if damage == "delete":
        newest.unlink()
    [second] = on_ranks(1, run, store, SPEC, checkpoints=straight.checkpoints)
    assert second.reports[0].step == 4
    assert same_weights(second.model, straight.model)


def test_with_no_reporter_only_the_newest_checkpoints_are_kept(store, tmp_path):
    spec = JobSpec(dataset="test", steps=5, batch_size=8, checkpoint_every_steps=1)
    train(spec, store, tmp_path, Ranks(torch.device("cpu")))
    assert sorted(it.name.split("-")[1] for it in tmp_path.glob("checkpoint-*")) == ["3", "4"]
