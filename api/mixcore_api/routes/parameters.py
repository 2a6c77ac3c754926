"""What several routes take: the service, a page's window, and `?wait=`."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, TypeVar

from fastapi import Depends, Query, Request, params
from fastapi.concurrency import run_in_threadpool

from mixcore_api import limits
from mixcore_api.paging import Window
from mixcore_api.refusals import Invalid
from mixcore_api.service import Service

Answer = TypeVar("Answer")

_HANGUP_CHECK_SECONDS = 5


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Api = Annotated[Service, Depends(_service)]


async def _window(
    limit: Annotated[int, Query(ge=1, le=limits.PAGE_ITEMS)] = 100,
    cursor: Annotated[
        str | None, Query(pattern=r"^[0-9]{0,18}$", description="The `next` of the page before.")
    ] = None,
) -> Window:
    return Window(limit, int(cursor) if cursor else None)


Paging = Annotated[Window, Depends(_window)]


def filters(*names: str) -> params.Depends:
    """Refuses any others. Ignoring one would list everything, for a script to go on and delete."""
    hint = f"The filters are {', '.join(names)}." if names else "This list has none."

    async def check(request: Request) -> None:
        if unknown := request.query_params.keys() - {"limit", "cursor", *names}:
            raise Invalid(min(unknown)[:100], f"Unknown filter. {hint}")

    return params.Depends(check)


@dataclass(frozen=True)
class Waiter:
    request: Request
    api: Service
    seconds: float

    async def until(
        self, key: str, read: Callable[[], Answer], settled: Callable[[Answer], bool]
    ) -> Answer:
        """What `read` gives once it has settled, or once the time is up."""
        if not self.seconds:
            return await run_in_threadpool(read)
        deadline = time.monotonic() + self.seconds
        with self.api.changes.watching(key) as changed:
            while True:
                changed.clear()
                answer = await run_in_threadpool(read)
                left = deadline - time.monotonic()
                if settled(answer) or left <= 0 or await self._abandoned():
                    return answer
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), min(left, _HANGUP_CHECK_SECONDS))

    async def _abandoned(self) -> bool:
        return self.api.changes.closed or await self.request.is_disconnected()


async def _waiter(
    request: Request,
    api: Api,
    wait: Annotated[
        float,
        Query(ge=0, description=f"Seconds to wait for the end, cut to {limits.WAIT_SECONDS}."),
    ] = 0,
) -> Waiter:
    return Waiter(request, api, min(wait, limits.WAIT_SECONDS))


Wait = Annotated[Waiter, Depends(_waiter)]
