"""A dataset's decoding, from training to prediction."""

import re
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import mixcore
from mixcore.models.file import read_card
from mixcore.schemas.job import JobSpec
from mixcore.training.ranks import Ranks
from mixcore.training.task import open_task
from support.deep import import_images, scans, tiff
from support.images import photo, saved
from support.ranks import run_here
from support.shapes import coco

CPU = Ranks(torch.device("cpu"))
UNSEEN = scans(seed=1, count=10)
LABELS = [name.partition("/")[0] for name in UNSEEN]


pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    store, _ = import_images(tmp_path_factory.mktemp("scans"), scans(count=40))
    return run_here(store.folder, epochs=8, width=0.25, precision="fp32", keep="last").model


@pytest.fixture(scope="module")
def onnx(model):
    return mixcore.load(model).export_onnx(model.with_name("model.onnx"))


def test_a_narrow_range_is_learnt_and_predicted_from_both_files(model, onnx):
    for path in (model, onnx):
        for form in (tiff, Image.fromarray, lambda it: tiff(it.astype("f4"))):
            rows = mixcore.load(path).predict(map(form, UNSEEN.values()))
            assert [row.label for row in rows] == LABELS
    assert read_card(model).version >= 2


def test_an_eight_bit_image_is_refused_by_a_model_of_another_scale(model):
    [row] = mixcore.load(model).predict(saved(photo(0)))
    assert "has 8 bits" in row.error


def test_the_manuals_onnx_code_fails_until_it_scales(onnx, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/models.md").read_text()
    plain, scaling = (
        it for it in re.findall(r"```python\n(.*?)```", manual, re.S) if ".run(" in it
    )
    monkeypatch.chdir(onnx.parent)
    photo(0).save("photo.jpg")
    with pytest.raises(ValueError, match="scaled_pixels"):
        exec(plain, names := {})
    for name in ("plain/00.tif", "spot/00.tif"):
        Path("scan.tif").write_bytes(tiff(UNSEEN[name]))
        exec(scaling, names)
        [row] = mixcore.load(onnx).predict("scan.tif")
        np.testing.assert_allclose(names["scores"][0], list(row.scores.values()), atol=1e-3)


@pytest.mark.parametrize(("base", "kept"), [(21_010, True), (30_000, False)])
def test_fine_tuning_keeps_the_parents_range_if_it_fits(tmp_path, model, base, kept):
    store, _ = import_images(tmp_path, scans(base, 50, seed=2))
    task = open_task(JobSpec(dataset="set"), store, CPU, model)
    assert task.card.decoding == (read_card(model) if kept else store.manifest).decoding
    assert any("another range" in it for it in task.warnings) != kept
    np.testing.assert_array_equal(
        task.loader.batch(np.array([20]))[0], task.decode(store.originals[20])
    )


def test_a_detector_trains_predicts_and_draws_on_the_scaled_values(tmp_path):
    images = {name[5:]: it for name, it in scans(side=96).items() if "spot" in name}
    boxes = {name: (Image.fromarray(it), [("red", 4, 4, 10, 10)]) for name, it in images.items()}
    store, _ = import_images(tmp_path, images | {"boxes.json": coco(boxes)})
    tiny = {"model": "test_resnet", "pretrained": False, "precision": "fp32", "image_size": 96}
    task = open_task(JobSpec(dataset="set", **tiny), store, CPU, None)
    detector = mixcore.load(run_here(store.folder, **tiny, epochs=1).model)
    data, first = store.originals[0], np.array([0])
    seen = [*task.loader.images(first), *task.exact_loader.images(first)]
    seen.append(detector.predictor.read(data).canvas)
    seen.append(np.asarray(detector.predict(data)[0].draw(Image.open(BytesIO(data)), 1)))
    for pixels in seen:
        assert int(pixels[7, 7, 0]) - int(pixels[50, 50, 0]) > 150
