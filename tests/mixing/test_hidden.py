"""Manifold Mixup inside a model."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from mixcore import Mixer
from mixcore.errors import InvalidInput
from mixcore.mixing.hidden import Hidden, mix_by_product

X, Y = torch.randn(6, 4, generator=torch.Generator().manual_seed(0)), torch.arange(6)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(3)))


def deep_plan(mixer):
    return next(plan for _ in range(50) if (plan := mixer.draw(X.shape)).place(1))


@pytest.mark.parametrize("mode", ["batch", "sample"])
def test_outputs_and_gradients_follow_the_definition_at_every_place(model, mode):
    mixer = Mixer("manifold_mixup", 6, mode=mode, layers=model[:2], seed=0)
    x, places = X.clone().requires_grad_(), []
    for _ in range(90):
        plan = mixer.draw(x.shape)
        place, share = plan.place(2), torch.from_numpy(plan.shares()).float()[:, None]
        h = model[:place](x)
        expected = model[place:]((1 - share) * h + share * h[plan.partners])
        with mixer.mixing(x, Y, plan) as (mixed, target):
            found = model(mixed)
        assert_close(found, expected)
        assert_close(*(torch.autograd.grad(out[0].sum(), x) for out in (found, expected)))
        assert_close(target, (1 - share) * torch.eye(6) + share * torch.eye(6)[plan.partners])
        places.append(place)
    assert all(18 < places.count(place) < 42 for place in range(3))


def test_in_a_list_the_target_is_what_reaches_the_head():
    layer, x = nn.Identity(), torch.eye(6).view(6, 6, 1, 1).repeat(1, 1, 8, 8)
    mixer = Mixer(["manifold_mixup", "ricap", "fmix"], 6, mode="sample", layers=[layer], seed=0)
    for _ in range(20):
        with mixer.mixing(x, Y) as (mixed, target):
            assert_close(layer(mixed).mean((2, 3)), target)


def test_only_this_model_mixes_and_only_inside_the_block(model):
    plain = model(X)
    mixer = Mixer("manifold_mixup", 6, layers=[model[0]], seed=0)
    average = copy.deepcopy(model)
    with mixer.mixing(X, Y, deep_plan(mixer)) as (x, _):
        assert not torch.equal(model(x), plain)
        assert torch.equal(average(x), plain)
    assert torch.equal(model(X), plain)
    del mixer
    assert not model[0]._forward_hooks


def test_labels_are_never_mixed_without_their_samples(model):
    mixer = Mixer("manifold_mixup", 6, layers=[model[0]], seed=0)
    with pytest.raises(InvalidInput, match=r"with mixer\.mixing"):
        mixer(X, Y)
    with pytest.raises(InvalidInput, match="never ran"), mixer.mixing(X, Y, deep_plan(mixer)):
        pass
    with pytest.raises(InvalidInput, match=r"got \(3, 4\)"), mixer.mixing(X, Y, deep_plan(mixer)):
        model(X[:3])
    with pytest.raises(InvalidInput, match="layers must be"):
        Mixer("manifold_mixup", 6, layers=["layer1"])


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_the_matrix_product_of_other_devices_gives_the_same(layout):
    values = torch.randn(6, 3, 4, 5).contiguous(memory_format=layout)
    hidden = Hidden(1, Y.roll(1), torch.rand(6))
    assert_close(mix_by_product(values, *hidden[1:]), hidden.mix(values), check_stride=True)


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_half_precision_activations_mix_on_their_device(device):
    layer = nn.Identity()
    mixer = Mixer("manifold_mixup", 6, layers=[layer], seed=0)
    x = torch.eye(6, device=device, dtype=torch.bfloat16)
    with mixer.mixing(x, Y, deep_plan(mixer)) as (x, target):
        assert_close(layer(x).float(), target, atol=0.01, rtol=0)
