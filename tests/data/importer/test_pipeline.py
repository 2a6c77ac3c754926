import gzip
import json
import os
import struct

import numpy as np
import pytest
from PIL import Image

from mixcore.data.store import Store
from mixcore.errors import DataError
from support.images import pixels_of, write_classes, write_files


@pytest.mark.parametrize("wrapper", ["", "export/images/"])
@pytest.mark.parametrize(
    "names",
    [
        ("train", "val", "test"),
        ("Training", "VALID", "Testing"),
        ("training_set", "seg_eval/seg_eval", "Test Images"),
    ],
)
def test_splits_are_found_however_they_are_spelled(top, load, wrapper, names):
    counts = {f"{wrapper}{s}/{c}": n for n, s in enumerate(names, 1) for c in ("cat", "dog")}
    write_classes(top, counts)
    found = load()
    assert found["splits"] == {"train": 2, "val": 4, "test": 6}
    assert found["classes"] == ["cat", "dog"]


def test_a_class_may_be_called_train(top, load):
    write_classes(top, {"bus": 2, "train": 3, "test": 1})
    assert load()["report"]["counts"] == {"train": {"bus": 2, "test": 1, "train": 3}}


def test_classes_may_end_like_splits(top, load):
    write_classes(top, {"bullet_train": 1, "blood_test": 1})
    assert load()["classes"] == ["blood_test", "bullet_train"]


def test_classes_may_hold_subfolders(top, load):
    write_classes(top, {"cat/2020": 2, "cat/2021": 1, "dog/2020": 2})
    assert load()["report"]["counts"] == {"train": {"cat": 3, "dog": 2}}


def test_one_class_map_comes_from_train(tmp_path, top, load):
    write_classes(top, {"train/a": 1, "train/b": 1, "train/c": 1, "val/a": 1, "val/C": 1})
    (top / "train/a-empty").mkdir()
    assert load()["classes"] == ["a", "b", "c"]
    store = Store(tmp_path / "store")
    assert sorted(store.samples["label"][store.split(0)["val"]]) == [0, 2]


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"train/cat": 1, "train/dog": 1, "val/cats": 1}, "'cats' is in the val .* mean 'cat'"),
        ({"train/a": 1, "train/b": 1, "train/c": 0, "test/c": 1}, "'c' is in the test split"),
        ({"val/a": 1, "val/b": 1}, "no folder called train"),
        ({"train/a": 1, "val/a": 1, "valid/a": 1}, "Both .* look like the val split"),
        ({f"{s}/{c}": 1 for s in ("fit", "check") for c in "ab"}, "If they are splits, name them"),
        ({f"{s}/{c}": 1 for s in ("train", "extra") for c in "ab"}, "extra both hold 'a'"),
        ({"train": 2, "test": 2}, "holds no class folders"),
        ({".": 3}, "holds no class folders"),
        ({}, "holds no class folders"),
        ({"only": 3}, "at least two classes"),
        ({"a": 0, "b": 0}, "there are none"),
    ],
)
def test_a_wrong_layout_is_named(top, load, counts, message):
    write_classes(top, counts)
    with pytest.raises(DataError, match=message):
        load()


def test_clutter_is_counted_and_never_a_class(top, load):
    write_classes(top, {"a": 2, "b": 2, ".ipynb_checkpoints": 1, "__MACOSX/a": 1})
    for name in ("a/Thumbs.db", "a/._1.png", "README.txt"):
        (top / name).write_text("not a picture")
    os.mkfifo(top / "b/pipe.png")
    found = load()
    assert (found["classes"], found["splits"]) == (["a", "b"], {"train": 4})
    assert (found["report"]["skipped"], found["report"]["unreadable"]) == (6, {})
    assert "a/Thumbs.db" in found["report"]["skipped_names"]


def test_heic_is_read_and_other_pictures_are_named(top, load):
    write_classes(top, {"a": 2, "b": 0})
    Image.effect_noise((64, 64), 50).convert("RGB").save(top / "b/phone.HEIC")
    (top / "b/scan.dcm").write_bytes(b"DICM")
    found = load()
    assert (found["classes"], list(found["report"]["unreadable"])) == (["a", "b"], ["b/scan.dcm"])


def test_images_that_are_all_but_black_are_refused(top, load):
    def dark(label, rng, side):
        return rng.integers(0, 4, (side, side), dtype=np.uint8)

    write_classes(top, {"a": 2, "b": 2}, draw=dark)
    with pytest.raises(DataError, match="all but black"):
        load()


def test_damaged_images_are_named_and_the_rest_stay_aligned(tmp_path, top, load):
    write_classes(top, {"a": 3, "b": 3})
    Image.effect_noise((200, 200), 50).save(top / "a/1-cut.jpg")
    os.truncate(top / "a/1-cut.jpg", 5000)
    (top / "b/0-empty.JPG").touch()
    unreadable = load()["report"]["unreadable"]
    assert "truncated" in unreadable.pop("a/1-cut.jpg")
    assert unreadable == {"b/0-empty.JPG": "the file is empty"}
    names = map(json.loads, (tmp_path / "store/names.jsonl").read_text().splitlines())
    expected = [np.asarray(Image.open(top / name)) for name in names]
    np.testing.assert_array_equal(pixels_of(Store(tmp_path / "store"), 12), expected)


def test_many_unreadable_images_fail_the_import(top, load):
    write_classes(top, {"a": 5, "b": 5})
    for index in range(6):
        (top / f"a/page{index}.jpg").write_text("<html>")
    with pytest.raises(DataError, match=r"6 of 16 images cannot be read, such as a/page0\.jpg"):
        load()


@pytest.mark.parametrize("link", ["a/link.png", "c"])
def test_links_may_not_leave_the_roots(tmp_path, top, load, link):
    write_classes(top, {"a": 1, "b": 1})
    private = write_classes(tmp_path, {"private": 1}) / "private"
    (top / link).symlink_to(private / "0.png" if "png" in link else private)
    with pytest.raises(DataError, match="outside the import roots"):
        load()


def test_a_loop_of_links_is_named(top, load):
    write_classes(top, {"a": 1, "b": 1})
    (top / "a/again").symlink_to(top / "a")
    with pytest.raises(DataError, match="links to a folder that holds it"):
        load()


def test_names_that_are_not_utf8_become_text(top, load):
    write_classes(top, {os.fsdecode(b"caf\xe9"): 1, "tea": 1})
    with pytest.raises(DataError, match=r"caf\\xe9 is not UTF-8"):
        load()


def write_idx(path, array):
    header = struct.pack(f">{1 + array.ndim}I", 0x0800 + array.ndim, *array.shape)
    path.write_bytes((gzip.compress if path.suffix == ".gz" else bytes)(header + array.tobytes()))


@pytest.mark.parametrize("pattern", ["{}-{}-idx{}-ubyte.gz", "{}-{}.idx{}-ubyte"])
def test_idx_files_import(tmp_path, top, load, pattern):
    images = np.random.default_rng(0).integers(0, 256, (6, 8, 8), dtype=np.uint8)
    for split in ("train", "t10k"):
        write_idx(top / pattern.format(split, "images", 3), images)
        write_idx(top / pattern.format(split, "labels", 1), np.uint8([10, 2, 2, 10, 2, 2]))
    assert load()["report"]["counts"] == {s: {"2": 4, "10": 2} for s in ("train", "test")}
    np.testing.assert_array_equal(pixels_of(Store(tmp_path / "store"), 8)[:6, ..., 0], images)

    os.truncate(top / pattern.format("train", "images", 3), 100)
    with pytest.raises(DataError, match="is damaged"):
        load()
    (top / pattern.format("train", "labels", 1)).unlink()
    with pytest.raises(DataError, match="none with the train labels"):
        load()


def test_emnist_is_turned_upright(tmp_path, top, load):
    images = np.random.default_rng(0).integers(0, 256, (4, 8, 8), dtype=np.uint8)
    write_idx(top / "emnist-letters-train-images-idx3-ubyte", images.transpose(0, 2, 1))
    write_idx(top / "emnist-letters-train-labels-idx1-ubyte", np.uint8([1, 2, 1, 2]))
    load()
    np.testing.assert_array_equal(pixels_of(Store(tmp_path / "store"), 8)[..., 0], images)


def test_an_image_needs_no_suffix(tmp_path, top, load, stored):
    write_files(top, {"a/0.png": None, "a/3fa9": None, "b/77c1": None, "b/LICENSE": "Public."})
    (top / "b/outside").symlink_to(write_files(tmp_path, {"private": None}) / "private")
    assert load()["report"]["skipped_names"] == ["b/LICENSE", "b/outside"]
    assert list(stored()) == ["a/0.png", "a/3fa9", "b/77c1"]
    load(write_files(top, {"labels.csv": "id,label\n3fa9,x\n77c1,y"}) / "labels.csv")
    assert stored() == {"a/3fa9": ("train", "x"), "b/77c1": ("train", "y")}
