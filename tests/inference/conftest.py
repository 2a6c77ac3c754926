import json

import pytest
import torch
from safetensors.torch import save_file

from mixcore.models.registry import model_entry
from mixcore.schemas.recipe import Recipe
from support.images import write_classes


@pytest.fixture
def model_file(tmp_path):
    """Writes a model with random weights, and a card as the first release wrote them."""

    def write(name="fastnet", size=12, **card):
        torch.manual_seed(0)
        recipe = Recipe.model_construct(model=name, image_size=size, start_size=size)
        network = model_entry(recipe.model).build(recipe, 3, False)
        torch.nn.init.normal_(list(network.parameters())[-2], std=0.1)
        card = {
            "version": 1,
            "model": name,
            "classes": ["a", "b", "c"],
            "image_size": size,
            "mean": [0.5, 0.4, 0.3],
            "std": [0.2, 0.25, 0.3],
            "spec": {"width": None, "pretrained": True, "since_removed": 1},
        } | card
        path = tmp_path / "model.safetensors"
        save_file(network.state_dict(), path, {"mixcore": json.dumps(card)})
        return path

    return write


@pytest.fixture
def photos(tmp_path):
    return write_classes(tmp_path / "photos", dict.fromkeys("abc", 2), side=20)
