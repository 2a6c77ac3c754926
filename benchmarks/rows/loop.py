"""The whole training loop, against a bare forward, backward and step on one resident batch."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.harness import Comparison, Inputs, Sample
from benchmarks.recipes import MIXING, RESNET18_CIFAR, RESNET18_PHOTOS
from mixcore.data.importer import import_dataset
from mixcore.data.store import Store
from mixcore.processes import keep_freed_memory
from mixcore.reports import Report
from mixcore.spec import JobSpec
from mixcore.tasks.image import ImageClassification
from mixcore.tasks.task import Position
from mixcore.training.learner import Learner
from mixcore.training.ranks import Ranks
from mixcore.training.run import train

WARMUP_SHARE = 0.25


def loop(inputs: Inputs) -> Iterator[Comparison]:
    keep_freed_memory()  # As a rank does. Both contenders gain from it.
    cifar, flowers = (imported(inputs, name) for name in ("cifar", "flowers"))
    fastnet = MIXING | {"batch_size": 128, "width": 1, "augment": {"flip": True, "shift": 0.06}}
    fastnet["start_size"] = 32  # Smaller early batches would flatter the loop.
    yield against_bare("fastnet at 32 px", cifar, fastnet, steps=100)
    yield against_bare("ResNet-18 at 32 px", cifar, RESNET18_CIFAR.spec(), steps=20)
    yield against_bare("ResNet-18 at 224 px", flowers, RESNET18_PHOTOS.spec(), steps=8)


def imported(inputs: Inputs, name: str) -> Path:
    import_dataset(name, inputs[name], [inputs[name]], inputs.scratch / name)
    return inputs.scratch / name


def against_bare(
    title: str, store: Path, settings: dict[str, Any], steps: int, device: str = "cpu"
) -> Comparison:
    ranks, size = Ranks(torch.device(device)), settings["batch_size"]
    short = {"epochs": 1, "train_limit": steps * size, "val_fraction": 0, "pretrained": False}
    spec = JobSpec(dataset="data", **settings | short)

    def whole() -> Sample:
        # Rows are reported once the device has finished their steps.
        marks: list[tuple[int, float]] = []

        def mark(report: Report) -> None:
            if report.kind == "step":
                marks.append((report.step, time.perf_counter()))

        train(spec, store, store.parent / "run", ranks, report=mark)
        first, began = max(mark for mark in marks if mark[0] <= WARMUP_SHARE * steps)
        return {"images/s": (steps - first) * size / (marks[-1][1] - began)}

    def bare() -> Sample:
        task = ImageClassification(spec, Store(store), ranks, None)
        learner, rows = Learner(task, ranks), task.rows["train"][:size]
        x, target = task.batch(rows, Position(0, 1, 0), rows)

        def run(count: int) -> float:
            began = time.perf_counter()
            for _ in range(count):
                with ranks.autocast(task.recipe.precision):
                    loss = F.cross_entropy(learner.model(x), target)
                loss.backward()
                learner.optimizer.step()
                learner.optimizer.zero_grad()
            loss.item()
            return count * len(x) / (time.perf_counter() - began)

        run(round(WARMUP_SHARE * steps))
        return {"images/s": run(round((1 - WARMUP_SHARE) * steps))}

    return Comparison(f"The loop, {title}", {"bare step": bare, "whole loop": whole})
