"""What the kernel says about the processor time and the memory of the worker's children."""

import re
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from mixcore.runtime.resources import cgroup_files

WINDOW_SECONDS = 0.4
"""The sampling interval. The kernel counts in hundredths of a second, so less is mostly noise."""
KILL_SECONDS = 30
"""How long a process can take to go, once the kernel has chosen it."""


def is_runnable(pid: int) -> bool:
    """Whether a process's main thread is on a core, or waiting for nothing but one."""
    with suppress(psutil.Error):
        return psutil.Process(pid).status() == psutil.STATUS_RUNNING
    return False


class MemoryKills:
    """The kernel's recent out-of-memory kills. It sends a plain SIGKILL, but it counts them."""

    def __init__(self, counters: Sequence[Path] | None = None) -> None:
        """The first of `counters` that has a count is used."""
        own = [*cgroup_files("memory.oom_control", "memory.events"), Path("/proc/vmstat")]
        self._counters = own if counters is None else counters
        self._count, self._read_at = self._read(), time.monotonic()
        self._unexplained: deque[float] = deque()

    def watch(self) -> None:
        """Read the count now and then, so that an old kill is not taken for a new one."""
        if time.monotonic() - self._read_at >= WINDOW_SECONDS:
            self._update()

    def take(self) -> bool:
        """Whether a recent kill explains a death by SIGKILL. Each explains only one."""
        self._update()
        if found := bool(self._unexplained):
            self._unexplained.popleft()
        return found

    def _update(self) -> None:
        count, now = self._read(), time.monotonic()
        self._unexplained.extend([now] * (count - self._count))
        self._count, self._read_at = max(count, self._count), now
        while self._unexplained and now - self._unexplained[0] > KILL_SECONDS:
            self._unexplained.popleft()

    def _read(self) -> int:
        for file in self._counters:
            with suppress(OSError):
                if found := re.search(r"^oom_kill (\d+)$", file.read_text(), re.MULTILINE):
                    return int(found[1])
        return 0
