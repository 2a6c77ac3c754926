"""The service's HTTP interface, from Python. Imports no torch."""

import math
import secrets
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from mixcore.client import streams
from mixcore.client.connection import LONG_POLL_SECONDS, ApiConnection
from mixcore.client.upload import file_stream, tar_stream
from mixcore.errors import DataError, InvalidInput, ServiceError
from mixcore.runtime.settings import load_settings
from mixcore.runtime.storage import MODEL_FILE, atomic_write
from mixcore.schemas.dataset import Dataset, Reading
from mixcore.schemas.evaluation import Evaluation, Preview
from mixcore.schemas.job import JobSpec
from mixcore.schemas.new_data import EvaluationResult, JobEvaluation
from mixcore.schemas.predictions import Prediction, Predictions
from mixcore.schemas.responses import ENDED, Artifact, Job, Metrics, ModelInfo, Page, Record, Worker
from mixcore.schemas.study import Study, StudyPlan, StudyReport, StudySpec, split_study_fields

if TYPE_CHECKING:
    from mixcore.data.inputs import Inputs

SLOW_SECONDS = 900
"""The timeout for an answer that has to be computed first, such as an export."""
PREDICT_FILES, PREDICT_BYTES = 128, 32_000_000
"""A request for predictions is sent once it holds this much."""
PREDICT_SCORES = 100_000
"""The most scores that one request asks for: a model with many classes is sent fewer files."""

Ending = TypeVar("Ending", Job, Study)


class _Link(Record):
    url: str


class Client:
    """A client of a running service.

        with Client() as client:
            job = client.wait(client.submit(dataset="digits", mix_method="mixup").id)

    `url` and `token` default to MIXCORE_URL and MIXCORE_TOKEN, then to this machine's service.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        settings = load_settings()
        self._connection = ApiConnection(url or settings.url, token or settings.users_secret())
        self._call, self._send = self._connection.call, self._connection.send
        self.url, self.http = self._connection.url, self._connection.http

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
        """The jobs that match `filters`, newest first."""
        return self._connection.items(Page[Job], "/v1/jobs", filters)

    def wait(self, id: str, timeout: float = math.inf) -> Job:
        """The job, once it has succeeded, failed or been cancelled, or once `timeout` is over."""
        return _ended(self.job, id, timeout)

    def events(self, id: str, after: int = 0) -> Iterator[streams.Event]:
        """The job's history, then each event as it comes, until the job ends.

        After a dropped connection this goes on where it was, and repeats nothing.
        """
        return streams.events(self._connection, _job(id), after)

    def metrics(self, id: str) -> Metrics:
        return self._call(Metrics, "GET", f"{_job(id)}/metrics")

    def logs(self, id: str) -> str:
        return self._send("GET", f"{_job(id)}/logs").text

    def follow_logs(self, id: str) -> Iterator[str]:
        """The log in pieces, as it is written, until the job ends."""
        return streams.log(self._connection, _job(id))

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

    def evaluate(
        self,
        id: str,
        dataset: str,
        *,
        on_progress: Callable[[JobEvaluation], object] = lambda evaluation: None,
        **fields: Any,
    ) -> EvaluationResult:
        """Score a job's model on an imported dataset, and wait however long that takes.

        `fields` are `split`, `include_trained` and `dataset_id`.
        """
        path, body = f"{_job(id)}/evaluations", {"dataset": dataset, **fields}
        found = self._call(JobEvaluation, "POST", path, json=body)
        while not found.ended:
            on_progress(found)
            found = self._call(JobEvaluation, "GET", f"{path}/{found.id}", params={"wait": 1})
        if not found.result:
            raise DataError(found.error)
        return found.result

    def evaluations(self, id: str) -> list[JobEvaluation]:
        """What `evaluate` has done for a job, newest first and without the reports."""
        return self._call(Page[JobEvaluation], "GET", f"{_job(id)}/evaluations").items

    def artifacts(self, id: str) -> list[Artifact]:
        return self._call(Page[Artifact], "GET", f"{_job(id)}/artifacts").items

    def download(self, id: str, to: str | Path, artifact: str = MODEL_FILE) -> Path:
        """Save an artifact, such as `model.onnx`, as the file `to`, or in the folder `to`."""
        return self._save(f"{_job(id)}/artifacts/{quote(artifact, safe='')}", artifact, to)

    def predict(self, id: str, inputs: "Inputs", top: int | None = None) -> list[Prediction]:
        """A row for each path, file's bytes or PIL image, and for each image in a folder.

        With `top`, a row's `scores` has only that many classes, the likeliest first.
        """
        return list(self.stream_predictions(id, inputs, top))

    def stream_predictions(
        self, id: str, inputs: "Inputs", top: int | None = None
    ) -> Iterator[Prediction]:
        """The rows of `predict`, from as many requests as it takes."""
        from mixcore.data.inputs import files  # It brings Pillow and numpy.

        batch: list[tuple[str, bytes]] = []
        room = 1  # Until an answer tells how many scores a row has.
        for file in files(inputs):
            unreadable = []
            try:
                batch.append((file.name, file.read()))
            except OSError as error:
                unreadable = [Prediction.unreadable(file.name, error)]
            if unreadable or len(batch) >= room or sum(len(it) for _, it in batch) > PREDICT_BYTES:
                rows, batch = self._predict(id, batch, top), []
                if scores := max((len(it.scores) or 1 for it in rows if not it.error), default=0):
                    room = min(PREDICT_FILES, PREDICT_SCORES // scores)
                yield from rows + unreadable
        yield from self._predict(id, batch, top)

    def preview(
        self, spec: JobSpec | dict[str, Any] | None = None, /, step: int = 0, **fields: Any
    ) -> Preview:
        """The batch that a job with `spec` and `fields` would train on at `step`."""
        request: dict[str, Any] = {"params": {"step": step}, "json": _spec(spec, fields)}
        request["headers"] = {"Accept": "application/json"}
        return self._call(Preview, "POST", "/v1/preview", timeout=SLOW_SECONDS, **request)

    def study(self, spec: StudySpec | dict[str, Any] | None = None, /, **fields: Any) -> Study:
        """Start a study, as in `study(dataset="digits", epochs=3, seeds=2)`.

        A job's fields go on top of `base`. A retry never starts it twice.
        """
        body, headers = _study_spec(spec, fields), {"Idempotency-Key": secrets.token_hex(16)}
        return self._call(Study, "POST", "/v1/studies", json=body, headers=headers)

    def estimate_study(
        self, spec: StudySpec | dict[str, Any] | None = None, /, **fields: Any
    ) -> StudyPlan:
        """The arms and the cost of a study, without starting it."""
        return self._call(StudyPlan, "POST", "/v1/studies/estimate", json=_study_spec(spec, fields))

    def get_study(self, id: str, wait: float = 0) -> Study:
        return self._call(Study, "GET", _study(id), params={"wait": wait})

    def studies(self, **filters: str) -> Iterator[Study]:
        """The studies that match `filters`, newest first."""
        return self._connection.items(Page[Study], "/v1/studies", filters)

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

    def import_dataset(
        self, name: str, path: str | Path | None = None, *, wait: bool = True, **options: Any
    ) -> Dataset:
        """Import `path`, as the service sees it, and wait until it is ready.

        `options` are `format`, `label_file`, `encoding`, and a label file's columns: `label="dx"`.
        """
        reading = {key: options.pop(key) for key in Reading.model_fields if key in options}
        body = {"name": name, "path": path and str(path), "columns": options or None, **reading}
        dataset = self._call(Dataset, "POST", "/v1/datasets", json=body)
        return self._imported(dataset) if wait else dataset

    def upload_dataset(
        self,
        name: str,
        path: str | Path,
        *,
        wait: bool = True,
        without: Collection[Path] = (),
        on_sent: Callable[[int], object] = lambda count: None,
        **options: Any,
    ) -> Dataset:
        """Send a folder, or a zip, tar or parquet file, and wait until it is imported.

        `without` are files of the folder to leave out. `on_sent` is told the bytes sent so far.
        """
        path, given = Path(path), {key: it for key, it in options.items() if it is not None}
        request: dict[str, Any] = {"params": given, "timeout": SLOW_SECONDS}
        try:
            if path.is_file():  # With its length, too large a file is refused before it is sent.
                request["headers"] = {"Content-Length": str(path.stat().st_size)}
            with closing(tar_stream(path, without) if path.is_dir() else file_stream(path)) as body:
                content = _counted(body, on_sent)
                dataset = self._call(Dataset, "PUT", _dataset(name), content=content, **request)
        except OSError as error:
            raise DataError(f"{error.filename} cannot be read: {error.strerror}.") from error
        return self._imported(dataset) if wait else dataset

    def dataset(self, name: str, wait: float = 0, id: str | None = None) -> Dataset:
        """The newest import under `name`, or the one with this `id`."""
        params = {"wait": wait, "id": id} if id else {"wait": wait}
        return self._call(Dataset, "GET", _dataset(name), params=params)

    def datasets(self) -> Iterator[Dataset]:
        """The newest import under each name, newest first."""
        return self._connection.items(Page[Dataset], "/v1/datasets", {})

    def imports(self, name: str) -> Iterator[Dataset]:
        """Every import under `name`, newest first."""
        return self._connection.items(Page[Dataset], f"{_dataset(name)}/imports", {})

    def delete_dataset(self, name: str) -> None:
        """Delete every import under `name`."""
        self._send("DELETE", _dataset(name))

    def delete_import(self, name: str, id: str) -> None:
        """Delete one import. If it was the newest, `name` then stands for the one before."""
        # A service too old to list imports would also ignore the id, and delete them all.
        if all(it.id != id for it in self.imports(name)):
            raise ServiceError(f"{name!r} has no import {id!r}.", 404)
        self._send("DELETE", _dataset(name), params={"id": id})

    def models(self) -> list[ModelInfo]:
        """The models that workers can build. Empty until a first worker has started."""
        return self._call(Page[ModelInfo], "GET", "/v1/models").items

    def sign_in_link(self) -> str:
        """A link that opens the dashboard, signed in."""
        return self._call(_Link, "POST", "/v1/sign-in-links").url

    def is_up(self) -> bool:
        return self._connection.answers("/healthz")

    def is_ready(self) -> bool:
        """Whether a worker is up too."""
        return self._connection.answers("/readyz")

    def workers(self) -> list[Worker]:
        return self._call(Page[Worker], "GET", "/v1/workers").items

    def _save(self, url: str, name: str, to: str | Path) -> Path:
        path = Path(to, name) if Path(to).is_dir() or str(to).endswith("/") else Path(to)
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

    def _predict(
        self, id: str, batch: list[tuple[str, bytes]], top: int | None
    ) -> list[Prediction]:
        if not batch:
            return []
        # A form would escape the quotes and line breaks in a name, so names stay on this side.
        files = [("files", ("file", data)) for _, data in batch]
        path, params = f"{_job(id)}/predict", {} if top is None else {"top": top}
        answer = self._call(
            Predictions, "POST", path, timeout=SLOW_SECONDS, files=files, params=params
        )
        named = zip(batch, answer.predictions, strict=True)
        return [row.model_copy(update={"file": name}) for (name, _), row in named]


def _ended(read: Callable[[str, float], Ending], id: str, timeout: float) -> Ending:
    deadline = time.monotonic() + timeout
    while True:
        found = read(id, min(max(0, deadline - time.monotonic()), LONG_POLL_SECONDS))
        if found.state in ENDED or time.monotonic() >= deadline:
            return found


def _counted(chunks: Iterator[bytes], tell: Callable[[int], object]) -> Iterator[bytes]:
    count = 0
    for chunk in chunks:
        yield chunk
        tell(count := count + len(chunk))


def _spec(spec: BaseModel | dict[str, Any] | None, fields: dict[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in (_plain(spec or {}) | fields).items()}


def _study_spec(spec: StudySpec | dict[str, Any] | None, fields: dict[str, Any]) -> dict[str, Any]:
    study, job = split_study_fields(_spec(spec, fields))
    return study | {"base": _spec(study.get("base"), job)}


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
