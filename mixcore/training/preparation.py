"""What comes before a job's first step: building the cache that it reads."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from mixcore.data.store import Store
from mixcore.runtime.progress import throttled
from mixcore.schemas.job import JobSpec
from mixcore.schemas.messages import Preparing, Reporter
from mixcore.schemas.responses import ImportProgress
from mixcore.training.defaults import Devices
from mixcore.training.estimate import estimate
from mixcore.training.ranks import Ranks
from mixcore.training.task import Task, open_task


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


class Stopped(Exception):
    """Raised on every rank, if any was asked to stop before the first step."""


def prepare(
    task: Task[Any], ranks: Ranks, report: Reporter, should_stop: Callable[[], bool]
) -> None:
    """Build the cache on rank 0."""

    def sync(building: bool, stop: bool = False) -> bool:
        """Exchange status between the ranks, and return whether rank 0 is still building."""
        builders, stops = map(sum, zip(*ranks.all_gather(building, stop), strict=True))
        if stops:
            raise Stopped
        return bool(builders)

    @throttled
    def progress(so_far: ImportProgress) -> None:
        report(Preparing(progress=so_far))
        sync(True, should_stop())

    if ranks.is_main:
        task.cache.build(task.store.originals, progress)
    stop = False
    while sync(False, stop):
        stop = should_stop()
