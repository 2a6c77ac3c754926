"""What the service answers with. The API writes these and the client reads them."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

JobState = Literal["queued", "running", "paused", "succeeded", "failed", "cancelled"]
DatasetState = Literal["importing", "ready", "failed"]
DeviceKind = Literal["cpu", "cuda"]
MetricRow = dict[str, int | float | None]

ENDED: frozenset[JobState] = frozenset({"succeeded", "failed", "cancelled"})

Item = TypeVar("Item")


class Record(BaseModel):
    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


class Page(Record, Generic[Item]):
    items: list[Item]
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


class Copy(Record):
    name: str
    split: str
    labels: list[str]


class DuplicateSet(Record):
    """Files that show the same picture."""

    size: int
    exact: bool
    """Whether all of them are the same, byte for byte."""
    across_splits: bool
    conflicting_labels: bool
    files: list[Copy]
    """Up to 10 of them."""


class Duplicates(Record):
    exact: int
    """Files that repeat another, byte for byte."""
    near: int
    """Further files that are a re-encoded or resized copy of another."""
    total_sets: int
    across_splits: int
    """Sets with files in more than one split."""
    conflicting_labels: int
    """Sets whose files are labelled differently."""
    sets: list[DuplicateSet]
    """Up to 100: first those across splits, then those with conflicting labels."""


class BoxReport(Record):
    counts: dict[str, dict[str, int]]
    """Boxes by split, then by class."""
    crowds: int
    """Those of them that are a crowd or marked difficult, which training and scoring ignore."""
    images_without: int
    """Samples that have no box."""
    no_area: int
    """Boxes that were left out because they have no width or no height."""
    no_area_names: list[str]
    outside: int
    """Boxes that were left out because they lie wholly outside their image."""
    outside_names: list[str]
    clipped: int
    """Boxes that were cut at their image's border."""
    clipped_names: list[str]


class ImportReport(Record):
    counts: dict[str, dict[str, int]]
    """Samples by split, then by class."""
    skipped: int
    """Files and folders that are not samples: hidden ones, and other file types."""
    skipped_names: list[str] = []
    """The first 100 of them."""
    unreadable: dict[str, str]
    """Each image that was left out, with the reason."""
    missing: int = 0
    """Rows of a label file, or annotations, whose image was not found."""
    missing_names: list[str] = []
    unlabelled: int = 0
    """Images that were left out because nothing gives their label."""
    unlabelled_names: list[str] = []
    duplicates: Duplicates | None = None
    """Null for a dataset that was imported before they were looked for."""
    boxes: BoxReport | None = None
    """For detection."""
    notes: list[str] = []
    """What the import decided, such as which column holds the labels."""


class Dataset(Record):
    id: str
    name: str
    state: DatasetState
    task: str | None = None
    classes: list[str] = []
    splits: dict[str, int] = {}
    fingerprint: str | None = None
    """A hash of the content. Imports that share it hold the same samples, labels and splits."""
    bytes: int | None = None
    """On disk, with its caches. Files that it shares with other imports count in part."""
    progress: ImportProgress | None = None
    report: ImportReport | None = None
    error: str | None
    created_at: datetime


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


class Model(Record):
    name: str
    weights: list[str] = []
    """Published weights, the default first. Ask for one as `name.tag`."""
