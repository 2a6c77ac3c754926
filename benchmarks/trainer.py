"""The trainer alone, on real ranks in fresh processes, with none of the service's packages."""

import json
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import torch

from benchmarks.harness import Contender, Sample
from mixcore.runtime.startup import keep_freed_memory
from mixcore.schemas.job import JobSpec
from mixcore.schemas.messages import Report
from mixcore.training.ranks import Ranks
from mixcore.training.run import train


@dataclass(frozen=True)
class Layout:
    ranks: int = 1
    threads: int = 1
    grouped: bool = False
    """Whether a single rank joins a group too, and so takes the step that several would."""
    apart: bool = False
    """Whether the ranks each train alone, which shows the most that the machine could give them."""
    before: Callable[[], None] | None = None
    """Called first in each rank's process."""


def trainer(store: Path, settings: dict[str, Any], layout: Layout = Layout()) -> Contender:
    """Each call trains with the next seed, on GPUs if there are any."""
    seeds = count()

    def contender() -> Sample:
        folder = Path(mkdtemp(dir=store.parent))
        arguments = layout, JobSpec(dataset="data", seed=next(seeds), **settings), store, folder
        torch.multiprocessing.spawn(_rank, arguments, layout.ranks)  # type: ignore[attr-defined, no-untyped-call]
        samples: list[Sample] = [json.loads(it.read_text()) for it in folder.glob("*.json")]
        return samples[0] | {"images/s": sum(sample["images/s"] for sample in samples)}

    return contender


def led_by(column: str, contender: Contender) -> Contender:
    """The same contender, compared by `column`."""
    return lambda: {column: (sample := contender())[column]} | sample


def _rank(rank: int, layout: Layout, spec: JobSpec, store: Path, folder: Path) -> None:
    if layout.before:
        layout.before()
    keep_freed_memory()
    torch.set_num_threads(layout.threads)
    device = torch.device(f"cuda:{rank}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    ranks = Ranks(device)
    if (layout.ranks > 1 and not layout.apart) or layout.grouped:
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        ranks = Ranks.join(folder / "meeting", device, rank, layout.ranks)
    reports: list[Report] = []
    began = time.perf_counter()
    result = train(spec, store, folder / f"rank-{rank}", ranks, report=reports.append) or {}
    seconds = time.perf_counter() - began
    if ranks.is_main:
        rates = [r.row["samples_per_second"] or 0 for r in reports if r.kind == "epoch"]
        sample = {"images/s": statistics.median(rates), "training seconds": seconds}
        if accuracy := result.get("test_accuracy"):
            sample["accuracy %"] = 100 * accuracy
        (folder / f"{rank}.json").write_text(json.dumps(sample))
    if ranks.backend:
        torch.distributed.destroy_process_group()
