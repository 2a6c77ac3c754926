"""The job spec: one definition for HTTP, the command line, the client and the trainer."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from mixcore.errors import suggest
from mixcore.schemas.methods import method_names, needs_layers, resolve_alpha

FASTNETS = ("fastnet", "fastnet_xl")
"""Their layers depend on the image size, and they have a recipe of their own."""


MAX_DEVICES, MAX_BATCH_SIZE, MAX_EPOCHS = 1024, 65_536, 100_000
MAX_SAMPLE_RATE, MAX_CLIP_SECONDS = 500_000, 30
MAX_TIME_LIMIT = 30 * 86_400
TRUNK_METHODS = ("none", "mixup", "cutmix")
"""The methods that can mix a trunk's output in place of the image."""
TOP_METHOD = "mixup"
"""What `auto` is there. Each token has seen the whole image, so a box is more than its area."""
BUILTIN_DATASETS = ("digits", "mnist", "fashion-mnist", "cifar10", "cifar100")
TUNING_FIELDS = (
    *("optimizer", "lr", "weight_decay", "layer_decay", "width", "start_size"),
    *("freeze", "freeze_bn", "fit_head", "cache_trunk"),
)
OTHER_NAMES = {"learning_rate": "lr", "opt": "optimizer", "method": "mix_method", "gpus": "devices"}

DatasetName = Annotated[str, Field(pattern=r"^\w[\w. -]*$", max_length=100)]
Id = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
Share = Annotated[float, Field(ge=0, le=1)]
ShareBelowOne = Annotated[float, Field(ge=0, lt=1)]
DeviceCount = Annotated[int, Field(ge=1, le=MAX_DEVICES)]
ImageSize = Annotated[int, Field(ge=4, le=2048)]
Epochs = Annotated[int, Field(ge=0, le=MAX_EPOCHS)]
Probe = Literal["adversarial", "occlusion", "between", "gap"]
Metric = Literal[
    "accuracy", "balanced_accuracy", "macro_f1", "auroc", "map", "map50", "r2", "mae", "loss"
]
Precision = Literal["fp32", "bf16", "fp16"]
Schedule = Literal["linear", "cosine", "trapezoid", "step", "plateau", "constant"]


def _is_number(annotation: Any) -> bool:
    return annotation in (int, float) or any(map(_is_number, get_args(annotation)))


def _possible(mix_method: str | list[str]) -> str | list[str]:
    return ["cutmix", "mixup"] if mix_method == "auto" else mix_method


class Input(BaseModel):
    """Something that a user writes, in which a mistyped field is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_slips(cls, given: Any) -> Any:
        known = cls.model_fields
        for name, value in given.items() if isinstance(given, dict) else ():
            if name in known and isinstance(value, bool) and _is_number(known[name].annotation):
                raise ValueError(f"{name} takes a number, not {str(value).lower()}.")
            if name not in known:
                meant = OTHER_NAMES.get(name, str(name))
                hint = suggest(meant, known) or f" The fields are {', '.join(known)}."
                raise ValueError(f"Unknown field {str(name)[:100]!r}.{hint}")
        return given


class Augment(Input):
    """What happens to a training image before it is mixed."""

    flip: bool | None = None
    """Mirror half the images. Off unless the dataset is known to allow it: a flip can change a
    label."""
    shift: Annotated[float, Field(ge=0, le=0.5)] | None = None
    """Move each image by up to this share of its side, or each sound of its length."""
    crop_scale: Annotated[float, Field(gt=0, le=1)] | None = None
    """Crop to between this share of the area and all of it, then resize."""
    crop_ratio: Annotated[float, Field(ge=1, le=4)] | None = None
    """Stretch the crop's aspect ratio by up to this factor, either way."""
    erase: Share | None = None
    """The chance that a random rectangle is erased."""
    mask: Annotated[float, Field(ge=0, le=0.5)] | None = None
    """Blank a band of rows and one of columns, each up to this share of the side."""


NO_AUGMENT = Augment(flip=False, shift=0, crop_scale=1, crop_ratio=1, erase=0, mask=0)


class JobSpec(Input):
    """A training job. Whatever is left out gets a default that follows the data and the model."""

    dataset: DatasetName
    """An imported dataset, or `digits`, `mnist`, `fashion-mnist`, `cifar10` or `cifar100`."""
    model: Annotated[str, Field(pattern=r"^[\w.-]+$", max_length=200)] = "auto"
    """`fastnet`, `fastnet_xl`, `preact_resnet18`, or a name in timm's registry. `auto` tries a
    few."""
    time_limit: Annotated[float, Field(ge=1, le=MAX_TIME_LIMIT)] | None = None
    """The seconds that the job may run. It picks the model, the size and the length that fit."""
    width: Annotated[float, Field(ge=0.25, le=16)] | None = None
    """Multiplies the channels of `fastnet`. Longer runs get a wider network."""
    mix_method: str | Annotated[list[str], Field(max_length=32)] = "auto"
    """`none`, `mixup`, `cutmix`, `cutout`, `manifold_mixup`, `fmix`, `resizemix`, `saliencymix` or
    `ricap`. From a list, each draw picks one. `auto` is `cutmix`, or `mixup` for sounds, for
    boxes and on top of a frozen trunk."""
    alpha: float | dict[str, float] | None = None
    """The Beta parameter, or a map from method to it. 0 turns mixing off."""
    prob: Share | None = None
    """The chance that a draw mixes."""
    mix_mode: Literal["batch", "sample"] = "batch"
    """One draw for each batch, or for each sample."""
    mix_off_epochs: Epochs = 0
    """Final epochs left unmixed."""
    mix_after_epochs: Epochs | None = None
    """First epochs left unmixed."""

    epochs: Annotated[Epochs, Field(ge=1)] | None = None
    """Passes over the training data."""
    steps: Annotated[int, Field(ge=1, lt=2**40)] | None = None
    """Optimiser steps, for a run that is to end within an epoch."""
    batch_size: Annotated[int, Field(ge=1, le=MAX_BATCH_SIZE)] | None = None
    """Samples in a step, over all ranks."""
    seed: Annotated[int, Field(ge=0, lt=2**53)] = 0
    """Decides the initial weights, data order, augmentation and mixing."""
    image_size: ImageSize | None = None
    """The side of the square that images are resized to. With boxes, their longer side."""
    start_size: ImageSize | None = None
    """The side that training starts at. It grows to `image_size`."""
    sample_rate: Annotated[int, Field(ge=1000, le=MAX_SAMPLE_RATE)] | None = None
    """The rate that sounds are resampled to."""
    clip_seconds: Annotated[float, Field(ge=0.1, le=MAX_CLIP_SECONDS)] | None = None
    """The length that sounds are padded or cut to."""

    devices: DeviceCount | Literal["auto"] = "auto"
    """The number of ranks. `auto` is as many of one machine's GPUs as will finish soonest, or one
    rank on CPUs."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """CPU threads for each rank. Unset, ranks share the cores that are free; on GPUs, 2 at most."""
    micro_batches: Annotated[int, Field(ge=1, le=65_536)] = 1
    """Split each rank's batch into this many passes, to save memory."""
    precision: Precision | Literal["auto"] = "auto"
    """`auto` is mixed precision where the hardware gains from it."""
    compile: bool = False
    """Fuse the model's kernels with `torch.compile`. That takes a while, so it suits long runs."""
    cuda_graphs: bool = True
    """On GPUs, replay each step as a CUDA graph where that is safe."""
    sync_bn: bool = False
    """Share BatchNorm's statistics between ranks and passes always, and not only where each has
    fewer than 32 samples."""

    optimizer: Literal["sgd", "adamw", "muon"] | None = None
    """SGD has Nesterov momentum 0.9."""
    lr: Annotated[float, Field(gt=0, le=1e30)] | None = None
    """The peak learning rate."""
    weight_decay: Annotated[float, Field(ge=0, le=100)] | None = None
    """Applies to weight matrices and filters, not to biases or norms."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] | None = None
    """Each block of a timm classifier gets this share of the rate of the block after it."""
    schedule: Schedule | None = None
    """How the rate falls after the warm-up."""
    warmup_epochs: Annotated[float, Field(ge=0, le=100_000)] | None = None
    """The rate rises linearly for this long."""
    lr_factor: Annotated[float, Field(gt=0, lt=1)] | None = None
    """What each cut multiplies the rate by: 0.1 for `step`, 0.5 for `plateau`."""
    patience: Annotated[Epochs, Field(ge=1)] = 3
    """Epochs without a lower validation loss after which `plateau` cuts the rate."""
    dropout: ShareBelowOne = 0.0
    """Dropout before the classifier."""
    label_smoothing: ShareBelowOne | None = None
    """The share of each target that is spread over all classes."""
    ema: ShareBelowOne = 0.0
    """The decay of a moving average of the weights, which is then scored and kept. 0 is off."""
    augment: Augment = Augment()
    """`flip`, `shift`, `crop_scale`, `crop_ratio`, `erase` and `mask`; or `"none"`."""

    pretrained: bool | None = None
    """Start from published weights. The default for a timm model on photos."""
    init_from: Id | None = None
    """Start from the model of this finished job."""
    freeze: Share | None = None
    """The share of the network's layers, from the input on, that fine-tuning leaves unchanged."""
    freeze_bn: bool | None = None
    """Keep the running statistics of all BatchNorm layers."""
    fit_head: bool | None = None
    """Start a new classifier at a closed-form fit to the features."""
    cache_trunk: bool | None = None
    """Run the frozen layers once for each sample, and mix their output in place of the images."""

    val_fraction: Annotated[float, Field(ge=0, le=0.9)] = 0.1
    """The share of each class held out where the dataset has no validation split."""
    test_fraction: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """The share of each class held out where the dataset has no test split."""
    metric: Metric | None = None
    """The score that the job is judged by, which chooses the best epoch. Classifiers have
    `accuracy`, `balanced_accuracy`, `macro_f1`, `auroc` and `map`; boxes `map` and `map50`;
    regression `r2` and `mae`; and all have `loss`."""
    balance: bool | None = None
    """Train as if all classes were equally common. The default where one has 8 times the samples
    of another."""
    keep: Literal["best", "last"] = "best"
    """The epoch whose weights are kept and scored: the best on validation data, or the last."""
    probes: Annotated[list[Probe], Field(max_length=20)] = []
    """More to measure at the end: `adversarial`, `occlusion`, `between`, `gap`; or `"all"`."""
    attack_epsilon: Annotated[float, Field(gt=0, le=1)] = 0.0157
    """How far `adversarial` may move a value, as a share of its range. This is 4/255."""
    label_noise: Share = 0.0
    """Give this share of the training samples a wrong label, drawn at random."""
    train_limit: Annotated[int, Field(ge=1, lt=2**53)] | None = None
    """Train on this many samples."""
    dataset_id: Id | None = None
    """The import to use. Default: the newest one under the dataset's name."""
    checkpoint_every_steps: Annotated[int, Field(ge=1, lt=2**53)] | None = None
    """Replaces the default interval, which goes by time."""

    name: Annotated[str, Field(max_length=200)] | None = None
    """For your own bookkeeping."""
    tags: Annotated[list[Annotated[str, Field(max_length=100)]], Field(max_length=50)] = []
    """For your own bookkeeping."""
    priority: Annotated[int, Field(ge=-1000, le=1000)] = 0
    """Higher runs first."""

    @property
    def leaves_mixing_open(self) -> bool:
        """Whether the method may follow the model. An `alpha` was meant for the usual method."""
        return self.mix_method == "auto" and self.alpha is None

    @property
    def against_caching(self) -> str | None:
        """What this spec asks for that a cached trunk cannot give."""
        if _distorts(self.augment.model_dump()):
            return "augment, beyond a flip"
        if others := set(method_names(_possible(self.mix_method))) - set(TRUNK_METHODS):
            return f"mix_method {min(others)}"
        if self.start_size not in (None, self.image_size):
            return "start_size"
        if self.freeze_bn is False:
            return "freeze_bn false"
        return "freeze 0" if self.freeze == 0 else None

    @field_validator("mix_method")
    @classmethod
    def _known_methods(cls, names: str | list[str]) -> str | list[str]:
        method_names(_possible(names))
        return names

    @field_validator("alpha")
    @classmethod
    def _alpha_fits_methods(cls, alpha: Any, info: ValidationInfo) -> Any:
        if info.data.get("mix_method") == "auto" and isinstance(alpha, dict) and len(alpha) > 1:
            raise ValueError(
                f"This names several methods, and mix_method `auto` is one. Set mix_method to "
                f"{json.dumps(list(alpha))[:200]}."
            )
        if "mix_method" in info.data:
            resolve_alpha(_possible(info.data["mix_method"]), alpha)
        return alpha

    @field_validator("augment", mode="before")
    @classmethod
    def _augment_shorthand(cls, augment: Any) -> Any:
        if augment is False or augment == "none":
            return NO_AUGMENT
        return Augment() if augment is True or augment in (None, "auto") else augment

    @field_validator("probes", mode="before")
    @classmethod
    def _probes_shorthand(cls, probes: Any) -> Any:
        return list(get_args(Probe)) if probes == "all" else probes

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        if self.val_fraction + self.test_fraction > 0.9:
            raise ValueError("val_fraction and test_fraction must add up to 0.9 at most.")
        if self.devices != "auto" and self.batch_size and self.batch_size < self.devices:
            raise ValueError(
                f"batch_size is the total over all ranks, so it must be at least devices "
                f"({self.devices}), got {self.batch_size}."
            )
        if self.width and self.model not in ("auto", "fastnet"):
            raise ValueError(f"width applies to fastnet alone, but model is {self.model}.")
        if needs_layers(_possible(self.mix_method)) and self.model.startswith("crossvit_"):
            raise ValueError(
                f"manifold_mixup needs a layer that the whole image passes through, and "
                f"{self.model} has two branches from its input to its logits. Use mixup."
            )
        if self.cache_trunk and self.against_caching:
            raise ValueError(
                f"cache_trunk sees each image once, which rules out {self.against_caching}. "
                "Leave one of them out."
            )
        if self.pretrained and self.init_from:
            raise ValueError("pretrained and init_from both give the first weights. Keep one.")
        if self.start_size and self.image_size and self.start_size > self.image_size:
            raise ValueError(f"start_size must be at most image_size ({self.image_size}).")
        return self


def is_tuned(fields: Mapping[str, Any]) -> bool:
    """Whether a spec, or a part of one, has values that suit only the model they were meant for."""
    augment = fields.get("augment")
    distorts = isinstance(augment, dict) and _distorts(augment)
    return distorts or any(fields.get(name) is not None for name in TUNING_FIELDS)


def _distorts(augment: Mapping[str, Any]) -> bool:
    """Whether an `Augment` does more than flip."""
    neutral = NO_AUGMENT.model_dump(exclude={"flip"})
    return any(augment.get(name) not in (None, value) for name, value in neutral.items())
