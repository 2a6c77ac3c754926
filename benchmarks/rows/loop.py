"""The whole training loop, against a bare forward, backward and step on one resident batch."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.harness import Comparison, Contender, Inputs, Sample
from benchmarks.recipes import MIXING, RESNET18_CIFAR, RESNET18_PHOTOS
from benchmarks.samples import imported
from mixcore.data.store import Store
from mixcore.runtime.startup import keep_freed_memory
from mixcore.schemas.job import JobSpec
from mixcore.schemas.messages import Measured, Report
from mixcore.training.graphs import GraphedFunction
from mixcore.training.ranks import Ranks
from mixcore.training.run import train
from mixcore.training.sampler import Sampler
from mixcore.training.task import Position, Shard, open_task
from mixcore.training.train_step import TrainStep

WARMUP_SHARE = 0.25


def loop(inputs: Inputs) -> Iterator[Comparison]:
    keep_freed_memory()  # As a rank does. Both contenders gain from it.
    cifar, flowers = (imported(inputs, name) for name in ("cifar", "flowers"))
    fastnet = MIXING | {"batch_size": 128, "width": 1, "augment": {"flip": True, "shift": 0.06}}
    fastnet["start_size"] = 32  # Smaller early batches would flatter the loop.
    yield against_bare("fastnet at 32 px", cifar, fastnet, steps=100)
    yield against_bare("ResNet-18 at 32 px", cifar, RESNET18_CIFAR.spec(), steps=20)
    yield against_bare("ResNet-18 at 224 px", flowers, RESNET18_PHOTOS.spec(), steps=8)


def against_bare(title: str, store: Path, settings: dict[str, Any], steps: int) -> Comparison:
    spec, ranks = shortened(settings, steps), Ranks(torch.device("cpu"))
    contenders = {"bare step": bare(spec, store, ranks), "whole loop": whole(spec, store, ranks)}
    return Comparison(f"The loop, {title}", contenders)


def shortened(settings: dict[str, Any], steps: int, epochs: int = 1) -> JobSpec:
    short = {"train_limit": steps * settings["batch_size"], "val_fraction": 0, "pretrained": False}
    return JobSpec(dataset="data", **settings | short | {"epochs": epochs})


def whole(spec: JobSpec, store: Path, ranks: Ranks) -> Contender:
    # A GPU's steps are reported in bursts, so only the end of an epoch marks a known time.
    kind = "step" if ranks.device.type == "cpu" else "epoch"

    def contender() -> Sample:
        marks: list[tuple[int, float]] = []

        def mark(report: Report) -> None:
            if isinstance(report, Measured) and report.kind == kind:
                marks.append((report.step, time.perf_counter()))

        train(spec, store, store.parent / "run", ranks, report=mark)
        steps, ended = marks[-1]
        first, began = max(mark for mark in marks if mark[0] <= WARMUP_SHARE * steps)
        return {"images/s": (steps - first) * (spec.batch_size or 0) / (ended - began)}

    return contender


def bare(spec: JobSpec, store: Path, ranks: Ranks, replayed: bool = False) -> Contender:
    def contender() -> Sample:
        task = open_task(spec, Store(store), ranks)
        train_step, order = TrainStep(task, ranks), Sampler(task.rows["train"], task.recipe)
        x, target = task.batch(Shard.whole(order.rows(0)), Position(0, 1, 0))
        for group in train_step.optimizer.param_groups:
            group["capturable"] = replayed

        def launch() -> Tensor:
            with ranks.autocast(task.recipe.precision):
                loss = F.cross_entropy(train_step.model(x), target)
            loss.backward()
            train_step.optimizer.step()
            train_step.optimizer.zero_grad()
            return loss.detach()

        step = GraphedFunction(launch, ranks.device) if replayed else launch

        def run(count: int) -> float:
            began = time.perf_counter()
            [step() for _ in range(count)][-1].item()
            return count * len(x) / (time.perf_counter() - began)

        run(round(WARMUP_SHARE * order.steps))
        return {"images/s": run(round((1 - WARMUP_SHARE) * order.steps))}

    return contender
