"""This worker's devices, models and network interface."""

import logging
import secrets
import socket
from contextlib import closing, suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from filelock import BaseFileLock, FileLock, Timeout

from mixcore.errors import MixcoreError
from mixcore.runtime.resources import cores
from mixcore.runtime.settings import Settings
from mixcore.schemas.messages import RELEASE, WorkerInfo
from mixcore.schemas.responses import ModelInfo
from mixcore_worker.forkserver import start_child

NO_GPU = (
    "No GPU is visible, so jobs train on the CPU. To use NVIDIA GPUs under Compose, run: "
    "docker compose -f docker-compose.yml -f docker-compose.gpu.yml up"
)
GPUS_TAKEN = (
    "Other workers on this host hold every GPU. Give each worker its own with CUDA_VISIBLE_DEVICES."
)
LOOPBACK, DEFAULT_ROUTE = "127.0.0.1", "00000000"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    uuid: str


class Machine:
    def __init__(
        self,
        settings: Settings,
        gpus: list[Gpu],
        models: list[ModelInfo],
        trouble: str | None = None,
    ) -> None:
        self.settings, self.models, self.trouble = settings, models, trouble
        self.gpus = [] if settings.cpu_devices else gpus
        self._locks: dict[Gpu, BaseFileLock] = {}
        self.devices = [] if self.gpus else ["cpu"] * (settings.cpu_devices or max(2, cores()))
        """torch's name for each device in `info`."""
        note = GPUS_TAKEN if self.gpus else None if settings.cpu_devices else trouble or NO_GPU
        self.info = WorkerInfo(
            id=secrets.token_hex(8),  # New at each start, so that no earlier lease counts as ours.
            host=socket.gethostname(),
            kind="cuda" if self.gpus else "cpu",
            devices=self.devices,
            note=note,
            release=RELEASE,
        )
        self.take_free_gpus()

    def take_free_gpus(self) -> None:
        """Offer each GPU that no other worker on this host holds any longer."""
        for gpu in self.gpus:
            if gpu in self._locks:
                continue
            self.settings.gpu_locks.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.settings.gpu_locks / gpu.uuid, blocking=False, thread_local=False)
            with suppress(Timeout):
                lock.acquire()
                self._locks[gpu] = lock
                self.devices.append(f"cuda:{gpu.index}")
                self.info.devices.append(gpu.name)
                self.info.note = self.trouble


def inspect_machine(settings: Settings) -> Machine:
    # A process that has touched CUDA cannot fork, so a child looks.
    process, connection = start_child("probe")
    try:
        with closing(connection):
            machine = Machine(settings, *connection.recv())
    except EOFError:
        raise MixcoreError("torch could not be loaded. Its error is above.") from None
    process.join()
    info = machine.info
    log.info(
        "Worker %s offers %d %s devices. %s", info.id, len(info.devices), info.kind, info.note or ""
    )
    return machine


def network_interface(settings: Settings, spans_workers: bool) -> str:
    """The interface for ranks: loopback, or across workers the one that leads to the API.

    On the API's own machine that can be loopback, so there they take that of the default route.
    """
    if not spans_workers:
        return _interface_with(LOOPBACK)
    if settings.interface:
        return settings.interface
    if not ip_address(ours := _address_towards(urlsplit(settings.url).hostname)).is_loopback:
        return _interface_with(ours)
    states = psutil.net_if_stats()
    outward = [
        name
        for name, addresses in psutil.net_if_addrs().items()
        if name in states and states[name].isup and "loopback" not in states[name].flags
        if any(address.family == socket.AF_INET for address in addresses)
    ]
    routes = [line.split()[:2] for line in Path("/proc/net/route").read_text().splitlines()]
    if outward:
        return max(outward, key=lambda name: [name, DEFAULT_ROUTE] in routes)
    raise MixcoreError(
        "The job spans workers, and this one has no network interface but loopback. If they all "
        "run on this machine, set MIXCORE_INTERFACE to lo."
    )


def _address_towards(host: str | None) -> str:
    family, kind, _, _, address = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as route:
        route.connect(address)  # This sends nothing. It only makes the kernel choose a route.
        return str(route.getsockname()[0])


def _interface_with(address: str) -> str:
    interfaces = psutil.net_if_addrs().items()
    return next(name for name, found in interfaces if any(it.address == address for it in found))
