"""Signing a browser in: a code that works once, and the session that it is exchanged for."""

import hmac
import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError
from starlette.datastructures import Headers
from starlette.requests import cookie_parser

from mixcore.storage import write_file

LINK_SECONDS = 10 * 60
FIRST_LINK_SECONDS = 24 * 3600
"""For the link in the log, which may be read long after the start."""
SESSION_SECONDS = 30 * 24 * 3600
KEPT = 1000
"""Codes, and sessions. Past this, the oldest goes."""
_COOKIE_PREFIX = "mixcore-"


class Session(BaseModel):
    origin: str
    """The page that signed in, as the browser names it. No other may write."""
    expires: float


_STORED = TypeAdapter(dict[str, Session])


class Sessions:
    """Only digests are kept. The token is their key, so changing it signs everyone out."""

    def __init__(self, file: Path, token: str, public_url: str | None = None) -> None:
        self._file, self._token, self._public_url = file, token, public_url
        self._lock = threading.Lock()
        self._codes: dict[str, float] = {}
        self._sessions: dict[str, Session] = {}
        with suppress(FileNotFoundError, ValidationError):
            self._sessions = _STORED.validate_json(file.read_bytes())

    def link(self, url: str, seconds: float = LINK_SECONDS) -> str:
        code = secrets.token_urlsafe(18)
        with self._lock:
            kept = list(self._codes.items())[1 - KEPT :]
            self._codes = dict(kept) | {self._digest(code): time.time() + seconds}
        # A browser sends the fragment to no server, so it is in no proxy's log and no referrer.
        return f"{(self._public_url or url).rstrip('/')}/#/sign-in?code={code}"

    def open(self, secret: str, origin: str) -> str | None:
        """A new session's cookie, if `secret` is an unused code or the token."""
        digest, cookie, now = self._digest(secret), secrets.token_urlsafe(32), time.time()
        with self._lock:
            is_token = hmac.compare_digest(digest, self._digest(self._token))
            if not is_token and self._codes.pop(digest, 0) < now:
                return None
            live = [(key, it) for key, it in self._sessions.items() if it.expires > now]
            new = Session(origin=origin, expires=now + SESSION_SECONDS)
            self._store(dict(live[1 - KEPT :]) | {self._digest(cookie): new})
        return cookie

    def of(self, headers: Headers) -> dict[str, Session]:
        """The live sessions among a request's cookies, which may include other services'."""
        cookies = cookie_parser(headers.get("cookie", "")).items()
        keys = [self._digest(value) for name, value in cookies if name.startswith(_COOKIE_PREFIX)]
        found = {key: self._sessions.get(key) for key in keys}
        return {key: it for key, it in found.items() if it and it.expires > time.time()}

    def close(self, headers: Headers) -> None:
        with self._lock:
            if ended := self.of(headers):
                self._store({key: it for key, it in self._sessions.items() if key not in ended})

    def _store(self, sessions: dict[str, Session]) -> None:
        write_file(self._file, _STORED.dump_json(sessions), mode=0o600)
        self._sessions = sessions

    def _digest(self, secret: str) -> str:
        return hmac.digest(self._token.encode(), secret.encode(errors="replace"), "sha256").hex()


def cookie_name(origin: str) -> str:
    """All ports of a host share their cookies, so two services there need two names."""
    scheme, *_, port = origin.split(":")
    return _COOKIE_PREFIX + (port if port.isdecimal() else scheme)


def from_elsewhere(headers: Headers) -> bool:
    """Whether the browser says that another origin's page made this request."""
    return headers.get("sec-fetch-site") in ("same-site", "cross-site")
