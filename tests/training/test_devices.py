import numpy as np
import pytest
import torch

from mixcore.data import loader
from mixcore.training.graphs import GraphedFunction
from mixcore.training.ranks import Ranks
from mixcore.training.task import Position, Shard
from mixcore.training.train_step import TrainStep
from support.ranks import gradients, on_ranks, run, task_of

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
    return TrainStep(task_of(ranks, store, EVERYTHING | spec), ranks)


def take_step(train_step, step):
    rows = train_step.task.rows["train"][:16]
    batch = train_step.task.batch(Shard.whole(rows), Position(step, 10, step))
    return train_step.step(batch, len(rows), 1, step, 1)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_a_step_leaves_no_tensor_behind_and_reads_none(store, optimizer):
    # A meta tensor has no values to read, and refuses to meet a CPU tensor.
    spec = {"model": "preact_resnet18", "optimizer": optimizer, "precision": "fp32", "epochs": 2}
    train_step = learner_on("meta", store, spec | {"mix_off_epochs": 1})
    assert take_step(train_step, 0).is_meta
    assert take_step(train_step, 1).is_meta


@pytest.mark.gpu
@pytest.mark.parametrize("resident", [0.2, 0])
def test_a_gpu_step_never_waits_for_the_gpu(store, monkeypatch, resident):
    monkeypatch.setattr(loader, "RESIDENT_SHARE", resident)
    train_step = learner_on("cuda:0", store, {"precision": "bf16"})
    for step in range(3):
        take_step(train_step, step + 4)
    torch.cuda.set_sync_debug_mode("error")
    try:
        measures = take_step(train_step, 7)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert measures.isfinite().all()


def weights_after(steps, train_step):
    for step in range(steps):
        rows = train_step.task.rows["train"][step : step + 16]
        batch = train_step.task.batch(Shard.whole(rows), Position(step, steps, 0))
        train_step.step(batch, len(rows), 1, step, 1 - step / steps)
    return train_step.weights()


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_a_replayed_step_learns_what_a_launched_one_does(store, optimizer, precision):
    spec = {"optimizer": optimizer, "precision": precision, "start_size": 8, "image_size": 12}
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        replayed, launched = (learner_on("cuda:0", store, spec) for _ in range(2))
        launched.graphed[0].obstacle = "the test says so"
        torch.testing.assert_close(weights_after(30, replayed), weights_after(30, launched))
    # The loss scaler reads its verdict on the host, unless the optimiser is fused.
    assert len(replayed.graphed[0].graphs) == (
        0 if (optimizer, precision) == ("muon", "fp16") else 3
    )


@pytest.mark.gpu
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.parametrize("model", ["test_vit", "test_convnext", "test_efficientnet", "test_nfnet"])
def test_timm_models_are_replayed(store, model, optimizer):
    train_step = learner_on("cuda:0", store, {"model": model, "optimizer": optimizer})
    assert all(weight.isfinite().all() for weight in weights_after(6, train_step).values())
    assert train_step.graphed[0].graphs


@pytest.mark.gpu
@pytest.mark.parametrize("scale", [lambda x: x.max().item(), lambda x: float(torch.rand(()))])
def test_a_step_that_decides_on_the_host_is_never_replayed(scale):
    graphed = GraphedFunction(lambda x: x * scale(x), torch.device("cuda:0"))
    factors = {graphed(torch.full((1,), n + 1.0, device="cuda")).item() / (n + 1) for n in range(6)}
    assert len(factors) == 6
    assert not graphed.graphs


@pytest.mark.gpu
@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
@pytest.mark.parametrize("devices", [("cuda:0", "cuda:0"), ("cuda:0", "cpu"), ("cpu", "cuda:0")])
def test_a_run_resumes_on_any_device(store, devices, optimizer):
    spec = EVERYTHING | {"epochs": 20, "optimizer": optimizer, "precision": "fp32"}
    before, after = (Ranks(torch.device(device)) for device in devices)
    first = run(before, store, spec, 6)
    second = run(after, store, spec, checkpoints=first.checkpoints)
    assert second.reports[0].step >= 6
    assert second.result["test_accuracy"] > 0.85


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_gpus_give_the_gradients_of_a_cpu(store, backend):
    spec = {"model": "test_vit", "image_size": 16, "mix_method": "none", "augment": "none"}
    spec |= {"epochs": 1, "train_limit": 8, "precision": "fp32"}
    [expected] = on_ranks(1, gradients, store, spec)
    for found in on_ranks(["cuda:0"] * 2, gradients, store, spec, backend=backend):
        np.testing.assert_allclose(found, expected, atol=5e-3)
