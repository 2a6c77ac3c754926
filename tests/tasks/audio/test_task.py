import numpy as np
import pytest
import torch

import mixcore
from mixcore.data.importer import import_dataset
from mixcore.data.store import Store
from mixcore.errors import TrainingError
from mixcore.schemas.job import JobSpec
from mixcore.schemas.methods import METHODS
from mixcore.training.preview import preview
from mixcore.training.ranks import Ranks
from support.ranks import on_ranks, run, run_here, same_weights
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
