import json
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import expit, logit

import mixcore
from mixcore.errors import StorageError
from mixcore.inference import export


@pytest.mark.parametrize(
    ("name", "size", "task"),
    [
        ("fastnet", 32, "multilabel"),
        ("fastnet_xl", 32, "classification"),
        ("preact_resnet18", 16, "classification"),
        ("resnet18", 32, "classification"),
        ("test_vit", 48, "classification"),
    ],
)
def test_an_export_scores_like_its_model_at_any_batch_size(model_file, tmp_path, name, size, task):
    model = mixcore.load(model_file(name, size, task=task))
    exported = mixcore.load(path := model.export_onnx(tmp_path / "model.onnx"))
    for batch in map(model.predictor.examples, (1, 40)):
        np.testing.assert_allclose(exported.run(batch), model.run(batch), atol=1e-4)
    assert exported.card == model.card
    assert json.loads(exported.session.get_modelmeta().custom_metadata_map["classes"]) == [*"abc"]
    assert {file.name for file in tmp_path.iterdir()} == {"model.safetensors", "model.onnx"}
    assert b"site-packages" not in path.read_bytes()


def test_an_export_has_the_models_temperature_and_thresholds(model_file, photos, tmp_path):
    plain = mixcore.load(model_file(task="multilabel")).predict(photos)
    card = {"version": 3, "temperature": 2, "thresholds": [0, 1, 0.001]}
    model = mixcore.load(model_file(task="multilabel", **card))
    exported = mixcore.load(model.export_onnx(tmp_path / "model.onnx"))
    for before, *rows in zip(plain, model.predict(photos), exported.predict(photos), strict=True):
        softened = expit(logit([*before.scores.values()]) / 2)
        for row in rows:
            assert [*row.scores.values()] == pytest.approx(softened, abs=1e-4)
            assert sorted(row.labels) == ["a", "c"]
    assert exported.session.get_modelmeta().custom_metadata_map["thresholds"] == "[0.0, 1.0, 0.001]"


def test_an_export_that_differs_is_not_written(model_file, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "TOLERANCE", -1)
    with pytest.raises(StorageError, match="off by"):
        mixcore.load(model_file()).export_onnx(tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()


def test_an_export_predicts_without_loading_torch(model_file, photos, tmp_path):
    path = mixcore.load(model_file()).export_onnx(tmp_path / "model.onnx")
    code = f"import sys, mixcore; print(len(mixcore.load('{path}').predict('{photos}')))"
    code += "; sys.exit('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "6\n"
