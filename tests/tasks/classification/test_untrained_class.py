"""A class that only a held-out split has."""

import json

import pytest
import torch

import mixcore
from mixcore.data.importer import import_dataset
from mixcore.data.store import Store
from mixcore.training.ranks import Ranks
from support.images import imported, write_classes
from support.ranks import run


def multilabel(folder, counts):
    top = write_classes(folder / "images", counts)
    files = sorted(file.relative_to(top) for file in top.rglob("*.png"))
    rows = (f"{it},{it.parts[1]}{'|z' * (n % 2)},{it.parts[0]}\n" for n, it in enumerate(files))
    (top / "labels.csv").write_text("file,label,split\n" + "".join(rows))
    import_dataset("test", top / "labels.csv", [folder], folder / "store")
    return folder / "store"


@pytest.mark.parametrize("make", [imported, multilabel])
@pytest.mark.parametrize(("split", "fit_head"), [("val", True), ("test", False)])
def test_it_is_scored_as_missed_and_nothing_is_nan(tmp_path, make, split, fit_head):
    store = make(tmp_path, {"train/a": 30, "train/c": 30, f"{split}/a": 4, f"{split}/b": 4})
    spec = {"epochs": 3, "test_fraction": 0.2, "fit_head": fit_head, "probes": ["gap", "between"]}
    done = run(Ranks(torch.device("cpu")), store, spec)
    json.dumps([done.result, done.rows("epoch")], allow_nan=False)
    assert done.result[f"{split}_accuracy"] <= 0.5
    (warned,) = (it.warnings for it in done.reports if it.kind == "warned")
    assert any("never predicts" in it and "'b'" in it for it in warned)
    if fit_head:
        model, files = mixcore.load(done.model), Store(store).originals.read([0, 67])
        exported = mixcore.load(model.export_onnx(tmp_path / "model.onnx"))
        for ours, theirs in zip(model.predict(files), exported.predict(files), strict=True):
            assert theirs.scores == pytest.approx(ours.scores, abs=1e-3)
            assert theirs.label != "b"
            assert "b" not in (theirs.labels or ())
