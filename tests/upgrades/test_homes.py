"""Homes that earlier releases left, as `make_home.py` kept them, opened by this one."""

import json
import tarfile
from pathlib import Path

import pytest

from support.cluster import Cluster
from support.images import write_classes

HOMES = sorted(Path(__file__).with_name("homes").glob("*.tar.xz"))


@pytest.fixture(scope="module", params=HOMES, ids=lambda home: home.name.removesuffix(".tar.xz"))
def cluster(request, tmp_path_factory):
    with tarfile.open(request.param) as home:
        home.extractall(folder := tmp_path_factory.mktemp("upgrade"), filter="data")
    with Cluster(folder) as cluster:
        cluster.start_worker(devices=1)
        cluster.start_api()
        yield cluster
        assert "Traceback" not in cluster.log("api")


@pytest.fixture(scope="module")
def before(cluster):
    return json.loads((cluster.folder / "answers.json").read_text())


def assert_kept(old, new, *fields):
    """A later release may add to a record, at any depth."""
    for field in fields or old:
        if isinstance(old[field], dict) and old[field]:
            assert_kept(old[field], new[field])
        else:
            assert new[field] == old[field], field


def get(cluster, path):
    return cluster.http.get(path).raise_for_status().json()


def test_the_dataset_is_there_and_trains_a_new_job(cluster, before):
    [dataset] = get(cluster, "/v1/datasets")["items"]
    assert_kept(before["dataset"], dataset, "id", "state", "classes", "splits", "created_at")
    job = cluster.client.submit(dataset="bands", epochs=1, init_from=before["finished"]["id"])
    job = cluster.client.wait(job.id)
    assert job.state == "succeeded", job.error


def test_the_finished_job_keeps_its_result_metrics_and_history(cluster, before):
    id = before["finished"]["id"]
    assert_kept(before["finished"], get(cluster, f"/v1/jobs/{id}"), "state", "result", "spec")
    assert get(cluster, f"/v1/jobs/{id}/metrics") == before["metrics"]
    assert id in [job.id for job in cluster.client.jobs()]
    assert [event.kind for event in cluster.client.events(id)].count("epoch") == 2
    assert "attempt 1, rank 0" in cluster.client.logs(id)


def test_the_model_predicts_the_same(cluster, before):
    rows = cluster.client.predict(before["finished"]["id"], cluster.folder / "samples")
    assert [row.scores for row in rows] == [pytest.approx(it, abs=1e-4) for it in before["scores"]]


def test_the_paused_job_goes_on_from_its_checkpoint_to_the_end(cluster, before):
    client, id = cluster.client, before["paused"]["id"]
    assert client.job(id).state == "paused"
    job = client.wait(client.resume(id).id)
    assert job.state == "succeeded", job.error
    assert job.resumed_from_step > 0
    assert [row["epoch"] for row in client.metrics(id).epochs] == list(range(1, 31))
    assert job.result["val_accuracy"] > 0.8


def test_the_studies_keep_their_runs_and_reports(cluster, before):
    studies = get(cluster, "/v1/studies")["items"]
    assert len(studies) == ("study" in before)
    for study in studies:
        assert_kept(before["study"], study, "id", "state")
        for old, new in zip(before["study"]["arms"], study["arms"], strict=True):
            assert_kept(old, new, "label", "mean", "verdict", "interval")
            for runs in zip(old["runs"], new["runs"], strict=True):
                assert_kept(*runs)
        for report in ("report", "report.html", "report.csv", "forest.svg"):
            assert cluster.http.get(f"/v1/studies/{study['id']}/{report}").status_code == 200


def test_what_an_old_job_trained_on_is_known_after_its_import_is_deleted(cluster, before):
    client, parent = cluster.client, before["finished"]["id"]
    for job in client.jobs(state="paused"):
        client.cancel(job.id)
    client.delete_dataset("bands")
    for file in write_classes(cluster.data / "renamed", dict.fromkeys("abc", 20)).glob("*/*"):
        file.rename(file.with_stem(f"photo-{file.stem}"))
    client.import_dataset("renamed", "renamed")
    job = client.wait(client.submit(dataset="renamed", init_from=parent, val_fraction=0.5).id)
    assert job.result["val_samples"] == before["finished"]["result"]["val_samples"]
    assert not any("traced" in warning for warning in job.warnings)
