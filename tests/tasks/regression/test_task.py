from io import BytesIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from sklearn.metrics import mean_absolute_error, r2_score

import mixcore
from mixcore.data.importer import import_dataset
from mixcore.data.store import Store
from mixcore.errors import DataError, TrainingError
from mixcore.schemas.job import JobSpec
from mixcore.tasks.regression.importing import read_targets
from mixcore.training.preview import preview
from mixcore.training.ranks import Ranks
from support.bars import write_bars
from support.images import write_files
from support.ranks import on_ranks, run, same_weights

CPU = Ranks(torch.device("cpu"))
VALUES = [round(-3.7 + 1.15 * step, 2) for step in range(24)]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bars")
    import_dataset("bars", write_bars(folder / "bars", 400), [folder], folder / "store")
    return folder / "store"


def table(top, header, cells, delimiter=","):
    rows = [f"file{delimiter}{header}", *(f"{i}.png{delimiter}{it}" for i, it in enumerate(cells))]
    images = dict.fromkeys(f"{i}.png" for i in range(len(cells)))
    write_files(top, images | {"labels.csv": "\n".join(rows)})


def targets(tmp_path):
    store = Store(tmp_path / "store")
    names = store.names(range(len(store.samples)))
    return [
        it for _, it in sorted(zip((int(n[:-4]) for n in names), read_targets(store), strict=True))
    ]


@pytest.mark.parametrize(
    ("header", "cells", "delimiter", "expected"),
    [
        ("label", VALUES, ",", VALUES),
        ("depth", [str(it).replace(".", ",") for it in VALUES], ";", VALUES),
        ("Age (years)", [*range(20, 44), "N/A"], ",", [*range(20, 44)]),
        (
            "salePrice",
            [f'"{n},250.5"' for n in range(1, 25)],
            ",",
            [*np.arange(1, 25) * 1e3 + 250.5],
        ),
    ],
)
def test_measurements_are_read_as_numbers(top, load, tmp_path, header, cells, delimiter, expected):
    table(top, header, cells, delimiter)
    found = load()
    assert (found["task"], found["classes"], targets(tmp_path)) == (
        "regression",
        [header],
        expected,
    )


@pytest.mark.parametrize(
    ("cells", "columns", "task"),
    [
        ([*range(12)] * 2, {}, "classification"),
        ([f"{n}.0" for n in range(12)] * 2, {}, "classification"),
        ([0.5, 1.5, 2.5] * 8, {}, "classification"),
        (VALUES, {"separator": "none"}, "classification"),
        ([*range(12), *(f'"{n},{n + 1}"' for n in range(11))], {}, "multilabel"),
        ([1, 2, 3] * 8, {"target": "label"}, "regression"),
    ],
)
def test_numbered_classes_stay_classes_unless_they_are_the_target(top, load, cells, columns, task):
    table(top, "label", cells)
    assert load(**columns)["task"] == task


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*VALUES, "12 kg"], "line 26 has '12 kg' for 'weight', not a number"),
        ([f'"{n},250"' for n in range(1, 25)], "could be a decimal point, or mark thousands"),
        ([7] * 12, "Every target is 7"),
    ],
)
def test_what_is_no_clear_number_is_named(top, load, cells, message):
    table(top, "weight", cells)
    with pytest.raises(DataError, match=message):
        load(target="weight")


def test_parquet_gives_the_same_dataset_and_another_value_another_one(top, load):
    table(top, "label", VALUES)
    first = load()["fingerprint"]
    images = [(top / f"{i}.png").read_bytes() for i in range(len(VALUES))]
    for values, same in ((VALUES, True), ([9.5, *VALUES[1:]], False)):
        pq.write_table(pa.table({"image": images, "label": values}), top.parent / "set.parquet")
        assert (load(top.parent / "set.parquet")["fingerprint"] == first) == same


def test_a_number_is_learned_and_predicted_as_it_was_scored(store, tmp_path):
    done, data = run(CPU, store, {"epochs": 8}), Store(store)
    rows = data.split(0.1)["val"]
    files, truth = data.originals.read(rows.tolist()), read_targets(data)[rows]
    model = mixcore.load(done.model)
    for loaded in (model, mixcore.load(model.export_onnx(tmp_path / "model.onnx"))):
        values = [row.value for row in loaded.predict(files)]
        assert r2_score(truth, values) == pytest.approx(done.result["val_r2"], abs=1e-4)
        assert mean_absolute_error(truth, values) == pytest.approx(done.result["val_mae"], 1e-3)
    assert done.result["val_r2"] > 0.9

    child = run(CPU, store, {"epochs": 1, "lr": 1e-9, "train_limit": 64}, init_from=done.model)
    assert mixcore.load(child.model).card.target_mean == model.card.target_mean


def test_targets_are_mixed_in_the_ratio_of_the_pixels(store):
    spec = JobSpec(dataset="d", mix_method="mixup", alpha=8, mix_mode="sample", augment="none")
    shown = preview(spec, store)
    sheet = np.asarray(Image.open(BytesIO(shown.png())).convert("L"), float)
    brightness = [sheet[6:134, 6 + 134 * place :][:, :128].mean() for place in range(8)]
    mixed = [it["length"] for it in shown.weights[:8]]
    assert np.corrcoef(brightness, mixed)[0, 1] > 0.995
    # A partner may have the same target, and then so has the blend.
    assert np.isin(mixed, read_targets(Store(store))).mean() < 0.8


def test_two_ranks_resume_exactly_and_fit_a_head(store):
    spec = {"epochs": 2, "train_limit": 64, "batch_size": 16, "fit_head": True}
    whole = on_ranks(2, run, store, spec)[0]
    paused = on_ranks(2, run, store, spec, stop_after=3)[0]
    assert same_weights(
        on_ranks(2, run, store, spec, checkpoints=paused.checkpoints)[0].model, whole.model
    )


def test_what_is_for_classes_is_refused(store):
    with pytest.raises(TrainingError, match="label_noise does not apply to regression"):
        run(CPU, store, {"label_noise": 0.1})
