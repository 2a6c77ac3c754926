from concurrent.futures import ThreadPoolExecutor

import pytest

from mixcore.runtime.storage import CONTACT_SHEET
from mixcore_api.scheduler.attempts import MAX_FAULTS


def dataset(api, name="pets"):
    return api.http.get(f"/v1/datasets/{name}").json()


def test_a_folder_is_imported_through_a_lease(api, worker, tmp_path):
    run = worker.take(api.start_import("pets", path="pets"))
    assert run.work["path"] == str(tmp_path / "data" / "pets")
    assert dataset(api, "pets?wait=0.01")["state"] == "importing"
    run.end()
    ready = dataset(api, "pets?wait=60")
    assert (ready["state"], ready["splits"]) == ("ready", {"train": 10})


def test_an_import_is_given_its_columns_and_shows_its_progress(api, worker):
    run = worker.take(api.start_import("pets", path="pets", columns={"label": "breed"}))
    assert run.work["options"]["label"] == "breed"
    progress = {"stage": "reading", "done": 3, "total": 10}
    run.send({"kind": "importing", "progress": progress})
    assert dataset(api)["progress"] == progress
    assert dataset(api, "pets/contact-sheet")["status"] == 409
    (run.folder / CONTACT_SHEET).write_bytes(b"sheet")
    run.end()
    assert (dataset(api)["progress"], dataset(api)["fingerprint"]) == (None, "f00d")
    assert api.http.get("/v1/datasets/pets/contact-sheet").content == b"sheet"


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        (None, "needs a path"),
        ("../home", "outside the import roots"),
        ("link", "outside the import roots"),
        ("cats", "does not exist"),
        ("a\0b", "cannot be opened"),
    ],
)
def test_a_path_must_be_inside_the_import_roots(api, tmp_path, path, advice):
    (tmp_path / "data" / "link").symlink_to(tmp_path / "home")
    response = api.http.post("/v1/datasets", json={"name": "pets", "path": path})
    assert advice in response.json()["errors"]["path"]


def test_a_worker_runs_two_imports_at_a_time_and_they_take_no_devices(api, worker):
    ids = [api.start_import(name, path="pets") for name in "abc"]
    assert worker.claim(ids[2]).status_code == 409
    assert api.state(api.submit(devices=2)) == "running"
    worker.take(ids[0]).end()
    assert worker.claim(ids[2]).status_code == 200


def test_a_failed_import_fails_its_jobs_and_leaves_no_folder(api, worker):
    run = worker.take(api.start_import("pets", path="pets"))
    job = api.submit(dataset="pets")
    run.end("failed", error="It has no images.")
    assert api.job(job)["error"] == "The import of 'pets' failed: It has no images."
    assert not run.folder.parent.exists()
    assert "no images" in api.http.post("/v1/jobs", json={"dataset": "pets"}).json()["detail"]


def test_a_name_shows_its_newest_import_and_a_failed_one_hides_no_older_data(api, worker):
    good = worker.take(api.start_import("pets", path="pets"))
    good.end()
    worker.take(api.start_import("pets", path="pets")).end("failed")
    listed = api.http.get("/v1/datasets").json()["items"]
    assert [(it["name"], it["state"]) for it in listed] == [("pets", "failed"), ("digits", "ready")]
    refusal = api.http.post("/v1/jobs", json={"dataset": "pets"})
    assert f'"dataset_id": "{good.id}"' in refusal.json()["errors"]["dataset"]
    assert dataset(api, f"pets?id={good.id}")["state"] == "ready"
    assert good.folder.exists()
    assert api.job(api.submit(dataset="pets", dataset_id=good.id))["spec"]["dataset_id"] == good.id
    mismatch = api.http.post("/v1/jobs", json={"dataset": "digits", "dataset_id": good.id})
    assert "dataset_id" in mismatch.json()["errors"]


def test_a_built_in_is_imported_on_first_use_and_again_after_a_failure(api, worker):
    def pinned():
        return api.job(api.submit(dataset="mnist"))["spec"]["dataset_id"]

    first = pinned()
    assert pinned() == first
    worker.take(first).end("failed")
    assert pinned() != first


def test_a_preview_whose_import_fails_is_not_told_to_try_again(api, worker, eventually):
    with ThreadPoolExecutor() as pool:
        preview = pool.submit(api.http.post, "/v1/preview", json={"dataset": "mnist"})
        id = eventually(lambda: dataset(api, "mnist").get("id"))
        api.dispatch()
        worker.take(id).end("failed", error="The download failed.")
        assert preview.result(10).status_code == 422
    assert "The download failed." in preview.result().json()["errors"]["dataset"]


def test_a_job_reads_the_attempt_that_succeeded(api, worker):
    id = api.start_import("pets", path="pets")
    lost = worker.take(id)
    lost.end("fault")
    worker.take(id, 2).end()
    assert worker.take(api.submit(dataset="pets")).work["dataset"] == f"objects/{id}/attempt-2"
    assert not lost.folder.exists()


def test_an_import_that_keeps_crashing_fails(api, worker):
    id = api.start_import("pets", path="pets")
    for attempt in range(1, MAX_FAULTS + 2):
        worker.take(id, attempt).end("fault")
    assert dataset(api)["state"] == "failed"


def test_a_dataset_can_be_deleted_once_no_unfinished_job_uses_it(api, worker):
    run = worker.take(api.start_import("pets", path="pets"))
    job = api.submit(dataset="pets")
    assert api.http.delete("/v1/datasets/pets").status_code == 409
    api.control(job, "cancel")
    assert api.http.delete("/v1/datasets/pets").status_code == 204
    assert run.send() == "stop"
    assert dataset(api)["status"] == 404
    assert not run.folder.parent.exists()
