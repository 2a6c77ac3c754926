"""The defaults of a job: tables of values, which `resolve` merges under what the spec gives."""

import math
from collections import ChainMap
from dataclasses import dataclass
from typing import Any

from mixcore.errors import TrainingError
from mixcore.models.entry import ModelEntry
from mixcore.schemas.job import (
    FASTNETS,
    MAX_BATCH_SIZE,
    MAX_EPOCHS,
    NO_AUGMENT,
    TOP_METHOD,
    JobSpec,
    Precision,
)
from mixcore.schemas.model_card import ModelCard
from mixcore.schemas.recipe import SMALL_SIDE, Recipe
from mixcore.schemas.tasks import TaskRules

Defaults = dict[str, Any]
Rates = dict[str, tuple[float, float]]
"""Each optimiser's learning rate and weight decay."""

PHOTO_MODEL = "resnet18.a1_in1k"
FEWEST_STEPS, FEWEST_BATCHES = 2000, 8
"""A default batch grows only while the run keeps so many steps, and an epoch so many batches."""
RATE_EXPONENTS = {"sgd": 1, "adamw": 0.5, "muon": 0.5}
"""A batch that is k times as large gets a rate that is k to this power times as high."""
HIGH_LR_WEIGHTS = {("resnet18", "a1_in1k")}
"""Weights that are measured to gain from a high rate. One that suits them can ruin others."""

COMMON: Defaults = {
    "batch_size": 32,
    "schedule": "linear",
    "label_smoothing": 0,
    "freeze": 0,
    "freeze_bn": False,
    "fit_head": False,
    "cache_trunk": False,
    "layer_decay": 1,
}
SCRATCH_RATES: Rates = {"muon": (0.14, 0.03), "sgd": (0.1, 5e-4), "adamw": (2e-3, 0.05)}
HIGH_LR_RATES: Rates = {"muon": (0.1, 0.01), "sgd": (0.05, 1e-4), "adamw": (2e-3, 0.01)}
LOW_LR_RATES: Rates = {"adamw": (1e-4, 0.01), "muon": (2e-3, 0.01), "sgd": (2e-3, 1e-4)}
TOP_RATES: Rates = {"muon": (0.03, 0.01), "adamw": (1e-3, 0.01), "sgd": (2e-3, 1e-4)}
TOPS: dict[str, tuple[float, Rates]] = {
    "vision_transformer": (0.91, TOP_RATES),
    "convnext": (0.93, {"adamw": (3e-4, 0.01), "muon": (0.03, 0.01), "sgd": (2e-3, 1e-4)}),
    "efficientnet": (0.8, TOP_RATES),
    "resnet": (0.8, TOP_RATES),
}
"""For each family: the share of the layers that make its trunk, and the rates for the rest."""
DEEP_FREEZE = 0.6
"""With less frozen, a rate that suits the last layers would damage the earlier ones."""
DINOV2_SIZE = 168
"""It was published for 518 px, which costs over ten times as much."""


@dataclass(frozen=True)
class Devices:
    count: int
    precision: Precision
    gpu: bool = False


@dataclass(frozen=True)
class RunFacts:
    """What the defaults depend on."""

    spec: JobSpec
    model: ModelEntry
    samples: int
    side: int
    """The side of a typical image."""
    flippable: bool
    devices: Devices
    parent: ModelCard | None = None

    @property
    def pretrained(self) -> bool:
        usual = self.side > SMALL_SIDE and bool(self.model.weights) and not self.parent
        return usual if self.spec.pretrained is None else self.spec.pretrained

    @property
    def fine_tuning(self) -> bool:
        return self.pretrained or bool(self.parent)

    @property
    def has_high_lr_weights(self) -> bool:
        return (self.model.name.partition(".")[0], self.model.weights) in HIGH_LR_WEIGHTS

    @property
    def trains_top(self) -> bool:
        """Whether the run trains the last layers of a network on top of a trunk."""
        usual = self.pretrained and not self.has_high_lr_weights
        usual = usual or bool(self.parent and self.parent.spec.get("cache_trunk"))
        usual = usual and (self.spec.freeze is None or self.spec.freeze >= DEEP_FREEZE)
        return bool(self.model.family and (usual or self.spec.cache_trunk))

    @property
    def image_size(self) -> int:
        own = DINOV2_SIZE if "_dinov2" in self.model.name else self.model.size
        usual = self.parent.image_size if self.parent else own
        if self.side <= SMALL_SIDE and not self.fine_tuning:
            usual = max(self.side, self.model.min_size)
        return self.spec.image_size or max(usual, self.spec.start_size or 0)

    def epochs(self, seen: int, fewest: int, most: int) -> int:
        """The spec's epochs, or else enough for about so many samples to be `seen`."""
        return self.spec.epochs or min(max(round(seen / self.samples), fewest), most)

    def optimizer(self, rates: Rates) -> Defaults:
        """The spec's optimiser, or else the first of `rates`, with its rate and decay."""
        name = self.spec.optimizer or str(next(iter(rates)))
        return dict(zip(("optimizer", "lr", "weight_decay"), (name, *rates[name]), strict=True))


def resolve(run: RunFacts, rules: TaskRules, *tables: Defaults) -> Recipe:
    """The recipe for one device. A later table outranks an earlier one, and the spec all."""
    spec, model, size = run.spec, run.model, run.image_size
    if spec.pretrained and not model.weights:
        raise TrainingError(f"{model.name} has no published weights. Set pretrained to false.")
    if model.fixed_size and spec.start_size not in (None, size):
        raise TrainingError(f"{model.name} takes one image size only. Leave start_size out.")
    if spec.cache_trunk and not model.family:
        raise TrainingError(
            f"cache_trunk needs a ViT, a ConvNeXt, an EfficientNet or a ResNet, not {model.name}."
        )
    first: Defaults = {"start_size": size, "lr_factor": 0.5 if spec.schedule == "plateau" else 0.1}
    first["augment"] = NO_AUGMENT.model_dump() | {"flip": run.flippable}
    last = {"model": model.name, "devices": 1, "precision": run.devices.precision}
    last |= {"pretrained": run.pretrained, "image_size": size}
    last |= {"start_size": size} if model.fixed_size else {}
    if run.trains_top and spec.leaves_mixing_open:
        last["mix_method"] = TOP_METHOD
    layers = last, spec.model_dump(exclude_none=True), *reversed(tables), COMMON | first
    augment = ChainMap(*(layer.get("augment", {}) for layer in layers))
    values = dict(ChainMap({"augment": dict(augment)}, *layers))
    return Recipe.model_validate(values | rules.mixing(values))


def spread(recipe: Recipe, spec: JobSpec, samples: int, count: int) -> Recipe:
    """The `recipe` that was resolved for one device, for `count` of them.

    Each gets a whole default batch, as far as the run keeps enough steps to learn as much. A rate
    that the user gave was meant for the usual batch, which therefore stays.
    """
    batch_size, lr = recipe.batch_size, recipe.lr
    if not (spec.batch_size or spec.lr or spec.steps):
        steps = recipe.epochs * (samples // batch_size)
        growth = max(1, min(count, steps // FEWEST_STEPS, samples // batch_size // FEWEST_BATCHES))
        growth = min(growth, MAX_BATCH_SIZE // batch_size)
        batch_size, lr = batch_size * growth, lr * growth ** RATE_EXPONENTS[recipe.optimizer]
    changes = {"devices": count, "batch_size": max(batch_size, count), "lr": lr}
    if spec.steps and not spec.epochs:
        epochs = math.ceil(spec.steps / max(1, samples // max(batch_size, count)))
        changes["epochs"] = epochs = min(epochs, MAX_EPOCHS)
        if spec.warmup_epochs is None:
            length = min(epochs, spec.steps * batch_size / samples)
            changes["warmup_epochs"] = round(recipe.warmup_epochs * length / recipe.epochs, 4)
    return Recipe.model_validate(recipe.model_dump() | changes)


def default_model(spec: JobSpec, side: int) -> str:
    large = side > SMALL_SIDE or spec.pretrained
    return PHOTO_MODEL if large and not spec.width else "fastnet"


def network_defaults(run: RunFacts) -> Defaults:
    """The defaults for a network that has one row of outputs for each image."""
    if run.trains_top:
        table = _top_finetune(run)
    elif not run.fine_tuning or run.model.name in FASTNETS:
        table = _from_scratch(run)
    elif run.pretrained and run.has_high_lr_weights:
        table = _high_lr_finetune(run)
    else:
        table = _low_lr_finetune(run)
    warmup = round(table["epochs"] * (0.15 if run.fine_tuning else 0.05), 2)
    return table | {"warmup_epochs": warmup}


def _from_scratch(run: RunFacts) -> Defaults:
    size, gpu, few = run.image_size, run.devices.gpu, run.samples < 5000
    epochs = run.epochs(1_000_000 if gpu else 400_000, 3, 20 if size >= 12 else 8)
    long = epochs * run.samples >= 300_000
    # A GPU takes a wide network and a large batch in about the time that it takes small ones.
    large_gpu_run = long and gpu and run.model.name in FASTNETS and not few
    table = {
        "epochs": epochs,
        "batch_size": 64 if few else 512 if large_gpu_run else 256 if long else 128,
        "label_smoothing": 0.1 if long else 0,
        "augment": {"shift": 1 / 16 if epochs > 5 and size >= 20 else 0},
        **run.optimizer(SCRATCH_RATES | ({"muon": (0.14, 0.1)} if large_gpu_run else {})),
    }
    if run.model.name == "fastnet":
        width = 4 if large_gpu_run else 1.5 if long else 1
        table["width"] = run.parent.spec.get("width") or width if run.parent else width
        table["start_size"] = size * 3 // 4 if size >= 32 and not large_gpu_run else size
    return table


def _high_lr_finetune(run: RunFacts) -> Defaults:
    return {
        "epochs": run.epochs(2400, 3, 10),
        "freeze": 0.5,
        "start_size": max(run.image_size * 4 // 7, min(run.image_size, 128)),
        "augment": {"crop_scale": 0.5, "crop_ratio": 1.33},
        **run.optimizer(HIGH_LR_RATES),
    }


def _top_finetune(run: RunFacts) -> Defaults:
    """Defaults that fit the classifier, and then train the last layers on the trunk's output."""
    spec, (share, rates) = run.spec, TOPS[run.model.family or ""]
    # Where `freeze` and a method are both named, the method is taken to be meant for the images.
    images_are_meant = spec.freeze is not None and not (
        spec.leaves_mixing_open or spec.mix_method == "none"
    )
    return {
        "epochs": run.epochs(8000, 3, 30),
        "batch_size": 64 if run.samples >= 500 else 32,
        "freeze": share,
        "freeze_bn": True,
        "fit_head": True,
        "cache_trunk": not (spec.against_caching or images_are_meant),
        # A rate that comes with no optimiser is taken to be AdamW's, as it usually is elsewhere.
        **run.optimizer(LOW_LR_RATES if spec.lr else rates),
    }


def _low_lr_finetune(run: RunFacts) -> Defaults:
    """Defaults that start from a fitted classifier, with a rate that harms no known weights."""
    return {
        "epochs": run.spec.epochs or 3,
        "freeze": 0.75,
        "freeze_bn": run.spec.freeze != 0,
        "fit_head": True,
        **run.optimizer(LOW_LR_RATES),
    }
