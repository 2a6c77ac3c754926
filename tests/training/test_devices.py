import numpy as np
import pytest
import torch

from mixcore.data import feed
from mixcore.tasks.task import Position
from mixcore.training.learner import Learner
from mixcore.training.ranks import Ranks
from support.ranks import first_gradients, on_ranks, run, task_of

EVERYTHING = {
    "batch_size": 16,
    "ema": 0.9,
    "dropout": 0.1,
    "micro_batches": 2,
    "mix_method": ["mixup", "cutmix", "cutout"],
    "mix_mode": "sample",
    "prob": 1,
    "augment": {"flip": True, "shift": 0.1, "crop_scale": 0.8, "erase": 0.2},
}


def learner_on(device, store, spec):
    ranks = Ranks(torch.device(device))
    return Learner(task_of(ranks, store, EVERYTHING | spec), ranks)


def take_step(learner, step):
    rows = learner.task.rows["train"][:16]
    batch = learner.task.batch(rows, Position(step, 10, step), rows)
    return learner.step(batch, len(rows), 1, step, 1)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_a_step_leaves_no_tensor_behind_and_reads_none(store, optimizer):
    # A meta tensor has no values to read, and refuses to meet a CPU tensor.
    spec = {"model": "preact_resnet18", "optimizer": optimizer, "precision": "fp32", "epochs": 2}
    learner = learner_on("meta", store, spec | {"mix_off_epochs": 1})
    assert take_step(learner, 0).is_meta
    assert take_step(learner, 1).is_meta


@pytest.mark.gpu
@pytest.mark.parametrize("resident", [0.2, 0])
def test_a_gpu_step_never_waits_for_the_gpu(store, monkeypatch, resident):
    monkeypatch.setattr(feed, "RESIDENT_SHARE", resident)
    learner = learner_on("cuda:0", store, {"precision": "bf16"})
    take_step(learner, 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        measures = take_step(learner, 1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert measures.isfinite().all()


def layout(name):
    if name == "nccl-across-cards" and torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    return {
        "nccl-alone": (["cuda:0"], "nccl"),
        "gloo-sharing-a-card": (["cuda:0", "cuda:0"], "gloo"),
        "nccl-across-cards": (["cuda:0", "cuda:1"], "nccl"),
    }[name]


LAYOUTS = ["nccl-alone", "gloo-sharing-a-card", "nccl-across-cards"]


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["auto", "fp16"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_gpus_learn_across_a_resume(store, name, precision):
    devices, backend = layout(name)
    spec = EVERYTHING | {"epochs": 20, "sync_bn": True, "precision": precision}
    first = on_ranks(devices, run, store, spec, 2, backend=backend)[0]
    second = on_ranks(devices, run, store, spec, checkpoints=first.checkpoints, backend=backend)[0]
    assert second.reports[0].step > 0
    assert second.reports[0].hardware.backend == backend
    assert second.result["test_accuracy"] > 0.85


@pytest.mark.gpu
@pytest.mark.parametrize("name", LAYOUTS)
def test_gpus_give_the_gradients_of_a_cpu(store, name):
    devices, backend = layout(name)
    spec = {"model": "test_vit", "image_size": 16, "mix_method": "none", "augment": "none"}
    spec |= {"epochs": 1, "train_limit": 8, "precision": "fp32"}
    [expected] = on_ranks(1, first_gradients, store, spec)
    for gradients in on_ranks(devices, first_gradients, store, spec, backend=backend):
        np.testing.assert_allclose(gradients, expected, atol=5e-3)
