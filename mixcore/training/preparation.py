"""What comes before a job's first step: building the cache that it reads."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from mixcore.data.store import Store
from mixcore.recipe import Devices
from mixcore.records import ImportProgress
from mixcore.reports import Preparing, Reporter
from mixcore.spec import JobSpec
from mixcore.tasks.catalogue import open_task
from mixcore.tasks.task import Task
from mixcore.training.estimate import estimate
from mixcore.training.ranks import Ranks

PROGRESS_SECONDS = 0.5


def prepare_for_gpus(
    spec: JobSpec, dataset: Path, init_from: Path | None, report: Reporter
) -> list[float]:
    """On a CPU, do what a job would otherwise hold GPUs for.

    Returns its estimated seconds on each number of them, unless there is nothing to choose.
    """
    ranks = Ranks(torch.device("cpu"))
    task = open_task(spec, Store(dataset), ranks, init_from, Devices(1, "bf16", gpu=True))
    prepare(task, ranks, report, lambda: False)
    return estimate(spec, task) if spec.devices == "auto" else []


class _Stopped(Exception):
    pass


def prepare(
    task: Task[Any], ranks: Ranks, report: Reporter, should_stop: Callable[[], bool]
) -> bool:
    """The leading rank builds. False, on every rank, if any of them was asked to stop first."""
    due = 0.0

    def meet(building: bool, stop: bool = False) -> bool:
        """Whether the leader is still building."""
        builders, stops = map(sum, zip(*ranks.collect(building, stop), strict=True))
        if stops:
            raise _Stopped
        return bool(builders)

    def progress(stage: str, done: int, total: int | None) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + PROGRESS_SECONDS
            report(Preparing(progress=ImportProgress(stage=stage, done=done, total=total)))
            meet(True, should_stop())

    try:
        if ranks.leads:
            task.cache.build(task.store.originals, progress)
        stop = False
        while meet(False, stop):
            stop = should_stop()
    except _Stopped:
        ranks.part_ways()
        return False
    return True
