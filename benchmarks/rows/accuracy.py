"""Time to an accuracy on CIFAR-10. Each tool uses the model and the recipe that suit it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from benchmarks.harness import Comparison, Inputs
from benchmarks.recipes import MIXING, RESNET18_CIFAR
from benchmarks.service import mixcore, running
from benchmarks.timm_peer import timm


def cifar80(inputs: Inputs) -> Iterator[Comparison]:
    peer = replace(RESNET18_CIFAR, model="resnet10t", optimizer="muon", epochs=4, lr=0.015)
    peer = replace(peer, weight_decay=0.01, crop_scale=0.85, crop_ratio=1.1)
    # Narrower, and with finer maps, it learns as much from an epoch in a third of the time.
    slim = "--model-kwargs channels=(32,64,128,128) output_stride=8"
    return _race(inputs, "CIFAR-10 to 80%", 3, f"{peer.flags()} {slim}")


def cifar90(inputs: Inputs) -> Iterator[Comparison]:
    peer = replace(RESNET18_CIFAR, epochs=10)
    return _race(inputs, "CIFAR-10 to 90%, against 10 epochs of ResNet-18", 18, peer.flags())


def _race(inputs: Inputs, title: str, epochs: int, flags: str) -> Iterator[Comparison]:
    data = inputs["cifar"]
    spec: dict[str, Any] = {"epochs": epochs, "val_fraction": 0, "augment": {"flip": True}}
    with running(inputs.scratch, data) as client:
        ours, peer = mixcore(client, data, MIXING | spec), timm(inputs["timm"], data, flags, True)
        yield Comparison(title, {"mixcore": ours, "tuned timm": peer})
