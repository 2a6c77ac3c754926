"""Processes beside the API that do what needs torch: predictions, previews and exports."""

import asyncio
import logging
import os
import socket
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from mixcore.errors import MixcoreError
from mixcore.runtime.parent_watch import PARENT_HOLDS_STDIN
from mixcore_api.errors import Invalid, Unavailable

log = logging.getLogger(__name__)

ENVIRONMENT = {
    PARENT_HOLDS_STDIN: "1",
    "CUDA_VISIBLE_DEVICES": "",
    "HF_HUB_OFFLINE": "1",
    # By default a thread spins for milliseconds on a peer, which training may have descheduled.
    "GOMP_SPINCOUNT": "3000",
}


class InferenceProcess:
    """One process, which takes the calls of `mixcore.serving.handlers` in turn.

    It starts when it is needed, and ends with the API, or after `idle_seconds` without a call.
    """

    def __init__(self, name: str, call_seconds: int, idle_seconds: int | None = None) -> None:
        self._name, self._call_seconds, self._idle_seconds = name, call_seconds, idle_seconds
        # Calls queue here, so that they never use up the threads that serve heartbeats.
        self._turns = ThreadPoolExecutor(1, name)
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._closed = False

    async def call(self, function: str, *arguments: object) -> Any:
        answer = await asyncio.wrap_future(self._turns.submit(self._ask, (function, arguments)))
        if isinstance(answer, MixcoreError):
            raise Invalid("", str(answer))
        if isinstance(answer, Exception):
            raise answer
        return answer

    def warm(self) -> Connection:
        """Start the process, unless it is running."""
        with self._lock:
            if self._closed:
                raise Unavailable("The API is shutting down.")
            if self._running is None or self._running[0].poll() is not None:
                self._running = self._start()
            return self._running[1]

    def close(self) -> None:
        self._closed = True
        self._kill()
        self._turns.shutdown(wait=False, cancel_futures=True)

    def _ask(self, call: object) -> object:
        # A second try tells a process that had just gone from a call that kills it.
        for _ in range(2):
            connection = self.warm()
            with suppress(EOFError, OSError):
                connection.send(call)
                return connection.recv()
            self._kill()
            log.warning("The %s stopped without answering.", self._name)
        raise Unavailable(
            f"The {self._name} died or hung, twice. The API's machine may be short of memory."
        )

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        ours, theirs = socket.socketpair()
        # The kernel ends a send that is stuck as well as a wait, with no thread to watch the time.
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            ours.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", self._call_seconds, 0))
        arguments = filter(None, (theirs.fileno(), self._idle_seconds))
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "mixcore.serving", *map(str, arguments)],
                env=os.environ | ENVIRONMENT,
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C is the API's to answer.
            )
        return process, Connection(ours.detach())

    def _kill(self) -> None:
        with self._lock:
            if self._running:
                process, self._running = self._running[0], None
                with process:
                    process.kill()
