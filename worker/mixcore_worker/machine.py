"""What this worker has to offer."""

import logging
import secrets
import socket
from contextlib import closing, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import psutil
from filelock import BaseFileLock, FileLock, Timeout

from mixcore.errors import MixcoreError
from mixcore.processes import cores
from mixcore.protocol import WorkerInfo
from mixcore.records import DeviceKind, Model
from mixcore.settings import Settings
from mixcore_worker.forkserver import start_child

NO_GPU = (
    "No GPU is visible, so jobs train on the CPU. To use NVIDIA GPUs under Compose, run: "
    "docker compose -f docker-compose.yml -f docker-compose.gpu.yml up"
)
GPUS_TAKEN = (
    "Other workers on this host hold every GPU. Give each worker its own with CUDA_VISIBLE_DEVICES."
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    uuid: str


@dataclass(frozen=True)
class Machine:
    info: WorkerInfo
    devices: list[str]
    """torch's name for each device in `info`."""
    models: list[Model]
    locks: list[BaseFileLock]


def inspect_machine(settings: Settings) -> Machine:
    # A process that has touched CUDA cannot fork, so a child looks.
    process, connection = start_child("probe")
    try:
        with closing(connection):
            gpus, models = connection.recv()
    except EOFError:
        raise MixcoreError("torch could not be loaded. Its error is above.") from None
    process.join()
    return offer(settings, gpus, models)


def offer(settings: Settings, gpus: list[Gpu], models: list[Model]) -> Machine:
    kind: DeviceKind = "cuda" if gpus and not settings.cpu_devices else "cpu"
    if kind == "cuda":
        locks = {gpu: lock for gpu in gpus if (lock := _take(gpu, settings))}
        names, devices = [gpu.name for gpu in locks], [f"cuda:{gpu.index}" for gpu in locks]
        note = None if locks else GPUS_TAKEN
    else:
        locks = {}
        names = devices = ["cpu"] * (settings.cpu_devices or max(2, cores()))
        note = None if settings.cpu_devices else NO_GPU
    # A new id at each start: what an earlier run of this worker held is never mistaken for ours.
    info = WorkerInfo(
        id=secrets.token_hex(8), host=socket.gethostname(), kind=kind, devices=names, note=note
    )
    log.info("Worker %s offers %d %s devices. %s", info.id, len(devices), kind, note or "")
    return Machine(info, devices, models, list(locks.values()))


def _take(gpu: Gpu, settings: Settings) -> BaseFileLock | None:
    settings.gpu_locks.mkdir(parents=True, exist_ok=True)
    lock = FileLock(settings.gpu_locks / gpu.uuid, blocking=False)
    with suppress(Timeout):
        lock.acquire()
    return lock if lock.is_locked else None


def network_interface(settings: Settings, spans_workers: bool) -> str:
    """Ranks talk over loopback. Across workers, they take the interface that leads to the API."""
    if spans_workers and settings.interface:
        return settings.interface
    host = urlsplit(settings.url).hostname if spans_workers else "127.0.0.1"
    family, kind, _, _, address = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as route:
        route.connect(address)  # This sends nothing. It only makes the kernel choose a route.
        ours = route.getsockname()[0]
    interfaces = psutil.net_if_addrs().items()
    return next(name for name, found in interfaces if any(a.address == ours for a in found))
