"""Requests to the service: what is tried again, and how a refusal becomes an error."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from mixcore.errors import InvalidInput, ServiceError
from mixcore.schemas.responses import Page

RETRY_SECONDS = (0.1, 0.5, 1, 2, 4)
LONG_POLL_SECONDS = 30
_PROXY_FAULTS = (502, 503, 504)

T = TypeVar("T", bound=BaseModel)


class ApiConnection:
    def __init__(self, url: str, token: str) -> None:
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise InvalidInput(f"{url!r} is not a URL: {error}.") from None
        if address.scheme not in ("http", "https"):
            raise InvalidInput(f"The service's URL must start with http:// or https://: {url!r}.")
        self.url = str(address.copy_with(userinfo=b""))
        self.http = httpx.Client(
            base_url=address,
            headers={b"Authorization": f"Bearer {token.strip()}".encode()},
            trust_env=address.host not in ("127.0.0.1", "localhost", "::1"),  # No proxy.
            timeout=LONG_POLL_SECONDS + 30,
        )

    def answers(self, path: str) -> bool:
        """Whether a health check passes. One try, with no token: another program may listen."""
        request = self.http.build_request("GET", path, timeout=5)
        del request.headers["Authorization"]
        with suppress(httpx.HTTPError, ValueError):
            return bool(self.http.send(request).json() == {"status": "ok"})
        return False

    def call(self, answer: type[T], method: str, path: str, **request: Any) -> T:
        try:
            return answer.model_validate_json(self.send(method, path, **request).content)
        except ValidationError as error:
            raise ServiceError(
                f"The answer from {self.url} is not one that this release of mixcore reads."
            ) from error

    def items(self, answer: type[Page[T]], path: str, filters: dict[str, str]) -> Iterator[T]:
        page = self.call(answer, "GET", path, params=filters)
        yield from page.items
        while page.next:
            page = self.call(answer, "GET", path, params=filters | {"cursor": page.next})
            yield from page.items

    def send(self, method: str, path: str, stream: bool = False, **request: Any) -> httpx.Response:
        repeatable = method == "GET" or "Idempotency-Key" in request.get("headers", ())
        delays = list(RETRY_SECONDS)
        while True:
            try:
                built = self.http.build_request(method, path, **request)
                response = self.http.send(built, stream=stream)
                if response.is_success:
                    return response
                response.read()
                # A busy API has done nothing, but a streamed body cannot be sent twice.
                busy = response.status_code == 429 and "content" not in request
                passing = busy or (repeatable and response.status_code in _PROXY_FAULTS)
                if not (delays and passing):
                    raise ServiceError(self._detail(response), response.status_code)
            except httpx.TransportError as error:
                if not delays or not (repeatable or isinstance(error, httpx.ConnectError)):
                    raise ServiceError(f"No answer from {self.url}: {error}") from error
            time.sleep(delays.pop(0))

    def _detail(self, response: httpx.Response) -> str:
        with suppress(ValueError, LookupError, TypeError):
            return str(response.json()["detail"])
        return f"{self.url} answered {response.status_code} {response.reason_phrase}."
