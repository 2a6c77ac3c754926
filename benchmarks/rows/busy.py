"""A CPU job beside one busy program: the worker's choice of threads against a given number."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from benchmarks.harness import Comparison, Contender, Inputs, Sample
from benchmarks.service import finish, running
from mixcore.client import Client
from mixcore.runtime.resources import cores

JOB = {"dataset": "digits", "epochs": 8}


def busy(inputs: Inputs) -> Iterator[Comparison]:
    """The second table shows whether the worker gives up threads when it need not."""
    with running(inputs.scratch / "home", inputs.scratch) as client:
        finish(client, JOB | {"epochs": 1})  # The import and the cache are not timed.
        default = _job(client, JOB)
        with _busy_program():
            contenders = {"threads: 1": _job(client, JOB | {"threads": 1}), "default": default}
            yield Comparison("A job beside one busy program", contenders)
        every_core = _job(client, JOB | {"threads": cores()})
        contenders = {f"threads: {cores()}": every_core, "default": default}
        yield Comparison("The same job on a quiet machine", contenders)


def _job(client: Client, spec: dict[str, Any]) -> Contender:
    def contender() -> Sample:
        began = time.perf_counter()
        finish(client, spec)
        return {"seconds": time.perf_counter() - began}

    return contender


@contextmanager
def _busy_program() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()
