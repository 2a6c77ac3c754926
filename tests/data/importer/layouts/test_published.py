import io
import tarfile

import pytest
from scipy.io import savemat

from mixcore.errors import DataError
from support.images import photo, saved, write_files

WORDNET = {f"train/{id}/{id}_{n}.JPEG": None for id in ("n07", "n09") for n in (1, 2)}
FLAT = dict.fromkeys(f"val/ILSVRC2012_val_0000000{n}.JPEG" for n in (1, 2))
VAL = [("val", "n09"), ("val", "n07")]


def test_imagenet_with_its_devkit(top, load, stored):
    truth = "devkit/data/ILSVRC2012_validation_ground_truth.txt"
    write_files(top, WORDNET | FLAT | {truth: "1\n2\n"})
    synsets = [{"ILSVRC2012_ID": 1, "WNID": "n09"}, {"ILSVRC2012_ID": 2, "WNID": "n07"}]
    savemat(top / "devkit/data/meta.mat", {"synsets": synsets})
    assert load()["report"]["reader"] == "imagenet"
    assert [stored()[name] for name in FLAT] == VAL


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("LOC_val_solution.csv", "ILSVRC2012_val_0000000{},{} 1 2 30 40 "),
        ("val/val_annotations.txt", "ILSVRC2012_val_0000000{}.JPEG\t{}\t0\t1\t9\t9"),
    ],
)
def test_imagenet_with_a_table(top, load, stored, name, row):
    header = ["ImageId,PredictionString"] * name.endswith("csv")
    rows = [row.format(n, label) for n, (_, label) in enumerate(VAL, 1)]
    load(write_files(top, WORDNET | FLAT | {name: "\n".join(header + rows), "test/x.JPEG": None}))
    assert [stored()[name] for name in FLAT] == VAL


def test_cub(top, load, stored):
    lists = {
        "images.txt": "1 001.Tern/a.jpg\n2 001.Tern/b.jpg\n3 002.Wren/c.jpg\n",
        "image_class_labels.txt": "3 2\n1 1\n2 1\n",
        "train_test_split.txt": "1 1\n2 0\n3 1\n",
        "classes.txt": "1 001.Tern\n2 002.Wren\n",
        "bounding_boxes.txt": "1 1.0 1.0 5.0 5.0\n",
    }
    images = dict.fromkeys(f"images/{it.split()[1]}" for it in lists["images.txt"].splitlines())
    load(write_files(top, images | lists))
    assert stored() == {
        "images/001.Tern/a.jpg": ("train", "001.Tern"),
        "images/002.Wren/c.jpg": ("train", "002.Wren"),
        "images/001.Tern/b.jpg": ("test", "001.Tern"),
    }


def test_webdataset_shards(top, load):
    for shard, name in enumerate(["train-000", "train-001", "val-000"]):
        with tarfile.open(top / f"{name}.tar", "w") as archive:
            for n in range(2):
                files = {f"{n}.png": saved(photo(2 * shard + n, (12, 12))), f"{n}.cls": b"%d\n" % n}
                for file, data in files.items():
                    member = tarfile.TarInfo(file)
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
    assert load()["report"]["counts"] == {"train": {"0": 2, "1": 2}, "val": {"0": 1, "1": 1}}


def test_a_published_layout_passes_over_no_other_file(top, load):
    files = {f"s{n}.png": None for n in range(3)} | {"s0.cls": "0", "s1.cls": "1", "s2.cls": ""}
    assert load(write_files(top, files))["report"]["unlabelled_names"] == ["s2.png"]
    with pytest.raises(DataError, match=r"^more\.csv may hold"):
        load(write_files(top, {"more.csv": "file,label\ns0.png,1"}))


def test_a_faulty_list_of_imagenets_validation_labels_is_named(top, load):
    write_files(top, WORDNET | FLAT | {"val.txt": "\n".join(f"{name} n55" for name in FLAT)})
    with pytest.raises(DataError, match=r"val\.txt, line 1 labels"):
        load()


def test_labels_in_a_json_object_beside_each_sample(top, load):
    files = {f"{n}.png": None for n in range(3)} | {"val.txt": "2.png"}
    files |= {f"{n}.json": f'{{"Label": "{"xy"[n % 2]}", "width": 12}}' for n in range(3)}
    counts = load(write_files(top, files))["report"]["counts"]
    assert counts == {"train": {"x": 1, "y": 1}, "val": {"x": 1, "y": 0}}


def test_oxford_pets(top, load, stored):
    names = ["Birman_1", "great_pyrenees_1", "Birman_2"]
    rows = [f"{name} 1 1 1\n" for name in names]
    lists = {
        "list": "#Image CLASS-ID SPECIES BREED ID\n",
        "trainval": rows[0] + rows[1],
        "test": rows[2],
    }
    files = {f"annotations/{name}.txt": text for name, text in lists.items()}
    load(write_files(top, files | {f"images/{name}.jpg": None for name in names}))
    assert [*stored().values()] == [
        ("train", "Birman"),
        ("train", "great_pyrenees"),
        ("test", "Birman"),
    ]
