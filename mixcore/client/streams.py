"""What a job sends while it runs: its events, and its log."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import httpx
from httpx_sse import EventSource

from mixcore.client.connection import RETRY_SECONDS, ApiConnection
from mixcore.errors import ServiceError
from mixcore.schemas.responses import ENDED, Job, Record


class Event(Record):
    kind: str
    """`state`, `started`, `step`, `epoch` or `progress`."""
    data: dict[str, Any]
    id: int | None
    """Pass it as `after` to go on from here. `progress` has none."""


def events(connection: ApiConnection, job: str, after: int) -> Iterator[Event]:
    """The events of the job at the path `job`, reconnecting until it has ended."""
    progress, delays = None, list(RETRY_SECONDS)
    while True:
        # An API that shuts down closes the stream too, so a closed stream alone proves nothing.
        ended = _has_ended(connection, job)
        headers = {"Last-Event-ID": str(after)}
        response = connection.send("GET", f"{job}/events", stream=True, headers=headers)
        with closing(response), suppress(httpx.TransportError):
            for sent in EventSource(response).iter_sse():
                delays = list(RETRY_SECONDS)
                if sent.event == "progress":
                    if sent.data != progress and (data := sent.json()):
                        progress = sent.data
                        yield Event(kind=sent.event, data=data, id=None)
                elif sent.data:
                    after = int(sent.id)
                    event = Event(kind=sent.event, data=sent.json(), id=after)
                    ended = event.data["state"] in ENDED if event.kind == "state" else ended
                    yield event
            if ended:
                return
        # A proxy may cut a quiet stream any number of times. An API that is gone raises above.
        time.sleep(delays.pop(0) if delays else RETRY_SECONDS[-1])


def log(connection: ApiConnection, job: str) -> Iterator[str]:
    # Ranks take turns in it, so a second stream would differ from the first and cannot resume it.
    timeout = httpx.Timeout(connection.http.timeout.connect, read=None)
    response = connection.send("GET", f"{job}/logs?follow=true", stream=True, timeout=timeout)
    with closing(response), suppress(httpx.TransportError):
        yield from response.iter_text()
        if _has_ended(connection, job):
            return
    raise ServiceError(f"The log broke off before the job ended. Is {connection.url} still up?")


def _has_ended(connection: ApiConnection, job: str) -> bool:
    return connection.call(Job, "GET", job).state in ENDED
