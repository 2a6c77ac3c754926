"""A running mixcore service to measure."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.harness import Contender, Sample
from mixcore.cli.local_service.processes import private_service
from mixcore.client import Client
from mixcore.schemas.responses import Job


@contextmanager
def running(home: Path, *roots: Path) -> Iterator[Client]:
    home.mkdir(exist_ok=True)
    with private_service(home, import_roots=":".join(map(str, roots))) as client:
        yield client


def finish(client: Client, spec: dict[str, Any]) -> Job:
    job = client.wait(client.submit(spec).id)
    if job.state != "succeeded":
        raise RuntimeError(job.error)
    return job


def mixcore(client: Client, data: Path, spec: dict[str, Any]) -> Contender:
    """Timed from the start of a fresh import to the job's result."""

    def contender() -> Sample:
        began = time.perf_counter()
        client.import_dataset("data", data)
        job = finish(client, spec | {"dataset": "data"})
        seconds = time.perf_counter() - began
        epochs, result = client.metrics(job.id).epochs, job.result or {}
        # Where there is no test split, the last epoch counts, as it does for timm.
        accuracy = result.get("test_accuracy") or epochs[-1]["val_accuracy"] or 0
        rate = statistics.median(row["samples_per_second"] or 0 for row in epochs)
        return {"seconds": seconds, "accuracy %": 100 * accuracy, "images/s": rate}

    return contender
