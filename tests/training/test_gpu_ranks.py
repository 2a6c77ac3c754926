"""Several ranks over NCCL. Where there is one card, they share it."""

import numpy as np
import pytest
import torch

from support import ranks
from support.ranks import on_ranks, run

pytestmark = pytest.mark.gpu

SPEC = {"batch_size": 64, "epochs": 40, "mix_method": ["mixup", "cutmix"], "ema": 0.5}


@pytest.fixture(params=["one card", "two cards"])
def devices(request):
    if request.param == "two cards" and torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    return ["cuda:0", "cuda:0" if request.param == "one card" else "cuda:1"]


@pytest.mark.parametrize(
    ("settings", "graphs"),
    [({"freeze_bn": True}, [1, 1]), ({"freeze_bn": True, "micro_batches": 2}, [1, 1]), ({}, [1])],
    ids=["replayed in two buckets", "in passes", "shared statistics"],
)
def test_gradients_equal_one_ranks_before_and_after_capture(store, devices, settings, graphs):
    spec = {"model": "preact_resnet18", "optimizer": "sgd", "lr": 1e-9, "precision": "fp32"}
    spec |= {"batch_size": 16, "prob": 1} | settings
    [(alone, _)] = on_ranks(["cuda:0"], ranks.summed_gradients, store, spec, backend="nccl")
    for shared, captured in on_ranks(devices, ranks.summed_gradients, store, spec, backend="nccl"):
        assert captured == graphs
        errors = np.linalg.norm(shared - alone, axis=1) / np.linalg.norm(alone, axis=1)
        assert errors.max() < 0.02


@pytest.mark.parametrize("precision", ["auto", "fp16"])
@pytest.mark.parametrize("settings", [{}, {"micro_batches": 4}, {"optimizer": "adamw"}], ids=str)
def test_a_paused_run_resumes_and_learns(store, devices, precision, settings):
    spec = SPEC | settings | {"precision": precision}
    first = on_ranks(devices, run, store, spec, 8, backend="nccl")[0]
    second = on_ranks(devices, run, store, spec, checkpoints=first.checkpoints, backend="nccl")[0]
    assert first.result is None
    assert (second.reports[0].step, second.reports[0].hardware.backend) == (8, "nccl")
    assert second.result["test_accuracy"] > 0.85


def test_a_run_goes_on_from_its_checkpoint_after_a_rank_is_killed(store, devices, tmp_path):
    spec = SPEC | {"checkpoint_every_steps": 5}
    checkpoint = ranks.run_until_killed(devices, store, spec, tmp_path, backend="nccl")
    second = on_ranks(devices, run, store, spec, checkpoints=[checkpoint], backend="nccl")[0]
    assert second.reports[0].step >= 5
    assert second.result["test_accuracy"] > 0.85


def test_muons_work_is_shared_between_gpus(store, devices):
    spec = {"model": "resnet50", "optimizer": "muon", "batch_size": 64, "epochs": 6, "lr": 0.01}
    found = on_ranks(devices, ranks.orthogonalised, store, spec, always=True, backend="nccl")
    assert all(count for count, _ in found)
    assert found[0][1].result == found[1][1].result
