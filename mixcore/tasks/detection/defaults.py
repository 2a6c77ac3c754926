"""What a detection job gets for whatever its spec leaves out."""

import math
from typing import Any

from mixcore.methods import TASK_MIXING
from mixcore.recipe import STURDY, Architecture, DataFacts, Devices, Recipe, resolve
from mixcore.spec import JobSpec
from mixcore.tasks.detection.refusals import SMALLEST_SIDE

SMALL_BOX_PIXELS = 12
"""The default size is raised, within limits, until nine boxes in ten are this large."""


def resolve_detection(
    spec: JobSpec, model: Architecture, data: DataFacts, small_box: float, devices: Devices
) -> Recipe:
    """`small_box` is the side of a box at the tenth percentile, as a share of its image's."""
    values: dict[str, Any] = spec.model_dump(exclude_none=True)
    default, gpu = values.setdefault, devices.gpu
    tuning = default("pretrained", model.has_weights and not model.inherited) or model.inherited
    usual, most = (512, 1024) if gpu else (320, 640)
    side = min(max(usual, SMALL_BOX_PIXELS / small_box), most, max(data.side, 2 * SMALLEST_SIDE))
    default("image_size", 32 * math.ceil(side / 32))
    seen = (40_000 if gpu else 4_000) * (1 if tuning else 3)
    epochs = default("epochs", min(max(round(seen / data.samples), 12 if gpu else 5), 100))
    default("batch_size", 16 if gpu and data.samples >= 1000 else 8)
    default("freeze", 0.25 if tuning else 0)
    default("warmup_epochs", round(epochs * 0.05, 2))
    default("fit_head", False)
    default("label_smoothing", 0)
    bold = not tuning or (model.name.partition(".")[0], model.tag) in STURDY
    rates = {"adamw": (1e-3, 0.05), "sgd": (0.02, 1e-4), "muon": (0.01, 0.01)}
    lr, weight_decay = rates[default("optimizer", "adamw")]
    default("lr", lr if bold else lr / 4)
    default("weight_decay", weight_decay)
    default("start_size", values["image_size"])
    values["augment"] = {"shift": 0.1, "crop_scale": 0.7, "crop_ratio": 1} | values["augment"]
    values |= TASK_MIXING["detection"].fill(values)
    return resolve(JobSpec.model_validate(values), model, data, devices)
