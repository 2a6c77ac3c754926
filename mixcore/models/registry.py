"""The models that a job can name: our own, and everything in timm's registry."""

from collections import defaultdict
from functools import partial
from typing import Any

import timm
import torch
from timm.models import get_pretrained_cfg, split_model_name_tag
from torch import nn

from mixcore.errors import TrainingError, first_line, suggest
from mixcore.models import hub
from mixcore.models.blocks import family_of
from mixcore.models.entry import ModelEntry
from mixcore.models.fastnet import FASTNET, FASTNET_XL
from mixcore.models.preact_resnet import PREACT_RESNET18
from mixcore.schemas.recipe import Recipe
from mixcore.schemas.responses import ModelInfo

OWN = {entry.name: entry for entry in (FASTNET, FASTNET_XL, PREACT_RESNET18)}


def catalogue() -> list[ModelInfo]:
    tags = defaultdict(list)
    for name in timm.list_pretrained():
        architecture, tag = split_model_name_tag(name)
        tags[architecture].append(tag)
    for architecture, found in tags.items():
        default = _published(architecture).tag
        found.sort(key=lambda tag: tag != default)
    return [ModelInfo(name=name, weights=tags[name]) for name in (*OWN, *timm.list_models())]


def model_entry(name: str) -> ModelEntry:
    if name in OWN:
        return OWN[name]
    published = _published(name)
    return ModelEntry(
        name,
        partial(_build, published),
        _classifier,
        _stages,
        size=published.input_size[-1],
        min_size=published.min_input_size[-1] if published.min_input_size else 32,
        fixed_size=published.fixed_input_size,
        weights=published.tag or "default" if published.has_weights else None,
        statistics=(list(published.mean), list(published.std)),
        family=family_of(split_model_name_tag(name)[0]),
    )


def create_model(name: str, download: bool, **options: Any) -> nn.Module:
    """`timm.create_model`, with its errors explained."""
    try:
        return timm.create_model(name, pretrained=download, **options)
    except Exception as error:  # The hub's client has many error types, and timm asserts.
        if download and (failure := hub.explain(name, error)):
            raise failure from error
        raise TrainingError(f"{name} could not be loaded: {first_line(error)}.") from error


def _build(published: Any, recipe: Recipe, outputs: int, download: bool) -> nn.Module:
    name, usual, size = recipe.model, published.input_size[-1], recipe.start_size
    img_size = size if published.fixed_input_size and size != usual else None
    dropout = recipe.dropout or None
    model = create_model(name, download, num_classes=outputs, drop_rate=dropout, img_size=img_size)
    try:
        if size < usual:
            with torch.no_grad():
                model.eval()(torch.zeros(1, 3, size, size))
    except (AssertionError, RuntimeError, ValueError) as error:
        raise TrainingError(f"{name} cannot take images of {size} px. Raise image_size.") from error
    return model


def _classifier(model: Any) -> nn.Module:
    """A timm model's classifier, or a list of two for one that was trained by distillation."""
    found = model.get_classifier()
    return nn.ModuleList(found) if isinstance(found, tuple) else found


def _stages(model: Any) -> list[nn.Module]:
    modules = dict(model.named_modules())
    # What is at half the resolution is a stem.
    later = (it for it in getattr(model, "feature_info", []) if it.get("reduction", 4) > 2)
    return [modules[it["module"]] for it in later if it["module"] in modules]


def _published(name: str) -> timm.models.PretrainedCfg:
    if not timm.is_model(name):
        raise TrainingError(f"Unknown model {name!r}.{suggest(name, [*OWN, *timm.list_models()])}")
    try:
        return get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        raise TrainingError(str(error)) from error
