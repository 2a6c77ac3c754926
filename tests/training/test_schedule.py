import pytest

from mixcore.training.schedule import Plateau, lr_share
from support.recipes import recipe as resolved


def shares(**settings):
    recipe = resolved(samples=100, epochs=10, **settings)
    return [lr_share(recipe, step, 100, Plateau()) for step in range(100)]


@pytest.mark.parametrize("schedule", ["linear", "cosine", "step", "plateau", "constant"])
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


def test_a_warmup_longer_than_the_run_fills_it():
    assert shares(warmup_epochs=50)[-1] == 1


def test_a_plateau_is_a_run_of_epochs_with_no_new_low():
    plateau, cuts = Plateau(), []
    for loss in (5, 4, 4.5, 3, 3, 3.2, 3.1, 3.3):
        plateau.observe(loss, patience=2)
        cuts.append(plateau.cuts)
    assert cuts == [0, 0, 0, 0, 0, 1, 1, 2]
