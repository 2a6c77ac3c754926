"""What runs in the worker's child processes: a rank, an import, a preparation or a probe."""

import errno
import logging
import math
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from multiprocessing.connection import Connection
from pathlib import Path

import torch
import torch.distributed as dist

from mixcore.data.importer import import_dataset
from mixcore.errors import MixcoreError, PassingFault, first_line
from mixcore.models.registry import catalogue
from mixcore.runtime.logs import start_logging
from mixcore.runtime.settings import Settings
from mixcore.schemas import messages
from mixcore.schemas.messages import Assignment, Ended
from mixcore.schemas.responses import ImportProgress
from mixcore.training.preparation import prepare_for_gpus
from mixcore.training.ranks import Ranks
from mixcore.training.run import train
from mixcore_worker.channel import ChildChannel, ChildControl
from mixcore_worker.machine import Gpu, network_interface

OUT_OF_MEMORY = "out of memory|can't allocate memory|_ALLOC_FAILED"
NCCL_CAUSE = r"(?i)last error:\s*(\S.*)"
"""The first line of NCCL's errors gives only their kind."""
HANG_STALLS = 10
"""A live rank that finishes no batch in this many times `stall_seconds` counts as hung."""
LONG_WAITS = 12
"""A step that may compile gets this many times as long."""
GPU_THREADS = 2
"""The most threads for a GPU's rank. More gain nothing, and spin against other workers' threads."""
PEER_SECONDS = 2
"""A rank that loses a peer waits this long, so that the peer's own error is reported first."""

log = logging.getLogger(__name__)


def find_gpus() -> tuple[list[Gpu], str | None]:
    """The GPUs that torch can use, and why it cannot use another."""
    gpus, trouble = [], None
    # The count comes from the driver, and includes GPUs that this build of torch cannot use.
    for index in range(torch.cuda.device_count()):
        try:
            torch.ones(1, device=index).add(1).item()
        except RuntimeError as error:
            trouble = f"GPU {index} cannot run torch {torch.__version__}: {first_line(error)}"
        else:
            found = torch.cuda.get_device_properties(index)
            gpus.append(Gpu(index, found.name, str(found.uuid)))
    return gpus, trouble


def probe(connection: Connection) -> None:
    gpus, trouble = find_gpus()
    with suppress(BrokenPipeError):  # The worker was stopped while it started.
        connection.send((gpus, catalogue(), trouble))


def _entry_point(run: Callable[..., Ended]) -> Callable[..., None]:
    """Make `run` a child's main function: open its channel, report how it ended, and exit."""

    @wraps(run)
    def main(connection: Connection, control: ChildControl, *arguments: object) -> None:
        channel = ChildChannel(connection, control)
        try:
            ending = run(channel, *arguments)
        except Exception as error:
            outcome, reason = explain(error)
            log.error("%s", reason, exc_info=not isinstance(error, MixcoreError))
            time.sleep(PEER_SECONDS if outcome == "fault" else 0)
            # A file's name need not be UTF-8, but JSON has to be.
            ending = Ended(outcome=outcome, error=reason.encode(errors="backslashreplace").decode())
        channel.report(ending)
        os._exit(0)  # Tearing down a process group can wait for peers that have gone.

    return main


@_entry_point
def run_import(channel: ChildChannel, assignment: Assignment, settings: Settings) -> Ended:
    work, folder = assignment.work, settings.files.attempt(assignment.id, assignment.attempt)
    assert isinstance(work, messages.Import)
    start_logging(f"import {assignment.id}")
    path, roots = work.path, work.roots
    if work.upload:
        path = (settings.storage / work.upload).resolve()
        roots = [path.parent]  # What an upload names is never looked for in the import roots.

    def report(progress: ImportProgress) -> None:
        channel.report(messages.Importing(progress=progress))

    earlier = [settings.storage / it for it in work.earlier]
    result = import_dataset(work.name, path, roots, folder, work.options, report, earlier)
    return Ended(outcome="succeeded", result=result)


@_entry_point
def run_preparation(channel: ChildChannel, assignment: Assignment, settings: Settings) -> Ended:
    work, storage = assignment.work, settings.storage
    assert isinstance(work, messages.Preparation)
    start_logging(f"preparation of job {assignment.id}")
    torch.set_num_threads(1)
    init_from = work.init_from and storage / work.init_from
    estimates = prepare_for_gpus(work.spec, storage / work.dataset, init_from, channel.report)
    return Ended(outcome="succeeded", result={"estimates": estimates})


@_entry_point
def run_rank(
    channel: ChildChannel, assignment: Assignment, settings: Settings, rank: int, device: str
) -> Ended:
    work, folder = assignment.work, settings.files.attempt(assignment.id, assignment.attempt)
    assert isinstance(work, messages.Training)
    hang_seconds = HANG_STALLS * settings.stall_seconds
    stepping = False

    def apply_control() -> bool:
        control = channel.control
        # Loaders size themselves by the threads at the start, which a passing load must not cut.
        most = GPU_THREADS if device != "cpu" else control.spare if stepping else None
        threads = work.spec.threads or min(control.threads, most or control.threads)
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
        return control.stop

    def heartbeat() -> None:
        nonlocal stepping
        stepping = True
        channel.expect_progress(hang_seconds)
        apply_control()

    folder.mkdir(parents=True, exist_ok=True)
    with settings.files.log(assignment.id, assignment.attempt, rank).open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    start_logging(f"job {assignment.id} rank {rank}")
    apply_control()
    channel.expect_progress(hang_seconds)  # NCCL can hang as it connects.
    ranks = _join_ranks(work, settings, folder / "rendezvous", rank, torch.device(device))
    channel.expect_progress(math.inf)  # Downloading weights can take any time.
    ranks = replace(
        ranks,
        heartbeat=heartbeat,
        extend_deadline=lambda: channel.expect_progress(LONG_WAITS * hang_seconds),
        suspend_deadline=lambda: channel.expect_progress(math.inf),
    )
    result = train(
        work.spec,
        settings.storage / work.dataset,
        folder,
        ranks,
        report=channel.report,
        should_stop=apply_control,
        checkpoints=[settings.storage / path for path in work.checkpoints],
        init_from=work.init_from and settings.storage / work.init_from,
    )
    return Ended(outcome="succeeded" if result else "interrupted", result=result)


def _join_ranks(
    work: messages.Training, settings: Settings, rendezvous: Path, rank: int, device: torch.device
) -> Ranks:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if work.world_size == 1:
        return Ranks(device)
    library = "NCCL" if device.type == "cuda" else "GLOO"
    if not os.environ.get(variable := f"{library}_SOCKET_IFNAME"):
        try:
            interface = network_interface(settings, work.world_size > len(work.devices))
        except OSError as error:
            raise dist.DistError(f"No route to {settings.url}: {error}") from error
        # NCCL takes a name as a prefix, unless it follows an equals sign.
        os.environ[variable] = f"={interface}" if library == "NCCL" else interface
    return Ranks.join(rendezvous, device, rank, work.world_size)


def explain(error: Exception) -> tuple[messages.Outcome, str]:
    """Whose fault `error` is, and a sentence for the user."""
    text = first_line(error)
    if isinstance(error, MixcoreError):
        return "fault" if isinstance(error, PassingFault) else "failed", str(error)
    if cause := re.search(NCCL_CAUSE, str(error)):
        text = f"{text.rstrip()}: {cause[1]}"
    # Much of torch raises plain RuntimeErrors, which only their text tells apart.
    if isinstance(error, MemoryError) or re.search(OUT_OF_MEMORY, text):
        return "out_of_memory", "The device ran out of memory."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "failed", f"The storage disk is full ({error.strerror}). Free some space on it."
    if "/dev/shm" in str(error):
        return "failed", "Shared memory is too small for NCCL. Raise the container's shm_size."
    if isinstance(error, dist.DistError) or re.search("(?i)gloo|nccl", text):
        return "fault", f"The ranks lost each other: {text}"
    machinery = isinstance(error, OSError | BrokenExecutor) or re.search("CUDA|CUDNN|cuDNN", text)
    return "fault" if machinery else "failed", f"{type(error).__name__}: {text}"
