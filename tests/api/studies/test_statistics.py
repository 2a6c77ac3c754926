"""Run as a program, this prints the tables of docs/studies.md."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from mixcore_api.studies.statistics import RISK, Difference, verdict

ACCURACY = 0.85
WORLDS = {
    "typical": (0.003, 0.15),
    "unstable": (0.015, 0.15),
    "erratic": (0.04, 0.15),
    "arms disagree": (0.003, 0.5),
}
"""The deviation of a run's true accuracy, and that of the arm x sample term in probits."""


def simulate(rng, samples, seeds, arms, world="typical", gain=0.0):
    """One study's differences, by arm. Only the first arm has the `gain`."""
    wobble, interaction = WORLDS[world]
    noise = 0.35
    shape = (arms + 1, seeds, samples)
    accuracy = ACCURACY + rng.normal(0, wobble, (*shape[:2], 1)) + rng.normal(0, 0.003, (seeds, 1))
    accuracy[1] += gain
    skill = ndtri(accuracy.clip(max=0.999)) * np.sqrt(1 + interaction**2 + noise**2)
    difficulty = rng.normal(size=samples) + rng.normal(0, interaction, (arms + 1, 1, samples))
    right = (skill > difficulty + noise * rng.standard_normal(shape, np.float32)).astype(float)
    return [Difference.of(arm - right[0], samples) for arm in right[1:]]


def verdicts(studies, samples, seeds, arms, **world):
    rng = np.random.default_rng([samples, seeds, arms])
    drawn = (simulate(rng, samples, seeds, arms, **world) for _ in range(studies))
    return np.array([[verdict(it.interval(arms), 0.01) for it in study] for study in drawn])


def false_alarms(*design, **world):
    return np.isin(verdicts(*design, **world), ("helps", "hurts")).any(1).mean()


def power(*design):
    return (verdicts(*design, gain=0.01)[:, 0] == "helps").mean()


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize(
    ("studies", "design"),
    [
        (500, (40, 2, 1)),
        (300, (40, 10, 8)),
        (500, (500, 3, 4)),
        (400, (1000, 5, 3)),
        (600, (5000, 2, 1)),
    ],
)
def test_with_no_true_effect_at_most_one_study_in_twenty_claims_one(world, studies, design):
    assert false_alarms(studies, *design, world=world) <= 0.05


def test_a_one_point_gain_is_found_with_enough_data_and_seeds():
    assert power(100, 5000, 10, 1) > 0.8


@pytest.mark.parametrize(("samples", "expected"), [(40, "inconclusive"), (5000, "no_difference")])
def test_arms_that_always_agree_are_the_same_only_on_enough_samples(samples, expected):
    interval = Difference.of(np.zeros((5, samples)), samples).interval(1)
    assert verdict(interval, 0.01) == expected


def test_one_photo_that_every_seed_gains_is_not_a_gain():
    matrix = np.zeros((10, 40))
    matrix[:, 0] = 1
    assert verdict(Difference.of(matrix, 40).interval(1), 0.01) == "inconclusive"


def test_one_seed_or_one_part_gives_no_interval():
    assert Difference.of(np.ones((1, 100)), 100) is Difference.of(np.ones((5, 1)), 1) is None


def test_negative_estimates_of_variance_leave_the_residual():
    found = Difference.of(np.tile([[1.0, -1], [-1, 1]], (2, 500)), 1000)
    assert found.seed_variance == found.part_variance == 0
    assert found.interval(1)[1] > 1.96 / np.sqrt(4000)


def test_with_many_seeds_the_interval_is_the_normal_one():
    found = Difference(0, 2000, 5000, 10**6, 0.01, 0.05, 0.1)
    assert ndtr(found.interval(4)[1] / np.sqrt(1.501e-5)) == pytest.approx(1 - RISK / 8, abs=1e-4)


def test_it_asks_for_seeds_where_they_would_do_and_otherwise_for_samples():
    noisy = Difference(0.01, 3, 5000, 5000, 1e-4, 0.005, 0.05)
    seeds, growth = noisy.settled_by(2, 0.01)
    assert growth == 1
    assert replace(noisy, seeds=seeds).interval(2)[0] > 0
    assert replace(noisy, seeds=seeds - 1).interval(2)[0] < 0
    assert replace(noisy, parts=40, units=40).settled_by(2, 0.01)[1] > 10


if __name__ == "__main__":
    for samples, seeds in product((40, 500, 5000), (2, 3, 5, 10)):
        designs = [(2000, samples, seeds, arms) for arms in (1, 8)]
        alarms = [max(false_alarms(*it, world=world) for world in WORLDS) for it in designs]
        powers = [power(1000, samples, seeds, arms) for arms in (1, 3, 8)]
        cells = [f"{it:.1%}" for it in alarms] + [f"{it:.0%}" for it in powers]
        print(f"| {samples:,} | {seeds} | {' | '.join(cells)} |", flush=True)
