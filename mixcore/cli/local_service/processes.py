"""The API and one worker, as subprocesses of this one."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Self

from mixcore.client import Client
from mixcore.errors import ServiceError
from mixcore.runtime.parent_watch import PARENT_HOLDS_STDIN

API, WORKER = "mixcore_api", "mixcore_worker"
LOG_FILE = "service.log"
SETTLED_SECONDS, EARLY_KILLS = 30, 5
"""A process that ends is started again, unless it fails, or is killed so often, before settling."""


class LocalService:
    def __init__(
        self,
        env: Mapping[str, str] = os.environ,
        log: IO[bytes] | None = None,
        modules: Sequence[str] = (API, WORKER),
    ) -> None:
        self.env, self.log, self.modules = env, log, modules
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._started: dict[str, float] = {}
        self._early_ends = dict.fromkeys(modules, 0)

    def __enter__(self) -> Self:
        for module in self.modules:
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

    def wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self.check()
            time.sleep(0.03)

    def supervise(self) -> None:
        """Keep both running, until Ctrl-C or SIGTERM."""
        with suppress(KeyboardInterrupt):
            while True:
                self.check()
                time.sleep(0.2)

    def check(self) -> None:
        """Start again what has died, or raise if it cannot start."""
        for module, process in self.processes.items():
            code = process.poll()
            if code is None:
                continue
            early = time.monotonic() - self._started[module] < SETTLED_SECONDS
            self._early_ends[module] = self._early_ends[module] + 1 if early else 0
            if early and (code > 0 or self._early_ends[module] == EARLY_KILLS):
                said = self.log and Path(self.log.name).read_text(errors="replace")[-4000:].strip()
                why = f" It keeps ending with: {signal.strsignal(-code)}." if code < 0 else ""
                why += f" Its log:\n{said}" if said else ""
                raise ServiceError(f"The {module.removeprefix('mixcore_')} could not start.{why}")
            self._start(module)

    def _start(self, module: str) -> None:
        self._started[module] = time.monotonic()
        self.processes[module] = subprocess.Popen(
            [sys.executable, "-P", "-m", module],
            env={**self.env, PARENT_HOLDS_STDIN: "1"},
            stdin=subprocess.PIPE,
            stdout=self.log,
            stderr=self.log,
            process_group=0,  # Ctrl-C comes to this process alone, which stops them in order.
        )


@contextmanager
def private_service(home: Path, **settings: object) -> Iterator[Client]:
    """A service in `home` that is ready for jobs, and shares nothing with the user's own."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("MIXCORE_")}
    with (
        started(home, env, (API, WORKER), settings) as (service, url, token),
        Client(url, token) as client,
    ):
        service.wait_until(client.is_ready)
        yield client


@contextmanager
def started(
    home: Path, env: Mapping[str, str], modules: Sequence[str], settings: Mapping[str, object]
) -> Iterator[tuple[LocalService, str, str]]:
    """A service that is starting on a free port of loopback, its URL, and a token of its own."""
    port, token = free_port(), secrets.token_hex(16)
    url = f"http://127.0.0.1:{port}"
    settings = {**settings, "home": home, "host": "127.0.0.1", "port": port, "token": token}
    env = {**env, **{f"MIXCORE_{name.upper()}": str(value) for name, value in settings.items()}}
    (home / LOG_FILE).touch(0o600)  # It holds a link that signs in.
    with (home / LOG_FILE).open("wb") as log, LocalService(env, log, modules) as service:
        yield service, url, token


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
