import copy

import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn

from mixcore.models.fastnet import FastNet
from mixcore.training.muon import orthogonalize
from mixcore.training.optimizers import build_optimizer


def head_of(model):
    return getattr(model, "get_classifier", lambda: model.classifier)()


RATES = {"sgd": 0.02, "adamw": 0.003, "muon": 0.05}
every_optimizer = pytest.mark.parametrize("name", RATES)


def small_model():
    torch.manual_seed(0)
    return FastNet(4, 8, width=0.25)


def train(model, optimizer, steps):
    images = torch.randn(16, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), torch.arange(16) % 4)
        loss.backward()
        optimizer.step()
    return loss.item()


@every_optimizer
def test_the_loss_falls(name):
    model = small_model()
    optimizer = build_optimizer(model, head_of(model), name, RATES[name], 0.01)
    assert train(model, optimizer, 1) > 2 * train(model, optimizer, 40)


@every_optimizer
def test_resuming_is_exact(name):
    model = small_model()
    optimizer = build_optimizer(model, head_of(model), name, RATES[name], 0.01)
    train(model, optimizer, 3)
    twin = copy.deepcopy(model)
    resumed = build_optimizer(twin, head_of(twin), name, RATES[name], 0.01)
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    train(model, optimizer, 3)
    train(twin, resumed, 3)
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), rtol=0, atol=0)


@every_optimizer
def test_only_weights_with_a_gradient_decay(name):
    model = nn.ModuleDict({"used": nn.Linear(4, 4), "unused": nn.Linear(4, 4)})
    model["norm"] = nn.LayerNorm(4)
    model.classifier = nn.Identity()
    before = copy.deepcopy(model.state_dict())
    for p in [*model["used"].parameters(), *model["norm"].parameters()]:
        p.grad = torch.zeros_like(p)
    build_optimizer(model, head_of(model), name, 0.1, 0.5).step()
    changed = [key for key, value in model.state_dict().items() if not value.equal(before[key])]
    assert changed == ["used.weight"]
    assert model["used"].weight.norm() < before["used.weight"].norm()


@every_optimizer
@pytest.mark.parametrize("architecture", ["test_resnet", "test_convnext", "test_vit"])
def test_each_trainable_parameter_of_a_timm_model_is_stepped(name, architecture):
    model = timm.create_model(architecture, num_classes=3)
    next(model.parameters()).requires_grad_(False)
    optimizer = build_optimizer(model, head_of(model), name, RATES[name], 0.01)
    model(torch.randn(2, 3, 160, 160)).square().mean().backward()
    optimizer.step()
    assert set(optimizer.state) == {p for p in model.parameters() if p.requires_grad}
    assert all(p.isfinite().all() for p in model.parameters())


def test_muon_steps_alike_in_either_memory_format():
    models = small_model(), small_model().to(memory_format=torch.channels_last)
    for model in models:
        torch.manual_seed(1)
        for p in model.parameters():
            p.grad = torch.randn(p.shape)
        build_optimizer(model, head_of(model), "muon", 0.1, 0.01).step()
    torch.testing.assert_close(models[0].state_dict(), models[1].state_dict())


def test_muon_reads_nothing_back_from_the_device():
    model = small_model().to("meta")
    model(torch.empty(2, 3, 8, 8, device="meta")).sum().backward()
    build_optimizer(model, head_of(model), "muon", 0.1, 0.01).step()


@pytest.mark.parametrize("shape", [(16, 144), (144, 16)])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_orthogonalize_keeps_the_singular_vectors_and_evens_the_values(shape, scale):
    matrices = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalize(matrices * scale) @ right.mT
    torch.testing.assert_close(core, torch.eye(16).expand(2, -1, -1), atol=0.35, rtol=0)


def test_orthogonalize_is_stable_at_rank_one():
    matrix = torch.randn(1, 64, 1) @ torch.randn(1, 1, 200)
    values = torch.linalg.svdvals(orthogonalize(matrix))[0]
    assert 0.6 < values[0] < 1.3
    assert values[1] < 1e-2


@pytest.mark.parametrize("rows", [2, 8, 64])
@pytest.mark.parametrize("decay", [0, 0.5, 1, 3, 30])
def test_bfloat16_gives_nearly_the_same_step_for_any_spectrum(rows, decay):
    noise = torch.randn(20, rows, 3 * rows, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(noise, full_matrices=False)
    matrices = left * torch.arange(1.0, rows + 1) ** -decay @ right
    exact, rough = orthogonalize(matrices), orthogonalize(matrices.bfloat16()).float()
    assert F.cosine_similarity(exact.flatten(1), rough.flatten(1)).min() > 0.95
    assert torch.linalg.svdvals(rough).max() < 1.4


def test_large_matrices_are_orthogonalised_as_small_ones_are(monkeypatch):
    matrices = torch.randn(2, 256, 300, generator=torch.Generator().manual_seed(0))
    large = orthogonalize(matrices)
    monkeypatch.setattr("mixcore.training.muon._LARGE_ROWS", 1000)
    torch.testing.assert_close(large, orthogonalize(matrices), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["adamw", "muon"])
def test_layer_decay_lowers_the_rate_block_by_block(name):
    model = timm.create_model("vit_tiny_patch16_224", depth=3)
    optimizer = build_optimizer(model, model.head, name, 1, 0, layer_decay=0.5)
    rates = {p: group["lr"] for group in optimizer.param_groups for p in group["params"]}
    assert len(rates) == len(list(model.parameters()))
    assert [rates[block.mlp.fc1.weight] for block in model.blocks] == [0.125, 0.25, 0.5]
