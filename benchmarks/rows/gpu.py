"""The rows for GPUs. They need only the trainer's packages."""

import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import torch

from benchmarks.harness import Comparison, Contender, Inputs, Sample
from benchmarks.recipes import MIXING, RESNET18_CIFAR, RESNET18_PHOTOS
from benchmarks.rows.loop import against_bare, imported
from benchmarks.timm_peer import timm
from mixcore.reports import Report
from mixcore.spec import JobSpec
from mixcore.training.ranks import Ranks
from mixcore.training.run import train

TO_94 = {"epochs": 16, "width": 4, "batch_size": 1024, "val_fraction": 0, "mix_method": "none"}


def gpu_same32(inputs: Inputs) -> Iterator[Comparison]:
    recipe = replace(RESNET18_CIFAR, epochs=5)
    ours = _trainer(imported(inputs, "cifar"), recipe.spec())
    peer = timm(inputs["timm"], inputs["cifar"], recipe.flags(), tuned=True, device="cuda")
    yield Comparison(
        "ResNet-18 at 32 px", {"tuned timm": lambda: _rate_first(peer()), "mixcore": ours}
    )


def gpu_loop(inputs: Inputs) -> Iterator[Comparison]:
    torch.backends.cudnn.benchmark = True
    spec = replace(RESNET18_PHOTOS, model="resnet50", batch=64).spec()
    yield against_bare("ResNet-50 at 224 px", imported(inputs, "flowers"), spec, 56, "cuda:0")


def gpu_cifar94(inputs: Inputs) -> Iterator[Comparison]:
    ours = _trainer(imported(inputs, "cifar"), TO_94 | {"augment": {"flip": True}})

    def trained() -> Sample:
        sample = ours()
        return {name: sample[name] for name in ("training seconds", "accuracy %")}

    yield Comparison("CIFAR-10 to 94%", {"mixcore": trained, "airbench": _airbench(inputs)})


def scaling(inputs: Inputs) -> Iterator[Comparison]:
    """Each device gets the same batch. Without GPUs, this uses one and two CPU ranks."""
    store, gpus = imported(inputs, "cifar"), torch.cuda.device_count()
    each, steps = (512, 2000) if gpus else (128, 100)
    contenders = {}
    for count in (count for count in (1, 2, 4, 8) if count <= (gpus or 2)):
        samples = min(50_000, each * count * steps)
        spec = {"batch_size": each * count, "train_limit": samples, "val_fraction": 0}
        spec["epochs"] = each * count * steps // samples
        model = {"model": "preact_resnet18" if gpus else "fastnet"}
        contenders[f"{count} devices"] = _trainer(store, MIXING | spec | model, count)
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
    torch.backends.cudnn.benchmark = True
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


def _airbench(inputs: Inputs) -> Contender:
    """Its own clock, which leaves out compiling, for the first run after its warm-up."""
    script = inputs["airbench"]

    def contender() -> Sample:
        command = [sys.executable, "-u", str(script)]
        with subprocess.Popen(command, cwd=script.parent, stdout=subprocess.PIPE, text=True) as run:
            finals = (line for line in run.stdout or () if re.search(r"\|\s+eval\s+\|", line))
            _warmup, line = next(finals), next(finals)
            run.kill()
        *_, accuracy, seconds = map(float, re.findall(r"\d+\.\d+", line))
        return {"training seconds": seconds, "accuracy %": 100 * accuracy}

    return contender
