"""What mixcore implements itself, against the library that would otherwise do it."""

import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any
from unittest.mock import patch

import joblib
import timm.optim
import torch
from joblib.externals.loky import get_reusable_executor

from benchmarks.harness import Comparison, Contender, Inputs, Sample
from benchmarks.recipes import MIXING, RESNET18_CIFAR, RESNET18_PHOTOS
from benchmarks.rows.loop import bare, shortened
from benchmarks.samples import imported
from mixcore.data.importer import import_dataset, pipeline
from mixcore.models import convolution
from mixcore.runtime.resources import cores
from mixcore.runtime.startup import keep_freed_memory
from mixcore.training import optimizers
from mixcore.training.ranks import Ranks


def muon(inputs: Inputs) -> Iterator[Comparison]:
    # A CPU that is held to AVX2 for this row still says that it has bfloat16.
    precision = "auto" if torch.backends.cpu.get_cpu_capability() == "AVX512" else "fp32"
    for title, step in _default_steps(inputs, optimizer="muon", precision=precision):
        theirs = _patched(step, optimizers, "Muon", _timm_muon)
        yield Comparison(f"A step with Muon, {title}", {"timm's": theirs, "mixcore's": step})


def winograd(inputs: Inputs) -> Iterator[Comparison]:
    ranks, given = Ranks(torch.device("cpu")), {"precision": "fp32"}
    whole = {
        f"ResNet-18 at {it.size} px": bare(shortened(it.spec() | given, steps), data, ranks)
        for it, steps, data in (
            (RESNET18_CIFAR, 8, imported(inputs, "cifar")),
            (RESNET18_PHOTOS, 4, imported(inputs, "flowers")),
        )
    }
    for title, step in (*whole.items(), *_default_steps(inputs, **given)):
        switch = partial(_patched, step, convolution, "WINOGRAD_PAYS")
        yield Comparison(f"Winograd, {title}", {"off": switch(False), "on": switch(True)})


def parallel(inputs: Inputs) -> Iterator[Comparison]:
    for name in ("cifar", "flowers"):

        def run(name: str = name) -> Sample:
            began = time.perf_counter()
            import_dataset(name, inputs[name], [inputs[name]], inputs.scratch / name)
            seconds = time.perf_counter() - began
            # The service runs each import in a new process, so joblib starts cold every time.
            get_reusable_executor().shutdown()
            return {"seconds": seconds}

        theirs = _patched(run, pipeline, "map_chunks", _joblib_map)
        yield Comparison(f"Importing {name}", {"mixcore's map": run, "joblib's": theirs})


def _default_steps(inputs: Inputs, **given: str) -> Iterator[tuple[str, Contender]]:
    keep_freed_memory()
    ranks, settings = Ranks(torch.device("cpu")), MIXING | given
    small = shortened(settings | {"batch_size": 128}, steps=40)
    yield "fastnet at 32 px", bare(small, imported(inputs, "cifar"), ranks)
    photos = shortened(settings | {"batch_size": 32, "model": "resnet18", "freeze": 0.5}, steps=4)
    yield "half of ResNet-18 at 224 px", bare(photos, imported(inputs, "flowers"), ranks)


def _patched(contender: Contender, module: object, name: str, value: object) -> Contender:
    def run() -> Sample:
        with patch.object(module, name, value):
            return contender()

    return run


def _timm_muon(groups: list[dict[str, Any]], lr: float, decay: float, _: object) -> Any:
    """With as few iterations as mixcore's, where its own default is five."""
    groups = [it | {"use_fallback": not it.get("orthogonal", True)} for it in groups]
    return timm.optim.Muon(groups, lr, decay, momentum=0.6, nesterov=True, ns_steps=3)


def _joblib_map(work: Any, items: Any, chunk_size: int) -> Iterator[tuple[list[Any], Any]]:
    stream, sent = iter(items), deque[list[Any]]()

    def calls() -> Iterator[Any]:
        while chunk := list(islice(stream, chunk_size)):
            sent.append(chunk)
            yield joblib.delayed(work)(chunk)

    for result in joblib.Parallel(cores(), return_as="generator")(calls()):
        yield sent.popleft(), result
