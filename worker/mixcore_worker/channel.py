"""The two ends of the connection between the supervisor and one of its children.

The supervisor sends a `ChildControl`. The child sends lines of JSON: its reports, and each second a
heartbeat, which is the number of seconds that it has left to make progress. The supervisor never
waits for the rest of a line, since a child can stop at any moment.
"""

import math
import os
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from mixcore.runtime.parent_watch import watch_parent
from mixcore.schemas.messages import REPORT_BYTES, Ended, Report, first_error

HEARTBEAT_SECONDS = 1
_REPORT: TypeAdapter[Report] = TypeAdapter(Annotated[Report, Field(discriminator="kind")])


@dataclass(frozen=True)
class ChildControl:
    threads: int
    """A rank's share of the worker's cores."""
    spare: int | None = None
    """Its share of those that other programs leave free, if that is known."""
    stop: bool = False


class SupervisorChannel:
    """The supervisor's end."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.closed = False
        self.progress_due = math.inf
        """When the child counts as hung, by its last heartbeat."""
        self._unfinished = bytearray()

    def send(self, control: ChildControl) -> None:
        with suppress(OSError):  # `receive` notices a child that has gone.
            self.connection.send(control)

    def receive(self) -> list[Report] | None:
        """The reports that have arrived whole, or None if nothing has arrived at all."""
        if not self.connection.poll():
            return None
        try:
            data = os.read(self.connection.fileno(), 2**20)
        except ConnectionError:
            data = b""
        self.closed = not data
        self._unfinished += data
        if b"\n" not in data:
            return []
        *lines, self._unfinished = self._unfinished.split(b"\n")
        reports = []
        for line in lines:
            if line.startswith(b"{"):
                reports.append(_parse(line))
            else:
                self.progress_due = time.monotonic() + float(line)
        return reports


class ChildChannel:
    """The child's end. When the supervisor goes, it kills the child's process group."""

    def __init__(self, connection: Connection, control: ChildControl) -> None:
        os.setpgid(0, 0)
        watch_parent(lambda: os.killpg(0, signal.SIGKILL))
        self._allowed = self._progress_due = math.inf
        self.connection, self.control = connection, control
        self._lock = threading.RLock()
        threading.Thread(target=self._listen, name="channel", daemon=True).start()

    def report(self, report: Report) -> None:
        """Send a report. One that could never reach the API ends the attempt, and says why."""
        try:
            line = report.model_dump_json().encode()
        except ValueError as error:
            return self._fail(f"A report could not be written: {str(error)[:500]}.")
        if len(line) > REPORT_BYTES:
            what = "The result" if isinstance(report, Ended) else f"A report ({report.kind})"
            size = f"{len(line):,} bytes, and the API takes {REPORT_BYTES:,}"
            return self._fail(f"{what} has {size}. Look for very many or very long names.")
        return self._write(line)

    def expect_progress(self, seconds: float) -> None:
        """Set a deadline: the child is killed as hung, unless this is called again in time."""
        self._progress_due = time.monotonic() + seconds
        if seconds != self._allowed:
            self._allowed = seconds
            self._heartbeat()  # What comes next may hold the GIL, and so delay the next heartbeat.

    def _fail(self, error: str) -> None:
        self.report(Ended(outcome="failed", error=error))

    def _heartbeat(self) -> None:
        with self._lock:
            self._write(b"%f" % (self._progress_due - time.monotonic()))

    def _write(self, line: bytes) -> None:
        with self._lock, open(self.connection.fileno(), "wb", closefd=False) as file:
            file.write(line + b"\n")

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                if self.connection.poll(HEARTBEAT_SECONDS):
                    self.control = self.connection.recv()
                self._heartbeat()


def _parse(line: bytearray) -> Report:
    try:
        return _REPORT.validate_json(line)
    except ValidationError as error:
        return Ended(outcome="failed", error=f"A report could not be read: {first_error(error)}.")
