"""Several ranks against one: their speed, and their accuracy."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from benchmarks.harness import Comparison, Inputs
from benchmarks.recipes import MIXING, RESNET18_CIFAR, RESNET18_PHOTOS
from benchmarks.samples import imported, repeated
from benchmarks.trainer import Layout, led_by, trainer
from mixcore.data.store import Store

FASTNET = MIXING | {"width": 1, "start_size": 32, "augment": {"flip": True, "shift": 0.06}}


def scaling(inputs: Inputs) -> Iterator[Comparison]:
    """Each rank gets the same batch: on 1, 2, 4 and 8 GPUs, or else on one and two CPU threads."""
    gpus = torch.cuda.device_count()
    if gpus:
        resnet50 = replace(RESNET18_PHOTOS, model="resnet50", pretrained=False).spec()
        cases = [("ResNet-18 at 32 px", "cifar", RESNET18_CIFAR.spec(), 512, 360)]
        cases.append(("ResNet-50 at 224 px", "flowers", resnet50, 128, 210))
    else:
        cases = [("fastnet at 32 px", "cifar", FASTNET, 128, 240)]
        cases.append(("ResNet-18 at 32 px", "cifar", RESNET18_CIFAR.spec(), 128, 48))
    for title, data, settings, each, steps in cases:
        # Enough that no count of GPUs has short epochs, each of which ends by waiting for the GPU.
        store, contenders = repeated(imported(inputs, data), 1 + 3 * gpus), {}
        samples = len(Store(store).split(0)["train"])
        for size in (size for size in (1, 2, 4, 8) if size <= (gpus or 2)):
            spec = settings | _length(samples, each * size, steps)
            contenders[f"{size} x {each} samples"] = trainer(store, spec, Layout(size))
        if not gpus:
            spec = settings | _length(samples, each, steps)
            contenders["2 separate jobs"] = trainer(store, spec, Layout(2, apart=True))
        yield Comparison(f"Scaling, {title}", contenders, repeats=1 if gpus else 3)


def splitting(inputs: Inputs) -> Iterator[Comparison]:
    """ResNet-18's recipe, with a new seed at each repeat, scored on two fifths of the photos."""
    store = imported(inputs, "images")
    spec = {"model": RESNET18_PHOTOS.model, "test_fraction": 0.4, "train_limit": 1000}
    contenders = {
        "1 rank": trainer(store, spec, Layout(threads=2)),
        "2 ranks of 4 passes": trainer(store, spec | {"micro_batches": 4}, Layout(2)),
    }
    by_accuracy = {name: led_by("accuracy %", it) for name, it in contenders.items()}
    yield Comparison("One batch, whole and split", by_accuracy)


def _length(samples: int, batch_size: int, steps: int) -> dict[str, Any]:
    """About so many steps, in three epochs or more, of which the median one is warm."""
    each = min(steps // 3, samples // batch_size)
    limits = {"train_limit": each * batch_size, "epochs": steps // each}
    return limits | {"batch_size": batch_size, "val_fraction": 0}
