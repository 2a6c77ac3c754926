"""`mixcore doctor`. It contacts nothing but the service and the broker that the settings name."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Literal

import typer
from rich.filesize import decimal

from mixcore.cli.output import Exit, count, one_line, say, say_json
from mixcore.cli.session import is_running
from mixcore.client import Client
from mixcore.errors import MixcoreError, ServiceError
from mixcore.settings import Settings, load_settings

SHARED_MEMORY = Path("/dev/shm")
NVIDIA_DRIVER = Path("/dev/nvidiactl")
FULL_BYTES, LOW_BYTES, NCCL_BYTES = 250 * 10**6, 5 * 10**9, 10**9

# These run apart, as the worker's own code: the library imports neither it nor its broker.
_GPUS = """
import json, types
from mixcore_worker.child import probe
tell = lambda found: print(json.dumps([[gpu.name for gpu in found[0]], found[2]]))
probe(types.SimpleNamespace(send=tell))
"""
_BROKER = """
from celery import Celery
from mixcore.settings import load_settings
Celery(config_source=load_settings().celery()).connection().ensure_connection(max_retries=0)
print("null")
"""


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "warning", "failed"]
    found: str
    advice: str | None = None


class Doctor:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def service(self) -> Finding:
        with Client() as client:
            if not is_running(client, self.settings):
                return Finding("ok", f"None at {client.url}, so commands start a private one.")
            try:
                workers = client.workers()
            except ServiceError as error:
                if error.status != 401 or not self._has_only_the_workers_token():
                    raise
                if client.is_ready():
                    return Finding("ok", f"{client.url} has a worker.")
                workers = []
        if not workers:
            return Finding("failed", f"{client.url} has no worker.", "Run `mixcore worker`.")
        devices = ", ".join(f"{len(it.devices)} {it.kind} on {it.host}" for it in workers)
        return Finding("ok", f"{client.url} has {count(len(workers), 'worker')}: {devices}.")

    def gpus(self) -> Finding:
        names, trouble = self._gpus
        install = "Update the NVIDIA driver, or install a torch that was built for it."
        if self.settings.cpu_devices:
            return Finding("ok", "MIXCORE_CPU_DEVICES is set, so none is used.")
        if trouble:
            return Finding("failed", trouble, install)
        if names:
            return Finding("ok", f"{', '.join(names)}.")
        if not NVIDIA_DRIVER.exists():
            advice = "For a GPU, install NVIDIA's driver. In Docker, add docker-compose.gpu.yml."
            return Finding("warning", "None, so this machine trains on its CPU.", advice)
        if "CUDA_VISIBLE_DEVICES" in os.environ:
            return Finding("warning", "torch sees none.", "Check CUDA_VISIBLE_DEVICES.")
        return Finding("failed", "There is an NVIDIA driver, but torch sees no GPU.", install)

    def broker(self) -> Finding:
        password = self.settings.broker_password_file
        if not self.settings.broker_url:
            _try_writing(folder := self.settings.storage / "broker")
            return Finding("ok", f"Files in {folder}.")
        if password and not password.exists():
            return Finding(
                "failed", f"{password} is missing.", "Check MIXCORE_BROKER_PASSWORD_FILE."
            )
        _run(_BROKER)
        return Finding("ok", "MIXCORE_BROKER_URL answers.")

    def storage(self) -> Finding:
        room = {it: _try_writing(it) for it in (self.settings.home, self.settings.storage)}
        found = ", and ".join(f"{it} has {decimal(free)} free" for it, free in room.items()) + "."
        free = min(room.values())
        if free >= LOW_BYTES:
            return Finding("ok", found)
        advice = "Free some space, or move MIXCORE_HOME or MIXCORE_STORAGE to a larger disk."
        return Finding("failed" if free < FULL_BYTES else "warning", found, advice)

    def shared_memory(self) -> Finding:
        if sys.platform != "linux":
            return Finding("ok", "Only Linux sets a limit.")
        free = _try_writing(SHARED_MEMORY)
        found = f"{SHARED_MEMORY} has {decimal(free)} free."
        if free >= NCCL_BYTES:
            return Finding("ok", found)
        advice = "A job on several GPUs needs 1 GB. In Docker, set --shm-size or shm_size to 2gb."
        with suppress(Exception):  # The check of the GPUs has said why torch does not load.
            if len(self._gpus[0]) > 1:
                return Finding("failed", found, advice)
        return Finding("warning", found, advice)

    def _has_only_the_workers_token(self) -> bool:
        given = self.settings.model_fields_set
        return "token" not in given and bool(given & {"worker_token", "worker_token_file"})

    @cached_property
    def _gpus(self) -> tuple[list[str], str | None]:
        names, trouble = ([], None) if self.settings.cpu_devices else _run(_GPUS)
        return names, trouble


# Each with what to do if it raises.
CHECKS: dict[str, tuple[Callable[[Doctor], Finding], str]] = {
    "service": (Doctor.service, "Check MIXCORE_URL and MIXCORE_TOKEN."),
    "GPUs": (Doctor.gpus, "torch does not load. Install mixcore again."),
    "broker": (
        Doctor.broker,
        "Start Redis and check MIXCORE_BROKER_URL. Without it, check storage.",
    ),
    "storage": (Doctor.storage, "Point MIXCORE_HOME and MIXCORE_STORAGE at writable folders."),
    "shared memory": (Doctor.shared_memory, f"Mount a writable tmpfs at {SHARED_MEMORY}."),
}


def run_doctor(as_json: bool) -> None:
    doctor, found = Doctor(load_settings()), {}
    for name, (check, advice) in CHECKS.items():
        try:
            finding = check(doctor)
        except (MixcoreError, OSError) as error:
            finding = Finding("failed", one_line(str(error)), advice)
        found[name] = finding
        if not as_json:
            say(f"{finding.status:9}{name:15}{finding.found}")
            if finding.advice:
                say(f"{'':24}{finding.advice}")
    if as_json:
        say_json([{"check": name} | asdict(finding) for name, finding in found.items()])
    if any(finding.status == "failed" for finding in found.values()):
        raise typer.Exit(Exit.FAILED)


def _try_writing(folder: Path) -> int:
    """The bytes that are free there. A folder that is yet to be made is not made."""
    folder = next(it for it in (folder, *folder.parents) if it.exists())
    try:
        with TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"mixcore")
    except OSError as error:
        raise MixcoreError(f"Nothing can be written in {folder}: {error.strerror}.") from error
    return shutil.disk_usage(folder).free


def _run(code: str, seconds: float = 120) -> Any:
    try:
        line = [sys.executable, "-P", "-c", code]
        done = subprocess.run(line, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise MixcoreError(f"No answer in {seconds} seconds.") from None
    if done.returncode:
        raise MixcoreError(done.stderr.strip().rpartition("\n")[2] or "The check crashed.")
    return json.loads(done.stdout.splitlines()[-1])
