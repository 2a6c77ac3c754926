"""A parallel map over a stream that may be too large for memory."""

import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import islice
from typing import TypeVar

from mixcore.runtime.parent_watch import watch_parent
from mixcore.runtime.resources import cores

Item = TypeVar("Item")
T = TypeVar("T")


def map_chunks(
    work: Callable[[list[Item]], T], items: Iterable[Item], chunk_size: int
) -> Generator[tuple[list[Item], T], None, None]:
    """Each chunk of `items` with its result, in order, computed on every core.

    Unlike `Executor.map`, this reads only a few chunks ahead, so memory stays bounded.
    """
    stream, workers = iter(items), cores()
    pending: deque[tuple[list[Item], Future[T]]] = deque()
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start) as pool:
        while True:
            while len(pending) < 2 * workers + 1 and (chunk := list(islice(stream, chunk_size))):
                pending.append((chunk, pool.submit(work, chunk)))
            if not pending:
                return
            chunk, future = pending.popleft()
            yield chunk, future.result()


def _start() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A broken pool ends its workers this way.
    watch_parent()
