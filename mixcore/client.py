"""The service's HTTP interface, from Python. Imports no torch."""

import math
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from mixcore.errors import DataError, InvalidInput, ServiceError
from mixcore.evaluation import Evaluation, Preview
from mixcore.local_files import tar_stream
from mixcore.predictions import Prediction, Predictions
from mixcore.records import ENDED, Dataset, Job, Metrics, Page, Worker
from mixcore.settings import Settings
from mixcore.spec import JobSpec
from mixcore.storage import MODEL_FILE, atomic_write
from mixcore.study import Study, StudyPlan, StudyReport, StudySpec

if TYPE_CHECKING:
    from mixcore.inference.inputs import Inputs

RETRY_SECONDS = (0.1, 0.5, 1, 2, 4)
LONG_POLL_SECONDS = 30
SLOW_SECONDS = 900
"""For an answer that has to be computed first, such as an export."""
PREDICT_FILES, PREDICT_BYTES = 128, 32_000_000
"""A request for predictions is sent once it holds this much."""

Answer = TypeVar("Answer", bound=BaseModel)
Ending = TypeVar("Ending", Job, Study)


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
        headers = {"Idempotency-Key": secrets.token_hex(16)}
        return self._call(Job, "POST", "/v1/jobs", json=_spec(spec, fields), headers=headers)

    def job(self, id: str, wait: float = 0) -> Job:
        return self._call(Job, "GET", _job(id), params={"wait": wait})

    def jobs(self, **filters: str) -> Iterator[Job]:
        """Newest first."""
        return self._items(Page[Job], "/v1/jobs", filters)

    def wait(self, id: str, timeout: float = math.inf) -> Job:
        """The job, once it has succeeded, failed or been cancelled, or once `timeout` is over."""
        return _ended(self.job, id, timeout)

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

    def evaluation(self, id: str) -> Evaluation:
        return self._call(Evaluation, "GET", f"{_job(id)}/evaluation")

    def download(self, id: str, to: str | Path, artifact: str = MODEL_FILE) -> Path:
        """Save an artifact, such as `model.onnx`, as the file `to`, or in the folder `to`."""
        return self._save(f"{_job(id)}/artifacts/{quote(artifact, safe='')}", artifact, to)

    def predict(self, id: str, inputs: "Inputs") -> list[Prediction]:
        """A row for each path, file's bytes or PIL image, and for each image in a folder."""
        return list(self.stream_predictions(id, inputs))

    def stream_predictions(self, id: str, inputs: "Inputs") -> Iterator[Prediction]:
        """The rows of `predict`, from as many requests as it takes."""
        from mixcore.inference.inputs import files  # It brings Pillow and numpy.

        batch: list[tuple[str, bytes]] = []
        for file in files(inputs):
            try:
                batch.append((file.name, file.read()))
            except OSError as error:
                yield from self._predict(id, batch)
                yield Prediction.unreadable(file.name, error)
                batch = []
            if len(batch) == PREDICT_FILES or sum(len(it) for _, it in batch) > PREDICT_BYTES:
                yield from self._predict(id, batch)
                batch = []
        yield from self._predict(id, batch)

    def preview(
        self, spec: JobSpec | dict[str, Any] | None = None, /, step: int = 0, **fields: Any
    ) -> Preview:
        """The batch that a job with `spec` and `fields` would train on at `step`."""
        request = {"params": {"step": step}, "headers": {"Accept": "application/json"}}
        body = _spec(spec, fields)
        return self._call(
            Preview, "POST", "/v1/preview", json=body, timeout=SLOW_SECONDS, **request
        )

    def study(self, spec: StudySpec | dict[str, Any] | None = None, /, **fields: Any) -> Study:
        """Start a study, as in `study(dataset="digits")`. A retry never starts it twice."""
        headers = {"Idempotency-Key": secrets.token_hex(16)}
        return self._call(Study, "POST", "/v1/studies", json=_spec(spec, fields), headers=headers)

    def estimate_study(
        self, spec: StudySpec | dict[str, Any] | None = None, /, **fields: Any
    ) -> StudyPlan:
        """The arms and the cost of a study, without starting it."""
        return self._call(StudyPlan, "POST", "/v1/studies/estimate", json=_spec(spec, fields))

    def get_study(self, id: str, wait: float = 0) -> Study:
        return self._call(Study, "GET", _study(id), params={"wait": wait})

    def studies(self) -> Iterator[Study]:
        """Newest first."""
        return self._items(Page[Study], "/v1/studies", {})

    def wait_study(self, id: str, timeout: float = math.inf) -> Study:
        """The study, once it has ended or `timeout` is over."""
        return _ended(self.get_study, id, timeout)

    def cancel_study(self, id: str) -> Study:
        return self._call(Study, "POST", f"{_study(id)}/cancel")

    def delete_study(self, id: str) -> None:
        self._send("DELETE", _study(id))

    def study_report(self, id: str) -> StudyReport:
        return self._call(StudyReport, "GET", f"{_study(id)}/report")

    def download_study(self, id: str, to: str | Path, file: str = "report.html") -> Path:
        """Save `report.html`, `report.csv` or `forest.svg` as `to`, or in the folder `to`."""
        return self._save(f"{_study(id)}/{quote(file, safe='')}", file, to)

    def import_dataset(self, name: str, path: str | Path | None = None, **columns: Any) -> Dataset:
        """Import `path`, as the service sees it, and wait until it is ready.

        `columns` are those of a label file, where their names do not tell: `label="breed"`.
        """
        body = {"name": name, "path": path and str(path), "columns": columns or None}
        return self._imported(self._call(Dataset, "POST", "/v1/datasets", json=body))

    def upload_dataset(self, name: str, path: str | Path, **columns: Any) -> Dataset:
        """Send a folder, or a zip, tar or parquet file, and wait until it is imported."""
        path, given = Path(path), {key: it for key, it in columns.items() if it is not None}
        request = {"params": given, "timeout": SLOW_SECONDS}
        try:
            with closing(tar_stream(path)) if path.is_dir() else path.open("rb") as body:
                dataset = self._call(Dataset, "PUT", _dataset(name), content=body, **request)
        except OSError as error:
            raise DataError(f"{error.filename} cannot be read: {error.strerror}.") from error
        return self._imported(dataset)

    def dataset(self, name: str, wait: float = 0, id: str | None = None) -> Dataset:
        """The newest import under `name`, or the one with this `id`."""
        params = {"wait": wait, "id": id} if id else {"wait": wait}
        return self._call(Dataset, "GET", _dataset(name), params=params)

    def workers(self) -> list[Worker]:
        return self._call(Page[Worker], "GET", "/v1/workers").items

    def _items(
        self, answer: type[Page[Answer]], path: str, filters: dict[str, str]
    ) -> Iterator[Answer]:
        page = self._call(answer, "GET", path, params=filters)
        yield from page.items
        while page.next:
            page = self._call(answer, "GET", path, params=filters | {"cursor": page.next})
            yield from page.items

    def _save(self, url: str, name: str, to: str | Path) -> Path:
        path = Path(to, name) if Path(to).is_dir() else Path(to)
        with closing(self._send("GET", url, stream=True, timeout=SLOW_SECONDS)) as response:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with atomic_write(path) as file:
                    file.writelines(response.iter_bytes())
            except httpx.TransportError as error:
                raise ServiceError(f"The download of {name} broke off: {error}") from error
        return path

    def _imported(self, dataset: Dataset) -> Dataset:
        while dataset.state == "importing":
            dataset = self.dataset(dataset.name, LONG_POLL_SECONDS, dataset.id)
        if dataset.error:
            raise DataError(dataset.error)
        return dataset

    def _predict(self, id: str, batch: list[tuple[str, bytes]]) -> Iterator[Prediction]:
        if batch:
            # A form would escape the quotes and line breaks in a name, so names stay on this side.
            request = {"files": [("files", ("file", data)) for _, data in batch]}
            path = f"{_job(id)}/predict"
            answer = self._call(Predictions, "POST", path, timeout=SLOW_SECONDS, **request)
            for (name, _), row in zip(batch, answer.predictions, strict=True):
                yield row.model_copy(update={"file": name})

    def _call(self, answer: type[Answer], method: str, path: str, **request: Any) -> Answer:
        return answer.model_validate_json(self._send(method, path, **request).content)

    def _send(self, method: str, path: str, stream: bool = False, **request: Any) -> httpx.Response:
        repeatable = method == "GET" or "Idempotency-Key" in request.get("headers", ())
        delays = list(RETRY_SECONDS)
        while True:
            try:
                response = self.http.send(
                    self.http.build_request(method, path, **request), stream=stream
                )
                break
            except httpx.TransportError as error:
                if not delays or not (repeatable or isinstance(error, httpx.ConnectError)):
                    raise ServiceError(f"No answer from {self.http.base_url}: {error}") from error
                time.sleep(delays.pop(0))
        if not response.is_success:
            response.read()
            problem = "json" in response.headers.get("Content-Type", "") and response.json()
            detail = problem["detail"] if problem else response.reason_phrase
            raise ServiceError(detail, response.status_code)
        return response


def _ended(read: Callable[[str, float], Ending], id: str, timeout: float) -> Ending:
    deadline = time.monotonic() + timeout
    while True:
        found = read(id, min(max(0, deadline - time.monotonic()), LONG_POLL_SECONDS))
        if found.state in ENDED or time.monotonic() >= deadline:
            return found


def _spec(spec: BaseModel | dict[str, Any] | None, fields: dict[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in (_plain(spec or {}) | fields).items()}


def _plain(value: Any) -> Any:
    return value.model_dump(exclude_unset=True) if isinstance(value, BaseModel) else value


def _dataset(name: str) -> str:
    return f"/v1/datasets/{quote(name, safe='')}"


def _job(id: str) -> str:
    return f"/v1/jobs/{_id(id, 'job')}"


def _study(id: str) -> str:
    return f"/v1/studies/{_id(id, 'study')}"


def _id(id: str, of: str) -> str:
    if not isinstance(id, str):
        raise InvalidInput(f"Expected a {of}'s id, got a {type(id).__name__}.")
    return quote(id, safe="")
