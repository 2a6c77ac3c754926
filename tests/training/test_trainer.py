import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file

from mixcore.errors import TrainingError
from mixcore.models.file import read_card
from mixcore.models.transfer import output_layers
from mixcore.training.ranks import Ranks
from support.images import imported
from support.ranks import run, run_here, same_weights, task_of

CPU = Ranks(torch.device("cpu"))


def test_defaults_learn_and_the_model_file_describes_itself(store):
    done = run_here(store)
    assert done.result["val_accuracy"] == done.result["test_accuracy"] == 1
    assert (done.result["val_samples"], done.result["test_samples"]) == (9, 9)
    card = read_card(done.model)
    assert (card.model, card.classes, card.image_size) == ("fastnet", ["a", "b", "c"], 12)


def test_the_resolved_spec_repeats_the_run(store):
    first = run_here(store, epochs=2, mix_method=["mixup", "cutmix"])
    again = run_here(store, **{k: v for k, v in first.spec.items() if k != "dataset"})
    assert again.spec == first.spec
    assert same_weights(first.model, again.model)
    assert not same_weights(first.model, run_here(store, epochs=2, seed=1).model)


def test_arrows_are_learned_because_defaults_flip_no_label_away(tmp_path):
    def arrow(label, rng, side):
        pixels = rng.integers(0, 40, (side, side), dtype=np.uint8)
        row = rng.integers(5, side - 5)
        pixels[row, 3:-3] = 255
        for step in range(4):
            pixels[[row - step, row + step], 3 + step] = 255
        return np.ascontiguousarray(pixels[:, ::-1]) if label else pixels

    store = imported(tmp_path, {"left": 100, "right": 100}, side=16, draw=arrow)
    assert run_here(store).result["val_accuracy"] >= 0.95


@pytest.mark.parametrize(("samples", "batch_size"), [(5, 4), (3, 64), (1, 4), (4, 1)])
def test_batchnorm_trains_on_ragged_and_tiny_data(store, samples, batch_size):
    done = run_here(store, model="resnet10t", epochs=1, train_limit=samples, batch_size=batch_size)
    assert done.result["train_samples"] == samples
    assert done.result["steps"] == max(1, samples // batch_size)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_a_huge_rate_fails_with_the_step_and_advice(store, optimizer):
    with pytest.raises(TrainingError, match=r"at step \d+\. Lower lr"):
        run_here(store, lr=1e30, optimizer=optimizer, epochs=3, batch_size=16)


def test_training_accuracy_is_weighted_by_the_target(store):
    task = task_of(CPU, store, {"label_smoothing": 0.3})
    mixed = torch.tensor([[0.7, 0.3, 0.0], [0.2, 0.8, 0.0]]) * 0.7 + 0.1
    always_first = torch.tensor([[5.0, 0, 0], [5.0, 0, 0]])
    _, accuracy = task.loss(lambda x: x, (always_first, mixed), slice(None))
    assert accuracy.item() == pytest.approx((0.7 + 0.2) / 2)


def test_the_best_epoch_is_kept_and_not_the_last(store):
    spec = {"epochs": 12, "label_noise": 0.6, "schedule": "constant", "mix_method": "none"}
    for seed in range(8):  # Whether the last epoch happens to be the best depends on the CPU.
        done = run_here(store, seed=seed, **spec)
        rows = done.rows("epoch")
        best = max(rows, key=lambda row: (row["val_accuracy"], -row["val_loss"]))
        if best["epoch"] < 12:
            break
    assert done.result["best_epoch"] == best["epoch"] < 12
    task = task_of(CPU, store, {})
    model = task.build_model(initialise=False).eval()
    model.load_state_dict(load_file(done.model))
    with torch.no_grad():
        assert task.evaluate(model, "val").measures["loss"] == pytest.approx(
            best["val_loss"], rel=0.05
        )


def test_without_validation_the_last_epoch_is_kept(store):
    result = run_here(store, epochs=3, val_fraction=0).result
    assert (result["best_epoch"], result["val_samples"], result["val_accuracy"]) == (3, 0, None)


def test_label_noise_corrupts_its_share_of_train_and_nothing_else(store):
    clean, noisy = (task_of(CPU, store, {"label_noise": share}) for share in (0, 1 / 3))
    changed = np.flatnonzero(clean.labels != noisy.labels)
    assert len(changed) == 27
    assert np.isin(changed, noisy.rows["train"]).all()


@pytest.mark.parametrize("off", [{"alpha": 0}, {"prob": 0}, {"mix_off_epochs": 2}])
@pytest.mark.parametrize("method", ["mixup", "cutout"])
def test_mixing_turned_off_is_the_unmixed_run(store, method, off):
    plain = run_here(store, epochs=2, mix_method="none")
    assert same_weights(plain.model, run_here(store, epochs=2, mix_method=method, **off).model)
    assert not same_weights(plain.model, run_here(store, epochs=2, mix_method=method).model)


@pytest.mark.parametrize(
    "setting",
    [
        {"dropout": 0.5},
        {"ema": 0.9},
        {"weight_decay": 0.5},
        {"label_smoothing": 0.3},
        {"precision": "bf16"},
        {"precision": "fp16"},
        {"start_size": 6},
        {"micro_batches": 2},
        {"mix_mode": "sample"},
        {"freeze": 0.5},
        {"augment": {"flip": True}},
        {"augment": {"shift": 0.3}},
        {"augment": {"crop_scale": 0.5}},
        {"augment": {"crop_ratio": 2}},
        {"augment": {"erase": 0.5}},
    ],
    ids=str,
)
def test_each_setting_changes_the_model(store, setting):
    base = {"epochs": 1, "batch_size": 16, "precision": "fp32"}
    assert not same_weights(run_here(store, **base).model, run_here(store, **base | setting).model)


def test_plateau_cuts_the_rate_and_stops_once_it_bottoms_out(store):
    spec = {"schedule": "plateau", "lr_factor": 0.2, "patience": 1, "warmup_epochs": 0}
    rows = run_here(store, epochs=200, lr=0.1, label_noise=0.5, **spec).rows("epoch")
    assert len(rows) < 200
    assert sorted({round(row["lr"], 6) for row in rows}) == [0.004, 0.02, 0.1]


def test_plateau_ignores_the_warmup(store):
    spec = {"schedule": "plateau", "lr_factor": 0.001, "patience": 1, "warmup_epochs": 30}
    assert len(run_here(store, epochs=40, label_noise=0.5, **spec).rows("epoch")) > 30


def test_init_from_keeps_the_body_and_replaces_the_head_for_other_classes(store, tmp_path):
    first = run_here(store, model="resnet10t", epochs=1)
    other = imported(tmp_path, {"x": 6, "y": 6})
    second = run(CPU, other, {"epochs": 1, "freeze": 1}, init_from=first.model)
    before, after = load_file(first.model), load_file(second.model)
    assert second.spec["model"] == "resnet10t"
    assert all(torch.equal(before[k], after[k]) for k in before if not k.startswith("fc."))
    assert after["fc.weight"].shape[0] == 2
    with pytest.raises(TrainingError, match="holds a resnet10t, not a fastnet"):
        run(CPU, other, {"model": "fastnet"}, init_from=first.model)


@pytest.mark.parametrize("model", ["resnet18", "test_vit", "test_convnext"])
def test_timm_loads_the_weights_of_its_models(store, model):
    done = run_here(store, model=model, epochs=1, train_limit=8, dropout=0.1, image_size=32)
    size = {"img_size": 32} if "vit" in model else {}
    loaded = timm.create_model(model, num_classes=3, **size).load_state_dict(load_file(done.model))
    assert not loaded.missing_keys


def test_a_size_that_the_model_cannot_take_is_named(store):
    with pytest.raises(TrainingError, match="test_convnext cannot take images of 8 px"):
        run_here(store, model="test_convnext", image_size=8)


@pytest.mark.parametrize("model", ["dla34", "deit_tiny_distilled_patch16_224", "levit_128s"])
def test_a_head_is_fitted_whatever_layers_it_is_made_of(store, model):
    def head(fit):
        spec = {"model": model, "fit_head": fit, "train_limit": 12, "image_size": 32}
        torch.manual_seed(0)
        task = task_of(CPU, store, spec)
        return [it.weight for it in output_layers(task.classifier(task.build_model(True)))]

    changed = [not torch.equal(*pair) for pair in zip(head(True), head(False), strict=True)]
    assert changed in ([True], [True, True])
