"""The same model, optimiser, schedule, augmentation, image size and epochs in both tools."""

from collections.abc import Iterator
from pathlib import Path

import timm as models

from benchmarks.harness import Comparison, Contender, Inputs
from benchmarks.recipes import MIXING, RESNET18_CIFAR, RESNET18_PHOTOS, Shared
from benchmarks.samples import sample
from benchmarks.service import mixcore, running
from benchmarks.timm_peer import timm


def same32(inputs: Inputs) -> Iterator[Comparison]:
    data = inputs["cifar"]
    with running(inputs.scratch, data) as client:
        ours = {"mixcore": mixcore(client, data, RESNET18_CIFAR.spec())}
        yield Comparison("ResNet-18 at 32 px", ours | _peers(inputs, data, RESNET18_CIFAR))


def photos(inputs: Inputs) -> Iterator[Comparison]:
    data = sample(inputs["flowers"], inputs.scratch / "photos", {"train": 144, "val": 80})
    models.create_model(RESNET18_PHOTOS.model, pretrained=True)  # Nobody is timed downloading it.
    with running(inputs.scratch, data) as client:
        ours = {
            "mixcore, same recipe": mixcore(client, data, RESNET18_PHOTOS.spec()),
            "mixcore, defaults": mixcore(client, data, MIXING),
        }
        title = "Pretrained ResNet-18 on 720 photos"
        yield Comparison(title, ours | _peers(inputs, data, RESNET18_PHOTOS))


def _peers(inputs: Inputs, data: Path, recipe: Shared) -> dict[str, Contender]:
    return {
        f"{name} timm": timm(inputs["timm"], data, recipe.flags(), tuned=name == "tuned")
        for name in ("default", "tuned")
    }
