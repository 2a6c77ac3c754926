"""Ends a process when the one that started it ends, even by SIGKILL."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import wait

PARENT_HOLDS_STDIN = "MIXCORE_PARENT_HOLDS_STDIN"
"""Set by a parent that keeps this process's standard input open for as long as it lives."""


def watch_parent(end: Callable[[], None] = lambda: os.kill(os.getpid(), signal.SIGTERM)) -> None:
    """Call `end` when the parent process ends. It does nothing in one that a user started."""

    def watch() -> None:
        wait([parent.sentinel if parent else 0])
        end()

    if (parent := multiprocessing.parent_process()) or os.environ.pop(PARENT_HOLDS_STDIN, None):
        threading.Thread(target=watch, name="parent-watch", daemon=True).start()
