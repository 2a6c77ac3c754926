"""Getting the most from this machine's cores and memory."""

import ctypes
import multiprocessing
import os
import platform
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TypeVar

import joblib

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def cores() -> int:
    """The cores that this process may use, within a container's quota too."""
    return int(joblib.cpu_count())


@cache
def memory() -> int:
    """The bytes of memory that this process may use, within its control group's limit too."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for level in (Path(group), *Path(group).parents):
            with suppress(OSError, ValueError):  # No such level, or a limit of "max".
                limits.append(int(Path(f"/sys/fs/cgroup/{controller}/{level}/{name}").read_text()))
    return min(limits)


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, never = -1, -4, -1
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, never)


def _exit_with_parent() -> None:
    """End this process when the one that started it ends, even by SIGKILL."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A broken pool ends its workers this way.

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def map_chunks(
    work: Callable[[list[Item]], Result], items: Iterable[Item], chunk_size: int
) -> Generator[tuple[list[Item], Result], None, None]:
    """Each chunk of `items` with its result, in order, computed on every core.

    Unlike `Executor.map`, this reads only a few chunks ahead, so memory stays bounded.
    """
    stream, workers = iter(items), cores()
    pending: deque[tuple[list[Item], Future[Result]]] = deque()
    with ProcessPoolExecutor(
        workers, multiprocessing.get_context("fork"), _exit_with_parent
    ) as pool:
        while True:
            while len(pending) < 2 * workers + 1 and (chunk := list(islice(stream, chunk_size))):
                pending.append((chunk, pool.submit(work, chunk)))
            if not pending:
                return
            chunk, future = pending.popleft()
            yield chunk, future.result()
