"""Measures how many cores the rest of the machine leaves free."""

import os
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

import psutil

NEGLIGIBLE_CORES = 0.35
"""Above what the service itself uses, and below the half core that a busy program always gets."""


def cpu_seconds(pid: int) -> float:
    """The processor time that a process has used, or 0 if it has gone."""
    with suppress(psutil.Error):
        times = psutil.Process(pid).cpu_times()
        return times.user + times.system
    return 0.0


class FreeCores:
    """The cores that other programs leave to some processes of ours.

    torch's threads wait for each other at every layer, so one thread that has to share its core
    makes the whole process several times slower.
    """

    def __init__(self, window_seconds: float, windows: int, pids: Iterable[int] = ()) -> None:
        """It measures over `window_seconds`, and gives the highest of so many `windows`."""
        self._window_seconds, self._counts = window_seconds, deque[int](maxlen=windows)
        self._since, self._idle = time.monotonic(), _idle_seconds()
        self._used = {pid: cpu_seconds(pid) for pid in pids}

    def count(self, pids: Iterable[int]) -> int | None:
        """The cores that were lately idle or ran these processes. None at first."""
        if (now := time.monotonic()) - self._since >= self._window_seconds:
            idle, used = _idle_seconds(), {pid: cpu_seconds(pid) for pid in pids}
            ours = sum(max(0, seconds - self._used.get(pid, 0)) for pid, seconds in used.items())
            free = (idle - self._idle + ours) / (now - self._since)
            self._counts.append(int(free + NEGLIGIBLE_CORES))
            self._since, self._idle, self._used = now, idle, used
        return max(self._counts, default=None)


def _idle_seconds() -> float:
    """The time for which this process's cores have had no program to run."""
    times = psutil.cpu_times(percpu=True)
    ours = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(times))
    usable = [it for core, it in enumerate(times) if core in ours]
    unused = ("idle", "iowait", "steal")
    return sum(float(getattr(it, kind, 0)) for it in usable for kind in unused)
