import re

import pytest
from sqlalchemy import event

from mixcore_api import limits

MODELS = [{"name": "fastnet"}, {"name": "resnet18", "weights": ["a1_in1k"]}]
BAD_SPECS = {
    '"dataset": "cifar-10"': "dataset: Unknown dataset 'cifar-10'. Did you mean 'cifar10'?",
    '"dataset": "../x"': "dataset: Use letters",
    '"model": "resnet-18"': "model: Unknown model 'resnet-18'. Did you mean 'resnet18'?",
    '"model": "resnet18.a1"': "It has a1_in1k.",
    '"model": "hf-hub:a/b"': "model: Use a name from GET /v1/models.",
    '"model": "fastnet", "pretrained": true': "pretrained: 'fastnet' has no published weights.",
    '"mix_method": "cutmx"': "mix_method: Unknown method 'cutmx'. Did you mean 'cutmix'?",
    '"mix_method": ["mixup", 3]': "mix_method: Must be a valid string, got 3.",
    '"mix_method": "\\ud800"': "mix_method: ",
    '"alpha": -1': "alpha: alpha must be a finite number, 0 or more",
    '"alpha": NaN': "alpha: Must be a finite number, got nan.",
    f'"alpha": 1{"0" * 400}': "alpha: ",
    '"alpha": {"\\ud800": 1}': "alpha: ",
    '"prob": 2': "prob: Must be less than or equal to 1, got 2.",
    '"devices": 0': "devices: Must be greater than or equal to 1, got 0.",
    '"devices": "two"': "devices: Must be a valid integer or 'auto', got 'two'.",
    '"devices": 4, "batch_size": 2': "batch_size is the total over all ranks",
    '"augment": {"shift": 9}': "augment.shift: Must be less than or equal to 0.5, got 9.",
    '"epoch": 3': "Unknown field 'epoch'. Did you mean 'epochs'?",
    '"\\ud800": 3': "Unknown field",
    '"tags": ["\\ud800"]': "tags.0: ",
    f'"seed": {10**30}': "seed: Must be less than",
    '"seed": ': "The body is not JSON",
}


def problem(response, status):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()["detail"]


def test_a_bad_spec_names_the_field_and_the_fix(api):
    api.worker(models=MODELS)
    for fields, advice in BAD_SPECS.items():
        response = api.http.post("/v1/jobs", content=f'{{"dataset": "digits", {fields}}}')
        assert advice in problem(response, 422)
    assert api.http.get("/v1/jobs").json()["items"] == []
    assert api.http.get("/v1/datasets").json()["items"] == []


def test_a_body_that_is_no_spec_is_refused(api):
    for body in (b"", b"[]", b"null", b"{}", b"dataset=digits"):
        problem(api.http.post("/v1/jobs", content=body), 422)
    for body in (b"\xff\xfe\xfd", b"[" * 100_000, b"1" * 5000):
        problem(api.http.post("/v1/jobs", content=body), 400)
    wrong_type = api.http.post("/v1/jobs", content="{}", headers={"Content-Type": "text/csv"})
    assert "Content-Type: application/json" in problem(wrong_type, 422)


def test_curl_needs_no_content_type(api):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert api.http.post("/v1/jobs", content='{"dataset": "digits"}', headers=headers).is_success


def test_odd_parameters_are_refused(api):
    id = api.submit()
    for query in ("cursor=x", f"cursor={10**30}", "cursor=-1", "limit=0", "state=done"):
        problem(api.http.get(f"/v1/jobs?{query}"), 422)
    problem(api.http.get(f"/v1/jobs/{id}?wait=nan"), 422)
    problem(api.http.get(f"/v1/jobs/{id}/events", headers={"Last-Event-ID": str(10**30)}), 422)
    problem(api.http.get("/v1/jobs/%00%ED%A0%80"), 404)
    problem(api.http.get("/v1/nothing"), 404)
    problem(api.http.put("/v1/jobs"), 405)


@pytest.mark.parametrize("query", ["jobs?status=failed", "studies?state=failed", "datasets?name=a"])
def test_no_list_ignores_a_filter(api, query):
    assert "Unknown filter" in problem(api.http.get(f"/v1/{query}"), 422)


def test_no_route_ignores_a_parameter(api, worker):
    id = api.submit()
    paths = api.http.get("/openapi.json").json()["paths"]
    calls = [(method, path) for path in paths for method in paths[path] if path.startswith("/v1")]
    assert len(calls) > 30
    for method, path in calls:
        url = re.sub(r"{\w+}", "digits", path.replace("{id}", id))
        response = api.http.request(method, f"{url}?dry_run=1")
        assert problem(response, 422).startswith("dry_run: Unknown"), (method, path)
    assert api.state(id) == "running"


def test_a_parameter_is_not_ignored_for_being_mistyped_or_repeated(api):
    assert "Did you mean 'wait'?" in problem(api.http.get("/v1/jobs/any?wiat=1"), 422)
    assert "tag: Give this parameter once" in problem(api.http.get("/v1/jobs?tag=a&tag=b"), 422)


def test_a_large_body_is_refused_whether_or_not_it_declares_its_length(api):
    body = b" " * (limits.BODY_BYTES + 1)
    for content in (body, iter([body])):
        assert "1,000,000 bytes" in problem(api.http.post("/v1/jobs", content=content), 413)


@pytest.mark.parametrize(
    ("path", "other"),
    [("/v1/jobs", "workers"), ("/metrics", "workers"), ("/internal/claim", "users")],
)
def test_each_path_takes_only_its_own_token(api, path, other):
    for given in (f"Bearer {other}".encode(), b"Bearer \xe9", b"Bearer", b"users", b""):
        response = api.http.post(path, content="not read", headers={"Authorization": given})
        problem(response, 401)
        assert response.headers["www-authenticate"] == "Bearer"


def test_a_full_disk_is_a_507_and_damages_nothing(api):
    def fill(connection):
        connection.exec_driver_sql("PRAGMA max_page_count = 1")

    kept = api.submit()
    event.listen(api.service.database.engine, "begin", fill)
    big = {"dataset": "digits", "tags": [f"{n:0100}" for n in range(50)]}
    assert "disk is full" in problem(api.http.post("/v1/jobs", json=big), 507)
    assert [job["id"] for job in api.http.get("/v1/jobs").json()["items"]] == [kept]
