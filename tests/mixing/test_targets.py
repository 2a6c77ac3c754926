"""From labels to targets."""

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from mixcore import Mixer


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("mode", ["batch", "sample"])
@pytest.mark.parametrize("method", ["mixup", "cutmix"])
def test_the_soft_target_loss_equals_the_two_weighted_losses(method, mode, smoothing):
    mixer = Mixer(method, 5, alpha=4, prob=1, mode=mode, label_smoothing=smoothing, seed=0)
    x, y, logits = torch.randn(7, 3, 8, 8), torch.randint(5, (7,)), torch.randn(7, 5)
    plan = mixer.draw(x.shape)
    lam = 1 - torch.from_numpy(plan.shares()).float()
    own, partner = (
        cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
        for labels in (y, y[plan.partners])
    )
    loss = cross_entropy(logits, mixer.apply(x, y, plan)[1], reduction="none")
    assert (lam < 1).all()
    assert_close(loss, lam * own + (1 - lam) * partner)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64], ids=str)
def test_indices_of_any_integer_type_are_smoothed_over_all_classes(dtype):
    targets = Mixer("mixup", 400, label_smoothing=0.2).targets(torch.tensor([255, 0], dtype=dtype))
    assert_close(targets, torch.eye(400)[[255, 0]] * 0.8 + 0.0005)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.half, torch.double], ids=str)
def test_one_hot_labels_give_the_targets_of_their_indices(dtype):
    mixer = Mixer("mixup", 4, alpha=1, mode="sample", label_smoothing=0.1, seed=0)
    x, y = torch.randn(4, 2), torch.arange(4)
    plan = mixer.draw(x.shape)
    assert_close(mixer.apply(x, torch.eye(4).to(dtype), plan), mixer.apply(x, y, plan))


def test_soft_and_multi_hot_labels_mix_like_the_samples():
    y = torch.tensor([[1, 1, 0], [0.2, 0.3, 0.5], [0, 0, 0]])
    mixed, target = Mixer("mixup", 3, alpha=4, mode="sample", seed=0)(y.clone(), y)
    assert not torch.equal(target, y)
    assert_close(target, mixed)


def test_targets_never_share_memory_with_the_labels():
    y = torch.eye(3)
    Mixer("none", 3, inplace=True)(torch.ones(3), y)[1].zero_()
    assert torch.equal(y, torch.eye(3))
