"""No score rests on a sample that an ancestor trained on."""

import json
import shutil

import pytest
import torch

from mixcore.data.importer import import_dataset
from mixcore.data.store import Store
from mixcore.errors import TrainingError
from mixcore.training.lineage import TRAINED_ON_FILE
from mixcore.training.ranks import Ranks
from support.images import imported, photo, saved, write_classes, write_files
from support.ranks import run

CPU = Ranks(torch.device("cpu"))
DATASET, PARENT = "d" * 16, "e" * 16


def trained(store, parent=None, **spec):
    return run(CPU, store, {"epochs": 1} | spec, init_from=parent)


def held_out(done):
    return json.loads(done.model.with_name("held-out.json").read_text())


@pytest.fixture
def first(tmp_path):
    return imported(tmp_path, {"a": 40, "b": 40})


def test_a_test_split_comes_from_what_the_parent_did_not_see(first):
    parent = trained(first)
    child = trained(first, parent.model, test_fraction=0.2)
    val, test = (set(held_out(child)[split]) for split in ("val", "test"))
    assert (len(val), len(test), val | test) == (4, 4, set(held_out(parent)["val"]))
    [warned] = (report.warnings for report in child.reports if report.kind == "warned")
    assert any("16 held-out samples" in warning for warning in warned)


def test_what_a_grandparent_saw_counts_in_a_new_import_too(first, tmp_path):
    grandparent = trained(first, val_fraction=0)
    parent = trained(imported(tmp_path / "other", {"a": 9, "b": 9}, seed=1), grandparent.model)
    with pytest.raises(TrainingError, match=r"every validation sample.*val_fraction to 0"):
        trained(first, parent.model)
    for file in write_classes(tmp_path / "new", {"a": 40, "b": 40}, seed=2).glob("*/*"):
        file.rename(tmp_path / "images" / file.parent.name / f"new-{file.name}")
    import_dataset("more", tmp_path / "images", [tmp_path], tmp_path / "more")
    names = held_out(trained(tmp_path / "more", parent.model))["val"]
    assert names
    assert all("/new-" in name for name in names)


@pytest.mark.parametrize("import_is_kept", [True, False])
def test_a_model_of_an_earlier_release_is_traced_through_storage(first, tmp_path, import_is_kept):
    parent = trained(first, dataset_id=DATASET)
    artifacts = tmp_path / "objects" / PARENT / "attempt-1" / "artifacts"
    shutil.copytree(parent.model.parent, artifacts, ignore=shutil.ignore_patterns(TRAINED_ON_FILE))
    if import_is_kept:
        shutil.copytree(first, tmp_path / "objects" / DATASET / "attempt-1")
    child = trained(first, artifacts / "model.safetensors", val_fraction=0.5)
    assert len(Store(first).split(0.5)["val"]) == 40
    assert held_out(child)["val"] == held_out(parent)["val"]
    [warned] = (it.warnings for it in trained(first, child.model).reports if it.kind == "warned")
    assert any("no longer be traced" in warning for warning in warned) != import_is_kept


def test_photos_that_were_resized_and_saved_again_are_still_known(tmp_path):
    def import_photos(folder, seeds, size, format):
        files = {
            f"{'ab'[seed % 2]}/{seed}.jpg": saved(photo(seed).resize(size), format)
            for seed in seeds
        }
        source = write_files(tmp_path / format, files)
        import_dataset("photos", source, [tmp_path], folder)
        return folder

    first = import_photos(tmp_path / "objects" / DATASET / "attempt-1", range(40), (96, 72), "PNG")
    spec = {"model": "fastnet", "image_size": 8}
    parent = trained(first, dataset_id=DATASET, val_fraction=0, **spec)
    artifacts = tmp_path / "objects" / PARENT / "attempt-1" / "artifacts"
    shutil.copytree(parent.model.parent, artifacts)
    second = import_photos(tmp_path / "second", range(80), (88, 66), "JPEG")
    names = held_out(trained(second, artifacts / "model.safetensors", val_fraction=0.5))["val"]
    store = Store(second)
    new = [it for it in store.names(store.split(0.5)["val"]) if int(it[2:-4]) >= 40]
    assert names == new
    assert 10 < len(new) < 30
