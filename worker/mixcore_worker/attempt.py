"""This worker's part of one attempt at a job or an import."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from mixcore.protocol import Assignment, Holding, Import, Preparation, Training
from mixcore.reports import Ended, Report
from mixcore.settings import Settings
from mixcore.storage import write_file
from mixcore_worker.channel import Channel, Wishes
from mixcore_worker.forkserver import start_child

log = logging.getLogger(__name__)


@dataclass
class Child:
    name: str
    process: BaseProcess
    channel: Channel
    heard: float = field(default_factory=time.monotonic)
    ended: Ended | None = None

    def kill(self) -> None:
        """With its process group, which holds any decoders that it started."""
        assert self.process.pid is not None
        self.process.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)


class Attempt:
    def __init__(self, assignment: Assignment, settings: Settings, on_news: Callable[[], None]):
        self.assignment, self.settings, self.on_news = assignment, settings, on_news
        self.devices = assignment.work.devices if isinstance(assignment.work, Training) else []
        self.ended = False
        self.revoked = False
        """The API has taken the lease back, and wants to hear no more of it."""
        self._children: list[Child] = []
        self._wishes = Wishes(threads=1)
        self._lock = threading.Lock()
        self._reports: list[Report] = []
        self._acknowledged = 0
        self._left = 0
        """How many reports there had been when the unsent ones were last written."""

    def __str__(self) -> str:
        kind = "Import" if isinstance(self.assignment.work, Import) else "Job"
        stage = "preparation" if isinstance(self.assignment.work, Preparation) else "attempt"
        return f"{kind} {self.assignment.id}, {stage} {abs(self.assignment.attempt)}"

    @property
    def settled(self) -> bool:
        return self.revoked or (self.ended and not self._reports)

    def start(self, devices: list[str], threads: int) -> None:
        log.info("%s starts.", self)
        self._wishes = Wishes(threads=threads)
        work = self.assignment.work
        try:
            if isinstance(work, Training):
                for rank, device in enumerate(devices, work.first_rank):
                    self._launch(f"Rank {rank}", "run_rank", rank, device)
            elif isinstance(work, Preparation):
                self._launch("The process that prepares the data", "run_preparation")
            else:
                self._launch("The importer", "run_import")
        except (EOFError, OSError) as error:
            self.end(Ended(outcome="fault", error=f"A process could not be started: {error!r}."))

    def channels(self) -> list[Connection]:
        return [child.channel.connection for child in self._children if not child.ended]

    def poll(self, threads: int) -> None:
        """Take in what the children have said, and end the attempt if they have."""
        self._wish(replace(self._wishes, threads=threads))
        for child in self._children:
            child.ended = child.ended or self._listen(child)
        endings = [child.ended for child in self._children if child.ended]
        if failures := [end for end in endings if end.outcome not in ("succeeded", "interrupted")]:
            self.end(min(failures, key=lambda end: end.outcome == "fault"))
        elif len(endings) == len(self._children):
            self.end(endings[0])

    def interrupt(self) -> None:
        """Have a job checkpoint and stop. Other work has nothing to keep."""
        if self.devices:
            self._wish(replace(self._wishes, stop=True))
        else:
            self.end(Ended(outcome="interrupted"))

    def end(self, ending: Ended) -> None:
        if self.ended:
            return
        for child in self._children:
            child.kill()
        for child in self._children:
            child.process.join(2)  # A GPU's memory is free only once its process has gone.
            child.channel.connection.close()
        self._children = []
        log.info("%s ends: %s. %s", self, ending.outcome, ending.error or "")
        self._report(ending)
        self.ended = True

    def holding(self, limit: int | None = None) -> Holding:
        with self._lock:
            return Holding(
                id=self.assignment.id,
                attempt=self.assignment.attempt,
                acknowledged=self._acknowledged,
                reports=self._reports[:limit],
            )

    def leave_unsent(self, worker: str) -> None:
        """Keep the reports where the API will look, should this worker die before it is heard."""
        file = self.settings.files.unsent(self.assignment.id, self.assignment.attempt, worker)
        holding = self.holding()
        count = holding.acknowledged + len(holding.reports)
        if not holding.reports or count == self._left:
            return
        with suppress(OSError):
            write_file(file, holding.model_dump_json().encode())
            self._left = count

    def acknowledge(self, count: int) -> None:
        with self._lock:
            del self._reports[:count]
            self._acknowledged += count

    def _launch(self, name: str, function: str, *arguments: object) -> None:
        process, connection = start_child(
            function, self._wishes, self.assignment, self.settings, *arguments
        )
        self._children.append(Child(name, process, Channel(connection)))

    def _listen(self, child: Child) -> Ended | None:
        reports = child.channel.receive()
        if reports is not None:
            child.heard = time.monotonic()
        for report in reports or ():
            if isinstance(report, Ended):
                return report
            self._report(report)
        if child.channel.closed or (reports is None and child.process.exitcode is not None):
            child.process.join(1)
            return Ended(outcome="fault", error=f"{child.name} {_death(child.process.exitcode)}.")
        if time.monotonic() - child.heard > self.settings.stall_seconds:
            return Ended(outcome="fault", error=f"{child.name} stopped responding.")
        return None

    def _report(self, report: Report) -> None:
        with self._lock:
            self._reports.append(report)
        # Rows can wait for the next heartbeat, which saves the API a commit for each.
        if report.kind not in ("step", "epoch"):
            self.on_news()

    def _wish(self, wishes: Wishes) -> None:
        if wishes != self._wishes:
            self._wishes = wishes
            for child in self._children:
                child.channel.send(wishes)


def _death(code: int | None) -> str:
    if code == -signal.SIGKILL:
        return "was killed, as happens when a machine runs out of memory"
    if code == -signal.SIGBUS:
        return (
            "met a bus error, as happens when shared memory (Docker's shm_size) or the disk is full"
        )
    return f"died ({signal.strsignal(-code)})" if code and code < 0 else f"exited with code {code}"
