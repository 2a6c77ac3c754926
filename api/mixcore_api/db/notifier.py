"""Wakes whoever waits for something to change, so that nobody has to poll."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from mixcore_api import limits
from mixcore_api.errors import Busy

WORK = "work"
"""The queue, the free devices or the workers have changed."""
LEASES = "leases"
"""There is a new lease to tell a worker about."""
STUDIES = "studies"
"""A study has something new to analyse."""


def job_state(id: str) -> str:
    return f"jobs/{id}"


def job_events(id: str) -> str:
    return f"jobs/{id}/events"


def evaluation_state(id: str) -> str:
    return f"evaluations/{id}"


def study_state(id: str) -> str:
    return f"studies/{id}"


def dataset_state(name: str) -> str:
    return f"datasets/{name}"


async def is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


class Notifier:
    def __init__(self) -> None:
        self.closed = False
        self._lock = threading.Lock()
        self._listeners: dict[str, set[Callable[[], object]]] = {}
        self._watchers = 0

    def announce(self, key: str) -> None:
        with self._lock:
            for wake in self._listeners.get(key, ()):
                wake()

    def close(self) -> None:
        """Tell every watcher to finish, so that none holds up the shutdown."""
        self.closed = True
        for key in list(self._listeners):
            self.announce(key)

    @contextmanager
    def listening(self, key: str, wake: Callable[[], object]) -> Iterator[None]:
        with self._lock:
            self._listeners.setdefault(key, set()).add(wake)
        try:
            yield
        finally:
            with self._lock:
                self._listeners[key].remove(wake)
                if not self._listeners[key]:
                    del self._listeners[key]

    @contextmanager
    def watching(self, key: str) -> Iterator[asyncio.Event]:
        """An event of the running loop that each change sets. Clear it before reading."""
        if self._watchers >= limits.WATCHERS:
            raise Busy(f"{limits.WATCHERS} streams and waits are open already. Close some.")
        loop, changed = asyncio.get_running_loop(), asyncio.Event()
        self._watchers += 1
        try:
            with self.listening(key, lambda: loop.call_soon_threadsafe(changed.set)):
                yield changed
        finally:
            self._watchers -= 1
