import json
import shutil

import numpy as np
import pytest
import torch

import mixcore
from mixcore.data.importer import import_dataset
from mixcore.data.store import Store
from mixcore.errors import TrainingError
from mixcore.models.file import read_card
from mixcore.schemas.dataset import Clip
from mixcore.schemas.job import JobSpec
from mixcore.schemas.methods import METHODS
from mixcore.training.preview import preview
from mixcore.training.ranks import Ranks
from mixcore.training.task import open_task
from support.ranks import on_ranks, run, run_here, same_weights
from support.recordings import saved, sine
from support.tones import write_tones


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tones")
    import_dataset("tones", write_tones(folder / "sounds"), [folder], folder / "store")
    return folder / "store"


def test_sounds_are_learned_and_the_files_predict_as_they_were_scored(store, tmp_path):
    done = run_here(store, epochs=12, val_fraction=0.3)
    assert (done.spec["mix_method"], done.spec["augment"]["flip"]) == ("mixup", False)
    assert done.result["val_accuracy"] > 0.9
    data, model = Store(store), mixcore.load(done.model)
    rows = data.split(0.3)["val"]
    for each in (model, mixcore.load(model.export_onnx(tmp_path / "model.onnx"))):
        answers = each.predict([store.parent / "sounds" / name for name in data.names(rows)])
        truth = [each.classes[label] for label in data.labels()[rows]]
        loss = -np.log([it.scores[name] for it, name in zip(answers, truth, strict=True)]).mean()
        assert loss == pytest.approx(done.result["val_loss"], abs=1e-3)
    assert len(model.predict(store.parent / "sounds")) == 90


@pytest.fixture(scope="module")
def bats(tmp_path_factory):
    """Ultrasound, in channels that oppose each other."""
    folder, rng = tmp_path_factory.mktemp("bats"), np.random.default_rng(0)
    for index in range(40):
        hertz = (35_000, 55_000)[index % 2]
        wave = sine(hertz * rng.uniform(0.97, 1.03), 192_000, 0.2)
        (path := folder / "sounds" / str(hertz) / f"{index}.wav").parent.mkdir(0o777, True, True)
        path.write_bytes(saved(np.c_[wave, -wave], 192_000, subtype="FLOAT"))
    import_dataset("bats", folder / "sounds", [folder], folder / "store")
    return folder / "store"


def test_ultrasound_in_opposite_channels_is_learned_predicted_and_exported(bats, tmp_path):
    model = mixcore.load(run_here(bats, epochs=12, batch_size=8).model)
    files = sorted(bats.parent.glob("sounds/*/*"))
    for each in (model, mixcore.load(model.export_onnx(tmp_path / "model.onnx"))):
        found = [max(it.scores, key=it.scores.get) for it in each.predict(files)]
        assert found == [path.parent.name for path in files]


def test_an_old_import_keeps_its_steps_and_fine_tuning_takes_the_new_ones(store, bats, tmp_path):
    old = shutil.copytree(store, tmp_path / "old")
    manifest = json.loads((old / "manifest.json").read_text())
    manifest |= {"version": 2, "clip": {"rate": 16_000, "seconds": 0.6}}
    (old / "manifest.json").write_text(json.dumps(manifest))
    parent = run_here(old, epochs=1).model
    assert Clip.of(read_card(parent)).version == 1
    task = open_task(JobSpec(dataset="d"), Store(bats), Ranks(torch.device("cpu")), parent)
    assert task.clip == Clip(version=2, rate=16_000, seconds=0.6)
    assert any("Set it to 192000" in warning for warning in task.warnings)


def test_two_ranks_resume_exactly_with_a_timm_model_and_every_method(store):
    spec = {"model": "test_resnet", "mix_method": list(METHODS), "mix_mode": "sample", "prob": 1}
    spec |= {"epochs": 3, "batch_size": 16, "image_size": 32}
    straight = on_ranks(2, run, store, spec)[0]
    first = on_ranks(2, run, store, spec, 7)[0]
    resumed = on_ranks(2, run, store, spec, checkpoints=first.checkpoints)[0]
    assert resumed.reports[0].step == 7
    assert same_weights(straight.model, resumed.model)


def test_the_first_epochs_are_unmixed_and_the_preview_looks_past_them(store):
    shown = preview(JobSpec(dataset="d", epochs=20, batch_size=16), store)
    assert shown.step >= 2 * (81 // 16)
    assert any(len(weights) == 2 for weights in shown.weights)


def test_a_flip_is_refused(store):
    with pytest.raises(TrainingError, match="play a sound backwards"):
        run_here(store, augment={"flip": True})


@pytest.mark.gpu
def test_a_gpu_makes_the_spectrograms_and_learns_from_them(store):
    done = run(Ranks(torch.device("cuda:0")), store, {"epochs": 12, "val_fraction": 0.3})
    assert done.result["val_accuracy"] > 0.9
