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

from mixcore.cli.display.output import Exit, one_line, say, say_json
from mixcore.cli.local_service.session import is_running
from mixcore.client import Client
from mixcore.errors import MixcoreError, ServiceError
from mixcore.runtime.settings import Settings, load_settings
from mixcore.runtime.text import count

SHARED_MEMORY = Path("/dev/shm")
NVIDIA_DRIVER = Path("/dev/nvidiactl")
FULL_BYTES, LOW_BYTES, NCCL_BYTES = 250 * 10**6, 5 * 10**9, 10**9


@dataclass(frozen=True)
class Diagnosis:
    status: Literal["ok", "warning", "failed"]
    found: str
    advice: str | None = None


class Doctor:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def service(self) -> Diagnosis:
        with Client() as client:
            if not is_running(client, self.settings):
                return Diagnosis("ok", f"None at {client.url}, so commands start a private one.")
            try:
                workers = client.workers()
            except ServiceError as error:
                if error.status != 401 or not self._has_only_the_workers_token():
                    raise
                if client.is_ready():
                    return Diagnosis("ok", f"{client.url} has a worker.")
                workers = []
        if not workers:
            return Diagnosis("failed", f"{client.url} has no worker.", "Run `mixcore worker`.")
        devices = ", ".join(f"{len(it.devices)} {it.kind} on {it.host}" for it in workers)
        return Diagnosis("ok", f"{client.url} has {count(len(workers), 'worker')}: {devices}.")

    def gpus(self) -> Diagnosis:
        names, trouble = self._gpus
        install = "Update the NVIDIA driver, or install a torch that was built for it."
        if self.settings.cpu_devices:
            return Diagnosis("ok", "MIXCORE_CPU_DEVICES is set, so none is used.")
        if trouble:
            return Diagnosis("failed", trouble, install)
        if names:
            return Diagnosis("ok", f"{', '.join(names)}.")
        if not NVIDIA_DRIVER.exists():
            advice = "For a GPU, install NVIDIA's driver. In Docker, add docker-compose.gpu.yml."
            return Diagnosis("warning", "None, so this machine trains on its CPU.", advice)
        if "CUDA_VISIBLE_DEVICES" in os.environ:
            return Diagnosis("warning", "torch sees none.", "Check CUDA_VISIBLE_DEVICES.")
        return Diagnosis("failed", "There is an NVIDIA driver, but torch sees no GPU.", install)

    def broker(self) -> Diagnosis:
        password = self.settings.broker_password_file
        if not self.settings.broker_url:
            _try_writing(folder := self.settings.storage / "broker")
            return Diagnosis("ok", f"Files in {folder}.")
        if password and not password.exists():
            return Diagnosis(
                "failed", f"{password} is missing.", "Check MIXCORE_BROKER_PASSWORD_FILE."
            )
        _check("broker")
        return Diagnosis("ok", "MIXCORE_BROKER_URL answers.")

    def storage(self) -> Diagnosis:
        room = {it: _try_writing(it) for it in (self.settings.home, self.settings.storage)}
        found = ", and ".join(f"{it} has {decimal(free)} free" for it, free in room.items()) + "."
        free = min(room.values())
        if free >= LOW_BYTES:
            return Diagnosis("ok", found)
        advice = "Free some space, or move MIXCORE_HOME or MIXCORE_STORAGE to a larger disk."
        return Diagnosis("failed" if free < FULL_BYTES else "warning", found, advice)

    def shared_memory(self) -> Diagnosis:
        if sys.platform != "linux":
            return Diagnosis("ok", "Only Linux sets a limit.")
        free = _try_writing(SHARED_MEMORY)
        found = f"{SHARED_MEMORY} has {decimal(free)} free."
        if free >= NCCL_BYTES:
            return Diagnosis("ok", found)
        advice = "A job on several GPUs needs 1 GB. In Docker, set --shm-size or shm_size to 2gb."
        with suppress(Exception):  # The check of the GPUs has said why torch does not load.
            if len(self._gpus[0]) > 1:
                return Diagnosis("failed", found, advice)
        return Diagnosis("warning", found, advice)

    def _has_only_the_workers_token(self) -> bool:
        given = self.settings.model_fields_set
        return "token" not in given and bool(given & {"worker_token", "worker_token_file"})

    @cached_property
    def _gpus(self) -> tuple[list[str], str | None]:
        names, trouble = ([], None) if self.settings.cpu_devices else _check("gpus")
        return names, trouble


# Each with what to do if it raises.
CHECKS: dict[str, tuple[Callable[[Doctor], Diagnosis], str]] = {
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
            finding = Diagnosis("failed", one_line(str(error)), advice)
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
    """Check that `folder` is writable, without making it, and return its free bytes."""
    folder = next(it for it in (folder, *folder.parents) if it.exists())
    try:
        with TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"mixcore")
    except OSError as error:
        raise MixcoreError(f"Nothing can be written in {folder}: {error.strerror}.") from error
    return shutil.disk_usage(folder).free


def _check(name: str, seconds: float = 120) -> Any:
    try:
        line = [sys.executable, "-P", "-m", "mixcore_worker.checks", name]
        done = subprocess.run(line, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise MixcoreError(f"No answer in {seconds} seconds.") from None
    if done.returncode:
        raise MixcoreError(done.stderr.strip().rpartition("\n")[2] or "The check crashed.")
    return json.loads(done.stdout.splitlines()[-1])
