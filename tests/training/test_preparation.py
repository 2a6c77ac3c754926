import shutil

import pytest

from mixcore.schemas.job import JobSpec
from mixcore.training import estimate
from mixcore.training.preparation import prepare_for_gpus
from support.ranks import on_ranks, run, run_here


@pytest.fixture
def fresh(store, tmp_path):
    return shutil.copytree(store, tmp_path / "store", ignore=shutil.ignore_patterns("pixels-*"))


def test_a_job_reports_the_cache_that_it_builds_and_the_next_builds_none(fresh):
    first, second = (run_here(fresh, epochs=1).reports[0] for _ in range(2))
    assert (first.kind, first.progress.total, second.kind) == ("preparing", 99, "started")


@pytest.mark.parametrize("size", [1, 3])
def test_any_rank_can_stop_the_building_and_no_file_is_left(fresh, size):
    before = set(fresh.iterdir())
    stopped = on_ranks(size, run, fresh, {"image_size": 20}, 1, slow_cache=True)
    assert [it.result for it in stopped] == [None] * size
    assert {report.kind for report in stopped[0].reports} == {"preparing"}
    assert {file.name for file in set(fresh.iterdir()) - before} == {"pixels-20.lock"}


def test_preparing_for_gpus_builds_what_the_job_will_read(fresh):
    assert prepare_for_gpus(JobSpec(dataset="d", devices=2), fresh, None, print) == []
    assert (fresh / "pixels-12.bin").exists()


def gpus_for(store, monkeypatch, samples, **fields):
    """On a machine with eight, for a dataset that is taken to have so many samples."""
    real = estimate.estimate

    def enlarged(spec, task):
        task.rows["train"] = range(samples)
        return real(spec, task)

    monkeypatch.setattr("mixcore.training.preparation.estimate", enlarged)
    times = prepare_for_gpus(JobSpec(dataset="d", **fields), store, None, print)[:8]
    return times.index(min(times)) + 1


@pytest.mark.parametrize(
    ("samples", "fields", "gpus"),
    [
        (50_000, {"model": "resnet18", "batch_size": 128, "epochs": 200}, 1),
        (3_000, {"model": "resnet18", "image_size": 224, "batch_size": 32, "epochs": 3}, 1),
        (3_000, {"model": "resnet50", "image_size": 224, "batch_size": 256, "epochs": 1}, 1),
        (3_000, {"model": "resnet50", "image_size": 224, "batch_size": 256, "epochs": 100}, 8),
        (1_281_000, {"model": "resnet18", "image_size": 224, "epochs": 3}, 8),
        (1_281_000, {"model": "vit_small_patch16_224", "image_size": 224, "epochs": 3}, 8),
    ],
    ids=str,
)
def test_the_model_the_size_and_the_length_decide_the_gpus(
    store, monkeypatch, samples, fields, gpus
):
    assert gpus_for(store, monkeypatch, samples, **fields) == gpus
