import pytest
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits

from mixcore.models.fastnet import FastNet
from mixcore.training.optimizers import build_optimizer


@pytest.mark.parametrize("width", [0.25, 1.5])
@pytest.mark.parametrize("built_for", [4, 12, 28, 64])
def test_any_size_trains_whatever_the_network_was_built_for(built_for, width):
    model = FastNet(3, built_for, dropout=0.1, width=width)
    for side in (4, 5, 7, 11, 20, 33, 64):
        logits = model(torch.randn(2, 3, side, side))
        assert logits.shape == (2, 3)
    logits.sum().backward()
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)


def test_calibration_whitens_patches():
    images = torch.randn(64, 3, 16, 16).cumsum(3)
    model = FastNet(3, 16)
    model.calibrate(images)
    filters = model.stem.weight.chunk(2)[0]
    responses = F.conv2d(images, filters, stride=4).transpose(0, 1).flatten(1)
    moments = responses @ responses.T / responses.shape[1]
    torch.testing.assert_close(moments, torch.eye(len(filters)), atol=0.01, rtol=0)


@pytest.mark.parametrize(
    "images",
    [
        torch.zeros(4, 3, 8, 8),
        torch.ones(1, 3, 4, 4),
        torch.randn(4, 1, 9, 9).expand(-1, 3, -1, -1),
    ],
    ids=["blank", "one patch", "grey"],
)
def test_degenerate_data_gives_bounded_filters(images):
    model = FastNet(3, images.shape[-1])
    model.calibrate(images)
    assert model.stem.weight.abs().max() < 50


def test_the_calibration_is_saved_with_the_weights():
    model, loaded = FastNet(3, 8), FastNet(3, 8)
    images = torch.randn(8, 3, 8, 8)
    model.calibrate(images)
    loaded.load_state_dict(model.state_dict())
    assert torch.equal(loaded.stem(images), model.stem(images))


def test_it_learns_digits_in_one_epoch():
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32)[:, None].expand(-1, 3, -1, -1)
    images, labels = (images - images.mean()) / images.std(), torch.tensor(digits.target)
    held_out, *batches = torch.randperm(len(labels)).tensor_split(list(range(200, 1760, 40)))
    model = FastNet(10, 8, width=0.5)
    model.calibrate(images)
    optimizer = build_optimizer(model, model.classifier, "muon", 0.05, 0.05)
    for rows in batches:
        optimizer.zero_grad()
        F.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimizer.step()
    assert (model.eval()(images[held_out]).argmax(1) == labels[held_out]).float().mean() > 0.9
