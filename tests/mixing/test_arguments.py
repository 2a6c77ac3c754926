"""The usual settings, and what is said about wrong arguments."""

import math
import re
import subprocess
import sys

import pytest
import torch

from mixcore import Mixer
from mixcore.errors import InvalidInput
from mixcore.schemas.methods import default_prob, resolve_alpha

X, Y = torch.ones(4, 3, 8, 8), torch.arange(4)


def refused(message):
    return pytest.raises(InvalidInput, match=re.escape(message))


@pytest.mark.parametrize(
    ("method", "alpha", "prob"),
    [
        ("none", {}, 0),
        ("mixup", {"mixup": 0.2}, 1),
        ("cutmix", {"cutmix": 1}, 0.5),
        ("cutout", {}, 1),
        (["none", "mixup"], {"mixup": 0.2}, 1),
        (["mixup", "cutmix"], {"mixup": 0.2, "cutmix": 1}, 0.5),
    ],
)
def test_defaults_are_the_usual_settings(method, alpha, prob):
    mixer = Mixer(method, 2)
    assert (mixer.alpha, mixer.prob) == (alpha, prob)
    assert (resolve_alpha(method, None), default_prob(method)) == (alpha, prob)


def test_a_number_sets_every_alpha_and_a_map_only_those_it_names():
    names = ["mixup", "cutmix", "cutout"]
    assert resolve_alpha(names, 2) == {"mixup": 2, "cutmix": 2}
    assert resolve_alpha(names, {"cutmix": 2}) == {"mixup": 0.2, "cutmix": 2}


def test_the_table_of_methods_loads_neither_torch_nor_numpy():
    code = "import sys, mixcore.schemas.methods; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "cutmx"}, "Did you mean 'cutmix'?"),
        ({"method": ["mixup", 3]}, "Unknown method 3."),
        ({"method": []}, "a list of names, got []"),
        ({"method": None}, "a list of names, got None"),
        *[({"num_classes": bad}, "num_classes must be") for bad in (0, 2.0, True, None)],
        *[({"alpha": bad}, "alpha must be") for bad in (-1, math.nan, math.inf, "1", True)],
        ({"alpha": {"mixup": -1}}, "alpha must be"),
        ({"alpha": {"cutmix": 1}}, "not among the chosen methods (mixup)"),
        ({"method": "cutout", "alpha": {"cutout": 1}}, "takes no alpha"),
        *[({"prob": bad}, "prob must be") for bad in (-0.1, 1.1, math.nan, "1", True)],
        ({"label_smoothing": 2}, "label_smoothing must be"),
        ({"mode": "samples"}, "Did you mean 'sample'?"),
        ({"seed": 1.5}, "one or more integers"),
    ],
)
def test_a_wrong_setting_is_named(options, message):
    with refused(message):
        Mixer(**{"method": "mixup", "num_classes": 4} | options)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X.numpy(), Y, "x to be a tensor, got ndarray"),
        (X, [0, 1, 2, 3], "y to be a tensor, got list"),
        (X.byte(), Y, "got torch.uint8"),
        (X.to(torch.float8_e5m2), Y, "16 bits or more"),
        (X.flatten(1), Y, "cutmix expects shape (N, ..., H, W), got (4, 192)"),
        (X, Y[:3], "labels of shape (4,) or (4, classes)"),
        (X, Y.float(), "got torch.float32 of shape (4,)"),
        (X, torch.ones(4, 5), "soft labels of shape (N, 4)"),
        (X, Y + 1, "from 0 to 3 (num_classes is 4), got 4"),
        (X, Y - 100, "got -100"),
    ],
)
def test_a_wrong_batch_is_refused_even_when_nothing_would_mix(x, y, message):
    with refused(message):
        Mixer(["mixup", "cutmix"], 4, prob=0)(x, y)


def test_a_refused_batch_is_not_overwritten():
    x = X.clone()
    with refused("Expected labels"):
        Mixer("cutout", 2, inplace=True)(x, Y)
    assert torch.equal(x, X)


@pytest.mark.parametrize("shape", [(3, 3, 8, 8), (4, 3, 8, 9), (4, 8)], ids=str)
def test_a_plan_for_another_shape_is_refused(shape):
    mixer = Mixer("cutmix", 4)
    with refused(f"drawn for shape (4, ..., 8, 8), got {shape}"):
        mixer.apply(torch.ones(shape), Y, mixer.draw(X.shape))


def test_apply_needs_a_plan():
    with refused("a plan from Mixer.draw(), got NoneType"):
        Mixer("mixup", 4).apply(X, Y, None)


def test_reseed_needs_a_key():
    with refused("one or more integers, got []"):
        Mixer("mixup", 4).reseed()


@pytest.mark.parametrize("state", [None, {}, {"state": 1}, {"state": {"state": "0x1"}}], ids=str)
def test_a_foreign_state_is_refused_and_changes_nothing(state):
    mixer = Mixer("mixup", 4)
    before = mixer.state_dict()
    with refused("Mixer.state_dict()"):
        mixer.load_state_dict(state)
    assert mixer.state_dict() == before
