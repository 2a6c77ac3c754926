import numpy as np
import pytest

from mixcore.training.sampler import Sampler
from mixcore.training.schedule import Plateau, first_step_that_needs_length, lr_share
from support.recipes import recipe as resolved

SCHEDULES = ["linear", "cosine", "trapezoid", "step", "plateau", "constant"]


def shares(**settings):
    recipe = resolved(samples=100, epochs=10, batch_size=10, **settings)
    sampler = Sampler(np.arange(100), recipe)
    return [lr_share(recipe, step, sampler, Plateau()) for step in range(sampler.steps)]


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_the_rate_rises_through_the_warmup_and_never_again(schedule):
    rates = shares(schedule=schedule, warmup_epochs=2)
    assert rates[:20] == pytest.approx([step / 20 for step in range(1, 21)])
    assert rates[20:] == sorted(rates[20:], reverse=True)
    assert rates[-1] > 0


def test_each_schedule_has_its_shape():
    assert shares(schedule="linear", warmup_epochs=0)[25] == 0.75
    assert shares(schedule="cosine", warmup_epochs=0)[25] == pytest.approx(0.8536, abs=1e-4)
    rates = shares(schedule="step", warmup_epochs=0)
    assert [rates[i] for i in (49, 50, 74, 75)] == pytest.approx([1, 0.1, 0.1, 0.01])
    rates = shares(schedule="trapezoid", warmup_epochs=0)
    assert [rates[i] for i in (0, 70, 85, 99)] == pytest.approx([1, 1, 1 / 2, 1 / 30])


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("steps", [3, 14, 15, 41, 77])
def test_a_run_is_like_any_longer_one_until_it_needs_its_length(schedule, steps):
    settings = {"schedule": schedule, "warmup_epochs": 1.5, "time_limit": 9, "start_size": 32}
    free = first_step_that_needs_length(resolved(**settings), steps, steps_per_epoch=10)
    assert shares(steps=steps, **settings)[:free] == shares(**settings)[:free]
    assert free >= min(steps // 2, 15)


def test_a_warmup_longer_than_the_run_fills_it():
    assert shares(warmup_epochs=50)[-1] == 1


def test_a_plateau_is_a_run_of_epochs_with_no_new_low():
    plateau, cuts = Plateau(), []
    for loss in (5, 4, 4.5, 3, 3, 3.2, 3.1, 3.3):
        plateau.observe(loss, patience=2)
        cuts.append(plateau.cuts)
    assert cuts == [0, 0, 0, 0, 0, 1, 1, 2]
