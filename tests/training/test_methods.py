"""Every mixing method in the trainer."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from mixcore.models.registry import model_entry
from mixcore.models.stages import early_stages
from mixcore.schemas.job import JobSpec
from mixcore.schemas.methods import METHODS
from mixcore.training.preview import preview
from mixcore.training.ranks import Ranks
from mixcore.training.task import Position, Shard
from mixcore.training.train_step import TrainStep
from support.ranks import on_ranks, run, same_weights, task_of

MANIFOLD = {"mix_method": "manifold_mixup", "batch_size": 16, "precision": "fp32"}


def learner_on(device, store, spec):
    ranks = Ranks(torch.device(device))
    return TrainStep(task_of(ranks, store, MANIFOLD | spec), ranks)


def batches(train_step, steps, samples=16):
    rows = np.random.default_rng(0).permutation(train_step.task.rows["train"])[:samples]
    return [
        train_step.task.batch(Shard.whole(rows), Position(step, steps, 0)) for step in range(steps)
    ]


def weights_after(steps, train_step):
    for step, batch in enumerate(batches(train_step, steps)):
        train_step.step(batch, 16, 1, step, 0.1)
    return train_step.weights()


@pytest.mark.parametrize("mode", ["batch", "sample"])
def test_all_methods_resume_exactly_on_two_ranks(store, mode):
    spec = {"mix_method": [*METHODS, "manifold_mixup"], "mix_mode": mode, "prob": 1, "ema": 0.9}
    spec |= {"epochs": 4, "batch_size": 16, "micro_batches": 2, "freeze": 0.3}
    straight = on_ranks(2, run, store, spec)[0]
    first = on_ranks(2, run, store, spec, 7)[0]
    second = on_ranks(2, run, store, spec, checkpoints=first.checkpoints)[0]
    assert second.result == straight.result
    assert same_weights(second.model, straight.model)


def test_a_stage_is_mixed_as_its_targets_say(store):
    train_step = learner_on("cpu", store, {"mix_mode": "sample"})
    labels = np.random.default_rng(0).permutation(train_step.task.rows["train"])[:16]
    labels = train_step.task.mixer.targets(torch.from_numpy(train_step.task.labels[labels]))
    x, target, hidden = next(b for b in batches(train_step, 20) if len(b) > 2)
    stage, before, after = train_step.model.body[hidden.place - 1], [], []
    stage.register_forward_hook(lambda _, __, h: before.append(h), prepend=True)
    stage.register_forward_hook(lambda _, __, h: after.append(h))
    train_step.step((x, target, hidden), 16, 1, 0, 1)
    assert_close(after, [hidden.mix(*before)])
    assert_close(target, labels.lerp(labels[hidden.partners], hidden.shares[:, None]))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("fastnet", ["body.0", "body.1"]),
        ("fastnet_xl", ["body.0", "body.1"]),
        ("preact_resnet18", ["2", "4"]),
        ("resnet18", ["layer1", "layer2"]),
        ("vit_tiny_patch16_224", ["blocks.2", "blocks.5"]),
        ("efficientvit_b0", ["stages.0", "stages.1"]),
        # Its later stages are parallel branches.
        ("hrnet_w18_small", ["layer1", "layer1"]),
    ],
)
def test_the_stages_are_early_and_nothing_goes_round_them(store, name, expected):
    spec = {"model": name, "image_size": 32, "pretrained": False}
    model = task_of(Ranks(torch.device("cpu")), store, spec).build_model(initialise=False)
    stages = early_stages(model, model_entry(name).stages(model), 32)
    names = {module: name for name, module in model.named_modules()}
    assert [names[stage] for stage in stages] == expected


def test_a_model_with_no_such_stage_is_refused_at_submission():
    with pytest.raises(ValueError, match="two branches"):
        JobSpec(dataset="d", model="crossvit_9_240", mix_method=["cutmix", "manifold_mixup"])


def test_scoring_and_the_moving_average_never_mix(store):
    mixed, plain = (
        learner_on("cpu", store, {"ema": 0.9, "mix_method": method})
        for method in ("manifold_mixup", "none")
    )
    plain.scored.load_state_dict(weights_after(4, mixed))
    assert mixed.evaluate("val").measures == plain.evaluate("val").measures


def test_compiled_code_mixes_at_the_place_of_each_batch(store):
    train_step = learner_on("cpu", store, {})
    weights_after(2, train_step)
    task, model, part = train_step.task, train_step.model, slice(0, 16)
    compiled = torch.compile(task.loss, dynamic=False, backend="eager")
    for batch in batches(train_step, 10):
        assert_close(compiled(model, batch, part), task.loss(model, batch, part))


@pytest.mark.parametrize("mode", ["batch", "sample"])
def test_a_step_reads_nothing_from_the_device(store, mode):
    spec = {"model": "preact_resnet18", "mix_method": [*METHODS], "mix_mode": mode, "prob": 1}
    train_step = learner_on("meta", store, spec | {"optimizer": "sgd"})
    drawn = {len(batch): batch for batch in batches(train_step, 40)}
    assert drawn.keys() == {2, 3}
    assert all(train_step.step(batch, 16, 1, 0, 1).is_meta for batch in drawn.values())


def test_the_preview_shows_the_input_and_the_weights_that_are_trained_on(store):
    spec = JobSpec(dataset="d", mix_method="manifold_mixup")
    for step in range(4):
        weights = preview(spec, store, step).weights
        assert [sum(tile.values()) for tile in weights] == pytest.approx([1] * len(weights), 1e-3)
        assert any(len(tile) == 2 for tile in weights)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["batch", "sample"])
@pytest.mark.parametrize("method", ["manifold_mixup", [*METHODS]], ids=["manifold", "all"])
def test_a_replayed_step_mixes_as_a_launched_one_does(store, method, mode):
    spec = {"mix_method": method, "mix_mode": mode, "prob": 1, "micro_batches": 2}
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        replayed, launched = (learner_on("cuda:0", store, spec) for _ in range(2))
        launched.graphed[0].obstacle = "the test says so"
        assert_close(weights_after(120, replayed), weights_after(120, launched))
    # With many methods to pick from, too few batches may mix inside the model to be captured.
    rare = mode == "batch" and isinstance(method, list)
    assert len(replayed.graphed[0].graphs) in ((1, 2, 3) if rare else (3,))
