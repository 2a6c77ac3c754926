"""Separate thread pools, so that one kind of work never queues behind another."""

from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread
from anyio.lowlevel import RunVar

T = TypeVar("T")

FOR_REQUESTS = 8
"""The size of the framework's own pool. Each busy thread slows a heartbeat, through the GIL."""


class Pool:
    """A bounded pool. Callers queue on the event loop, so few of them wake in any one round."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._limiter: RunVar[CapacityLimiter] = RunVar("limiter")

    async def run(self, work: Callable[[], T]) -> T:
        if (limiter := self._limiter.get(None)) is None:
            self._limiter.set(limiter := CapacityLimiter(self._size))
        return await to_thread.run_sync(work, limiter=limiter)


WORKERS = Pool(4)
"""For heartbeats and claims."""
EVENTS = Pool(1)
"""All event streams take turns on one thread."""
LOGS = Pool(1)
"""Likewise all followed logs, whose storage may be slow."""
