"""The cores and the memory that this process may use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import joblib


@cache
def cores() -> int:
    """The cores that this process may use, within a container's quota too."""
    return int(joblib.cpu_count())


@cache
def memory() -> int:
    """The bytes of memory that this process may use, within its control group's limit too."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in cgroup_files("memory.limit_in_bytes", "memory.max"):
        with suppress(OSError, ValueError):  # No such level, or a limit of "max".
            limits.append(int(file.read_text()))
    return min(limits)


def cgroup_files(version_1: str, version_2: str) -> Iterator[Path]:
    """A file of the memory controller, in this process's control group and each one above it."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller in ("memory", ""):
                for level in (Path(group), *Path(group).parents):
                    name = version_1 if controller else version_2
                    yield Path(f"/sys/fs/cgroup/{controller}/{level}/{name}")
