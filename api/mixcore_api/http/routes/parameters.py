"""What several routes take: the service, a page's window, and `?wait=`."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, get_args, get_origin

from fastapi import Depends, Query, Request, params
from fastapi.concurrency import run_in_threadpool
from fastapi.dependencies.models import Dependant
from pydantic import BaseModel

from mixcore.errors import suggest
from mixcore_api import limits
from mixcore_api.db.notifier import is_set_within
from mixcore_api.db.paging import PageRange
from mixcore_api.errors import Invalid
from mixcore_api.service import Service

T = TypeVar("T")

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
) -> PageRange:
    return PageRange(limit, int(cursor) if cursor else None)


Paging = Annotated[PageRange, Depends(_window)]
IdPrefix = Annotated[str, Query(max_length=16, description="Only those whose id starts so.")]


async def refuse_ignored(request: Request) -> None:
    """Refuse a query that the route would read only in part.

    A filter that was ignored would list everything, for a script to go on and delete.
    """
    given = Counter(name for name, _ in request.query_params.multi_items())
    declared = dict(_declared(request.scope["route"].dependant)) if given else {}
    for name, count in given.items():
        if name not in declared:
            noun = "filter" if "cursor" in declared else "parameter"
            hint = suggest(name, declared) or f" This call takes {', '.join(declared) or 'none'}."
            raise Invalid(name[:100], f"Unknown {noun}.{hint}")
        if count > 1 and not _takes_list(declared[name]):
            raise Invalid(name, f"Give this parameter once, not {count} times.")


def _declared(dependant: Dependant) -> Iterator[tuple[str, Any]]:
    """The name and type of each query parameter of a route and of its dependencies."""
    for parameter in dependant.query_params:
        kind = parameter.field_info.annotation
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            yield from ((name, field.annotation) for name, field in kind.model_fields.items())
        else:
            yield parameter.alias, kind
    for dependency in dependant.dependencies:
        yield from _declared(dependency)


def _takes_list(kind: Any) -> bool:
    return get_origin(kind) is list or any(map(_takes_list, get_args(kind)))


def serialize_writes() -> params.Depends:
    """Lets one request at a time change something, for routes whose transactions are long.

    Otherwise they would all queue for the database, and a heartbeat behind them.
    """
    turn = asyncio.Lock()

    async def take(request: Request) -> AsyncIterator[None]:
        async with nullcontext() if request.method in ("GET", "HEAD") else turn:
            yield

    return params.Depends(take, scope="function")


@dataclass(frozen=True)
class LongPoll:
    request: Request
    api: Service
    seconds: float

    async def until(self, key: str, read: Callable[[], T], settled: Callable[[T], bool]) -> T:
        """What `read` gives once it has settled, or once the time is up."""
        if not self.seconds:
            return await run_in_threadpool(read)
        deadline = time.monotonic() + self.seconds
        with self.api.notifier.watching(key) as changed:
            while True:
                changed.clear()
                answer = await run_in_threadpool(read)
                left = deadline - time.monotonic()
                if settled(answer) or left <= 0 or await self._abandoned():
                    return answer
                await is_set_within(changed, min(left, _HANGUP_CHECK_SECONDS))

    async def _abandoned(self) -> bool:
        return self.api.notifier.closed or await self.request.is_disconnected()


async def _waiter(
    request: Request,
    api: Api,
    wait: Annotated[
        float,
        Query(ge=0, description=f"Seconds to wait for the end, cut to {limits.WAIT_SECONDS}."),
    ] = 0,
) -> LongPoll:
    return LongPoll(request, api, min(wait, limits.WAIT_SECONDS))


Wait = Annotated[LongPoll, Depends(_waiter)]
