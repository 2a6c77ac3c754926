import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from mixcore.data.importer import import_dataset
from mixcore.data.importer.tree import Tree
from mixcore.runtime.storage import CONTACT_SHEET
from support.images import photo, saved, write_classes, write_files


def test_every_container_gives_the_same_dataset(tmp_path, top, load):
    labels = ["rose", "daisy", "sweet pea"] * 3
    photos = [saved(photo(seed), "JPEG") for seed in range(9)]
    folder = write_files(top / "folder", {f"{labels[n]}/{n}.jpg": photos[n] for n in range(9)})
    rows = "\n".join(f"{9 - n},{label}" for n, label in enumerate(labels))
    flat = {f"{9 - n}.jpg": data for n, data in enumerate(photos)} | {"labels.csv": rows}
    pq.write_table(pa.table({"image": photos, "label": labels}), top / "photos.parquet")
    paths = [folder, write_files(top / "flat", flat), top / "photos.parquet"]
    for kind, name in (("zip", "folder"), ("gztar", "flat"), ("tar", "photos.parquet")):
        paths.append(top / shutil.make_archive(top / kind, kind, top, name))
    first, *others = (
        (found["classes"], found["report"]["counts"], found["fingerprint"])
        for found in map(load, paths)
    )
    assert others == [first] * 5
    assert Image.open(tmp_path / "store" / CONTACT_SHEET).format == "JPEG"


def test_the_fingerprint_follows_labels_splits_groups_and_content(top, load):
    rows, prints = "id,label,split,group\n0,a,train,\n1,b,train,\n", set()
    write_files(top, dict.fromkeys(f"{n}.png" for n in range(4)))
    for last in ("2,a,train,", "3,a,train,", "2,b,train,", "2,a,test,", "2,a,train,g"):
        write_files(top, {"labels.csv": rows + last})
        prints.add(load()["fingerprint"])
    assert len(prints) == 5


def test_each_folder_is_listed_once(top, load, monkeypatch):
    write_classes(top, {f"wrapper/{split}/{c}": 1 for split in ("train", "val") for c in "ab"})
    listed, scan = [], Tree._scan
    monkeypatch.setattr(Tree, "_scan", lambda tree, path: listed.append(path) or scan(tree, path))
    load()
    assert len(listed) == len(set(listed)) == 8


@pytest.mark.parametrize("stage", ["unpacking", "listing", "reading", "sorting"])
def test_an_import_interrupted_at_any_stage_leaves_nothing(tmp_path, top, stage):
    archive = shutil.make_archive(tmp_path / "set", "zip", write_classes(top, {"a": 2, "b": 2}))

    def progress(now):
        if now.stage == stage:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        import_dataset("set", tmp_path / archive, [], tmp_path / "store", None, progress)
    assert not list((tmp_path / "store").iterdir())
