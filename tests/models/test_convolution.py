import copy

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F

from mixcore.models import winograd as module
from mixcore.models.convolution import Conv3x3, tune_for_cpu


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("seed", range(60))
def test_winograd_and_its_gradients_equal_the_convolution(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    monkeypatch.setattr(module, "CHUNK_TILES", 4)
    monkeypatch.setattr(module, "CHUNK_VALUES", 1)
    padding, channels = seed % 2, rng.choice([1, 3, 200])
    size = rng.integers(3 - 2 * padding, rng.choice([8, 22]), 2)
    layout = torch.channels_last if seed % 3 else torch.contiguous_format
    x = torch.randn(rng.integers(1, 8), channels, *size).to(memory_format=layout).requires_grad_()
    weight = torch.randn(5, channels, 3, 3).to(memory_format=layout).requires_grad_()
    found = module.winograd(x, weight, padding)
    expected = F.conv2d(x.double(), weight.double(), padding=padding)
    assert found.shape == expected.shape
    assert error(found, expected) < 2e-5
    direction = torch.randn(found.shape)
    grads = (torch.autograd.grad((y * direction).sum(), (x, weight)) for y in (found, expected))
    assert max(map(error, *grads)) < 2e-5


@pytest.mark.parametrize(("name", "size"), [("resnet18", 32), ("resnet10t", 50), ("resnet26", 20)])
def test_a_tuned_model_computes_what_the_original_does(name, size, monkeypatch):
    monkeypatch.setattr("mixcore.models.convolution.WINOGRAD_PAYS", True)
    torch.manual_seed(0)
    original = timm.create_model(name, features_only=True).eval()
    for parameter in original.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)  # Some layers start at zero.
    tune_for_cpu(tuned := copy.deepcopy(original))
    assert any(isinstance(layer, Conv3x3) for layer in tuned.modules())
    assert tuned.state_dict().keys() == original.state_dict().keys()
    x = torch.randn(16, 3, size, size)
    outputs = [model(x)[-1] for model in (tuned, original)]
    assert error(*outputs) < 1e-4
    for output in outputs:
        output.square().sum().backward()
    grads = ([p.grad for p in model.parameters()] for model in (tuned, original))
    assert max(map(error, *grads)) < 2e-2  # A ReLU near zero may fall on either side.
