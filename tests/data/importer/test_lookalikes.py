import numpy as np
import pytest
from PIL import Image

from mixcore.data.importer import import_dataset, lookalikes
from mixcore.data.importer.duplicates import copies_across
from mixcore.data.store import Store
from support.images import photo, saved, write_files
from support.scenes import blank, form, frame, radiograph, shaken_frame


def shots(scene, count, seed=0):
    rng = np.random.default_rng(seed)
    return [scene(rng) for _ in range(count)]


def files_of(images, format="PNG", **options):
    return {
        f"{'ab'[n % 2]}/{n}.{format.lower()}": saved(image, format, **options)
        for n, image in enumerate(images)
    }


def store_of(folder, files):
    import_dataset("set", write_files(folder / "files", files), [folder], folder / "store")
    return Store(folder / "store")


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
@pytest.mark.parametrize("scene", [frame, shaken_frame, form, radiograph, blank])
def test_pictures_of_one_scene_are_not_copies(tmp_path, top, load, scene, format):
    write_files(top, files_of(shots(scene, 40), format))
    assert load()["report"]["duplicates"]["total_sets"] == 0
    assert len(Store(tmp_path / "store").split(0.1)["val"]) == 4


def test_a_few_frames_from_each_of_many_cameras_are_not_copies(top, load):
    rng = np.random.default_rng(0)
    views = [np.asarray(photo(n // 5), float) + rng.normal(0, 2, (72, 96, 3)) for n in range(50)]
    images = [Image.fromarray(it.clip(0, 255).astype("u1")) for it in views]
    write_files(top, files_of(images))
    assert load()["report"]["duplicates"]["total_sets"] == 0


@pytest.mark.parametrize("scene", [frame, shaken_frame, radiograph])
def test_copies_are_found_among_pictures_of_one_scene(tmp_path, scene):
    images = shots(scene, 40)
    files = files_of(images) | {
        "a/0.again.png": saved(images[0]),
        "b/1.unpacked.png": saved(images[1], compress_level=0),
        "a/2.lossy.jpg": saved(images[2], "JPEG", quality=90),
        "b/3.small.png": saved(images[3].resize((120, 120))),
    }
    store = store_of(tmp_path, files)
    shown = [name.partition(".")[0] for name in store.names(range(44))]
    keys = store.group_keys().tolist()
    assert len(set(keys)) == len(set(zip(keys, shown, strict=True))) == 40


def test_a_scene_is_compared_in_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(lookalikes, "BLOCK", 16)
    images = shots(radiograph, 50)
    store = store_of(tmp_path, files_of(images) | files_of(images, "BMP"))
    assert 50 <= len(set(store.group_keys())) < 58


def test_a_photo_that_was_saved_in_many_ways_is_one_set(top, load):
    copies = {f"a/{n}.jpg": saved(photo(0), "JPEG", quality=80 + n) for n in range(12)}
    write_files(top, files_of(map(photo, range(60))) | copies)
    assert [it["size"] for it in load()["report"]["duplicates"]["sets"]] == [13]


@pytest.mark.parametrize("scene", [frame, radiograph])
def test_of_another_imports_frames_only_the_copies_are_recognised(tmp_path, scene):
    old = shots(scene, 30)
    theirs = store_of(tmp_path / "old", files_of(old))
    ours = store_of(tmp_path / "new", files_of(old[:4] + shots(scene, 16, 1), "JPEG", quality=92))
    found = copies_across(ours, np.arange(20), theirs, np.arange(30))
    assert sorted(ours.names(found)) == ["a/0.jpeg", "a/2.jpeg", "b/1.jpeg", "b/3.jpeg"]
