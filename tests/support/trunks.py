"""Small networks that stand in for published ones, with no download."""

import timm
import torch

from mixcore.errors import TrainingError
from mixcore.models import registry

VIT, RESNET = "vit_tiny_patch16_224", "resnet10t"


def publish(monkeypatch, missing=()):
    """Make every model's published weights the same random ones, in a ViT of three blocks."""

    def create_model(name, download, **options):
        if download and name in missing:
            raise TrainingError(f"The weights of {name} could not be downloaded.")
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return timm.create_model(name, **options | ({"depth": 3} if name == VIT else {}))

    monkeypatch.setattr(registry, "create_model", create_model)
