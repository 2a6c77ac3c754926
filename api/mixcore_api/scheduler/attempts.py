"""Applies an attempt's reports to its job or import, and retries or fails it when it ends."""

import logging
from typing import Any

from pydantic import TypeAdapter, ValidationError

from mixcore.schemas import messages
from mixcore.schemas.dataset import ImportReport
from mixcore.schemas.messages import RELEASE
from mixcore.schemas.responses import MetricRow, Record
from mixcore_api.cluster import leases, telemetry
from mixcore_api.datasets import lifecycle as datasets
from mixcore_api.db import notifier
from mixcore_api.db.database import Transaction
from mixcore_api.db.tables import DatasetRow, JobRow, LeaseRow
from mixcore_api.errors import Unavailable
from mixcore_api.jobs import checkpoints, events, states

log = logging.getLogger(__name__)

MAX_FAULTS = 5
"""Retries in a row, without a new checkpoint."""

_metric_row = TypeAdapter(MetricRow)


class _Prepared(Record):
    estimates: list[float]


class _Contents(Record):
    task: str
    classes: list[str]
    splits: dict[str, int]
    fingerprint: str | None = None
    row_order: str | None = None
    report: ImportReport | None = None


def record(tx: Transaction, job: JobRow, report: messages.Report) -> None:
    match report:
        case messages.Started(step=step):
            job.spec = job.spec | report.spec | {"dataset_id": job.dataset_id}
            job.hardware, job.preparing = report.hardware.model_dump(), None
            job.release = RELEASE if step == 0 or job.release == RELEASE else None
            job.resumed_from_step = step if job.attempt > 1 else None
            checkpoints.rewind(tx, job, step)
            events.rewind(tx, job, step)
            events.add(tx, job, "started", {"attempt": job.attempt, "step": step})
        case messages.Planned():
            job.spec = job.spec | report.spec
            job.trials = [it.model_dump() for it in report.trials] or job.trials
        case messages.Preparing():
            job.preparing = report.progress.model_dump()
        case messages.Progressed():
            job.progress = report.progress.model_dump()
            tx.announce(notifier.job_events(job.id))
        case messages.Measured():
            events.add(tx, job, report.kind, report.row, report.step)
        case messages.Warned():
            job.warnings = report.warnings
        case messages.Checkpointed():
            checkpoints.add(tx, job, report.file)


def end(tx: Transaction, lease: LeaseRow, ended: messages.Ended) -> None:
    work = leases.work_of(tx, lease)
    error = ended.error or "The worker gave no reason."
    match ended.outcome:
        case "succeeded" | "interrupted" if lease.first_rank > 0:
            tx.delete(lease)
            tx.flush()
            tx.announce(notifier.WORK)
        case "succeeded" if missing := _missing_product(tx, lease):
            advice = "Check that it and the API share MIXCORE_STORAGE."
            _fail(tx, work, f"Worker {lease.worker} finished, but {missing} is missing. {advice}")
        case "succeeded":
            _succeed(tx, work, ended.result or {})
        case "interrupted":
            retry(tx, work, None)
        case "failed":
            _fail(tx, work, error)
        case "out_of_memory" if isinstance(work, JobRow) and _can_split(work):
            _split_batch(tx, work, lease.world_size, error)
        case "out_of_memory" if work.faults:
            # With nothing to change, a second try shows whether other work had the memory.
            _fail(tx, work, f"{error} There is no batch to split, so this work needs more memory.")
        case _:
            fault(tx, work, error)


def fault(tx: Transaction, work: JobRow | DatasetRow, reason: str) -> None:
    tx.after_commit(telemetry.FAULTS.inc)
    if isinstance(work, JobRow) and work.pausing:
        retry(tx, work, reason)
    elif work.faults < MAX_FAULTS:
        work.faults += 1
        retry(tx, work, reason)
    else:
        _fail(tx, work, f"Gave up after {MAX_FAULTS + 1} faults in a row. The last: {reason}")


def _missing_product(tx: Transaction, lease: LeaseRow) -> str | None:
    folder, products = tx.files.attempt(lease.id, lease.attempt), leases.PRODUCTS[lease.kind]
    try:
        return next((name for name in products if not (folder / name).is_file()), None)
    except OSError as error:  # The worker sends its result again, which a 500 would tell it not to.
        raise Unavailable(f"The storage folder cannot be read: {error.strerror}.") from error


def _succeed(tx: Transaction, work: JobRow | DatasetRow, result: dict[str, Any]) -> None:
    try:
        if isinstance(work, JobRow) and work.state == "queued":
            work.estimates, work.faults = _Prepared.model_validate(result).estimates, 0
            _end_preparation(tx, work)
        elif isinstance(work, JobRow):
            work.result = _metric_row.validate_python(result)
            states.move(tx, work, "succeed")
        else:
            datasets.succeed(tx, work, _Contents.model_validate(result).model_dump())
    except ValidationError as error:
        # Refusing the heartbeat would have the worker send it again for ever.
        log.error("%s: %s", work, error)
        _fail(tx, work, "The worker's result is unreadable. Run the same release as the API on it.")


def _fail(tx: Transaction, work: JobRow | DatasetRow, error: str) -> None:
    if isinstance(work, JobRow):
        states.move(tx, work, "fail", error)
    else:
        datasets.fail(tx, work, error)
        for job in tx.scalars(datasets.users(work)).all():
            states.move(tx, job, "fail", datasets.failure(work))


def retry(tx: Transaction, work: JobRow | DatasetRow, reason: str | None) -> None:
    if isinstance(work, JobRow) and work.state == "queued":
        _end_preparation(tx, work)
    elif isinstance(work, JobRow):
        states.move(tx, work, "pause" if work.pausing else "requeue", reason)
    else:
        datasets.restart(tx, work, reason)


def _end_preparation(tx: Transaction, job: JobRow) -> None:
    job.preparing = None
    leases.release(tx, job)


def _can_split(job: JobRow) -> bool:
    return job.state == "running" and bool(job.spec.get("batch_size"))


def _split_batch(tx: Transaction, job: JobRow, ranks: int, error: str) -> None:
    passes, samples = job.spec.get("micro_batches", 1), job.spec["batch_size"] // ranks
    if passes >= samples:
        advice = "Use a smaller model or image_size."
        _fail(tx, job, f"Out of memory even at one sample a pass. {advice} {error}")
    else:
        passes = min(2 * passes, samples)
        job.spec = job.spec | {"micro_batches": passes}
        retry(tx, job, f"Out of memory, so micro_batches is now {passes}.")
