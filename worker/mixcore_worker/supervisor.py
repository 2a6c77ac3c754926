"""Starts, watches and stops this worker's attempts. Only `run`'s thread touches a process."""

import logging
import socket
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from queue import SimpleQueue

from mixcore.runtime.free_cores import FreeCores
from mixcore.runtime.resources import cores
from mixcore.runtime.settings import Settings
from mixcore.schemas.messages import Assignment, Claim, Ended, Order
from mixcore_worker.attempt import Attempt
from mixcore_worker.machine import Machine
from mixcore_worker.usage import WINDOW_SECONDS, MemoryKills

LEAVING_SECONDS = 45
"""How long a leaving worker waits for its jobs to write their checkpoints."""

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, settings: Settings, machine: Machine) -> None:
        self.settings, self.machine = settings, machine
        self.heartbeat_due = threading.Event()
        """Set when the API should hear from this worker at once."""
        self._attempts: list[Attempt] = []
        # A rank that has just ended, or a burst of requests, looks like another program once.
        self._free_cores, self._kills = FreeCores(WINDOW_SECONDS, windows=2), MemoryKills()
        self._deadline: float | None = None
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()

    @property
    def leaving(self) -> bool:
        return self._deadline is not None

    def attempts(self) -> list[Attempt]:
        """The attempts that are running, or have reports that the API has not acknowledged."""
        return [attempt for attempt in self._attempts if not attempt.settled]

    def accept(self, assignment: Assignment) -> None:
        self._call_soon(lambda: self._start(assignment))

    def decline(self, claim: Claim, error: str) -> None:
        """Hold the lease only to fail it."""
        self._call_soon(lambda: self._add(claim).end(Ended(outcome="failed", error=error)))

    def answer(self, attempt: Attempt, acknowledged: int, order: Order) -> None:
        attempt.acknowledge(acknowledged)
        if order == "pause":
            self._call_soon(attempt.interrupt)
        elif order == "stop":
            attempt.revoked = True
            self._call_soon(lambda: attempt.end(Ended(outcome="interrupted")))

    def pause_all(self) -> None:
        for attempt in self.attempts():
            self._call_soon(attempt.interrupt)

    def leave(self) -> None:
        """Have every job checkpoint and go back to the queue. A second call does not wait."""
        self._deadline = time.monotonic() + (0 if self.leaving else LEAVING_SECONDS)
        self._call_soon(self.heartbeat_due.set)

    def run(self) -> None:
        """Supervise the attempts, until the worker is leaving and nothing runs."""
        while (running := self._running()) or not self.leaving:
            channels = [channel for attempt in running for channel in attempt.channels()]
            if self._wakeup_reader in wait([self._wakeup_reader, *channels], timeout=0.5):
                self._wakeup_reader.recv(4096)
            while not self._calls.empty():
                self._calls.get()()
            self._kills.watch()
            threads, spare = self._threads(), self._spare_threads()
            for attempt in self._running():
                attempt.poll(threads, spare)
                if self._deadline and time.monotonic() >= self._deadline:
                    attempt.end(Ended(outcome="fault", error="The worker was shut down."))
                elif self._deadline:
                    attempt.interrupt()

    def _call_soon(self, call: Callable[[], None]) -> None:
        self._calls.put(call)
        self._wakeup_writer.send(b"!")

    def _start(self, assignment: Assignment) -> None:
        attempt = self._add(assignment)
        attempt.start([self.machine.devices[index] for index in attempt.devices], self._threads())

    def _add(self, assignment: Assignment | Claim) -> Attempt:
        attempt = Attempt(assignment, self.settings, self.heartbeat_due.set, self._kills)
        # The API has given these devices away, so whatever is still on them has lost its lease.
        for other in self._running():
            if set(other.devices) & set(attempt.devices):
                other.end(Ended(outcome="interrupted"))
        unsent = [other for other in self.attempts() if other.ended]
        self._attempts = [*self._running(), *unsent, attempt]
        return attempt

    def _running(self) -> list[Attempt]:
        return [attempt for attempt in self._attempts if not attempt.ended]

    def _threads(self) -> int:
        """Each rank's share of the cores."""
        ranks = sum(len(attempt.devices) for attempt in self._running())
        return max(1, cores() // max(1, ranks))

    def _spare_threads(self) -> int | None:
        """Each rank's share of the cores that other programs, and given `threads`, leave free."""
        ranks = [pid for attempt in self._running() for pid in attempt.flexible_ranks()]
        free = self._free_cores.count(ranks)
        return None if free is None else max(1, free // max(1, len(ranks)))
