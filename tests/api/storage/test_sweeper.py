import os

import pytest

from mixcore_api.storage.sweeper import Sweeper


@pytest.fixture
def sweeper(api):
    return Sweeper(api.service.database)


def test_a_folder_with_no_row_is_set_aside_and_goes_in_a_week(api, worker, sweeper):
    kept, stray = worker.take(api.submit()).folder, api.settings.files.folder("0" * 16)
    stray.mkdir()
    sweeper.sweep()
    aside = api.settings.storage / "orphans" / stray.name
    assert (kept.exists(), stray.exists(), aside.exists()) == (True, False, True)
    os.utime(aside, (0, 0))
    sweeper.sweep()
    assert not aside.exists()


def test_a_folder_comes_back_with_its_row(api, worker):
    folder = worker.take(api.submit()).folder.parent
    api.stop()
    (api.settings.storage / "orphans").mkdir()
    folder.rename(api.settings.storage / "orphans" / folder.name)
    api.start()
    assert folder.exists()


def test_a_checkpoint_that_was_written_after_a_cancel_is_swept(api, worker, sweeper):
    run = worker.take(id := api.submit())
    api.control(id, "cancel")
    (late := run.folder / "checkpoint-9-0badcafe.safetensors").touch()
    sweeper.sweep()
    assert not late.exists()


def test_imports_of_the_same_files_share_them_and_are_deleted_singly(api, worker, sweeper):
    runs = []
    for content in (b"same" * 100, b"same" * 100, b"else" * 100):
        runs.append(run := worker.take(api.start_import("pets", path="pets")))
        (run.folder / "originals.bin").write_bytes(content)
        run.end(result={"task": "classification", "classes": [], "splits": {}, "row_order": "1"})
    sweeper.share_copies()
    oldest, same, other = (run.folder / "originals.bin" for run in runs)
    assert (oldest.samefile(same), oldest.samefile(other)) == (True, False)

    def imports():
        items = api.http.get("/v1/datasets/pets/imports").json()["items"]
        return [(item["id"], item["bytes"] // 100) for item in items]

    assert imports() == [(runs[2].id, 4), (runs[1].id, 2), (runs[0].id, 2)]
    assert api.http.delete(f"/v1/datasets/pets?id={runs[0].id}").status_code == 204
    assert [id for id, _ in imports()] == [runs[2].id, runs[1].id]
    assert same.read_bytes() == b"same" * 100
    assert api.http.delete(f"/v1/datasets/pets?id={runs[0].id}").status_code == 404
