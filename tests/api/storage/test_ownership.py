import os
import shutil
import subprocess
import sys

import pytest

from mixcore.errors import StorageError
from mixcore_api.service import Service
from mixcore_api.storage.ownership import ID_FILE, OWNER_FILE


@pytest.fixture
def upload(api, worker):
    """The folder of an upload that was accepted, and waits for its import."""
    assert api.http.put("/v1/datasets/pets", content=b"PK\x03\x04 photos").status_code == 202
    [folder] = (api.settings.storage / "uploads").iterdir()
    return folder


def elsewhere(api, **paths):
    return api.settings.model_copy(update=paths)


def as_an_earlier_release_left_it(api):
    api.stop()
    (api.settings.home / ID_FILE).unlink()
    (api.settings.storage / OWNER_FILE).unlink()


def test_a_second_api_does_not_start_beside_the_first(api, upload, tmp_path, free_port):
    env = {"HOME": tmp_path / "second", "STORAGE": api.settings.storage, "PORT": free_port}
    second = subprocess.run(
        [sys.executable, "-m", "mixcore_api"],
        env=os.environ | {f"MIXCORE_{name}": str(value) for name, value in env.items()},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert second.returncode == 1
    assert f"Another API is using {api.settings.storage}" in second.stderr
    assert upload.exists()


def test_another_home_is_refused_while_the_owner_is_stopped(api, upload, tmp_path):
    api.stop()
    with pytest.raises(StorageError, match=f"last at {api.settings.home}"):
        Service(elsewhere(api, home=tmp_path / "second"))
    api.start()
    assert upload.exists()


def test_a_copy_of_the_home_is_refused_until_it_is_the_only_one(api, upload, tmp_path):
    api.stop()
    original = api.settings.home
    api.settings = elsewhere(api, home=shutil.copytree(original, tmp_path / "copy"))
    with pytest.raises(StorageError, match="is a copy"):
        api.start()
    shutil.rmtree(original)
    api.start()
    assert upload.exists()


def test_a_backup_is_restored_to_other_paths_beside_the_original(api, upload, tmp_path):
    api.stop()
    original = api.settings
    restored = elsewhere(
        api,
        home=shutil.copytree(original.home, tmp_path / "restored-home"),
        storage=shutil.copytree(original.storage, tmp_path / "restored-storage"),
    )
    for api.settings in (restored, original, restored):
        api.start()
        assert api.http.get("/v1/datasets/digits").json()["state"] == "ready"
        api.stop()


@pytest.mark.parametrize("used_before", [False, True])
def test_a_folder_with_no_recorded_owner_goes_to_the_home_that_filled_it(
    api, upload, tmp_path, used_before
):
    as_an_earlier_release_left_it(api)
    if used_before:
        Service(elsewhere(api, home=tmp_path / "second", storage=tmp_path / "its-own"))
    with pytest.raises(StorageError, match="holds the work of a home other than"):
        Service(elsewhere(api, home=tmp_path / "second"))
    api.start()
    assert upload.exists()
    assert (api.settings.storage / OWNER_FILE).exists()


def test_an_earlier_home_with_nothing_but_leftovers_still_opens(api):
    as_an_earlier_release_left_it(api)
    (api.settings.storage / "uploads" / "0123456789abcdef").mkdir(parents=True)
    api.start()
