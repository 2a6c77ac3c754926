"""The rows for GPUs. They need only the trainer's packages."""

import re
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.harness import Comparison, Inputs, Sample
from benchmarks.recipes import RESNET18_CIFAR, RESNET18_PHOTOS, Shared
from benchmarks.rows.loop import bare, shortened, whole
from benchmarks.samples import imported, sample
from benchmarks.timm_peer import timm
from benchmarks.trainer import Layout, led_by, trainer
from mixcore.data import loader
from mixcore.data.augment import Normalise
from mixcore.data.caches import squares
from mixcore.data.importer import import_dataset
from mixcore.data.store import Store
from mixcore.inference.torch_model import TorchModel
from mixcore.runtime.storage import ARTIFACTS, MODEL_FILE
from mixcore.schemas.job import JobSpec
from mixcore.training.ranks import Ranks
from mixcore.training.run import train

RESNET50 = replace(RESNET18_PHOTOS, model="resnet50", batch=64, epochs=5, pretrained=False)
COMPILE_MODES = ("default", "reduce-overhead")
"""timm's. Its third, max-autotune, compiles for so long that it has rows of its own."""
TO_94: dict[str, Any] = {
    "model": "fastnet_xl",
    "epochs": 14,
    "label_smoothing": 0.2,
    "mix_method": "none",
    "augment": {"flip": True, "shift": 0.125},
    "val_fraction": 0,
}
WARM_RUNS = 5


def gpu_group(inputs: Inputs) -> Iterator[Comparison]:
    """What the step for several ranks costs, with no rank to wait for."""
    cases = {
        "ResNet-18 at 32 px": (imported(inputs, "cifar"), replace(RESNET18_CIFAR, epochs=5)),
        "ResNet-50 at 224 px": (imported(inputs, "flowers"), RESNET50),
    }
    for title, (store, recipe) in cases.items():
        contenders = {
            "one graph": trainer(store, recipe.spec()),
            "a group of one": trainer(store, recipe.spec(), Layout(grouped=True)),
        }
        yield Comparison(f"The step for several ranks, {title}", contenders, repeats=2)


def gpu_same32(inputs: Inputs, modes: Sequence[str] = COMPILE_MODES) -> Iterator[Comparison]:
    recipe = replace(RESNET18_CIFAR, epochs=3)
    yield _against_timm(inputs, "ResNet-18 at 32 px", inputs["cifar"], recipe, Layout(), modes)


def gpu_same224(inputs: Inputs, modes: Sequence[str] = COMPILE_MODES) -> Iterator[Comparison]:
    photos = inputs["flowers"]
    if not (photos / "train").exists():
        photos = sample(photos, inputs.scratch / "photos", {"train": 600, "test": 30})
    layout = Layout(threads=2, before=_stream_photos)
    yield _against_timm(inputs, "ResNet-50 at 224 px, from JPEGs", photos, RESNET50, layout, modes)


gpu_autotuned32 = partial(gpu_same32, modes=["max-autotune"])
gpu_autotuned224 = partial(gpu_same224, modes=["max-autotune"])


def gpu_loop(inputs: Inputs) -> Iterator[Comparison]:
    spec = shortened(RESNET50.spec(), 48, epochs=4)
    place = spec, imported(inputs, "flowers"), Ranks(torch.device("cuda:0"))

    def streamed() -> Sample:
        with patch.multiple(loader, RESIDENT_SHARE=0, HOST_SHARE=0):
            return whole(*place)()

    contenders = {
        "bare step, as a CUDA graph": bare(*place, replayed=True),
        "bare step": bare(*place),
        "whole loop": whole(*place),
        "whole loop, decoding every photo": streamed,
    }
    yield Comparison("The loop, ResNet-50 at 224 px", contenders)


def gpu_cifar94(inputs: Inputs) -> Iterator[Comparison]:
    """Each tool trains once to warm up, and then several times in the same process."""
    store, ranks = imported(inputs, "cifar"), Ranks(torch.device("cuda:0"))

    def runs() -> Iterator[tuple[float, float]]:
        for seed in count():
            spec, began = JobSpec(dataset="data", seed=seed, **TO_94), time.perf_counter()
            train(spec, store, inputs.scratch / "run", ranks)
            model = TorchModel(inputs.scratch / "run" / ARTIFACTS / MODEL_FILE, ranks.device)
            accuracy = _accuracy_over_views(model, Store(store))
            yield time.perf_counter() - began, accuracy

    contenders = {
        "mixcore": lambda: _once_warm(runs()),
        "airbench": lambda: _once_warm(_airbench(inputs["airbench"])),
    }
    yield Comparison("CIFAR-10 to 94%", contenders, repeats=1)


def _against_timm(
    inputs: Inputs, title: str, data: Path, recipe: Shared, layout: Layout, modes: Sequence[str]
) -> Comparison:
    """By the rate of the median epoch, so that timm is not charged for compiling."""
    import_dataset("data", data, [data], store := inputs.scratch / "store")
    contenders = {"mixcore": trainer(store, recipe.spec(), layout)}
    contenders["mixcore, compiled"] = trainer(store, recipe.spec() | {"compile": True}, layout)
    for mode in modes:
        flags = f"{recipe.flags()} --torchcompile inductor --torchcompile-mode {mode}"
        peer = timm(inputs["timm"], data, flags, tuned=True, device="cuda")
        contenders[f"timm, compiled: {mode}"] = led_by("images/s", peer)
    return Comparison(title, contenders, repeats=1)


def _stream_photos() -> None:
    """As from a set that is too large to keep, on the GPU or on the host."""
    loader.RESIDENT_SHARE = loader.HOST_SHARE = 0


def _accuracy_over_views(model: TorchModel, store: Store) -> float:
    """As airbench scores: each image and its mirror, as they are and moved a pixel either way."""
    rows = store.split(0)["test"]
    normalise = Normalise(model.card.mean, model.card.std, model.device)
    x = normalise(torch.tensor(squares(32).array(store.folder)[rows], device=model.device))
    padded = F.pad(x, (1, 1, 1, 1), "reflect")
    views = {x: 0.5, padded[..., :32, :32]: 0.25, padded[..., 2:, 2:]: 0.25}
    with torch.inference_mode(), torch.autocast(model.device.type, torch.bfloat16):
        logits = [
            weight * torch.cat([model.network(part) for part in seen.split(2000)]).float()
            for view, weight in views.items()
            for seen in (view, view.flip(-1))
        ]
    return float(
        np.mean(torch.stack(logits).sum(0).argmax(1).cpu().numpy() == store.labels()[rows])
    )


def _once_warm(runs: Iterator[tuple[float, float]]) -> Sample:
    began = time.perf_counter()
    next(runs)
    first = time.perf_counter() - began
    seconds, accuracies = zip(*islice(runs, WARM_RUNS), strict=True)
    return {
        "seconds, warm": statistics.median(seconds),
        "accuracy %": 100 * statistics.mean(accuracies),
        "seconds, first run": first,
    }


def _airbench(script: Path) -> Iterator[tuple[float, float]]:
    """The seconds by its own clock, and the accuracy, of each run."""
    command = [sys.executable, "-u", str(script)]
    with Popen(command, cwd=script.parent, stdout=PIPE, stderr=STDOUT, text=True) as run:
        try:
            for line in run.stdout or ():
                if re.search(r"\|\s+eval\s+\|", line):
                    *_, accuracy, seconds = map(float, re.findall(r"\d+\.\d+", line))
                    yield seconds, accuracy
        finally:
            run.kill()
