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

from mixcore.runtime.free_cores import cpu_seconds
from mixcore.runtime.settings import Settings
from mixcore.runtime.storage import write_file
from mixcore.schemas import messages
from mixcore.schemas.messages import Ended
from mixcore_worker.channel import ChildControl, SupervisorChannel
from mixcore_worker.forkserver import start_child
from mixcore_worker.usage import MemoryKills, is_runnable

BUSY_SHARE = 0.05
"""The share of a core that counts as computing. Threads that wait on a deadlocked GIL use less."""

log = logging.getLogger(__name__)


@dataclass
class Child:
    name: str
    process: BaseProcess
    channel: SupervisorChannel
    ended: Ended | None = None
    _alive_at: float = field(default_factory=time.monotonic)
    _cpu_seconds: float = 0.0

    @property
    def pid(self) -> int:
        assert self.process.pid is not None
        return self.process.pid

    def mark_alive(self) -> None:
        self._alive_at, self._cpu_seconds = time.monotonic(), cpu_seconds(self.pid)

    def has_stalled(self, seconds: float) -> bool:
        """Whether its progress is overdue, or it has neither spoken nor computed for `seconds`.

        One long call that holds the GIL, such as parsing a large file, silences a healthy child.
        """
        now = time.monotonic()
        if now - self.channel.progress_due > seconds:
            return True
        if (silence := now - self._alive_at) <= seconds:
            return False
        computed = cpu_seconds(self.pid) - self._cpu_seconds > BUSY_SHARE * silence
        if busy := computed or is_runnable(self.pid):
            self.mark_alive()
        return not busy

    def kill(self) -> None:
        """Kill it with its process group, which holds any decoders that it started."""
        self.process.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)


class Attempt:
    def __init__(
        self,
        assignment: messages.Assignment | messages.Claim,
        settings: Settings,
        on_report: Callable[[], None],
        kills: MemoryKills,
    ) -> None:
        """Given a claim in place of an assignment, it cannot start, and only reports why."""
        self.assignment, self.settings, self.on_report = assignment, settings, on_report
        self.work = assignment.work if isinstance(assignment, messages.Assignment) else None
        self.devices = self.work.devices if isinstance(self.work, messages.Training) else []
        self._kills = kills
        self.ended = False
        self.revoked = False
        """The API has taken the lease back, and wants to hear no more of it."""
        self._children: list[Child] = []
        self._control = ChildControl(threads=1)
        self._lock = threading.Lock()
        self._reports: list[messages.Report] = []
        self._acknowledged = 0
        self._left = 0
        """How many reports there had been when the unsent ones were last written."""

    def __str__(self) -> str:
        importing = isinstance(self.work, messages.Import)
        kind = "Import" if importing else "Job" if self.work else "Work"
        stage = "preparation" if self.assignment.attempt < 0 else "attempt"
        return f"{kind} {self.assignment.id}, {stage} {abs(self.assignment.attempt)}"

    @property
    def settled(self) -> bool:
        return self.revoked or (self.ended and not self._reports)

    def start(self, devices: list[str], threads: int) -> None:
        log.info("%s starts.", self)
        self._control = ChildControl(threads=threads)
        work = self.work
        try:
            if isinstance(work, messages.Training):
                for rank, device in enumerate(devices, work.first_rank):
                    self._launch(f"Rank {rank}", "run_rank", rank, device)
            elif isinstance(work, messages.Preparation):
                self._launch("The process that prepares the data", "run_preparation")
            else:
                self._launch("The importer", "run_import")
        except (EOFError, OSError) as error:
            self.end(Ended(outcome="fault", error=f"A process could not be started: {error!r}."))

    def channels(self) -> list[Connection]:
        return [child.channel.connection for child in self._children if not child.ended]

    def flexible_ranks(self) -> list[int]:
        """The processes of a job that has left the number of its threads to the worker."""
        flexible = isinstance(self.work, messages.Training) and not self.work.spec.threads
        return [child.pid for child in self._children if flexible]

    def poll(self, threads: int, spare: int | None = None) -> None:
        """Take in what the children have said, and end the attempt if they have."""
        self._send_control(replace(self._control, threads=threads, spare=spare))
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
            self._send_control(replace(self._control, stop=True))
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

    def holding(self, limit: int | None = None) -> messages.Holding:
        with self._lock:
            return messages.Holding(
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

    def fail_in_place_of_reports(self, error: str) -> None:
        """Replace the reports, which the API refuses, with a failure. It then orders a stop."""
        log.error("%s: %s", self, error)
        with self._lock:
            self._reports = [Ended(outcome="failed", error=error)]

    def _launch(self, name: str, function: str, *arguments: object) -> None:
        process, connection = start_child(
            function, self._control, self.assignment, self.settings, *arguments
        )
        self._children.append(Child(name, process, SupervisorChannel(connection)))

    def _listen(self, child: Child) -> Ended | None:
        reports = child.channel.receive()
        if reports is not None:
            child.mark_alive()
        for report in reports or ():
            if isinstance(report, Ended):
                return report
            self._report(report)
        if child.channel.closed or (reports is None and child.process.exitcode is not None):
            child.process.join(1)
            if child.process.exitcode == -signal.SIGKILL and self._kills.take():
                error = f"{child.name} was killed by the kernel, which had run out of memory."
                return Ended(outcome="out_of_memory", error=error)
            return Ended(
                outcome="fault", error=f"{child.name} {_describe_exit(child.process.exitcode)}."
            )
        if child.has_stalled(self.settings.stall_seconds):
            return Ended(outcome="fault", error=f"{child.name} stopped responding.")
        return None

    def _report(self, report: messages.Report) -> None:
        with self._lock:
            self._reports.append(report)
        # Rows can wait for the next heartbeat, which saves the API a commit for each.
        if report.kind not in ("step", "epoch"):
            self.on_report()

    def _send_control(self, control: ChildControl) -> None:
        if control != self._control:
            self._control = control
            for child in self._children:
                child.channel.send(control)


def _describe_exit(code: int | None) -> str:
    if code == -signal.SIGKILL:
        return "was killed (SIGKILL)"
    if code == -signal.SIGBUS:
        return (
            "met a bus error, as happens when shared memory (Docker's shm_size) or the disk is full"
        )
    return f"died ({signal.strsignal(-code)})" if code and code < 0 else f"exited with code {code}"
