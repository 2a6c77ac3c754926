"""Finds the service for a command, or starts a private one on the user's own MIXCORE_HOME.

So its jobs are there for the next command, and for `mixcore serve`. The command that starts it
owns it. Others find it through a file, and the owner waits for them before stopping it.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, TypeVar

from mixcore.cli.display.output import note
from mixcore.cli.local_service.processes import API, WORKER, LocalService, started
from mixcore.client import Client
from mixcore.errors import InvalidInput, ServiceError
from mixcore.runtime.settings import Settings, load_settings
from mixcore.runtime.storage import write_file
from mixcore.schemas.dataset import Dataset
from mixcore.schemas.responses import Job
from mixcore.schemas.study import Study

ADDRESS_FILE = "private.json"
ID_LENGTH = 16

Found = TypeVar("Found", bound=Job | Study | Dataset)


@dataclass(frozen=True)
class CliSession:
    client: Client
    token: str | None = None
    """Set only for a private service."""
    owned: LocalService | None = None

    @property
    def private(self) -> bool:
        return self.token is not None

    def check(self) -> None:
        if self.owned:
            self.owned.check()

    def job(self, start: str) -> Job:
        found = self.find(start)
        if isinstance(found, Study):
            raise InvalidInput(
                f"{found.id} is a study. `mixcore jobs --tag study:{found.id}` lists its jobs."
            )
        return found

    def study(self, start: str) -> Study:
        found = _only(start, self.client.studies(id_prefix=_prefix(start))) or self.find(start)
        if isinstance(found, Job):
            raise InvalidInput(f"{found.id} is a job. `mixcore jobs {found.id}` shows it.")
        return found

    def find(self, start: str) -> Job | Study:
        """The one job or study whose id starts so."""
        asked = {"id_prefix": _prefix(start), "limit": "2"}
        known = chain[Job | Study](self.client.jobs(**asked), self.client.studies(**asked))
        if found := _only(start, known):
            return found
        raise InvalidInput(f"No job or study has the id {start!r}. `mixcore jobs` lists them.")

    def one_import(self, name: str, start: str) -> Dataset:
        if found := _only(start, self.client.imports(name)):
            return found
        raise InvalidInput(f"{name!r} has no import {start!r}. `mixcore datasets NAME` lists them.")


def _prefix(start: str) -> str:
    return start.lower()[:ID_LENGTH]


def _only(start: str, known: Iterable[Found]) -> Found | None:
    """The one whose id starts so. `known` is read no further than it takes to tell."""
    matches = (it for it in known if it.id.startswith(start.lower()))
    found = list(islice(matches, 2)) if start else []
    if len(found) > 1:
        ids = " and ".join(it.id for it in found)
        raise InvalidInput(f"Several ids start with {start!r}, such as {ids}. Type more.")
    return found[0] if found else None


@contextmanager
def connect(worker: bool = False) -> Iterator[CliSession]:
    """The running service, or a private one. That trains nothing unless it has a `worker`."""
    settings = load_settings()
    with Client() as client:
        if is_running(client, settings):
            yield CliSession(client)
            return
    with _private(settings, worker) as session:
        yield session


@contextmanager
def lasting_service(purpose: str) -> Iterator[CliSession]:
    """The running service, for what a private one, which ends with its command, cannot do."""
    with Client() as client:
        if not is_running(client, load_settings()):
            raise ServiceError(
                f"{purpose} needs a running service, and none answers at {client.url}. "
                "Start one with `mixcore serve`."
            )
        yield CliSession(client)


def is_running(client: Client, settings: Settings) -> bool:
    if client.is_up():
        return True
    if "url" in settings.model_fields_set:
        raise ServiceError(
            f"No service answers at MIXCORE_URL, {client.url}. Start it, or unset MIXCORE_URL to "
            "work on this machine."
        )
    return False


@contextmanager
def _private(settings: Settings, worker: bool) -> Iterator[CliSession]:
    home = settings.home
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (home / "private.lock").open("a") as owner, (home / "guests.lock").open("a") as guests:
        while not _take(owner):
            fcntl.flock(guests, fcntl.LOCK_SH)
            if address := _address(home, worker):
                with Client(address["url"], address["token"]) as client:
                    if client.is_up():  # The file of an owner that was killed may still be there.
                        yield CliSession(client, address["token"])
                        return
            fcntl.flock(guests, fcntl.LOCK_UN)
            time.sleep(0.1)
        with _own(settings, worker) as session:
            try:
                yield session
            except Exception:  # Not Ctrl-C, which asks to stop now.
                _wait_for(guests)
                raise
            _wait_for(guests)


@contextmanager
def _own(settings: Settings, worker: bool) -> Iterator[CliSession]:
    home = settings.home
    with (home / "api.lock").open("a") as lock:
        if not _take(lock):
            raise ServiceError(
                f"A service is using {home}, but none answers at {settings.url}. Set MIXCORE_URL "
                "to its address, or try again if it is starting or stopping."
            )
    if worker or settings.token:  # Whoever sets a token expects another service, and its jobs.
        note(f"No service is running. Starting a private one, which keeps its jobs in {home}.")
    # Only this user can read its token, so it may import whatever this user can read.
    own = {"import_roots": "/", "broker_url": "", "warm_predictor": False}
    with ExitStack() as stack:
        modules = (API, WORKER) if worker else (API,)
        service, url, token = stack.enter_context(started(home, os.environ, modules, own))
        client = stack.enter_context(Client(url, token))
        # A study chooses its kind of device, and so the runs to reuse, from the live workers.
        service.wait_until(partial(_has_worker, client) if worker else client.is_up)
        stack.callback((home / ADDRESS_FILE).unlink, missing_ok=True)
        address = {"url": url, "token": token, "worker": worker}
        write_file(home / ADDRESS_FILE, json.dumps(address).encode(), mode=0o600)
        yield CliSession(client, token, service)


def _has_worker(client: Client) -> bool:
    if client.is_ready():
        return True
    if client.is_up() and (found := client.workers()) and not found[0].devices:
        raise ServiceError(f"The private service has no device. {found[0].note}")
    return False


def _address(home: Path, worker: bool) -> dict[str, str] | None:
    with suppress(FileNotFoundError):
        address: dict[str, str] = json.loads((home / ADDRESS_FILE).read_bytes())
        return address if address["worker"] or not worker else None
    return None


def _wait_for(guests: IO[str]) -> None:
    if not _take(guests):
        note("Another command is using this private service. Waiting for it; Ctrl-C stops both.")
        fcntl.flock(guests, fcntl.LOCK_EX)


def _take(lock: IO[str]) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
