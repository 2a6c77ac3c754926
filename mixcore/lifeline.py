"""Lets a process of the service end with the command that started it, even after a SIGKILL."""

import os
import signal
import threading

LIFELINE = "MIXCORE_LIFELINE"
"""Set by a parent that keeps this process's standard input open for as long as it lives."""


def hold_lifeline() -> None:
    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    if os.environ.pop(LIFELINE, None):
        threading.Thread(target=watch, name="lifeline", daemon=True).start()
