"""What a job with no tuning makes of several datasets, and what more time adds to that."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from benchmarks.harness import Comparison, Contender, Inputs, Sample
from benchmarks.trainer import led_by

ROOT = Path(__file__).parents[2]
FASTAI_MODEL, FASTAI_EPOCHS = "convnext_tiny.fb_in22k", 3
TIME_LIMITS = (30, 120, 600)
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
"""What a worker sets for itself. Every contender gains from it."""


def defaults(inputs: Inputs) -> Iterator[Comparison]:
    for data in _datasets(inputs):
        earlier = _job(inputs, data, {}, checkout=inputs["release"])
        contenders = {"this release": _job(inputs, data, {}), "the earlier one": earlier}
        yield Comparison(f"The default job on {data.name}", contenders, repeats=1)


def fastai(inputs: Inputs) -> Iterator[Comparison]:
    for data in _datasets(inputs):
        script = ROOT / "benchmarks/fastai_peer.py"
        command = inputs["fastai"] / "bin/python", script, data, FASTAI_MODEL, FASTAI_EPOCHS
        contenders = {"mixcore": _job(inputs, data, {}), "fastai": _printed_by(command)}
        yield Comparison(f"The default job against fastai on {data.name}", contenders, repeats=1)


def second_job(inputs: Inputs) -> Iterator[Comparison]:
    for data in _datasets(inputs):
        kept = Path(mkdtemp(dir=inputs.scratch))
        contenders = {
            name: led_by("job's seconds", _job(inputs, data, {"seed": seed}, folder=kept))
            for seed, name in enumerate(("first", "second"))
        }
        yield Comparison(f"Two jobs on one import of {data.name}", contenders, repeats=1)


def time_limit(inputs: Inputs) -> Iterator[Comparison]:
    for data in _datasets(inputs):
        contenders = {f"{it} s": _job(inputs, data, {"time_limit": it}) for it in TIME_LIMITS}
        yield Comparison(f"Time limits on {data.name}", contenders, repeats=1)


def _datasets(inputs: Inputs) -> list[Path]:
    return sorted(it.parent for it in inputs["sets"].glob("*/test"))


def _job(
    inputs: Inputs,
    data: Path,
    spec: dict[str, Any],
    checkout: Path = ROOT,
    folder: Path | None = None,
) -> Contender:
    """Each call takes the next seed and, unless it is given a `folder`, starts with no cache."""
    seeds = count()

    def contender() -> Sample:
        scratch, fields = folder or mkdtemp(dir=inputs.scratch), {"seed": next(seeds)} | spec
        script = ROOT / "benchmarks/default_job.py"
        command = sys.executable, script, data.resolve(), scratch, json.dumps(fields)
        return _printed_by(command, PYTHONPATH=str(checkout))()

    return contender


def _printed_by(command: tuple[object, ...], **variables: str) -> Contender:
    environment = os.environ | KEEP_FREED_MEMORY | variables

    def contender() -> Sample:
        output = subprocess.check_output([*map(str, command)], env=environment)
        sample: Sample = json.loads(output.splitlines()[-1])
        return sample

    return contender
