"""A clock that only steps move stands in for the real one, so no test depends on the machine."""

import time
from types import SimpleNamespace

import pytest
import torch

from mixcore.tasks.images import ImageTask
from mixcore.training import time_limit, trainer
from mixcore.training.ranks import Ranks
from mixcore.training.train_step import TrainStep
from support.ranks import on_ranks, run, same_weights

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
    for module in (time_limit, trainer):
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
