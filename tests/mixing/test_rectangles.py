"""Where the boxes of CutMix and Cutout fall, and what they weigh."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from mixcore import Mixer
from mixcore.mixing.methods import cutmix
from mixcore.mixing.plan import Plan, Step
from mixcore.schemas.methods import METHODS


def paste_ones_on_zeros(size, lam, centre):
    """The image of zeros and its target, when the generator gives this lambda and centre."""
    rng = SimpleNamespace(
        beta=lambda a, b, shape: np.full(shape, lam), random=lambda shape: np.full(shape, centre)
    )
    x = torch.stack([torch.zeros(size), torch.ones(size)])
    plan = Plan(np.array([1, 0]), (Step(cutmix.draw(rng, x.shape, 1, 1.0), np.arange(2)),))
    mixed, target = Mixer("cutmix", 2).apply(x, torch.arange(2), plan)
    return mixed[0], target[0]


@pytest.mark.parametrize(("centre", "inside"), [(0.0, slice(0, 2)), (0.999, slice(5, 8))])
def test_a_box_on_a_corner_weighs_the_pixels_really_pasted(centre, inside):
    image, target = paste_ones_on_zeros((8, 8), 0.75, centre)
    expected = torch.zeros(8, 8)
    expected[inside, inside] = 1
    assert torch.equal(image, expected)
    assert target.tolist() == [1 - expected.mean(), expected.mean()]


def test_each_side_of_the_box_follows_its_own_axis():
    image, target = paste_ones_on_zeros((8, 32), 0.75, 0.5)
    expected = torch.zeros(8, 32)
    expected[2:6, 8:24] = 1
    assert torch.equal(image, expected)
    assert target.tolist() == [0.75, 0.25]


@pytest.mark.parametrize("mode", ["batch", "sample"])
@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"cutout"}))
@pytest.mark.parametrize("size", [(8, 8), (8, 32), (5, 3), (1, 1)], ids=str)
def test_the_mean_of_zeros_and_ones_is_the_weight_of_the_ones(method, mode, size):
    mixer = Mixer(method, 2, prob=1, mode=mode, seed=0)
    y = torch.arange(7) % 2
    x = y.float().view(7, 1, 1, 1).repeat(1, 3, *size)
    for _ in range(20):
        mixed, target = mixer(x, y)
        assert_close(mixed.mean((1, 2, 3)), target[:, 1])


@pytest.mark.parametrize("mode", ["batch", "sample"])
def test_cutout_zeroes_its_own_clipped_box_in_each_image_and_keeps_the_label(mode):
    y = torch.arange(300) % 3
    mixed, target = Mixer("cutout", 3, mode=mode, seed=0)(torch.ones(300, 2, 8, 32), y)
    assert torch.equal(target, torch.eye(3)[y])
    assert torch.equal(mixed[:, 0], mixed[:, 1])
    holes = mixed[:, 0] == 0
    heights, widths = holes.any(2).sum(1), holes.any(1).sum(1)
    assert torch.equal(holes.sum((1, 2)), heights * widths)
    assert set(heights.tolist()) == set(range(2, 5))
    assert set(widths.tolist()) == set(range(8, 17))
    assert holes.any(0).all()
