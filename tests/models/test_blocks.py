import pytest
import timm
import torch

from mixcore.models.blocks import Chain, family_of
from mixcore.models.linear import tune_linear
from mixcore.models.transfer import freeze

VIT = {"img_size": 28, "depth": 2}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("vit_small_patch14_dinov2", VIT),
        ("vit_small_patch14_reg4_dinov2", VIT),
        ("vit_tiny_patch16_224", VIT | {"img_size": 32, "global_pool": "avg"}),
        ("vit_tiny_patch16_224", VIT | {"img_size": 32, "qkv_bias": False}),
        ("vit_tiny_patch16_224", VIT | {"img_size": 32, "qk_norm": True}),
        ("convnext_atto", {}),
        ("efficientnet_b0", {}),
        ("resnet10t", {}),
    ],
)
def test_a_chain_gives_the_networks_own_outputs_and_gradients(name, options):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=3, **options).eval()
    for weight in model.parameters():  # Biases and layer scales start at about zero.
        weight.data += 0.05 * torch.randn_like(weight)
    freeze(model, model.get_classifier(), 0.6)
    chain, size = Chain.of(model, family_of(name)), options.get("img_size", 32)
    assert chain.trunk and chain.top
    x, trained = torch.randn(20, 3, size, size), [p for p in model.parameters() if p.requires_grad]
    whole = model(x)
    tune_linear(model)
    with torch.no_grad():
        boundary = chain.run_trunk(x)
    cut = chain.run_top(boundary)
    expected, found = (
        (it, torch.autograd.grad(it.square().mean(), trained)) for it in (whole, cut)
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


def test_other_families_cannot_be_cut():
    assert family_of("swin_tiny_patch4_window7_224") is None
