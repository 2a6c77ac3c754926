"""Jobs that are bound for GPUs."""

import os

import pytest
from filelock import FileLock

from mixcore_api.cluster import worker_registry
from mixcore_api.storage import caches

DECODING = {"stage": "decoding", "done": 5, "total": 9}


@pytest.fixture
def gpus(api, monkeypatch):
    monkeypatch.setattr(worker_registry, "DISCOVERY_SECONDS", 0)
    worker = api.worker("g", 4, "cuda")
    worker.take(api.start_import()).end()
    return worker


def busy(api):
    workers = api.http.get("/v1/workers").json()["items"]
    return [device["job"] for worker in workers for device in worker["devices"] if device["job"]]


def prepared(api, worker, estimates=(), **spec):
    worker.take(id := api.submit(**spec), -1).end(result={"estimates": estimates})
    return id


def test_data_is_prepared_with_progress_and_with_no_gpu_held(api, gpus):
    preparation = gpus.take(id := api.submit(), -1)
    preparation.send({"kind": "preparing", "progress": DECODING})
    job = api.job(id)
    assert (job["state"], job["preparing"], busy(api)) == ("queued", DECODING, [])
    assert "being prepared" in job["waiting_for"]
    preparation.end(result={"estimates": [9, 5, 4, 4.5]})
    assert (gpus.take(id).work["world_size"], api.job(id)["preparing"]) == (3, None)


def test_auto_waits_for_its_count_whatever_is_free(api, gpus):
    first = gpus.take(prepared(api, gpus, devices=1))
    id = prepared(api, gpus, [8, 4, 3, 2])
    assert "needs 4 devices" in api.job(id)["waiting_for"]
    first.end()
    assert busy(api) == [id] * 4


def test_no_job_gets_gpus_before_every_worker_has_been_heard(api, gpus, monkeypatch):
    monkeypatch.setattr(worker_registry, "DISCOVERY_SECONDS", 1000)
    assert api.state(prepared(api, gpus, [2, 1])) == "queued"


def test_a_lower_priority_waits_for_a_job_that_is_being_sized_but_not_for_its_cache(api, gpus):
    first = gpus.take(prepared(api, gpus, devices=4))
    low, urgent = prepared(api, gpus, devices=4), gpus.take(api.submit(priority=5), -1)
    first.end()
    assert api.state(low) == "queued"
    urgent.send({"kind": "preparing", "progress": DECODING})
    assert api.state(low) == "running"


@pytest.mark.parametrize(("action", "state"), [("pause", "paused"), ("cancel", "cancelled")])
def test_preparing_obeys_at_once(api, gpus, action, state):
    preparation = gpus.take(id := api.submit(), -1)
    preparation.send({"kind": "preparing", "progress": DECODING})
    job = api.control(id, action).json()
    assert (job["state"], job["preparing"], preparation.send()) == (state, None, "stop")


def test_a_preparation_is_retried_after_a_fault_and_fails_with_its_own_error(api, gpus):
    gpus.take(id := api.submit(), -1).end("fault", error="Killed.")
    gpus.take(id, -2).end("failed", error="The disk is full.")
    job = api.job(id)
    assert (job["state"], job["error"], job["attempt"]) == ("failed", "The disk is full.", 0)


def test_jobs_that_wait_for_one_large_cache_hold_up_no_other(api, gpus):
    gpus.take(api.start_import("pets", path="pets")).end()
    waiting = [api.submit() for _ in range(6)]
    assert api.state(prepared(api, gpus, dataset="pets")) == "running"
    assert {api.state(id) for id in waiting} == {"queued"}


def test_caches_are_evicted_oldest_first_but_never_from_under_a_job(api, worker):
    folders = []
    for name in ("pets", "cats"):
        (done := worker.take(api.start_import(name, path="pets"))).end()
        folders.append(done.folder)
    used, idle = folders
    files = [used / "photos-512.bin", idle / "waves-8000-4000.bin", idle / "pixels-32.bin"]
    for age, file in enumerate([idle / "originals.bin", *files]):
        file.write_bytes(bytes(100))
        os.utime(file, (age, age))
    api.submit(dataset="pets")

    def left(limit):
        caches.sweep(api.service.database, limit)
        return [file.exists() for file in files]

    assert [left(300), left(299), left(0)] == [
        [True] * 3,
        [True, False, True],
        [True, False, False],
    ]
    assert (idle / "originals.bin").exists()


def test_a_half_made_cache_goes_once_its_builder_has(api, worker):
    (done := worker.take(api.start_import("pets", path="pets"))).end()
    with FileLock(done.folder / "photos-1024.lock"):
        (partial := done.folder / ".photos-1024.bin.0a1b2c3d.partial").touch()
        caches.sweep(api.service.database, 0)
        assert partial.exists()
    caches.sweep(api.service.database, 0)
    assert not partial.exists()
