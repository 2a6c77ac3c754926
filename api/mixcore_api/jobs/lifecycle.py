"""What a user can do with a job."""

from hashlib import sha256
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from mixcore.runtime.storage import ARTIFACTS, MODEL_FILE, Storage, discard_folder
from mixcore.schemas.job import JobSpec
from mixcore.schemas.responses import Job, JobState
from mixcore.schemas.tasks import Parent, field_errors
from mixcore_api import limits
from mixcore_api.cluster import devices, leases, model_catalogue, telemetry
from mixcore_api.cluster.worker_registry import WorkerRegistry
from mixcore_api.datasets import lifecycle as datasets
from mixcore_api.db import notifier
from mixcore_api.db.database import Transaction
from mixcore_api.db.paging import PageRange
from mixcore_api.db.tables import UNFINISHED, DatasetRow, JobRow, TagRow
from mixcore_api.errors import Busy, Conflict, Invalid, NotFound
from mixcore_api.jobs import states
from mixcore_api.jobs.run_key import run_key


def submit(tx: Transaction, spec: JobSpec, key: str | None = None) -> JobRow:
    fingerprint = sha256(spec.model_dump_json(exclude_defaults=True).encode()).hexdigest()
    if key and (earlier := tx.scalar(select(JobRow).where(JobRow.idempotency_key == key))):
        if earlier.fingerprint == fingerprint:
            return earlier
        raise Invalid(
            "Idempotency-Key", f"This key made job {earlier.id} from another spec. Use a new key."
        )
    check(tx, spec)
    dataset = datasets.pin(tx, spec)
    check_room(tx, 1)

    job = JobRow(
        state="queued",
        spec=spec.model_dump(mode="json") | {"dataset_id": dataset.id},
        given=spec.model_dump(mode="json", exclude_unset=True),
        dataset=dataset.name,
        dataset_id=dataset.id,
        init_from=spec.init_from,
        priority=spec.priority,
        idempotency_key=key or None,
        fingerprint=fingerprint,
        run_key=run_key(spec, dataset.contents.get("task")),
    )
    tx.add(job)
    tx.flush()
    tx.add_all(TagRow(tag=tag, job=job.number) for tag in set(spec.tags))
    states.publish(tx, job)
    tx.after_commit(telemetry.SUBMITTED.inc)
    return job


def check(session: Session, spec: JobSpec) -> None:
    """Refuse a spec that is sure to fail. One whose import is under way may still fail later."""
    model_catalogue.check(session, spec)
    parent = None
    if spec.init_from:
        job = JobRow.find(session, spec.init_from)
        if job is None or job.state != "succeeded":
            what = f"is {job.state}" if job else "does not exist"
            raise Invalid("init_from", f"Job {spec.init_from} {what}. Name one that has succeeded.")
        its_data = DatasetRow.find(session, job.dataset_id)
        parent = Parent.of(job.spec, its_data.contents.get("task") if its_data else None)
    for error in field_errors(spec, datasets.task_of(session, spec), parent):
        raise Invalid(*error)


def check_room(session: Session, wanted: int) -> None:
    queued = session.scalar(select(func.count()).where(JobRow.state == "queued")) or 0
    if queued + wanted > limits.QUEUED_JOBS:
        raise Busy(f"The queue is full, at {limits.QUEUED_JOBS} jobs. Wait, or cancel some.")


def model_of(session: Session, files: Storage, id: str) -> Path:
    job = get(session, id)
    if job.state != "succeeded":
        raise Conflict(f"{job} has no model: its state is {job.state}, not succeeded.")
    return files.attempt(job.id, job.attempt) / ARTIFACTS / MODEL_FILE


def get(session: Session, id: str) -> JobRow:
    if job := JobRow.find(session, id):
        return job
    raise NotFound(f"There is no job {id[:100]!r}. GET /v1/jobs lists them.")


def search(
    session: Session,
    window: PageRange,
    state: JobState | None,
    tag: str | None,
    dataset: str | None,
    id_prefix: str,
) -> tuple[list[JobRow], str | None]:
    query = select(JobRow).where(JobRow.id_starts(id_prefix))
    if state:
        query = query.where(JobRow.state == state)
    if dataset:
        query = query.where(JobRow.dataset == dataset)
    if tag:
        # Ordered by the tag's copy of the number, the page comes straight from its index.
        return window.read(session, query.join(TagRow).where(TagRow.tag == tag), TagRow.job)
    return window.read(session, query, JobRow.number)


def views(session: Session, registry: WorkerRegistry, jobs: list[JobRow]) -> list[Job]:
    reasons = devices.waiting_reasons(session, registry, jobs)
    return [
        Job.model_validate(job).model_copy(update={"waiting_for": reasons.get(job.id)})
        for job in jobs
    ]


def view(session: Session, registry: WorkerRegistry, job: JobRow) -> Job:
    return views(session, registry, [job])[0]


def cancel(tx: Transaction, job: JobRow) -> None:
    states.move(tx, job, "cancel")


def pause(tx: Transaction, job: JobRow) -> None:
    """Pause a job. One that workers have claimed runs on until they have saved a checkpoint."""
    if job.state == "running" and any(lease.held for lease in leases.on(tx, job)):
        job.pausing = True
    else:
        states.move(tx, job, "pause")


def resume(tx: Transaction, job: JobRow, devices: int | None) -> None:
    if job.state == "failed":
        if not job.checkpoints:
            raise Conflict(f"Job {job.id} failed before its first checkpoint. Submit it again.")
        parent_gone = job.init_from and not JobRow.find(tx, job.init_from)
        if parent_gone or not DatasetRow.find(tx, job.dataset_id):
            raise Conflict(f"Cannot resume job {job.id}: its dataset or init_from was deleted.")
        states.move(tx, job, "revive")
        job.faults = 0
    else:
        states.move(tx, job, "resume")
    if devices:
        if devices > (batch_size := job.spec.get("batch_size") or devices):
            raise Invalid("devices", f"Must be at most the job's batch_size ({batch_size}).")
        job.spec = job.spec | {"devices": devices}


def delete(tx: Transaction, job: JobRow) -> None:
    children = select(JobRow.id).where(JobRow.state.in_(UNFINISHED), JobRow.init_from == job.id)
    if job.state == "succeeded" and (child := tx.scalar(children.limit(1))):
        raise Conflict(f"Job {child} starts from this job's model. Cancel it, or let it finish.")
    leases.release(tx, job)
    tx.delete(job)
    tx.announce(notifier.job_state(job.id), notifier.job_events(job.id))
    tx.after_commit(discard_folder, tx.files.folder(job.id))
