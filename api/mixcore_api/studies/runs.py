"""A study's runs: finding or queueing their jobs, and copying what those jobs come to."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from pydantic import ValidationError
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from mixcore.evaluation import Tally
from mixcore.records import ENDED, DeviceKind, MetricRow, Record
from mixcore.spec import JobSpec
from mixcore.storage import TALLY_FILE, Storage
from mixcore_api import changes, events, outputs
from mixcore_api.database import Transaction
from mixcore_api.identity import identity
from mixcore_api.refusals import NotFound
from mixcore_api.scheduling.placement import Node, kind_for
from mixcore_api.studies import arms
from mixcore_api.tables import UNFINISHED, DatasetRow, JobRow, RunRow, StudyRow

LIVE = StudyRow.state.in_(("queued", "running"))
SIZED = (
    *("epochs", "batch_size", "width", "image_size", "start_size"),
    *("label_smoothing", "weight_decay", "lr"),
)
"""Their defaults follow the number of training samples."""


class Evidence(Record):
    tally: Tally
    result: MetricRow
    epochs: list[MetricRow]
    hardware: str
    precision: str
    recipe: dict[str, Any] = {}
    warnings: list[str] = []


def of(session: Session, study: StudyRow) -> Sequence[RunRow]:
    """Seed by seed."""
    own = select(RunRow).where(RunRow.study == study.number)
    return session.scalars(own.order_by(RunRow.seed, RunRow.arm)).all()


def reusable(
    session: Session, files: Storage, spec: JobSpec, dataset: DatasetRow, kind: DeviceKind | None
) -> JobRow | None:
    """The same run on the same kind of device: finished, or else under way for another study."""
    if kind is None:
        return None
    # A job that was submitted during its import was hashed without the task.
    identities = {identity(spec, task) for task in (dataset.contents.get("task"), None)}
    alike = select(JobRow).where(
        JobRow.identity.in_(identities), JobRow.dataset_id.in_(_same_data(session, dataset))
    )
    found = session.scalars(alike.order_by(JobRow.number)).all()
    for job in found:
        if ran_on(job) == (kind, spec.devices) and TALLY_FILE in outputs.artifacts(files, job):
            return job
    shared = (job for job in found if job.device_kind == kind and job.devices == spec.devices)
    return next((job for job in shared if job.state in UNFINISHED), None)


def ran_on(job: JobRow) -> tuple[DeviceKind, int] | None:
    if not job.hardware:
        return None
    return "cpu" if job.hardware["device"] == "cpu" else "cuda", job.hardware["devices"]


def seconds(job: JobRow) -> float | None:
    """How long it trained. Unknown if it was interrupted, since it may then have waited."""
    if job.attempt == 1 and job.started_at and job.finished_at:
        return (job.finished_at - job.started_at).total_seconds()
    return None


def pin_devices(tx: Transaction, nodes: Sequence[Node]) -> None:
    """Choose the kind of device for studies that began before any worker could hold them."""
    for study in tx.scalars(select(StudyRow).where(LIVE, StudyRow.device_kind.is_(None))).all():
        if kind := kind_for(arms.devices(study.spec["base"]), nodes):
            study.device_kind = kind
            own = select(RunRow.job).where(RunRow.study == study.number)
            tx.execute(update(JobRow).where(JobRow.id.in_(own)).values(device_kind=kind))


def collect(tx: Transaction) -> None:
    """Bring the runs of unfinished studies up to date with their jobs."""
    deleted = JobRow.id.is_(None) & RunRow.state.in_(UNFINISHED)
    behind = (
        select(StudyRow, RunRow, JobRow)
        .join(RunRow, RunRow.study == StudyRow.number)
        .outerjoin(JobRow, JobRow.id == RunRow.job)
        # A failed job may yet be resumed. One that succeeded is read once, whatever came of that.
        .where(LIVE, RunRow.evidence.is_(None), deleted | (JobRow.state != RunRow.state))
    )
    for study, run, job in tx.execute(behind).all():
        had_ended = run.state in ENDED
        _copy(tx, run, job)
        if run.state != "queued":
            study.state = "running"
        if had_ended or run.state in ENDED:
            touch(tx, study)


def touch(tx: Transaction, study: StudyRow) -> None:
    study.unanalysed += 1
    tx.announce(changes.STUDIES)


def _copy(tx: Transaction, run: RunRow, job: JobRow | None) -> None:
    if job is None:
        run.state, run.error = "cancelled", "The job was deleted before it finished."
        return
    run.state, run.error = job.state, job.error
    if job.state != "succeeded":
        return
    try:
        tally = Tally.model_validate_json(outputs.artifact(tx.files, job, TALLY_FILE).read_bytes())
    except (NotFound, OSError, ValidationError):
        run.state, run.evidence = "failed", ""
        run.error = f"The job's {TALLY_FILE} is missing or unreadable. Check the storage folder."
        return
    if "val" not in tally.splits:
        run.state, run.evidence = "failed", ""
        run.error = "The job had no validation samples. Raise val_fraction, or add data."
        return
    run.score, run.seconds = fmean(tally.splits["val"].parts), seconds(job)
    run.evidence = Evidence(
        tally=tally,
        result=job.result or {},
        epochs=events.metrics(tx, job).epochs,
        hardware="{devices} x {device}".format_map(job.hardware) if job.hardware else "unknown",
        precision=job.spec["precision"],
        recipe={name: job.spec[name] for name in SIZED if job.spec.get(name) is not None},
        warnings=job.warnings,
    ).model_dump_json()


def _same_data(session: Session, dataset: DatasetRow) -> list[str]:
    if not (fingerprint := dataset.contents.get("fingerprint")):
        return [dataset.id]
    same = select(DatasetRow).where(DatasetRow.contents["fingerprint"].as_string() == fingerprint)
    return [it.id for it in session.scalars(same) if _manner(it) == _manner(dataset)]


def _manner(dataset: DatasetRow) -> tuple[bool, str | None]:
    """A built-in dataset may be flipped by default, and every random draw goes by row."""
    return not (dataset.path or dataset.uploaded), dataset.contents.get("row_order")
