"""The models that a job can name: our own, and everything in timm's registry."""

from collections import defaultdict
from typing import Any

import timm
import torch
from timm.models import get_pretrained_cfg, split_model_name_tag
from torch import nn

from mixcore.errors import TrainingError, suggest
from mixcore.models import hub
from mixcore.models.fastnet import FastNet
from mixcore.models.fastnet_xl import FastNetXL
from mixcore.models.preact_resnet import PreActResNet18
from mixcore.recipe import SMALL_SIDE, Architecture, Recipe
from mixcore.records import Model

OWN = {
    "fastnet": Architecture("fastnet", size=SMALL_SIDE),
    "fastnet_xl": Architecture("fastnet_xl", size=SMALL_SIDE),
    "preact_resnet18": Architecture("preact_resnet18", size=32),
}


def catalogue() -> list[Model]:
    tags = defaultdict(list)
    for name in timm.list_pretrained():
        architecture, tag = split_model_name_tag(name)
        tags[architecture].append(tag)
    for architecture, found in tags.items():
        default = _published(architecture).tag
        found.sort(key=lambda tag: tag != default)
    return [Model(name=name, weights=tags[name]) for name in (*OWN, *timm.list_models())]


def describe(name: str) -> Architecture:
    if name in OWN:
        return OWN[name]
    published = _published(name)
    return Architecture(
        name,
        size=published.input_size[-1],
        min_size=published.min_input_size[-1] if published.min_input_size else 32,
        fixed_size=published.fixed_input_size,
        has_weights=published.has_weights,
        tag=published.tag or "",
    )


def published_statistics(name: str) -> tuple[list[float], list[float]]:
    """The mean and deviation that a model's published weights expect."""
    published = _published(name)
    return list(published.mean), list(published.std)


def build(recipe: Recipe, classes: int, download: bool) -> nn.Module:
    name, size = recipe.model, recipe.image_size
    if name == "fastnet":
        return FastNet(classes, size, recipe.dropout, recipe.width or 1)
    if name == "fastnet_xl":
        return FastNetXL(classes, size, recipe.dropout)
    if name == "preact_resnet18":
        return PreActResNet18(classes, recipe.dropout)
    architecture = describe(name)
    resized = architecture.fixed_size and size != architecture.size
    model = create(
        name,
        download,
        num_classes=classes,
        drop_rate=recipe.dropout or None,
        img_size=size if resized else None,
    )
    if recipe.start_size < architecture.size:
        _try_size(model, name, recipe.start_size)
    return model


def create(name: str, download: bool, **options: Any) -> nn.Module:
    try:
        return timm.create_model(name, pretrained=download, **options)
    except Exception as error:  # The hub's client has many error types, and timm asserts.
        if download and (failure := hub.explain(name, error)):
            raise failure from error
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise TrainingError(f"{name} could not be loaded: {reason}.") from error


def _try_size(model: nn.Module, name: str, size: int) -> None:
    try:
        with torch.no_grad():
            model.eval()(torch.zeros(1, 3, size, size))
    except (AssertionError, RuntimeError, ValueError) as error:
        raise TrainingError(f"{name} cannot take images of {size} px. Raise image_size.") from error


def _published(name: str) -> timm.models.PretrainedCfg:
    if not timm.is_model(name):
        raise TrainingError(f"Unknown model {name!r}.{suggest(name, [*OWN, *timm.list_models()])}")
    try:
        return get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        raise TrainingError(str(error)) from error
