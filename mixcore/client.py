"""The service's HTTP interface, from Python. Imports no torch."""

import math
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from mixcore.errors import DataError, InvalidInput, ServiceError
from mixcore.records import ENDED, Dataset, Job, Metrics, Page, Worker
from mixcore.settings import Settings
from mixcore.spec import JobSpec
from mixcore.storage import MODEL_FILE, atomic_write

RETRY_SECONDS = (0.1, 0.5, 1, 2, 4)
LONG_POLL_SECONDS = 30

Answer = TypeVar("Answer", bound=BaseModel)


class Client:
    """
        with Client() as client:
            job = client.wait(client.submit(dataset="digits", mix_method="mixup").id)

    `url` and `token` default to MIXCORE_URL and MIXCORE_TOKEN, then to this machine's service.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        settings = Settings()
        url = url or settings.url
        self.http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {(token or settings.users_secret()).strip()}"},
            trust_env=httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"),  # No proxy.
            timeout=LONG_POLL_SECONDS + 30,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.http.close()

    def submit(self, spec: JobSpec | dict[str, Any] | None = None, /, **fields: Any) -> Job:
        """Submit `spec`, with `fields` on top. A retry never submits it twice."""
        given = spec.model_dump(exclude_unset=True) if isinstance(spec, JobSpec) else spec or {}
        headers = {"Idempotency-Key": secrets.token_hex(16)}
        return self._call(Job, "POST", "/v1/jobs", json=given | fields, headers=headers)

    def job(self, id: str, wait: float = 0) -> Job:
        return self._call(Job, "GET", _job(id), params={"wait": wait})

    def jobs(self, **filters: str) -> Iterator[Job]:
        """Newest first."""
        page = self._call(Page[Job], "GET", "/v1/jobs", params=filters)
        yield from page.items
        while page.next:
            page = self._call(Page[Job], "GET", "/v1/jobs", params=filters | {"cursor": page.next})
            yield from page.items

    def wait(self, id: str, timeout: float = math.inf) -> Job:
        """The job, once it has succeeded, failed or been cancelled, or once `timeout` is over."""
        deadline = time.monotonic() + timeout
        while True:
            job = self.job(id, min(max(0, deadline - time.monotonic()), LONG_POLL_SECONDS))
            if job.state in ENDED or time.monotonic() >= deadline:
                return job

    def metrics(self, id: str) -> Metrics:
        return self._call(Metrics, "GET", f"{_job(id)}/metrics")

    def logs(self, id: str) -> str:
        return self._send("GET", f"{_job(id)}/logs").text

    def cancel(self, id: str) -> Job:
        return self._call(Job, "POST", f"{_job(id)}/cancel")

    def pause(self, id: str) -> Job:
        return self._call(Job, "POST", f"{_job(id)}/pause")

    def resume(self, id: str, devices: int | None = None) -> Job:
        return self._call(Job, "POST", f"{_job(id)}/resume", json={"devices": devices})

    def delete(self, id: str) -> None:
        self._send("DELETE", _job(id))

    def download(self, id: str, to: str | Path, artifact: str = MODEL_FILE) -> Path:
        """Save an artifact as the file `to`, or in it if that is a folder."""
        content = self._send("GET", f"{_job(id)}/artifacts/{quote(artifact, safe='')}").content
        path = Path(to, artifact) if Path(to).is_dir() else Path(to)
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(content)
        return path

    def import_dataset(self, name: str, path: str | Path | None = None) -> Dataset:
        """Import the folder `path`, as the service sees it, and wait until it is ready."""
        body = {"name": name, "path": path and str(path)}
        dataset = self._call(Dataset, "POST", "/v1/datasets", json=body)
        while dataset.state == "importing":
            dataset = self.dataset(name, LONG_POLL_SECONDS)
        if dataset.error:
            raise DataError(dataset.error)
        return dataset

    def dataset(self, name: str, wait: float = 0) -> Dataset:
        path = f"/v1/datasets/{quote(name, safe='')}"
        return self._call(Dataset, "GET", path, params={"wait": wait})

    def workers(self) -> list[Worker]:
        return self._call(Page[Worker], "GET", "/v1/workers").items

    def _call(self, answer: type[Answer], method: str, path: str, **request: Any) -> Answer:
        return answer.model_validate_json(self._send(method, path, **request).content)

    def _send(self, method: str, path: str, **request: Any) -> httpx.Response:
        repeatable = method == "GET" or "Idempotency-Key" in request.get("headers", ())
        delays = list(RETRY_SECONDS)
        while True:
            try:
                response = self.http.request(method, path, **request)
                break
            except httpx.TransportError as error:
                if not delays or not (repeatable or isinstance(error, httpx.ConnectError)):
                    raise ServiceError(f"No answer from {self.http.base_url}: {error}") from error
                time.sleep(delays.pop(0))
        if not response.is_success:
            problem = "json" in response.headers.get("Content-Type", "") and response.json()
            detail = problem["detail"] if problem else response.reason_phrase
            raise ServiceError(detail, response.status_code)
        return response


def _job(id: str) -> str:
    if not isinstance(id, str):
        raise InvalidInput(f"Expected a job's id, got a {type(id).__name__}.")
    return f"/v1/jobs/{quote(id, safe='')}"
