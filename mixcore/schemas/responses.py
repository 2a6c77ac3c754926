"""What the service answers with. The API writes these and the client reads them."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

JobState = Literal["queued", "running", "paused", "succeeded", "failed", "cancelled"]
DatasetState = Literal["importing", "ready", "failed"]
DeviceKind = Literal["cpu", "cuda"]
MetricRow = dict[str, int | float | None]

ENDED: frozenset[JobState] = frozenset({"succeeded", "failed", "cancelled"})

Listed = TypeVar("Listed")


class Record(BaseModel):
    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


class Page(Record, Generic[Listed]):
    items: list[Listed]
    next: str | None = None
    """Pass this as `cursor` to get the next page."""


class Progress(Record):
    epoch: int
    """The epoch under way, from 1."""
    epochs: int
    step: int
    """Steps done."""
    steps: int
    samples_per_second: float | None = None
    eta_seconds: float | None = None


class ImportProgress(Record):
    stage: str
    """Such as `unpacking`, `reading`, `comparing` or `decoding`."""
    done: int
    total: int | None = None


class Hardware(Record):
    device: str
    devices: int
    backend: str
    threads: int
    """For each rank, when the attempt began."""
    torch: str


class Trial(Record):
    """A candidate for `model: auto`, as a linear fit scored it on a sample of the training data."""

    model: str
    metric: str
    score: float | None = None
    seconds: float | None = None
    error: str | None = None
    """Why it could not be tried."""


class Job(Record):
    id: str
    state: JobState
    waiting_for: str | None = None
    """Why a queued job is not running yet."""
    spec: dict[str, Any]
    """Once the job has started, this shows every value that it runs with."""
    given: dict[str, Any] | None = None
    """The fields that were posted. Null for a job from before release 0.4.0."""
    attempt: int
    resumed_from_step: int | None
    hardware: Hardware | None
    preparing: ImportProgress | None = None
    """How far the job is with its data, while it builds a cache of them."""
    trials: list[Trial] = []
    """The models that `auto` tried. `spec` names the one that it chose."""
    progress: Progress | None
    result: MetricRow | None
    warnings: list[str] = []
    """Reasons not to take the result's score at face value."""
    error: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class Metrics(Record):
    epochs: list[MetricRow]
    steps: list[MetricRow]


class Artifact(Record):
    name: str
    bytes: int
    url: str


class Device(Record):
    index: int
    name: str
    job: str | None


class Worker(Record):
    id: str
    host: str
    kind: DeviceKind
    devices: list[Device]
    note: str | None


class ModelInfo(Record):
    name: str
    weights: list[str] = []
    """Published weights, the default first. Ask for one as `name.tag`."""
