"""What the API and its workers say to each other.

The API leases one attempt at a job or an import to a worker, and tells it through Celery. The
worker claims the lease over HTTP, and from then on reports in its heartbeats.

A job that is bound for GPUs is first prepared, under a lease with no devices. Those leases count
down from -1, so that they use up no attempt's number.

A worker gets leases once it has proved that it shares the storage folder. It writes a file there,
the API answers whether it sees that file, and the worker's later heartbeats repeat the answer.
"""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from mixcore.schemas import responses
from mixcore.schemas.dataset import ImportOptions
from mixcore.schemas.job import JobSpec

Outcome = Literal["succeeded", "failed", "interrupted", "out_of_memory", "fault"]


class Started(BaseModel):
    kind: Literal["started"] = "started"
    spec: dict[str, Any]
    hardware: responses.Hardware
    step: int
    """Where this attempt begins. Rows that earlier attempts measured past it no longer count."""


class Planned(BaseModel):
    """A trial or a time limit has decided some fields of the spec."""

    kind: Literal["planned"] = "planned"
    spec: dict[str, Any]
    trials: list[responses.Trial] = []


class Progressed(BaseModel):
    kind: Literal["progressed"] = "progressed"
    progress: responses.Progress


class Importing(BaseModel):
    kind: Literal["importing"] = "importing"
    progress: responses.ImportProgress


class Preparing(BaseModel):
    """A job is building the cache that it will read."""

    kind: Literal["preparing"] = "preparing"
    progress: responses.ImportProgress


class Measured(BaseModel):
    kind: Literal["step", "epoch"]
    step: int
    row: responses.MetricRow


class Checkpointed(BaseModel):
    kind: Literal["checkpointed"] = "checkpointed"
    file: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    """Its name in the attempt's folder."""


class Warned(BaseModel):
    kind: Literal["warned"] = "warned"
    warnings: list[str]


class Ended(BaseModel):
    """`failed` is the work's own error. A `fault` is the machinery's, and is worth a retry."""

    kind: Literal["ended"] = "ended"
    outcome: Outcome
    result: dict[str, Any] | None = None
    error: str | None = None


Report = (
    Planned
    | Started
    | Progressed
    | Importing
    | Preparing
    | Measured
    | Checkpointed
    | Warned
    | Ended
)
Reporter = Callable[[Report], None]


RELEASE = version("mixcore")
TASK = "mixcore.claim"
"""The one Celery task. Its arguments are the id of a job or a dataset, and an attempt."""
REPORT_BYTES = 60_000_000
"""The largest report. With the rest of a heartbeat, it fits the API's limit on a worker's body."""
BROKER_SECONDS = 5
"""How long the broker has to announce a lease, before the worker claims it regardless."""


def first_error(error: ValidationError) -> str:
    """What is wrong with a message, without the message itself, which can be of any size."""
    first = error.errors(include_input=False)[0]
    return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))[:500]


def queue_of(worker: str) -> str:
    return f"mixcore-{worker}"


class Claim(BaseModel):
    worker: str
    id: str
    attempt: int


class JobInputs(BaseModel):
    spec: JobSpec
    dataset: Path
    """The folder of the import. Every path here is relative to the storage folder."""
    init_from: Path | None


class Preparation(JobInputs):
    kind: Literal["prepare"] = "prepare"


class Training(JobInputs):
    kind: Literal["train"] = "train"
    checkpoints: list[Path]
    """Newest first."""
    world_size: int
    first_rank: int
    devices: list[int]
    """The worker's devices that run this rank and the ones after it."""


class Import(BaseModel):
    kind: Literal["import"] = "import"
    name: str
    path: Path | None
    roots: list[Path]
    upload: Path | None = None
    """In place of `path`: a file, relative to the storage folder."""
    options: ImportOptions = ImportOptions()
    earlier: list[Path] = []
    """The folders of the imports that it may share files with."""


class Assignment(BaseModel):
    id: str
    attempt: int
    work: Training | Preparation | Import = Field(discriminator="kind")


class WorkerInfo(BaseModel):
    id: str
    host: str
    kind: responses.DeviceKind
    devices: list[str]
    note: str | None = None
    leaving: bool = False
    release: str | None = None
    """None from a release that did not say."""
    shares_storage: bool | None = None
    """The API's answer to this worker's last proof."""


class Holding(BaseModel):
    """A lease that the worker holds, and the reports that the API has not acknowledged."""

    id: str
    attempt: int
    acknowledged: int
    """How many reports came before these, so that a repeated heartbeat stores nothing twice."""
    reports: list[Annotated[Report, Field(discriminator="kind")]]


class Heartbeat(BaseModel):
    worker: WorkerInfo
    holdings: list[Holding]
    models: list[responses.ModelInfo] | None = None
    """The catalogue, in a worker's first heartbeat."""
    proving: bool = False
    """Asks the API to look for the worker's proof in the storage folder."""


Order = Literal["continue", "pause", "stop"]


class Orders(BaseModel):
    orders: list[Order]
    """One for each holding."""
    unclaimed: list[Claim] = []
    """A worker claims these by itself if the broker has not told it of them in a few seconds."""
    shares_storage: bool | None = None
    refusal: str | None = None
    """Why the worker gets no work."""
