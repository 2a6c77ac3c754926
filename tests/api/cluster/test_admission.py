import pytest

from mixcore.data.importer import import_dataset
from mixcore_api.cluster.leases import PRODUCTS


@pytest.mark.parametrize(
    ("info", "reason"),
    [
        ({"release": "0.0.1"}, "runs mixcore 0.0.1"),
        ({"release": None, "shares_storage": None}, "an earlier mixcore"),
        ({"shares_storage": False}, "MIXCORE_STORAGE"),
    ],
)
def test_a_refused_worker_gets_no_work_and_everyone_is_told_why(api, worker, info, reason):
    worker.info |= info
    heartbeat = {"worker": worker.info, "holdings": [], "models": [{"name": "foreign"}]}
    assert reason in worker.post("heartbeat", heartbeat).json()["refusal"]
    job = api.job(api.submit())
    assert (job["state"], job["attempt"]) == ("queued", 0)
    assert reason in job["waiting_for"]
    [listed] = api.http.get("/v1/workers").json()["items"]
    assert reason in listed["note"]
    assert api.http.get("/readyz").status_code == 503
    assert api.http.get("/v1/models").json()["items"] == []


def test_the_proof_is_a_file_that_the_api_can_see(api, worker):
    worker.info["shares_storage"] = None
    heartbeat = {"worker": worker.info, "holdings": [], "proving": True}
    assert worker.post("heartbeat", heartbeat).json()["shares_storage"] is False
    assert api.state(api.submit()) == "queued"
    api.settings.files.proof("w1").touch()
    answer = worker.post("heartbeat", heartbeat).json()
    assert (answer["shares_storage"], answer["refusal"]) == (True, None)


def test_a_worker_that_is_refused_later_gives_its_work_back(api, worker):
    taken, untaken = worker.take(api.submit()), api.submit()
    worker.info["shares_storage"] = False
    assert taken.send() == "pause"
    assert api.state(untaken) == "queued"


def test_a_job_without_its_model_has_not_succeeded(api, worker):
    id = api.submit()
    worker.take(id).send({"kind": "ended", "outcome": "succeeded", "result": {"val_accuracy": 1}})
    job = api.job(id)
    assert (job["state"], job["result"]) == ("failed", None)
    assert "model.safetensors is missing" in job["error"]


def test_an_import_without_its_files_is_not_ready(api, worker):
    run = worker.take(api.start_import("pets", path="pets"))
    result = import_dataset("digits", None, [], run.folder)
    assert all((run.folder / name).is_file() for name in PRODUCTS["import"])
    (run.folder / "originals.bin").unlink()
    run.send({"kind": "ended", "outcome": "succeeded", "result": result})
    dataset = api.http.get("/v1/datasets/pets").json()
    assert dataset["state"] == "failed"
    assert "originals.bin is missing" in dataset["error"]
