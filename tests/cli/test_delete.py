"""`mixcore delete`, and the imports that `mixcore datasets` lists."""

import re

import pytest

from mixcore.errors import ServiceError
from support.images import photo, saved, write_classes


def test_imports_are_listed_with_their_disk_and_deleted_singly(mixcore, service, tmp_path):
    client, folder = service.client, tmp_path / "cafe"
    ids = [
        client.upload_dataset("cafe", write_classes(folder, {"tea": size, "cake": size})).id
        for size in (3, 4, 5)
    ][::-1]
    assert [it["id"] for it in mixcore.json("datasets", "cafe", "--imports")] == ids
    assert re.search(r"^cafe .* 3 +[\d.]+ [kM]B$", mixcore("datasets").stdout, re.M)
    assert re.search(rf"^{ids[2]} .* [\d.]+ [kM]B$", mixcore("datasets", "cafe").stdout, re.M)

    for mistake in (["cafe"], ["--import", ids[0]], ["--dataset", "cafe", "--import", ""], []):
        assert "datase" in mixcore("delete", *mistake, status=2).stderr
    with pytest.raises(ServiceError, match="has no import"):
        client.delete_import("cafe", "")
    done = mixcore("delete", "--dataset", "cafe", "--import", ids[1][:6])
    assert done.stdout == f"Deleted import {ids[1]}.\n"
    assert [it.id for it in client.imports("cafe")] == [ids[0], ids[2]]
    assert mixcore.json("delete", "--dataset", "cafe") == {"deleted": {"dataset": "cafe"}}
    assert "cafe" not in [it.name for it in client.datasets()]


def test_a_job_and_a_study_are_deleted(mixcore, service):
    client = service.client
    job = client.submit(dataset="digits", epochs=10_000)
    study = client.study(dataset="digits", epochs=10_000, seeds=1, arms=[{"dropout": 0.1}])
    assert mixcore("delete", study.id[:8]).stdout == f"Deleted study {study.id}.\n"
    assert mixcore("delete", job.id[:6]).stdout == f"Deleted job {job.id}.\n"
    for id in (job.id, study.id):
        assert "No job or study" in mixcore("delete", id, status=2).stderr


def test_importing_again_with_one_more_file_stores_the_others_once(service, tmp_path):
    folder = write_classes(tmp_path / "again", {"tea": 30, "cake": 30}, seed=7)
    first = service.client.upload_dataset("again", folder)
    (folder / "tea" / "new.png").write_bytes(new := saved(photo(0, (12, 12))))
    second = service.client.upload_dataset("again", folder)
    [own] = service.folder.glob(f"**/{second.id}/*/originals.bin")
    assert own.read_bytes() == new
    service.client.delete_import("again", first.id)
    job = service.client.submit(dataset="again", epochs=1, image_size=8)
    assert service.client.wait(job.id).state == "succeeded"
