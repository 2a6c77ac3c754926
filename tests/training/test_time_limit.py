"""A clock that only steps move stands in for the real one, so no test depends on the machine."""

import time
from types import SimpleNamespace

import pytest
import torch

from mixcore.errors import TrainingError
from mixcore.tasks.images import ImageTask
from mixcore.training import deadline, metrics, trainer
from mixcore.training.ranks import Ranks
from mixcore.training.train_step import TrainStep
from support.ranks import on_ranks, run, same_weights
from support.shapes import imported_shapes
from support.trunks import RESNET, VIT, publish

CPU = Ranks(torch.device("cpu"))
SPEC = {"model": "fastnet", "width": 0.25, "image_size": 8, "batch_size": 8, "time_limit": 60}


@pytest.fixture
def clock(monkeypatch):
    clock, step = SimpleNamespace(now=0, step_seconds=lambda step: 1), TrainStep.step
    clock.monotonic = clock.perf_counter = lambda: clock.now

    def slow_step(self, batch, samples, weight, number, share):
        clock.now += clock.step_seconds(number)
        return step(self, batch, samples, weight, number, share)

    monkeypatch.setattr(TrainStep, "step", slow_step)
    monkeypatch.setattr(ImageTask, "forward_seconds", lambda *_: 0.03)
    for module in (deadline, metrics, trainer):
        monkeypatch.setattr(module, "time", clock)
    return clock


def final_spec(done):
    specs = [it.spec for it in done.reports if it.kind in ("started", "planned")]
    return {name: value for it in specs for name, value in it.items() if name != "dataset"}


@pytest.mark.parametrize(
    "step_seconds",
    [lambda step: 1, lambda step: 12 if step == 0 else 0.8, lambda step: 1.5 if step < 12 else 1],
)
def test_a_run_ends_on_time_with_its_rate_run_down(store, clock, step_seconds):
    clock.step_seconds = step_seconds
    done = run(CPU, store, SPEC)
    assert 54 <= clock.now <= 60
    etas = [it.progress.eta_seconds for it in done.reports if it.kind == "progressed"]
    assert 40 < max(filter(None, etas)) <= 60
    rates = [row["lr"] for row in done.rows("step")]
    assert rates[-1] < 0.15 * max(rates)
    assert done.rows("epoch")[-1]["step"] == done.result["steps"] == final_spec(done)["steps"]


@pytest.mark.parametrize("more", [{}, {"schedule": "cosine"}, {"mix_off_epochs": 3}])
def test_the_resolved_spec_repeats_the_run_at_any_speed(store, clock, more):
    first = run(CPU, store, SPEC | more)
    clock.step_seconds = lambda step: 5
    assert same_weights(first.model, run(CPU, store, final_spec(first)).model)


def test_a_pause_is_not_counted_and_the_time_before_it_is(store, clock):
    paused = run(CPU, store, SPEC, stop_after=20)
    clock.now += 1000
    run(CPU, store, SPEC, checkpoints=paused.checkpoints)
    assert 54 <= clock.now - 1000 <= 60


def test_epochs_that_fit_are_not_exceeded(store, clock):
    assert run(CPU, store, SPEC | {"epochs": 2}).result["steps"] == 20


def test_more_time_buys_a_wider_network(store, clock):
    spec = {"model": "fastnet", "image_size": 8, "epochs": 1}
    widths = [final_spec(run(CPU, store, spec | {"time_limit": it}))["width"] for it in (9, 9000)]
    assert widths == [1, 4]


def test_steps_can_end_a_run_within_an_epoch(store):
    done = run(CPU, store, SPEC | {"time_limit": None, "steps": 13})
    assert [row["step"] for row in done.rows("epoch")] == [10, 13]


def test_ranks_agree_on_the_length(store):
    began = time.monotonic()
    first, second = on_ranks(2, run, store, SPEC | {"time_limit": 2})
    assert first.result == second.result
    assert first.result["steps"] == final_spec(first)["steps"]
    assert time.monotonic() - began > 1


def test_a_schedule_that_falls_from_the_first_step_is_on_time_too(store, clock):
    run(CPU, store, SPEC | {"schedule": "cosine", "warmup_epochs": 0})
    assert 54 <= clock.now <= 60


def test_unmixed_epochs_that_do_not_fit_are_refused(store, clock):
    with pytest.raises(TrainingError, match="mix_off_epochs is 20"):
        run(CPU, store, SPEC | {"mix_off_epochs": 20})


def test_a_pretrained_network_keeps_its_cache_and_can_pause_while_it_fills(
    store, clock, monkeypatch
):
    publish(monkeypatch)
    spec = {"model": VIT, "pretrained": True, "image_size": 32, "time_limit": 15}
    assert run(CPU, store, spec, stop_after=1).result is None
    assert run(CPU, store, spec).spec["cache_trunk"]


def test_a_detector_is_on_time(tmp_path, clock):
    spec = {"model": RESNET, "pretrained": False, "time_limit": 12}
    run(CPU, imported_shapes(tmp_path, 8, 3), spec)
    assert 9 <= clock.now <= 12


def test_one_slow_validation_does_not_end_the_run_early(store, clock, monkeypatch):
    evaluate = TrainStep.evaluate

    def stall_once(self, *arguments, **options):
        clock.now += 3 if 29.9 < clock.now < 30.1 else 0
        return evaluate(self, *arguments, **options)

    clock.step_seconds = lambda step: 0.25
    monkeypatch.setattr(TrainStep, "evaluate", stall_once)
    run(CPU, store, SPEC)
    assert 54 <= clock.now <= 60
