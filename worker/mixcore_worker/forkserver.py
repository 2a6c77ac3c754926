"""The forkserver that starts the worker's children, with torch and timm already imported."""

import multiprocessing.forkserver
import os
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

ENVIRONMENT = {
    # numpy does only small sums here, and its idle threads would spin against torch's.
    "OPENBLAS_NUM_THREADS": "1",
    # Otherwise NCCL keeps the reason for a failure out of the rank's log.
    "NCCL_DEBUG": "WARN",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}


def start_forkserver() -> None:
    """Start it unless it is running. This does not wait for its imports."""
    os.environ.update(ENVIRONMENT | dict(os.environ))
    multiprocessing.set_forkserver_preload(["mixcore_worker.preload"])
    multiprocessing.forkserver.ensure_running()


def start_child(function: str, *arguments: Any) -> tuple[BaseProcess, Connection]:
    """Call `function(connection, *arguments)` of `entry_points`, in a new process."""
    start_forkserver()
    context = multiprocessing.get_context("forkserver")
    ours, theirs = context.Pipe()
    process = context.Process(target=_call, args=(function, theirs, *arguments))
    with theirs:
        process.start()
    return process, ours


def _call(name: str, *arguments: Any) -> None:
    # By name, so that the supervisor never imports torch.
    getattr(import_module("mixcore_worker.entry_points"), name)(*arguments)
