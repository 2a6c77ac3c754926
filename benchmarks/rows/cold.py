"""Training from a store of photos that is on the disk alone, and larger than the memory allowed.

This needs the right to make a memory cgroup, which root has.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import torch

from benchmarks.harness import Comparison, Inputs, Sample
from benchmarks.recipes import MIXING
from benchmarks.samples import imported, repeated
from mixcore.data import caches
from mixcore.data.photos import USUAL_SIDE
from mixcore.data.store import Store
from mixcore.runtime.startup import keep_freed_memory
from mixcore.schemas.job import JobSpec
from mixcore.schemas.messages import Measured, Report
from mixcore.training.ranks import Ranks
from mixcore.training.run import train
from mixcore.training.sampler import Sampler
from mixcore.training.task import Shard, open_task
from mixcore.training.trainer import PREFETCH_STEPS

PHOTOS = caches.photos(USUAL_SIDE)
COPIES, LIMIT = 40, 2 * 2**30
CROPS = {"dataset": "data", "epochs": 1, "val_fraction": 0, "augment": {"crop_scale": 0.5}}
QUICK = CROPS | MIXING | {"model": "fastnet", "batch_size": 128, "train_limit": 128 * 100}
"""The quicker the model, the more the disk shows."""
READING = CROPS | {"pretrained": False, "batch_size": 64, "train_limit": 64 * 200}


def cold(inputs: Inputs) -> Iterator[Comparison]:
    store = repeated(imported(inputs, "flowers"), COPIES)
    size = (store / PHOTOS.name).stat().st_size / 1e9
    with _memory_group() as group:
        for title, settings in {
            "The loop, fastnet": QUICK,
            "Batches alone, 224 px": READING,
        }.items():
            run = partial(_in_child, store, JobSpec.model_validate(settings), group)
            contenders = {"warm": partial(run, True), "cold": partial(run, False)}
            yield Comparison(f"{title}: {size:.1f} GB of photos in {LIMIT >> 30} GiB", contenders)


@contextmanager
def _memory_group() -> Iterator[Path]:
    first_version = Path("/sys/fs/cgroup/memory").is_dir()
    group = Path("/sys/fs/cgroup", "memory" * first_version, f"mixcore-{os.getpid()}")
    group.mkdir()
    try:
        (group / ("memory.limit_in_bytes" if first_version else "memory.max")).write_text(
            str(LIMIT)
        )
        yield group
    finally:
        group.rmdir()


def _in_child(store: Path, spec: JobSpec, group: Path, warm: bool) -> Sample:
    child = get_context("spawn").Process(target=_measure, args=(store, spec, group, warm))
    (result := store / "sample.json").unlink(missing_ok=True)
    child.start()
    child.join()
    sample: Sample = json.loads(result.read_text())
    return sample


def _measure(store: Path, spec: JobSpec, group: Path, warm: bool) -> None:
    """A run reads a random tenth of the store. Read beforehand, that part fits in the memory."""
    (group / "cgroup.procs").write_text(str(os.getpid()))
    keep_freed_memory()
    ranks = Ranks(torch.device("cpu"))
    task = open_task(spec, Store(store), ranks)
    order, files = (
        Sampler(task.rows["train"], task.recipe),
        PHOTOS.files(store, len(task.store.samples)),
    )
    with (store / PHOTOS.name).open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    for row in task.rows["train"].tolist() if warm else ():
        files[row]
    times: list[float] = []

    def mark(report: Report) -> None:
        if isinstance(report, Measured) and report.kind == "step":
            times.append(time.perf_counter())

    before = _bytes_read()
    if spec.model == "fastnet":
        train(spec, store, store / "run", ranks, report=mark)
    else:
        for step in range(order.steps):
            task.batch(Shard.whole(order.rows(step)), order.position(step))
            task.prefetch(Shard.whole(order.rows(step + PREFETCH_STEPS)))
            times.append(time.perf_counter())
    sample = {
        "images/s": (len(times) - 1) * order.batch_size / (times[-1] - times[0]),
        "bytes read / needed": (_bytes_read() - before) / files.lengths[task.rows["train"]].sum(),
    }
    (store / "sample.json").write_text(json.dumps(sample))


def _bytes_read() -> int:
    """From the disk, by this process."""
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counts["read_bytes"])
