"""Which reader is picked, and that no file about the samples is passed over."""

import zipfile

import numpy as np
import pytest
from PIL import Image

from mixcore.errors import DataError
from support.images import photo, saved, write_files

PETS = dict.fromkeys(["cat/0.png", "cat/1.png", "dog/2.png", "dog/3.png"])
BY_FOLDER = {"train": {"cat": 2, "dog": 2}}


@pytest.mark.parametrize(
    "files",
    [
        {"labels.csv": "id,name\n0,cat\n1,dog"},
        {"labels.csv": "file,label\ncat/0.png,cat\ndog/2.png,dog"},
        {"labels.txt": "cat/0.png 0\ncat/1.png 0\ndog/2.png 1\ndog/3.png 1"},
        {"metadata.csv": "file,author\n0,Ann\n1,Bo\n2,Cy\n3,Di"},
        {"LICENSE.txt": "0.png is by Ann", "notes.txt": "Taken in May.", "classes.txt": "cat\ndog"},
        {"cat/0.txt": "A cat.", "info.json": '{"year": 2020}'},
    ],
)
def test_files_that_agree_or_say_nothing_leave_class_folders_alone(top, load, files):
    report = load(write_files(top, PETS | files))["report"]
    assert (report["reader"], report["counts"]) == ("class-folders", BY_FOLDER)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", "file,label\n0,dog\n1,cat\n2,dog\n3,dog"),
        ("quality.csv", "file,label\n0,good\n1,bad\n2,good\n3,bad"),
        ("splits.json", '{"folds": {"first": ["cat/0.png", "dog/2.png"]}}'),
        ("a/b/c/d/labels.csv", "file,label\ncat/0.png,dog"),
        ("survey.csv", "id,rust,severity\n0,1,3\n1,0,2"),
        ("labels.csv.gz", b"\x1f\x8b"),
        ("test.zip", b"PK"),
        ("findings.csv", "path,view,edema,mass\n0,a,1,0\n1,b,0,1\n2,c,1,1"),
        ("imagelabels.mat", b"MATLAB 5.0"),
        ("labels.xlsx", b"PK"),
    ],
)
def test_a_file_that_would_be_passed_over_stops_the_import(top, load, name, content):
    write_files(top, PETS | {name: content})
    with pytest.raises(DataError, match=f"^{name} may hold labels.* format to class-folders"):
        load()
    report = load(format="class-folders")["report"]
    assert report["counts"] == BY_FOLDER
    assert name in report["notes"][0]


def test_the_named_label_file_is_the_one_that_is_used(top, load):
    write_files(top, PETS | {"labels.csv": "0,a\n1,b", "more/quality.csv": "0,good\n1,bad\n2,bad"})
    assert load(label_file="quality.csv")["report"]["counts"] == {"train": {"bad": 2, "good": 1}}
    with pytest.raises(DataError, match=r"no label_file '\.\./labels\.csv'"):
        load(label_file="../labels.csv")


def test_a_wrong_format_is_named(top, load):
    write_files(top, PETS)
    with pytest.raises(DataError, match="Did you mean 'class-folders'"):
        load(format="class_folder")
    with pytest.raises(DataError, match="format is cub, but"):
        load(format="cub")


def test_lists_beside_class_folders_give_the_splits(top, load, stored):
    lists = {"meta/train.txt": "cat/0\ndog/2\n", "meta/test.txt": "cat/1\ndog/3\n"}
    load(write_files(top, {f"images/{name}": None for name in PETS} | lists))
    assert [name for name, it in stored().items() if it[0] == "test"] == [
        "images/cat/1.png",
        "images/dog/3.png",
    ]


def test_lists_of_paths_and_labels(top, load, stored):
    images = dict.fromkeys(["img/a b.png", "img/c.png", "img/d.png"])
    load(
        write_files(top, images | {"train.txt": "img/a b.png 7\nimg/c.png 3", "val.txt": "d.png 7"})
    )
    assert [*stored().values()] == [("train", "7"), ("train", "3"), ("val", "7")]


@pytest.mark.parametrize(
    "name", ["{label}.{n}.png", "{label}_{n}.png", "{n}-{label}.png", "{label} ({n}).png"]
)
def test_the_class_in_the_name(top, load, name):
    names = [name.format(label=["red_fox", "owl"][n % 2], n=n) for n in range(6)]
    found = load(write_files(top, dict.fromkeys(names)))
    assert found["report"]["counts"] == {"train": {"owl": 3, "red_fox": 3}}


def test_cameras_prefixes_are_no_classes(top, load):
    write_files(top, dict.fromkeys(f"{name}_{n}.png" for name in ("IMG", "DSC") for n in range(3)))
    with pytest.raises(DataError, match="no class folders"):
        load()


def test_masks_are_no_samples(top, load):
    for n in range(4):
        folder, mask = top / ["scuff", "dent"][n % 2], np.zeros((24, 24), np.uint8)
        mask[n : n + 5] = 255
        name = f"p{n}_mask.png" if n % 2 else f"p{n}.png"
        files = {f"p{n}.jpg": saved(photo(n, (24, 24)), "JPEG"), name: saved(Image.fromarray(mask))}
        write_files(folder, files)
    found = load()
    assert found["splits"] == {"train": 4}
    assert "masks, which are no samples, left out: 4" in found["report"]["notes"][0]


def test_photos_that_share_a_stem_are_all_samples(top, load):
    files = {
        f"{it}/1.{kind}": saved(photo(n, (24, 24)), kind)
        for n, it in enumerate("ab")
        for kind in ("jpeg", "png")
    }
    assert load(write_files(top, files))["splits"] == {"train": 4}


def test_a_class_that_only_validation_has_is_noted(top, load):
    names = ["train/cat/0.png", "train/dog/1.png", "val/cat/2.png", "val/owl/3.png"]
    report = load(write_files(top, dict.fromkeys(names)))["report"]
    assert report["counts"]["val"] == {"cat": 1, "dog": 0, "owl": 1}
    assert "no training sample: 1, such as 'owl'" in report["notes"][0]


def test_one_name_in_two_unicode_forms_is_one_class(top, load):
    write_files(top, dict.fromkeys(["ni\u00f1o/0.png", "nin\u0303o/1.png", "gato/2.png"]))
    assert load()["report"]["counts"] == {"train": {"gato": 1, "ni\u00f1o": 2}}


def test_a_zip_in_an_old_encoding_asks_for_it(top, load):
    with zipfile.ZipFile(path := top / "animals.zip", "w") as archive:
        for n, name in enumerate(["XXX", "YYY"]):
            archive.writestr(f"{name}/0.png", saved(photo(n, (12, 12))))
    data = path.read_bytes().replace(b"XXX/", "кот/".encode("cp866"))
    path.write_bytes(data.replace(b"YYY/", "пёс/".encode("cp866")))
    with pytest.raises(DataError, match="give the `encoding`"):
        load(path)
    assert load(path, encoding="cp866")["classes"] == ["кот", "пёс"]


@pytest.mark.parametrize("classes", ["folders", "table"])
@pytest.mark.parametrize(
    "files",
    [
        {"test.txt": "1.png\n3.png"},
        {"license_plate_prediction.csv": "file,split\n1.png,test\n3.png,test"},
        {"splits.json": '{"train": ["0.png", "2.png"], "test": ["1.png", "3.png"]}'},
        {"splits.json": '[{"file": "1.png", "set": "test"}, {"file": "3.png", "set": "test"}]'},
    ],
)
def test_splits_in_a_file_of_their_own(top, load, classes, files):
    flat = {f"{n}.png": None for n in range(4)} | {"labels.csv": "0,cat\n1,cat\n2,dog\n3,dog"}
    counts = load(write_files(top, (PETS if classes == "folders" else flat) | files))["report"][
        "counts"
    ]
    assert counts == {split: {"cat": 1, "dog": 1} for split in ("train", "test")}


def test_a_json_file_of_labels_must_agree_with_a_table(top, load):
    files = {"a.png": None, "b.png": None, "labels.json": '{"cat": ["a"], "dog": ["b"]}'}
    assert load(write_files(top, files))["classes"] == ["cat", "dog"]
    assert load(write_files(top, {"labels.csv": "a,cat\nb,dog"}))["classes"] == ["cat", "dog"]
    with pytest.raises(DataError, match=r"label a\.png differently"):
        load(write_files(top, {"labels.json": '{"a.png": "dog", "b.png": "dog"}'}))


def test_short_texts_that_recur_are_labels_and_not_captions(top, load):
    write_files(top, PETS | {name.replace("png", "txt"): "golden retriever" for name in PETS})
    with pytest.raises(DataError, match="and 3 more files may hold labels"):
        load()


def test_a_format_is_checked_beside_a_named_file(top, load):
    write_files(top, PETS | {"labels.csv": "0,a\n1,b"})
    with pytest.raises(DataError, match=r"format is cub, which does not read labels\.csv"):
        load(label_file="labels.csv", format="cub")


@pytest.mark.parametrize(
    ("names", "counts"),
    [
        (["data/a/1", "data/b/2", "Examples/3"], {"train": {"a": 1, "b": 1}}),
        (
            ["a/abbey/1", "a/arena/hockey/2", "b/bar/3"],
            {"train": {"abbey": 1, "arena/hockey": 1, "bar": 1}},
        ),
        (["a/ann/1", "a/bo/2", "b/cy/3"], {"train": {"a": 2, "b": 1}}),
        (
            ["x/train/1", "x/val/2", "y/train/3", "y/val/4"],
            {it: {"x": 1, "y": 1} for it in ("train", "val")},
        ),
    ],
)
def test_the_classes_are_found_at_their_depth(top, load, names, counts):
    write_files(top, dict.fromkeys(f"{name}.png" for name in names))
    assert load()["report"]["counts"] == counts


def test_of_several_folds_the_first_is_used(top, load, stored):
    lists = {
        "train1": "0.png\n2.png",
        "test1": "1.png\n3.png",
        "train2": "1.png\n3.png",
        "test2": "0.png\n2.png",
    }
    load(write_files(top, PETS | {f"{name}.txt": text for name, text in lists.items()}))
    assert [name for name, it in stored().items() if it[0] == "test"] == ["cat/1.png", "dog/3.png"]
