"""What the kernel says about the processor time and the memory of the worker's children."""

import os
import re
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

WINDOW_SECONDS = 0.4
"""The kernel counts in hundredths of a second, so a shorter measurement is mostly noise."""
NEGLIGIBLE_CORES = 0.35
"""Above what the service itself uses, and below the half core that a busy program always gets."""
KILL_SECONDS = 30
"""How long a process can take to go, once the kernel has chosen it."""


def cpu_seconds(pid: int) -> float:
    """The processor time that a process has used, or 0 if it has gone."""
    with suppress(psutil.Error):
        times = psutil.Process(pid).cpu_times()
        return times.user + times.system
    return 0.0


def is_runnable(pid: int) -> bool:
    """Whether a process's main thread is on a core, or waiting for nothing but one."""
    with suppress(psutil.Error):
        return psutil.Process(pid).status() == psutil.STATUS_RUNNING
    return False


class FreeCores:
    """How many cores other programs leave to some ranks.

    A rank's threads wait for each other at every layer, so one thread that has to share its core
    makes the whole rank several times slower.
    """

    def __init__(self) -> None:
        # A rank that has just ended, or a burst of requests, looks like another program once.
        self._counts: deque[int] = deque(maxlen=2)
        self._since, self._idle = time.monotonic(), _idle_seconds()
        self._used: dict[int, float] = {}

    def count(self, ranks: Iterable[int]) -> int | None:
        """The cores that were lately idle or ran the processes `ranks`. None at first."""
        if (now := time.monotonic()) - self._since >= WINDOW_SECONDS:
            idle, used = _idle_seconds(), {pid: cpu_seconds(pid) for pid in ranks}
            ours = sum(max(0, seconds - self._used.get(pid, 0)) for pid, seconds in used.items())
            free = (idle - self._idle + ours) / (now - self._since)
            self._counts.append(int(free + NEGLIGIBLE_CORES))
            self._since, self._idle, self._used = now, idle, used
        return max(self._counts, default=None)


class MemoryKills:
    """The kernel's recent kills for memory. It sends a plain SIGKILL, but it counts them."""

    def __init__(self, counters: Sequence[Path] | None = None) -> None:
        """The first of `counters` that has a count is used."""
        self._counters = _kill_counters() if counters is None else counters
        self._count, self._read_at = self._read(), time.monotonic()
        self._unexplained: deque[float] = deque()

    def watch(self) -> None:
        """Called often, so that an old kill is not taken for a new one."""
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


def _kill_counters() -> list[Path]:
    """Those of this process's control group, in version 1 or 2, and then the whole machine's."""
    files = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller in ("memory", ""):
                name = "memory.oom_control" if controller else "memory.events"
                # A container may have its own group mounted as the root.
                files += [Path(f"/sys/fs/cgroup/{controller}/{it}/{name}") for it in (group, "")]
    return [*files, Path("/proc/vmstat")]


def _idle_seconds() -> float:
    """The time for which this process's cores have had no program to run."""
    times = psutil.cpu_times(percpu=True)
    ours = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(times))
    unused = ("idle", "iowait", "steal")
    usable = [it for core, it in enumerate(times) if core in ours]
    return sum(float(getattr(it, kind, 0)) for it in usable for kind in unused)
