"""How many cores the rest of the machine leaves free.

Threads wait for each other at every layer. On cores that training keeps busy, two are several
times slower than one.
"""

import os
import time

import psutil

from mixcore.processes import cores

_WINDOW_SECONDS = 0.1


class SpareCores:
    def __init__(self) -> None:
        self._count = 1
        self._since, self._seconds = time.monotonic(), _spare_seconds()

    def count(self) -> int:
        """The average since it was last measured."""
        if (now := time.monotonic()) - self._since >= _WINDOW_SECONDS:
            seconds = _spare_seconds()
            spare = round((seconds - self._seconds) / (now - self._since))
            self._count, self._since, self._seconds = min(max(1, spare), cores()), now, seconds
        return self._count


def _spare_seconds() -> float:
    """The time that this process's cores have spent idle, or on it."""
    times = psutil.cpu_times(percpu=True)
    ours = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(times))
    return sum(it.idle for core, it in enumerate(times) if core in ours) + time.process_time()
