import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

from mixcore.tasks.classification.head import fit_head


def digits():
    data = load_digits()
    return torch.tensor(data.data, dtype=torch.float32), torch.tensor(data.target)


def test_a_fitted_head_classifies_unseen_samples():
    features, labels = digits()
    head = nn.Linear(64, 10)
    fit_head(head, features[::2], labels[::2])
    assert (head(features[1::2]).argmax(1) == labels[1::2]).float().mean() > 0.9


def test_predictions_ignore_the_scale_and_offset_of_the_features():
    features, labels = digits()
    plain, moved = nn.Linear(64, 10), nn.Linear(64, 10)
    fit_head(plain, features, labels)
    fit_head(moved, features * 0.01 + 1, labels)
    torch.testing.assert_close(moved(features * 0.01 + 1), plain(features), atol=1e-2, rtol=0)


def test_a_class_without_samples_is_not_predicted():
    features, labels = digits()
    head = nn.Linear(64, 11)
    fit_head(head, features, labels)
    assert (head(features).argmax(1) != 10).all()


def test_one_sample_a_class_is_enough():
    features, labels = torch.eye(4, 32), torch.arange(4)
    head = nn.Linear(32, 4, bias=False)
    fit_head(head, features, labels)
    assert torch.equal(head(features).argmax(1), labels)


@pytest.mark.parametrize("samples", [1, 6])
def test_constant_features_give_a_finite_head(samples):
    head = nn.Linear(8, 3)
    fit_head(head, torch.full((samples, 8), 0.1), torch.arange(samples) % 3)
    assert head(torch.randn(5, 8)).abs().max() < 10


def test_a_class_without_samples_does_not_win_between_two_distant_ones():
    labels, head = torch.arange(40) % 2, nn.Linear(256, 3)
    noise = torch.randn(40, 256, generator=torch.Generator().manual_seed(0))
    features = noise + 3 * labels[:, None]
    fit_head(head, features, labels)
    assert head(features.mean(0)).softmax(0)[2] < 0.01
