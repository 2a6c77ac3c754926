"""The API and one worker, as subprocesses of this one."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Self

import httpx

from mixcore.client import Client
from mixcore.errors import ServiceError
from mixcore.lifeline import LIFELINE

API, WORKER = "mixcore_api", "mixcore_worker"
SETTLED_SECONDS = 30
"""A process that is killed is started again. So is one that fails after running this long."""


class LocalService:
    def __init__(self, env: Mapping[str, str] = os.environ, log: IO[bytes] | None = None) -> None:
        self.env, self.log = env, log
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._started: dict[str, float] = {}

    def __enter__(self) -> Self:
        for module in (API, WORKER):
            self._start(module)
        return self

    def __exit__(self, *exception: object) -> None:
        # The worker goes first, so that the API can record its jobs' last checkpoints.
        for process in reversed(self.processes.values()):
            while process.poll() is None:
                process.terminate()
                with suppress(KeyboardInterrupt):
                    process.wait()
            if process.stdin:
                process.stdin.close()

    def wait_until_ready(self, url: str) -> None:
        with httpx.Client(base_url=url, trust_env=False) as http:
            while True:
                with suppress(httpx.TransportError):
                    if http.get("/readyz").is_success:
                        return
                self._check()
                time.sleep(0.05)

    def supervise(self) -> None:
        """Keep both running, until Ctrl-C or SIGTERM."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            while True:
                self._check()
                time.sleep(0.2)

    def _check(self) -> None:
        for module, process in self.processes.items():
            code = process.poll()
            if code is None:
                continue
            if code > 0 and time.monotonic() - self._started[module] < SETTLED_SECONDS:
                raise ServiceError(f"The {module.removeprefix('mixcore_')} could not start.")
            self._start(module)

    def _start(self, module: str) -> None:
        self._started[module] = time.monotonic()
        self.processes[module] = subprocess.Popen(
            [sys.executable, "-P", "-m", module],
            env={**self.env, LIFELINE: "1"},
            stdin=subprocess.PIPE,
            stdout=self.log,
            stderr=self.log,
            process_group=0,  # Ctrl-C comes to this process alone, which stops them in order.
        )


@contextmanager
def private_service(home: Path, **settings: object) -> Iterator[Client]:
    """A service in `home` that is ready for jobs, and shares nothing with the user's own."""
    port, token = free_port(), secrets.token_hex(16)
    url = f"http://127.0.0.1:{port}"
    settings |= {"home": home, "port": port, "token": token}
    env = {name: value for name, value in os.environ.items() if not name.startswith("MIXCORE_")}
    env |= {f"MIXCORE_{name.upper()}": str(value) for name, value in settings.items()}
    with (home / "service.log").open("ab") as log, LocalService(env, log) as service:
        try:
            service.wait_until_ready(url)
        except ServiceError as error:
            raise ServiceError(f"{error} Its log:\n{Path(log.name).read_text()}") from None
        with Client(url, token) as client:
            yield client


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
