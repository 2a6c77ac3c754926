"""The checks that a request passes before any of its body is read."""

import re
from secrets import compare_digest

from starlette.datastructures import MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mixcore_api import limits
from mixcore_api.http.problems import problem, too_large
from mixcore_api.http.sessions import Sessions
from mixcore_api.service import Service

USERS_HINT = (
    "Send `Authorization: Bearer TOKEN`, or for a command, set MIXCORE_TOKEN. `mixcore token` "
    "prints it on the API's machine, and under Compose, `docker compose exec api mixcore token`."
)
PUBLIC = ("/", "/healthz", "/readyz", "/docs", "/openapi.json", "/session")
_TOKEN_ONLY = ("/internal/", "/v1/sign-in-links")
"""Paths that take no session. One that could make sign-in links could renew itself for ever."""
_TICKETED = re.compile(r"(?:(?P<query>.*)&)?ticket=(?P<ticket>[0-9a-f]+)")
_UNLABELLED = ("", "application/x-www-form-urlencoded", "text/plain")
"""What curl, fetch and others call a body when they are not told that it is JSON."""


class Authentication:
    """Middleware: a path needs the users' token or a session, unless public or for workers."""

    def __init__(self, app: ASGIApp, service: Service, sessions: Sessions) -> None:
        self._app, self._service, self._sessions = app, service, sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._next(scope) if scope["type"] == "http" else self._app)(scope, receive, send)

    def _next(self, scope: Scope) -> ASGIApp:
        path, headers = scope["path"], MutableHeaders(scope=scope)
        if path.startswith("/internal/"):
            secret, limit = self._service.workers_secret, limits.WORKER_BODY_BYTES
            hint = "This path is for workers, and takes their token, MIXCORE_WORKER_TOKEN."
        else:
            secret, limit = self._service.users_secret, self._users_limit(scope["method"], path)
            hint = USERS_HINT
        app = self._app
        if path not in PUBLIC and not path.startswith("/static/"):
            if self._signed_in(scope, headers):
                app = _private(app)
            elif refusal := _authenticate(headers, secret, hint):
                return refusal

        # Starlette enforces the limit, but would refuse a declared length in plain text.
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > limit:
            return too_large(scope["method"], limit)
        media_type = headers.get("content-type", "").partition(";")[0]
        if scope["method"] == "POST" and media_type in _UNLABELLED:
            headers["content-type"] = "application/json"
        return RequestBodyLimitMiddleware(app, limit)

    def _signed_in(self, scope: Scope, headers: MutableHeaders) -> bool:
        """Whether a session's cookie comes with its key or a ticket. No route sees the ticket."""
        # A proxy's own Basic authorization may come along with the cookie.
        has_token = headers.get("authorization", "").lower().startswith("bearer")
        if has_token or scope["path"].startswith(_TOKEN_ONLY):
            return False
        ticketed = _TICKETED.fullmatch(scope["query_string"].decode("latin-1"))
        if ticketed and scope["method"] == "GET":
            query = ticketed["query"] or ""
            scope["query_string"] = query.encode("latin-1")
            return self._sessions.admits(headers, ticketed["ticket"], scope["path"], query)
        return self._sessions.of(headers) is not None

    def _users_limit(self, method: str, path: str) -> int:
        if method == "PUT" and path.startswith("/v1/datasets/"):
            return self._service.settings.upload_limit
        if path.startswith("/v1/jobs/") and path.endswith("/predict"):
            return limits.PREDICT_BODY_BYTES
        return limits.BODY_BYTES


def _private(app: ASGIApp) -> ASGIApp:
    """Mark responses `no-store`: a shared cache skips those to a token, but not to a cookie."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["cache-control"] = "no-store"
            await send(message)

        await app(scope, receive, marked)

    return answer


def _authenticate(headers: MutableHeaders, secret: str, hint: str) -> Response | None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    given = token.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
    if given and compare_digest(given, secret.encode()):
        return None
    what = "wrong" if given else "missing, or lacks `Bearer` before it"
    return problem(401, f"The token is {what}. {hint}", {"WWW-Authenticate": "Bearer"})
