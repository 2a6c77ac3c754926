import numpy as np
import pytest
import torch
from pydantic import ValidationError

from mixcore.errors import TrainingError
from mixcore.models.blocks import Chain
from mixcore.runtime.storage import CACHE_NAME
from mixcore.schemas.job import JobSpec
from mixcore.training.ranks import Ranks
from mixcore.training.task import Position, Shard
from support.images import imported
from support.ranks import on_ranks, run, run_here, same_weights, task_of
from support.trunks import RESNET, VIT, publish

CPU = Ranks(torch.device("cpu"))
SPEC = {"pretrained": True, "image_size": 64, "freeze": 0.67, "epochs": 2, "batch_size": 8}
SPEC |= {"cache_trunk": True, "precision": "fp32"}


@pytest.fixture
def store(tmp_path, monkeypatch):
    publish(monkeypatch)
    counts = {f"{split}/{name}": n for split, n in (("train", 10), ("test", 3)) for name in "abc"}
    return imported(tmp_path, counts)


@pytest.fixture
def passes(monkeypatch):
    """The number of images in each pass through a trunk."""
    counts, real = [], Chain.run_trunk
    monkeypatch.setattr(Chain, "run_trunk", lambda it, x: counts.append(len(x)) or real(it, x))
    return counts


def test_the_trunk_sees_each_sample_once_whatever_the_number_of_jobs(store, passes):
    first = run_here(store, model=VIT, **SPEC)
    blank_images = 2  # One for each cache, to learn the size of a row.
    assert sum(passes) == 39 + blank_images
    passes.clear()
    second = run_here(store, model=VIT, **SPEC)
    assert sum(passes) == blank_images
    assert same_weights(first.model, second.model)
    assert all(CACHE_NAME.fullmatch(it.name) for it in store.glob("trunk-*"))
    run_here(store, model=VIT, **SPEC | {"image_size": 32})
    assert sum(passes) > 39


@pytest.mark.parametrize("model", [VIT, RESNET])
def test_unmixed_training_from_the_cache_is_training_on_the_images(store, model):
    spec = SPEC | {"model": model, "mix_method": "none", "augment": {"flip": True}}
    spec |= {"optimizer": "sgd", "lr": 1e-3, "fit_head": False}
    cached, plain = (run_here(store, **spec | {"cache_trunk": it}) for it in (True, False))
    for kind, loss in (("step", "train_loss"), ("epoch", "val_loss")):
        found, expected = ([row[loss] for row in it.rows(kind)] for it in (cached, plain))
        assert found == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize("method", ["mixup", "cutmix"])
@pytest.mark.parametrize("mode", ["batch", "sample"])
def test_tokens_are_mixed_in_the_share_of_their_labels(store, method, mode):
    mixing = {"mix_method": method, "mix_mode": mode, "alpha": 4, "prob": 1}
    task = task_of(CPU, store, SPEC | mixing | {"model": VIT})
    task.build_model(initialise=True)
    rows = np.unique(task.labels[task.rows["train"]], return_index=True)[1]
    rows = task.rows["train"][rows]
    x, target = task.batch(Shard.whole(rows), Position(0, 1, 0))
    own = task._training_trunk(rows)
    partners, shares = own.roll(-1, 0), 1 - target.diagonal()
    assert ((shares > 0) & (shares < 1)).all()
    blend = own.lerp(partners, shares[:, None, None])
    torch.testing.assert_close(x[:, 0], blend[:, 0])
    if method == "mixup":
        torch.testing.assert_close(x, blend)
    else:
        torch.testing.assert_close((x == partners)[:, 1:].all(2).float().mean(1), shares)


def test_a_run_on_a_cached_trunk_resumes_exactly_even_without_the_cache(store):
    spec = SPEC | {"model": VIT, "checkpoint_every_steps": 2}
    whole = run(CPU, store, spec)
    for cache in store.glob("trunk-*"):
        cache.unlink()
    resumed = run(CPU, store, spec, checkpoints=whole.checkpoints[-1:])
    assert resumed.result == pytest.approx(whole.result, rel=1e-3)


def test_two_ranks_learn_what_one_does(store):
    spec = SPEC | {"model": RESNET, "pretrained": False, "optimizer": "sgd", "lr": 1e-3}
    two, one = (on_ranks(count, run, store, spec)[0].rows("step") for count in (2, 1))
    assert [it["train_loss"] for it in two] == pytest.approx([it["train_loss"] for it in one], 1e-2)


@pytest.mark.parametrize(
    "asked", [{"augment": {"shift": 0.1}}, {"mix_method": "cutout"}, {"freeze_bn": False}]
)
def test_what_needs_the_images_turns_the_cache_off_or_is_refused(store, asked):
    spec = {"model": VIT, "pretrained": True}
    assert task_of(CPU, store, spec).recipe.cache_trunk
    assert not task_of(CPU, store, spec | asked).recipe.cache_trunk
    with pytest.raises(ValidationError, match=next(iter(asked))):
        JobSpec(dataset="d", cache_trunk=True, **asked)


def test_a_model_with_no_trunk_is_refused(store):
    with pytest.raises(TrainingError, match="not fastnet"):
        run_here(store, model="fastnet", cache_trunk=True)


def test_cutmix_is_refused_where_the_trunk_leaves_no_grid(store):
    with pytest.raises(TrainingError, match="no grid"):
        run_here(store, model=VIT, mix_method="cutmix", **SPEC | {"freeze": 1})


def test_a_later_job_can_start_from_it_at_another_size(store):
    parent = run_here(store, model=VIT, **SPEC)
    child = run(CPU, store, {"image_size": 48, "epochs": 1}, init_from=parent.model)
    assert (child.spec["cache_trunk"], child.result["test_samples"]) == (True, 9)
