"""Signing a browser in: a code that works once, and the session that it is exchanged for.

A browser sends a host's cookies to all of its ports, so a session's cookie opens nothing alone. It
needs the session's key, which the page keeps in storage that belongs to its own port. A link or an
image cannot send the key, and has a ticket for its one address instead.
"""

import hmac
import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from pydantic import BaseModel, TypeAdapter, ValidationError
from starlette.datastructures import Headers
from starlette.requests import cookie_parser

from mixcore.runtime.storage import write_file

LINK_SECONDS = 10 * 60
FIRST_LINK_SECONDS = 24 * 3600
"""The lifetime of the link in the log, which may be read long after the start."""
SESSION_SECONDS = 30 * 24 * 3600
KEPT = 1000
"""The most codes, and the most sessions. Past this, the oldest goes."""
_COOKIE_PREFIX = "mixcore-"
_KEY_HEADER = "Mixcore-Session-Key"


class BrowserSession(BaseModel):
    expires: float


_STORED = TypeAdapter(dict[str, BrowserSession])


class Sessions:
    """Sign-in codes and sessions, as digests keyed by the token: changing it signs all out."""

    def __init__(self, file: Path, token: str, public_url: str | None = None) -> None:
        self._file, self._token, self._public_url = file, token, public_url
        self._lock = threading.Lock()
        self._codes: dict[str, float] = {}
        self._sessions: dict[str, BrowserSession] = {}
        with suppress(FileNotFoundError, ValidationError):
            self._sessions = _STORED.validate_json(file.read_bytes())

    def link(self, url: str, seconds: float = LINK_SECONDS) -> str:
        code = secrets.token_urlsafe(18)
        with self._lock:
            kept = list(self._codes.items())[1 - KEPT :]
            self._codes = dict(kept) | {self._digest(code): time.time() + seconds}
        # A browser sends the fragment to no server, so it is in no proxy's log and no referrer.
        return f"{(self._public_url or url).rstrip('/')}/#/sign-in?code={code}"

    def open(self, secret: str, headers: Headers) -> tuple[str, str] | None:
        """A session's cookie and key, if `secret` is an unused code or the token."""
        digest, now = self._digest(secret), time.time()
        # The browser's other tabs have links that are tied to the cookie that it has.
        cookie = next(iter(self._named(headers).values()), secrets.token_urlsafe(32))
        with self._lock:
            is_token = hmac.compare_digest(digest, self._digest(self._token))
            if not is_token and self._codes.pop(digest, 0) < now:
                return None
            live = [(id, it) for id, it in self._sessions.items() if it.expires > now]
            id = self._digest(cookie)
            self._store(
                dict(live[1 - KEPT :]) | {id: BrowserSession(expires=now + SESSION_SECONDS)}
            )
        return cookie, self._key(id)

    def of(self, headers: Headers) -> str | None:
        """The id of the session whose cookie and key a request has."""
        key = headers.get(_KEY_HEADER, "")
        return next((id for id in self._named(headers) if _same(key, self._key(id))), None)

    def ticket(self, id: str, url: str) -> str:
        """A signature that lets that session's cookie read `url`, a path with its query."""
        path, _, query = url.partition("?")
        return self._ticket(id, unquote(path), query)

    def admits(self, headers: Headers, ticket: str, path: str, query: str) -> bool:
        """Whether `ticket` was made for this address, and for the request's cookie."""
        return any(_same(ticket, self._ticket(id, path, query)) for id in self._named(headers))

    def close(self, headers: Headers) -> None:
        with self._lock:
            if ended := self.of(headers):
                self._store({id: it for id, it in self._sessions.items() if id != ended})

    def _named(self, headers: Headers) -> dict[str, str]:
        """The cookies of live sessions, by id. A request may have other services' cookies too."""
        cookies = cookie_parser(headers.get("cookie", "")).items()
        ours = {self._digest(it): it for name, it in cookies if name.startswith(_COOKIE_PREFIX)}
        known = ours.keys() & self._sessions.keys()
        return {id: ours[id] for id in known if self._sessions[id].expires > time.time()}

    def _key(self, id: str) -> str:
        return self._digest(id, "key")

    def _ticket(self, id: str, path: str, query: str) -> str:
        return self._digest(repr((id, path, parse_qsl(query, keep_blank_values=True))), "ticket")

    def _store(self, sessions: dict[str, BrowserSession]) -> None:
        write_file(self._file, _STORED.dump_json(sessions), mode=0o600)
        self._sessions = sessions

    def _digest(self, text: str, purpose: str = "secret") -> str:
        message = f"{purpose} {text}".encode(errors="replace")
        return hmac.digest(self._token.encode(), message, "sha256").hex()


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


def cookie_name(origin: str) -> str:
    """The session cookie's name. It has the port, since all ports of a host share cookies."""
    scheme, *_, port = origin.split(":")
    return _COOKIE_PREFIX + (port if port.isdecimal() else scheme)
