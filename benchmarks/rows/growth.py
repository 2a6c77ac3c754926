"""Time and private memory as a dataset grows tenfold."""

import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from benchmarks.harness import Comparison, Contender, Inputs, Sample
from benchmarks.service import finish, running
from mixcore.client import Client


def growth(inputs: Inputs) -> Iterator[Comparison]:
    folders = {count: _write(inputs.scratch / str(count), count) for count in (10_000, 100_000)}
    with running(inputs.scratch / "home", inputs.scratch) as client:
        contenders = {f"{n:,} images": _contender(client, path) for n, path in folders.items()}
        yield Comparison("Growth of the dataset", contenders)


def _write(folder: Path, count: int) -> Path:
    rng = np.random.default_rng(0)
    for index in range(count):
        (folder / str(index % 10)).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(rng.integers(0, 256, (32, 32, 3), dtype=np.uint8))
        image.save(folder / f"{index % 10}/{index}.jpg")
    return folder


def _contender(client: Client, folder: Path) -> Contender:
    spec = {"dataset": "data", "epochs": 1, "batch_size": 128, "width": 0.25, "devices": 2}

    def contender() -> Sample:
        began = time.perf_counter()
        importer = _peak_memory(lambda: client.import_dataset("data", folder))
        seconds = time.perf_counter() - began
        ranks = _peak_memory(lambda: finish(client, spec))
        return {"import seconds": seconds, "importer MB": importer, "ranks MB": ranks}

    return contender


def _peak_memory(work: Callable[[], object]) -> float:
    """Of the processes that `work` makes the service start. Mapped files are not private."""
    before, peak = set(psutil.Process().children(recursive=True)), 0
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(work)
        while wait([running], timeout=0.2).not_done:
            started = set(psutil.Process().children(recursive=True)) - before
            peak = max(peak, sum(map(_private_kilobytes, started)))
        running.result()
    return peak / 1000


def _private_kilobytes(process: psutil.Process) -> int:
    with suppress(OSError):
        text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
        return sum(map(int, re.findall(r"Private_Dirty: +(\d+)", text)))
    return 0
