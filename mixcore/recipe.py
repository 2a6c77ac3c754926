"""Fills in what a spec leaves out, from the data and the model. Imports no torch."""

from dataclasses import dataclass
from typing import Any, Literal

from mixcore.data.sound import Clip
from mixcore.errors import TrainingError
from mixcore.methods import TASK_MIXING
from mixcore.spec import MAX_BATCH_SIZE, NO_AUGMENT, Augment, JobSpec, Precision

SMALL_SIDE = 64
"""Images up to this side are trained on at their own size. Larger ones count as photos."""
PHOTO_MODEL = "resnet18.a1_in1k"
FASTNETS = ("fastnet", "fastnet_xl")
BATCH_NORM_SAMPLES = 32
"""A part of a batch that has this many is normalised as well alone as with the rest."""
FEWEST_STEPS, FEWEST_BATCHES = 2000, 8
"""A default batch grows only while the run keeps so many steps, and an epoch so many batches."""
RATE_EXPONENTS = {"sgd": 1, "adamw": 0.5, "muon": 0.5}
"""A batch that is k times as large gets a rate that is k to this power times as high."""
STURDY = {("resnet18", "a1_in1k")}
"""Weights that are measured to gain from a high rate. One that suits them can ruin others."""


class Augmentation(Augment):
    flip: bool
    shift: float
    crop_scale: float
    crop_ratio: float
    erase: float
    mask: float


class Recipe(JobSpec):
    """A spec with every value decided."""

    prob: float
    mix_after_epochs: int
    epochs: int
    batch_size: int
    image_size: int
    start_size: int
    devices: int
    precision: Precision
    optimizer: Literal["sgd", "adamw", "muon"]
    lr: float
    weight_decay: float
    schedule: Literal["linear", "cosine", "step", "plateau", "constant"]
    warmup_epochs: float
    lr_factor: float
    label_smoothing: float
    augment: Augmentation
    pretrained: bool
    freeze: float
    freeze_bn: bool
    fit_head: bool

    def passes(self, samples: int) -> int:
        """`micro_batches`, as far as every rank can fill them, of so many training samples."""
        # The same on every rank, since synchronised BatchNorm communicates in each pass.
        return max(1, min(self.micro_batches, min(self.batch_size, samples) // self.devices))

    def shares_statistics(self, samples: int) -> bool:
        """Whether BatchNorm has to look past one pass of one rank, of so many training samples."""
        parts = self.devices * self.passes(samples)
        small = min(self.batch_size, samples) // parts < BATCH_NORM_SAMPLES
        return parts > 1 and (small or self.sync_bn)

    def mixes_in(self, epoch: int) -> bool:
        """`epoch` counts from 0."""
        return self.mix_after_epochs <= epoch < self.epochs - self.mix_off_epochs


@dataclass(frozen=True)
class Architecture:
    name: str
    size: int
    """The side that it was designed or trained for."""
    min_size: int = 4
    fixed_size: bool = False
    """Whether it takes only the side that it was built with."""
    has_weights: bool = False
    tag: str = ""
    """Which published weights those are."""
    inherited: bool = False
    """Whether it starts from an earlier job's weights, which then decide `size` and `width`."""
    width: float | None = None


@dataclass(frozen=True)
class DataFacts:
    samples: int
    side: int
    flippable: bool
    clip: Clip | None = None
    """For sounds."""


@dataclass(frozen=True)
class Devices:
    count: int
    precision: Precision
    gpu: bool = False


def choose_model(spec: JobSpec, side: int) -> str:
    if spec.model != "auto":
        return spec.model
    large = side > SMALL_SIDE or spec.pretrained
    return PHOTO_MODEL if large and not spec.width else "fastnet"


def resolve(spec: JobSpec, model: Architecture, data: DataFacts, devices: Devices) -> Recipe:
    """The recipe for one of `devices`. Each default may depend on the values before it."""
    values = spec.model_dump(exclude_none=True)
    values |= {"model": model.name, "devices": 1, "precision": devices.precision}
    default = values.setdefault
    tuning = _network(values, model, data)
    if data.clip:
        _speech(values, data.clip, data.samples)
    elif spec.sample_rate or spec.clip_seconds:
        raise TrainingError("sample_rate and clip_seconds are for sounds, and these are images.")
    if not tuning or model.name in FASTNETS:
        _from_scratch(values, data, devices.gpu)
    elif values["pretrained"] and (model.name.partition(".")[0], model.tag) in STURDY:
        _bold_fine_tuning(values, data)
    else:
        _gentle_fine_tuning(values, data)
    default("batch_size", 32)
    values |= TASK_MIXING["speech" if data.clip else "classification"].fill(values)
    default("freeze_bn", False)
    default("fit_head", False)
    default("schedule", "linear")
    default("start_size", values["image_size"])
    default("warmup_epochs", round(values["epochs"] * (0.15 if tuning else 0.05), 2))
    default("lr_factor", 0.5 if values["schedule"] == "plateau" else 0.1)
    default("label_smoothing", 0)
    usual = NO_AUGMENT.model_dump() | {"flip": data.flippable}
    values["augment"] = usual | values["augment"]
    return Recipe.model_validate(values)


def spread(recipe: Recipe, spec: JobSpec, samples: int, count: int) -> Recipe:
    """The `recipe` that was resolved for one device, for `count` of them.

    Each gets a whole default batch, as far as the run keeps enough steps to learn as much. A rate
    that the user gave was meant for the usual batch, which therefore stays.
    """
    batch_size, lr = recipe.batch_size, recipe.lr
    if not spec.batch_size and not spec.lr:
        steps = recipe.epochs * (samples // batch_size)
        growth = max(1, min(count, steps // FEWEST_STEPS, samples // batch_size // FEWEST_BATCHES))
        growth = min(growth, MAX_BATCH_SIZE // batch_size)
        batch_size, lr = batch_size * growth, lr * growth ** RATE_EXPONENTS[recipe.optimizer]
    changes = {"devices": count, "batch_size": max(batch_size, count), "lr": lr}
    return Recipe.model_validate(recipe.model_dump() | changes)


def _network(values: dict[str, Any], model: Architecture, data: DataFacts) -> bool:
    """Decide the first weights and the image size, and return whether this is fine-tuning."""
    default, photos = values.setdefault, data.side > SMALL_SIDE
    if values.get("pretrained") and not model.has_weights:
        raise TrainingError(f"{model.name} has no published weights. Set pretrained to false.")
    default("pretrained", photos and model.has_weights and not model.inherited)
    tuning = bool(values["pretrained"] or model.inherited)
    own_size = model.size if photos or tuning else max(data.side, model.min_size)
    size = default("image_size", max(own_size, values.get("start_size", 0)))
    if model.fixed_size and default("start_size", size) != size:
        raise TrainingError(f"{model.name} takes one image size only. Leave start_size out.")
    if model.width and default("width", model.width) != model.width:
        raise TrainingError(f"init_from has width {model.width:g}. Leave width out.")
    return tuning


def _speech(values: dict[str, Any], clip: Clip, samples: int) -> None:
    if values["augment"].get("flip"):
        raise TrainingError("A flipped sound plays backwards. Leave augment.flip out.")
    default = values.setdefault
    default("sample_rate", clip.rate)
    default("clip_seconds", clip.seconds)
    default("start_size", values["image_size"])
    if 800 <= samples < 5000 and values["model"] == "fastnet":
        default("batch_size", 128)  # As accurate as 64, and quicker.
    usual = {"shift": 0.1, "mask": 0.15, "crop_scale": 1, "crop_ratio": 1}
    values["augment"] = usual | values["augment"]


def _from_scratch(values: dict[str, Any], data: DataFacts, gpu: bool) -> None:
    default, size = values.setdefault, values["image_size"]
    epochs = default(
        "epochs", _epochs(data, 1_000_000 if gpu else 400_000, 20 if size >= 12 else 8)
    )
    long = epochs * data.samples >= 300_000
    # A GPU takes a wide network and a large batch in about the time that it takes small ones.
    roomy = long and gpu and values["model"] in FASTNETS and data.samples >= 5000
    default("batch_size", 64 if data.samples < 5000 else 512 if roomy else 256 if long else 128)
    default("freeze", 0)
    default("label_smoothing", 0.1 if long else 0)
    if epochs > 5 and size >= 20:
        values["augment"].setdefault("shift", 1 / 16)
    if values["model"] == "fastnet":
        default("width", 4 if roomy else 1.5 if long else 1)
        default("start_size", size * 3 // 4 if size >= 32 and not roomy else size)
    muon = 0.14, 0.1 if roomy else 0.03
    _optimizer(values, "muon", {"muon": muon, "sgd": (0.1, 5e-4), "adamw": (2e-3, 0.05)})


def _bold_fine_tuning(values: dict[str, Any], data: DataFacts) -> None:
    default, size = values.setdefault, values["image_size"]
    default("epochs", _epochs(data, 2400, most=10))
    default("freeze", 0.5)
    default("start_size", max(size * 4 // 7, min(size, 128)))
    values["augment"] = {"crop_scale": 0.5, "crop_ratio": 1.33} | values["augment"]
    _optimizer(values, "muon", {"muon": (0.1, 0.01), "sgd": (0.05, 1e-4), "adamw": (2e-3, 0.01)})


def _gentle_fine_tuning(values: dict[str, Any], data: DataFacts) -> None:
    """Starts from a classifier that already works, and takes steps that harm no known weights."""
    default = values.setdefault
    default("epochs", 3)
    default("freeze_bn", default("freeze", 0.75) > 0)
    default("fit_head", True)
    _optimizer(values, "adamw", {"muon": (2e-3, 0.01), "sgd": (2e-3, 1e-4), "adamw": (1e-4, 0.01)})


def _epochs(data: DataFacts, samples: int, most: int) -> int:
    """Enough to see about so many samples, and at least three."""
    return min(max(round(samples / data.samples), 3), most)


def _optimizer(values: dict[str, Any], usual: str, table: dict[str, tuple[float, float]]) -> None:
    """`table` holds each optimiser's rate and weight decay."""
    lr, weight_decay = table[values.setdefault("optimizer", usual)]
    values.setdefault("lr", lr)
    values.setdefault("weight_decay", weight_decay)
