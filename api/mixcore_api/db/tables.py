"""The database's tables. A change here needs a migration in `migrations/versions`."""

import secrets
from datetime import UTC, datetime
from typing import Any, Literal, Self

import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, validates

from mixcore.schemas.responses import DatasetState, DeviceKind, JobState
from mixcore.schemas.study import StudyState

UNFINISHED: tuple[JobState, ...] = ("queued", "running", "paused")


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    return secrets.token_hex(8)


class UtcDateTime(sa.TypeDecorator[datetime]):
    """A datetime that is read back as UTC, since SQLite keeps no time zone."""

    impl = sa.DateTime
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Base(DeclarativeBase):
    type_annotation_map = {
        datetime: UtcDateTime,
        dict[str, Any]: sa.JSON,
        list[dict[str, Any]]: sa.JSON,
        list[str]: sa.JSON,
        list[int]: sa.JSON,
        list[float]: sa.JSON,
        Literal: sa.String,
    }


class Listed(Base):
    """The base of jobs, imports and studies: rows with a public id, listed by age."""

    __abstract__ = True

    number: Mapped[int] = mapped_column(primary_key=True)
    """Rises with each new row, so it orders them by age."""
    id: Mapped[str] = mapped_column(unique=True, default=new_id)
    error: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now)

    @classmethod
    def find(cls, session: Session, id: str) -> Self | None:
        return session.scalar(sa.select(cls).where(cls.id == id))

    @classmethod
    def id_starts(cls, prefix: str) -> sa.ColumnElement[bool]:
        """A filter on the id's prefix. It is a range, which unlike LIKE can use the index."""
        return cls.id.between(prefix, f"{prefix}g") if prefix else sa.true()


class Work(Listed):
    """The base of jobs and imports, which workers run in numbered attempts."""

    __abstract__ = True

    attempt: Mapped[int] = mapped_column(default=0)
    faults: Mapped[int] = mapped_column(default=0)
    """Attempts lost in a row, with nothing to show for them."""


class JobRow(Work):
    __tablename__ = "jobs"

    state: Mapped[JobState] = mapped_column(index=True)
    pausing: Mapped[bool] = mapped_column(default=False)
    overtaken: Mapped[int] = mapped_column(default=0)
    spec: Mapped[dict[str, Any]]
    given: Mapped[dict[str, Any] | None]
    """The fields that were posted."""
    trials: Mapped[list[dict[str, Any]]] = mapped_column(default=list)
    warnings: Mapped[list[str]] = mapped_column(default=list)
    release: Mapped[str | None]
    """The mixcore release that ran all its steps. None if several did, or it is not recorded."""
    checkpoints: Mapped[list[str]] = mapped_column(default=list)
    """Newest first, relative to the storage folder."""
    resumed_from_step: Mapped[int | None]
    hardware: Mapped[dict[str, Any] | None]
    progress: Mapped[dict[str, Any] | None]
    result: Mapped[dict[str, Any] | None]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    fingerprint: Mapped[str]
    """A hash of the spec as it was posted."""
    run_key: Mapped[str | None] = mapped_column("identity", index=True)
    """The same for jobs that, on the same data and hardware, are the same run."""
    for_study: Mapped[bool] = mapped_column(default=False)
    device_kind: Mapped[DeviceKind | None]
    """The only kind of device that it may run on."""
    preparations: Mapped[int] = mapped_column(default=0)
    preparing: Mapped[dict[str, Any] | None]
    estimates: Mapped[list[float] | None]
    """Set once it is prepared: its seconds on one GPU, two and so on, if there is a choice."""

    # Copies of the spec's fields that queries need.
    dataset: Mapped[str] = mapped_column(index=True)
    dataset_id: Mapped[str]
    init_from: Mapped[str | None]
    priority: Mapped[int]
    devices: Mapped[int]
    """The fewest devices that the job can start on."""

    @validates("spec")
    def _copy_devices(self, _: str, spec: dict[str, Any]) -> dict[str, Any]:
        self.devices = 1 if spec["devices"] == "auto" else spec["devices"]
        return spec

    def __str__(self) -> str:
        return f"Job {self.id}"


# The dispatcher reads the queue in this order, and skips what cannot run without fetching its row.
sa.Index(
    "ix_jobs_queue",
    JobRow.state,
    JobRow.priority.desc(),
    JobRow.number,
    JobRow.devices,
    JobRow.dataset_id,
)


class TagRow(Base):
    __tablename__ = "tags"

    tag: Mapped[str] = mapped_column(primary_key=True)
    job: Mapped[int] = mapped_column(
        sa.ForeignKey(JobRow.number, ondelete="CASCADE"), primary_key=True, index=True
    )


class EventRow(Base):
    """A job's history. Its metrics are the events of kind `step` and `epoch`."""

    __tablename__ = "events"
    # Rows are dropped when a job resumes, and a client must never see their ids again.
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    job: Mapped[int] = mapped_column(sa.ForeignKey(JobRow.number, ondelete="CASCADE"), index=True)
    kind: Mapped[str]
    step: Mapped[int | None]
    """Set for metrics only."""
    data: Mapped[dict[str, Any]]


class DatasetRow(Work):
    """One import. Several can share a name."""

    __tablename__ = "datasets"

    name: Mapped[str] = mapped_column(index=True)
    path: Mapped[str | None]
    uploaded: Mapped[bool] = mapped_column(default=False)
    options: Mapped[dict[str, Any] | None] = mapped_column("columns")
    progress: Mapped[dict[str, Any] | None]
    state: Mapped[DatasetState] = mapped_column(index=True)
    contents: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """`task`, `classes`, `splits`, `fingerprint` and `report`, once ready."""

    def __str__(self) -> str:
        return f"Import {self.id} of {self.name}"


class StudyRow(Listed):
    __tablename__ = "studies"

    state: Mapped[StudyState] = mapped_column(index=True)
    spec: Mapped[dict[str, Any]]
    dataset_id: Mapped[str]
    device_kind: Mapped[DeviceKind | None]
    arms: Mapped[list[dict[str, Any]]] = mapped_column(default=list)
    """Empty until the jobs are queued."""
    unanalysed: Mapped[int] = mapped_column(default=0, index=True)
    """How many changes the next three do not reflect yet."""
    conclusion: Mapped[dict[str, Any] | None]
    findings: Mapped[list[dict[str, Any]]] = mapped_column(default=list)
    details: Mapped[list[dict[str, Any]]] = mapped_column(default=list, deferred=True)
    finished_at: Mapped[datetime | None]
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)

    def __str__(self) -> str:
        return f"Study {self.id}"


class RunRow(Base):
    """One seed of one arm. It copies what the study needs of its job, which may be deleted."""

    __tablename__ = "runs"

    study: Mapped[int] = mapped_column(
        sa.ForeignKey(StudyRow.number, ondelete="CASCADE"), primary_key=True
    )
    seed: Mapped[int] = mapped_column(primary_key=True)
    arm: Mapped[int] = mapped_column(primary_key=True)
    job: Mapped[str] = mapped_column(index=True)
    reused: Mapped[bool]
    state: Mapped[JobState]
    error: Mapped[str | None]
    score: Mapped[float | None]
    seconds: Mapped[float | None]
    result_json: Mapped[str | None] = mapped_column("evidence", deferred=True)
    """A `RunResult` as JSON. It is large, so it is dropped after the last analysis."""


class LeaseRow(Base):
    """One worker's part in the current attempt at a job or an import."""

    __tablename__ = "leases"

    id: Mapped[str] = mapped_column(primary_key=True)
    attempt: Mapped[int] = mapped_column(primary_key=True)
    worker: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[Literal["train", "prepare", "import"]]
    devices: Mapped[list[int]] = mapped_column(default=list)
    first_rank: Mapped[int] = mapped_column(default=0)
    world_size: Mapped[int] = mapped_column(default=0)
    held: Mapped[bool] = mapped_column(default=False)
    """Whether a heartbeat has listed it."""
    reports: Mapped[int] = mapped_column(default=0)
    """How many of its reports are stored."""


class ModelRow(Base):
    __tablename__ = "models"

    name: Mapped[str] = mapped_column(primary_key=True)
    weights: Mapped[list[str]]
