"""The two ends of the connection between the supervisor and one of its children.

Wishes go down. Reports come up as lines of JSON, and an empty line each second shows that the
child is alive and not hung. The supervisor never waits for the rest of a line, since a child can
stop at any moment.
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

from pydantic import Field, TypeAdapter

from mixcore.reports import Report

PULSE_SECONDS = 1
_REPORT: TypeAdapter[Report] = TypeAdapter(Annotated[Report, Field(discriminator="kind")])


@dataclass(frozen=True)
class Wishes:
    threads: int
    stop: bool = False


class Channel:
    """The supervisor's end."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.closed = False
        self._unfinished = b""

    def send(self, wishes: Wishes) -> None:
        with suppress(OSError):  # `receive` notices a child that has gone.
            self.connection.send(wishes)

    def receive(self) -> list[Report] | None:
        """The reports that have arrived whole, or None if nothing has arrived at all."""
        if not self.connection.poll():
            return None
        try:
            data = os.read(self.connection.fileno(), 2**20)
        except ConnectionError:
            data = b""
        self.closed = not data
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        return [_REPORT.validate_json(line) for line in lines if line]


class Tether:
    """The child's end. When the supervisor goes, it kills the child's process group."""

    def __init__(self, connection: Connection, wishes: Wishes) -> None:
        os.setpgid(0, 0)
        self._hung_at = math.inf
        self.connection, self.wishes = connection, wishes
        self._lock = threading.Lock()
        threading.Thread(target=self._listen, name="tether", daemon=True).start()

    def report(self, report: Report) -> None:
        self._write(report.model_dump_json().encode())

    def expect_progress(self, seconds: float) -> None:
        """Fall silent, and so be killed, unless this is called again in time."""
        self._hung_at = time.monotonic() + seconds

    def _write(self, line: bytes) -> None:
        with self._lock, open(self.connection.fileno(), "wb", closefd=False) as file:
            file.write(line + b"\n")

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                if self.connection.poll(PULSE_SECONDS):
                    self.wishes = self.connection.recv()
                if time.monotonic() < self._hung_at:
                    self._write(b"")
        os.killpg(0, signal.SIGKILL)
