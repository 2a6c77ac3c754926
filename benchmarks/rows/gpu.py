"""The rows for GPUs. They need only the trainer's packages."""

import json
import re
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen
from tempfile import mkdtemp
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.harness import Comparison, Contender, Inputs, Sample
from benchmarks.recipes import MIXING, RESNET18_CIFAR, RESNET18_PHOTOS
from benchmarks.rows.loop import bare, imported, shortened, whole
from benchmarks.timm_peer import timm
from mixcore.data import feed
from mixcore.reports import Report
from mixcore.spec import JobSpec
from mixcore.training.ranks import Ranks
from mixcore.training.run import train

TO_94: dict[str, Any] = {
    "model": "fastnet_xl",
    "epochs": 14,
    "label_smoothing": 0.2,
    "mix_method": "none",
    "augment": {"flip": True, "shift": 0.125},
    "val_fraction": 0,
}
WARM_RUNS = 5


def gpu_same32(inputs: Inputs) -> Iterator[Comparison]:
    recipe = replace(RESNET18_CIFAR, epochs=3)
    ours = _trainer(imported(inputs, "cifar"), recipe.spec())
    peer = timm(inputs["timm"], inputs["cifar"], recipe.flags(), tuned=True, device="cuda")
    yield Comparison(
        "ResNet-18 at 32 px", {"tuned timm": lambda: _rate_first(peer()), "mixcore": ours}
    )


def gpu_loop(inputs: Inputs) -> Iterator[Comparison]:
    spec = shortened(replace(RESNET18_PHOTOS, model="resnet50", batch=64).spec(), 56, epochs=4)
    place = spec, imported(inputs, "flowers"), Ranks(torch.device("cuda:0"))

    def streamed() -> Sample:
        with patch.object(feed, "RESIDENT_SHARE", 0):
            return whole(*place)()

    contenders = {
        "bare step, as a CUDA graph": bare(*place, replayed=True),
        "bare step": bare(*place),
        "whole loop": whole(*place),
        "whole loop, data on the host": streamed,
    }
    yield Comparison("The loop, ResNet-50 at 224 px", contenders)


def gpu_cifar94(inputs: Inputs) -> Iterator[Comparison]:
    """Each tool trains once to warm up, and then several times in the same process."""
    store, ranks = imported(inputs, "cifar"), Ranks(torch.device("cuda:0"))

    def runs() -> Iterator[tuple[float, float]]:
        for seed in count():
            spec, began = JobSpec(dataset="data", seed=seed, **TO_94), time.perf_counter()
            result = train(spec, store, inputs.scratch / "run", ranks) or {}
            yield time.perf_counter() - began, result["test_accuracy"] or 0

    contenders = {
        "mixcore": lambda: _once_warm(runs()),
        "airbench": lambda: _once_warm(_airbench(inputs["airbench"])),
    }
    yield Comparison("CIFAR-10 to 94%", contenders, repeats=1)


def scaling(inputs: Inputs) -> Iterator[Comparison]:
    """Each device gets the same batch. Without GPUs, this uses one and two CPU ranks."""
    store, gpus = imported(inputs, "cifar"), torch.cuda.device_count()
    each, steps = (512, 2000) if gpus else (128, 100)
    contenders = {}
    for size in (size for size in (1, 2, 4, 8) if size <= (gpus or 2)):
        samples = min(50_000, each * size * steps)
        spec = {"batch_size": each * size, "train_limit": samples, "val_fraction": 0}
        spec["epochs"] = each * size * steps // samples
        model = {"model": "preact_resnet18" if gpus else "fastnet"}
        contenders[f"{size} devices"] = _trainer(store, MIXING | spec | model, size)
    yield Comparison("Scaling", contenders)


def _rate_first(sample: Sample) -> Sample:
    return {"images/s": sample["images/s"]} | sample


def _trainer(store: Path, settings: dict[str, Any], devices: int = 1) -> Contender:
    def contender() -> Sample:
        folder = Path(mkdtemp(dir=store.parent))
        arguments = devices, JobSpec(dataset="data", **settings), store, folder
        torch.multiprocessing.spawn(_rank, arguments, devices)  # type: ignore[attr-defined, no-untyped-call]
        sample: Sample = json.loads((folder / "sample.json").read_text())
        return sample

    return contender


def _rank(rank: int, size: int, spec: JobSpec, store: Path, folder: Path) -> None:
    device = torch.device(f"cuda:{rank}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    torch.set_num_threads(1)
    ranks = Ranks.join(folder / "meeting", device, rank, size) if size > 1 else Ranks(device)
    reports: list[Report] = []
    began = time.perf_counter()
    result = train(spec, store, folder, ranks, report=reports.append) or {}
    seconds = time.perf_counter() - began
    if ranks.leads:
        rates = [r.row["samples_per_second"] or 0 for r in reports if r.kind == "epoch"]
        sample = {"images/s": statistics.median(rates), "training seconds": seconds}
        sample["accuracy %"] = 100 * (result["test_accuracy"] or 0)
        (folder / "sample.json").write_text(json.dumps(sample))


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
