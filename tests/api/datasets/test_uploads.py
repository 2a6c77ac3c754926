import pytest

from mixcore_api import limits


@pytest.fixture
def settings(settings):
    return settings.model_copy(update={"upload_limit": 5_000_000})


def upload(api, name="pets", content=b"archive", **request):
    response = api.http.put(f"/v1/datasets/{name}", content=content, **request)
    api.dispatch()
    return response


def left(api):
    return list(api.settings.storage.glob("uploads/*"))


def test_an_upload_outlives_lost_attempts_and_a_restart_but_not_its_import(api, worker):
    body = bytes(range(256)) * 12_000
    id = upload(api, content=iter([body[:100], body[100:]])).json()["id"]
    lost = worker.take(id)
    lost.end("fault")
    assert not lost.folder.exists()
    api.stop()
    api.start()
    run = worker.take(id, 2)
    assert (api.settings.storage / run.work["upload"]).read_bytes() == body
    run.end()
    assert not left(api)


@pytest.mark.parametrize("ending", ["failed", "deleted"])
def test_an_upload_that_comes_to_nothing_leaves_nothing(api, worker, ending):
    run = worker.take(upload(api).json()["id"])
    run.end("failed") if ending == "failed" else api.http.delete("/v1/datasets/pets")
    assert not left(api)
    assert not run.folder.parent.exists()


def test_a_failed_upload_under_a_built_in_name_is_not_replaced_by_the_built_in(api, worker):
    worker.take(upload(api, "mnist").json()["id"]).end("failed")
    assert api.http.post("/v1/jobs", json={"dataset": "mnist"}).status_code == 422


@pytest.mark.parametrize("label", ["breed", ["cat", "dog"]])
def test_columns_come_from_the_query(api, worker, label):
    id = upload(api, params={"label": label, "group": "owner"}).json()["id"]
    columns = worker.take(id).work["options"]
    assert (columns["label"], columns["group"], columns["file"]) == (label, "owner", None)


def test_a_refused_upload_says_why_and_leaves_nothing(api, monkeypatch):
    large = bytes(5_000_001)
    refusals = [
        (upload(api, content=large), 413, "5,000,000 bytes"),
        (upload(api, content=iter([large])), 413, "raise MIXCORE_UPLOAD_LIMIT"),
        (upload(api, content=b""), 422, "The body is empty"),
        (upload(api, ".hidden"), 422, "start with a letter"),
        (upload(api, params={"lable": "breed"}), 422, "Did you mean 'label'?"),
        (upload(api, content=None, files={"file": b"archive"}), 415, "curl -T"),
    ]
    monkeypatch.setattr(limits, "RESERVED_DISK_BYTES", 10**18)
    refusals.append((upload(api), 507, "Free some space"))
    for response, status, advice in refusals:
        assert (response.status_code, advice in response.json()["detail"]) == (status, True), advice
    assert not left(api)
    assert api.http.get("/v1/datasets").json()["items"] == []


def test_what_a_killed_api_left_is_swept_at_start(api, eventually):
    api.stop()
    strays = [api.settings.storage / name for name in ("uploads/0123", "objects/.0123.deleted")]
    for stray in strays:
        stray.mkdir(parents=True)
    api.start()
    eventually(lambda: not any(stray.exists() for stray in strays))
