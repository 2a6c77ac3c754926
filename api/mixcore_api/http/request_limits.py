"""Limits the users' open requests, so that workers and health checks always find room."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mixcore_api import limits
from mixcore_api.errors import Busy
from mixcore_api.http.problems import busy

_ALWAYS_ADMITTED = ("/internal/", "/healthz", "/readyz")


class RequestLimits:
    """Middleware that counts open requests, in all and by kind, and refuses those over a limit."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._open: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"].startswith(_ALWAYS_ADMITTED):
            await self._app(scope, receive, send)
            return
        with ExitStack() as slots:
            try:
                for kind in _kinds(scope):
                    slots.enter_context(self._slot(kind))
            except Busy as error:
                await busy(error)(scope, receive, send)
                return
            if scope["method"] == "GET" and scope["path"].startswith("/v1/"):
                send = self._metered(scope, receive, send, slots)
            await self._app(scope, _with_timeout(receive), send)

    @contextmanager
    def _slot(self, kind: str) -> Iterator[None]:
        if self._open[kind] >= limits.OPEN[kind]:
            raise Busy(
                f"{limits.OPEN[kind]} {kind} are open already. Try again when one has ended."
            )
        self._open[kind] += 1
        try:
            yield
        finally:
            self._open[kind] -= 1

    def _metered(self, scope: Scope, receive: Receive, send: Send, slots: ExitStack) -> Send:
        """Count a large response as a download: it holds a file or memory until it is read."""
        large = refused = False

        async def metered(message: Message) -> None:
            nonlocal large, refused
            if message["type"] == "http.response.start":
                headers = Headers(raw=message.get("headers", []))
                if large := int(headers.get("content-length", 0)) > limits.LARGE_BYTES:
                    try:
                        slots.enter_context(self._slot("downloads"))
                    except Busy as error:
                        refused = True
                        await busy(error)(scope, receive, send)
            if refused:
                return
            if large and message["type"] == "http.response.body" and not message.get("more_body"):
                # The server buffers a whole message, and waits for the reader only at the next.
                await send({**message, "more_body": True})
                message = {"type": "http.response.body"}
            await send(message)

        return metered


def _kinds(scope: Scope) -> list[str]:
    method, path, headers = scope["method"], scope["path"], Headers(scope=scope)
    if path.startswith("/static/vendor/"):
        return ["requests", "scripts"]
    if not path.startswith("/v1/"):
        return ["requests", "sign-ins"] if method == "POST" else ["requests"]
    if method == "POST" and path.endswith("/predict"):
        return ["requests", "predictions"]
    length = int(headers.get("content-length", 0))
    if method == "PUT" or length > limits.LARGE_BYTES or "transfer-encoding" in headers:
        return ["requests", "uploads"]
    return ["requests"]


def _with_timeout(receive: Receive) -> Receive:
    """Time out a stalled body. A sender that loses its network never closes the connection."""
    whole = False

    async def timed() -> Message:
        nonlocal whole
        try:
            async with asyncio.timeout(None if whole else limits.SILENCE_SECONDS):
                message = await receive()
        except TimeoutError:
            detail = f"Nothing came for {limits.SILENCE_SECONDS} s. Send it again"
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        whole = not message.get("more_body")
        return message

    return timed
