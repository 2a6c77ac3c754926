import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mixcore_api import limits


def events(response):
    blocks = [block.splitlines() for block in response.text.strip().split("\n\n") if block]
    parsed = [dict(line.split(": ", 1) for line in block) for block in blocks]
    return [event | {"data": json.loads(event["data"])} for event in parsed]


def test_a_job_goes_from_submission_to_a_model(api, worker):
    response = api.http.post("/v1/jobs", json={"dataset": "digits", "devices": 2})
    id = response.json()["id"]
    assert (response.status_code, response.headers["location"]) == (201, f"/v1/jobs/{id}")
    assert (response.json()["state"], response.json()["attempt"]) == ("queued", 0)

    api.dispatch()
    run = worker.take(id)
    assert (run.work["devices"], run.work["world_size"], run.work["first_rank"]) == ([0, 1], 2, 0)
    assert run.work["dataset"] == f"objects/{run.work['spec']['dataset_id']}/attempt-1"
    run.start(epochs=2)
    run.progress(4)
    run.measure(4, kind="epoch")
    job = api.job(id)
    assert (job["state"], job["spec"]["epochs"], job["progress"]["step"]) == ("running", 2, 4)
    assert job["resumed_from_step"] is None

    (run.folder / "artifacts").mkdir()
    (run.folder / "artifacts" / "model.safetensors").write_bytes(b"weights")
    assert api.job(id, "/artifacts")["items"] == []
    run.end()
    job = api.job(id)
    assert (job["state"], job["result"]) == ("succeeded", {"val_accuracy": 0.9})
    assert job["finished_at"].endswith("Z")
    assert api.job(id, "/metrics") == {"epochs": [{"step": 4}], "steps": []}
    [artifact] = api.job(id, "/artifacts")["items"]
    assert api.http.get(artifact["url"]).content == b"weights"
    assert api.http.get(f"/v1/jobs/{id}/artifacts/..%2Frank-0.log").status_code == 404


def test_logs_hold_every_rank_of_every_attempt(api, worker):
    id = api.submit()
    worker.take(id).end("fault")
    worker.take(id, 2)
    for attempt, rank in [(1, 0), (2, 10), (2, 2)]:
        api.settings.files.log(id, attempt, rank).write_text(f"from {rank}")
    assert api.http.get(f"/v1/jobs/{id}/logs").text == (
        "==> attempt 1, rank 0 <==\nfrom 0\n"
        "==> attempt 2, rank 2 <==\nfrom 2\n"
        "==> attempt 2, rank 10 <==\nfrom 10\n"
    )


def test_an_idempotency_key_gives_one_job_for_one_spec(api):
    def post(**spec):
        headers = {"Idempotency-Key": "k"}
        return api.http.post("/v1/jobs", json={"dataset": "digits"} | spec, headers=headers)

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: post().json()["id"], range(8)))) == 1
    assert post(seed=1).status_code == 422


def test_the_list_pages_and_filters(api):
    ids = [api.submit(tags=["even"] * 2 if n % 2 == 0 else []) for n in range(5)]
    other = api.submit(dataset="mnist")
    api.control(ids[0], "cancel")

    def listed(**query):
        page = api.http.get("/v1/jobs", params={"limit": 2} | query).json()
        rest = listed(**query | {"cursor": page["next"]}) if page["next"] else []
        return [job["id"] for job in page["items"]] + rest

    assert listed() == [other, *ids[::-1]]
    assert listed(tag="even") == ids[::-2]
    assert listed(tag="even", state="cancelled") == [ids[0]]
    assert listed(dataset="mnist") == [other]


def test_a_waiting_job_says_what_for(api):
    id = api.submit(devices=2)
    assert "No worker" in api.job(id)["waiting_for"]
    worker = api.worker()
    assert "being imported" in api.job(id)["waiting_for"]
    worker.take(api.job(id)["spec"]["dataset_id"]).end()
    assert api.job(id)["waiting_for"] is None
    assert "2 of the cluster's 2 are busy" in api.job(api.submit())["waiting_for"]
    assert "needs 3 devices and the cluster has 2" in api.job(api.submit(devices=3))["waiting_for"]


def test_wait_returns_when_the_job_ends_and_not_before(api, worker):
    id = api.submit()
    run = worker.take(id)
    assert api.job(id, "?wait=0.05")["state"] == "running"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(api.job, id, "?wait=1e9")
        time.sleep(0.1)
        run.end()
        assert waiting.result(timeout=3)["state"] == "succeeded"


def test_events_follow_a_job_to_its_end_and_resume(api, worker):
    id = api.submit()
    run = worker.take(id)
    run.start()
    run.progress(1)
    with ThreadPoolExecutor() as pool:
        stream = pool.submit(api.http.get, f"/v1/jobs/{id}/events")
        time.sleep(0.3)
        run.measure(1, 2)
        run.end()
        seen = events(stream.result(timeout=3))
    kinds = ["state", "state", "started", "progress", "step", "step", "state"]
    assert [event["event"] for event in seen] == kinds
    assert seen[-1]["data"]["state"] == "succeeded"
    rest = api.http.get(f"/v1/jobs/{id}/events", headers={"Last-Event-ID": seen[4]["id"]})
    assert events(rest) == seen[5:]


def test_a_long_history_is_streamed_whole(api, worker):
    id = api.submit()
    run = worker.take(id)
    run.measure(*range(1100))
    run.end()
    assert len(events(api.http.get(f"/v1/jobs/{id}/events"))) == 1103


def test_cancel_frees_the_devices_at_once(api, worker):
    first, second = api.submit(devices=2), api.submit(devices=2)
    run = worker.take(first)
    assert api.control(first, "cancel").json()["state"] == "cancelled"
    assert api.state(second) == "running"
    late = run.checkpoint(5)
    assert not late.exists()
    assert worker.claim(first).status_code == 409


def test_pause_waits_for_the_checkpoint_and_resume_can_change_the_devices(api, worker):
    id = api.submit(devices=2, batch_size=2)
    run = worker.take(id)
    run.start()
    assert api.control(id, "pause").json()["state"] == "running"
    assert run.send() == "pause"
    assert "still pausing" in api.control(id, "resume").json()["detail"]
    file = run.checkpoint(7)
    run.end("interrupted")
    assert api.state(id) == "paused"

    assert api.control(id, "resume", devices=3).status_code == 422
    assert api.state(id) == "paused"
    api.control(id, "resume", devices=1)
    run = worker.take(id, 2)
    assert (run.work["world_size"], run.work["spec"]["devices"]) == (1, 1)
    assert [api.settings.storage / path for path in run.work["checkpoints"]] == [file]
    assert run.start(step=7) == "continue"
    assert api.job(id)["resumed_from_step"] == 7


def test_a_job_that_no_worker_has_taken_up_pauses_at_once(api, worker):
    leased, queued = api.submit(devices=2), api.submit()
    assert api.control(queued, "pause").json()["state"] == "paused"
    assert api.control(leased, "pause").json()["state"] == "paused"


@pytest.mark.parametrize("action", ["cancel", "pause", "resume"])
def test_an_ended_job_cannot_move(api, worker, action):
    id = api.submit()
    worker.take(id).end()
    assert api.control(id, action).status_code == 409
    assert api.state(id) == "succeeded"


def test_deleting_a_running_job_stops_it_and_leaves_no_files(api, worker):
    id = api.submit(tags=["a"])
    run = worker.take(id)
    assert api.http.delete(f"/v1/jobs/{id}").status_code == 204
    assert not run.folder.parent.exists()
    run.folder.mkdir(parents=True)
    assert run.send() == "stop"
    assert not run.folder.parent.exists()
    for part in ("", "/metrics", "/events", "/logs", "/artifacts"):
        assert api.job(id, part)["status"] == 404


def test_init_from_needs_a_succeeded_job_and_protects_it(api, worker):
    parent = api.submit()
    refused = api.http.post("/v1/jobs", json={"dataset": "digits", "init_from": parent})
    assert "is running" in refused.json()["errors"]["init_from"]
    worker.take(parent).end()
    run = worker.take(api.submit(init_from=parent))
    assert run.work["init_from"] == f"objects/{parent}/attempt-1/artifacts/model.safetensors"
    assert api.http.delete(f"/v1/jobs/{parent}").status_code == 409
    run.end()
    assert api.http.delete(f"/v1/jobs/{parent}").status_code == 204


def test_a_full_queue_and_too_many_watchers_get_429(api, monkeypatch):
    id = api.submit()
    monkeypatch.setattr(limits, "QUEUED_JOBS", 1)
    monkeypatch.setattr(limits, "WATCHERS", 0)
    full = api.http.post("/v1/jobs", json={"dataset": "digits"})
    assert (full.status_code, full.headers["retry-after"]) == (429, "5")
    assert api.job(id, "?wait=1")["status"] == api.job(id, "/events")["status"] == 429
    assert api.state(id) == "queued"


@pytest.mark.parametrize(
    ("spec", "field", "cause"),
    [
        ({"alpha": {"mixup": 0.2, "cutmix": 1}}, "alpha", 'mix_method to ["mixup", "cutmix"]'),
        ({"width": 2}, "width", "init_from holds a resnet18"),
        ({"model": "resnet50"}, "model", "init_from holds a resnet18"),
    ],
)
def test_what_could_never_start_is_refused_at_submission(api, worker, spec, field, cause):
    worker.take(parent := api.submit(model="resnet18")).end()
    answer = api.http.post("/v1/jobs", json={"dataset": "digits", "init_from": parent} | spec)
    assert cause in answer.json()["errors"][field]


def test_a_job_keeps_what_was_posted_and_what_it_was_warned_of(api, worker):
    run = worker.take(id := api.submit(epochs=2))
    run.start(optimizer="muon")
    run.send({"kind": "warned", "warnings": ["Few samples."]})
    job = api.job(id)
    assert (job["given"], job["warnings"]) == ({"dataset": "digits", "epochs": 2}, ["Few samples."])
