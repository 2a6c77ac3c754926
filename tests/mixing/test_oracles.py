"""Given the same draw, the Mixer gives what torchvision and timm give."""

import numpy as np
import pytest
import timm.data.mixup
import torch
from torch.testing import assert_close
from torchvision.transforms import v2

from mixcore import Mixer
from mixcore.mixing.methods.cutmix import CutMix
from mixcore.mixing.methods.mixup import Mixup
from mixcore.mixing.plan import Plan, Step
from mixcore.mixing.rectangles import Rectangles

ROWS = np.arange(6)
ROLLED, FLIPPED = np.roll(ROWS, 1), ROWS[::-1].copy()

pytestmark = [
    pytest.mark.parametrize("seed", range(4)),
    pytest.mark.parametrize("size", [(12, 20), (72, 96)], ids=["small", "large"]),
]


@pytest.fixture
def batch(seed, size):
    """Also seeds the global generators, which the oracles draw from."""
    np.random.seed(seed)
    torch.manual_seed(seed)
    return torch.randn(6, 3, *size), torch.randint(5, (6,))


def record(monkeypatch, owner, name):
    """The list that collects what `owner.name` returns from now on."""
    results, real = [], getattr(owner, name)

    def spy(*args, **kwargs):
        results.append(real(*args, **kwargs))
        return results[-1]

    monkeypatch.setattr(owner, name, spy)
    return results


def replay(batch, mix, partners, smoothing=0.0):
    mixer = Mixer("none", 5, label_smoothing=smoothing)
    return mixer.apply(*batch, Plan(partners, (Step(mix, ROWS),)))


def test_mixup_equals_torchvision(batch, monkeypatch):
    oracle = v2.MixUp(num_classes=5)
    draws = record(monkeypatch, oracle, "make_params")
    expected = oracle(*batch)
    assert_close(replay(batch, Mixup(np.array([draws[0]["lam"]])), ROLLED), expected)


def test_cutmix_equals_torchvision(batch, size, monkeypatch):
    oracle = v2.CutMix(num_classes=5)
    draws = record(monkeypatch, oracle, "make_params")
    expected = oracle(*batch)
    left, top, right, bottom = draws[0]["box"]
    x, target = replay(
        batch, CutMix(Rectangles(np.array([[top, left, bottom, right]]), size)), ROLLED
    )
    assert torch.equal(x, expected[0])
    assert_close(target, expected[1])


@pytest.mark.parametrize("mode", ["batch", "elem"])
def test_mixup_equals_timm(batch, mode, monkeypatch):
    oracle = timm.data.mixup.Mixup(1.0, mode=mode, label_smoothing=0.1, num_classes=5)
    draws = record(monkeypatch, oracle, f"_params_per_{mode}")
    expected = oracle(batch[0].clone(), batch[1])
    lam = np.array(draws[0][0], np.float64, ndmin=1)
    assert_close(replay(batch, Mixup(lam), FLIPPED, 0.1), expected)


@pytest.mark.parametrize("mode", ["batch", "elem"])
def test_cutmix_equals_timm(batch, size, mode, monkeypatch):
    oracle = timm.data.mixup.Mixup(0.0, 1.0, mode=mode, label_smoothing=0.1, num_classes=5)
    draws = record(monkeypatch, timm.data.mixup, "rand_bbox")
    expected = oracle(batch[0].clone(), batch[1])
    edges = np.array(draws)[:, [0, 2, 1, 3]]
    x, target = replay(batch, CutMix(Rectangles(edges, size)), FLIPPED, 0.1)
    assert torch.equal(x, expected[0])
    assert_close(target, expected[1])
