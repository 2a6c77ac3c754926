"""A study's runs: finding or queueing their jobs, and copying what those jobs come to."""

import logging
from collections.abc import Mapping, Sequence

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from mixcore.runtime.storage import Storage
from mixcore.schemas.job import JobSpec
from mixcore.schemas.messages import RELEASE
from mixcore.schemas.responses import ENDED, DeviceKind
from mixcore_api.cluster.placement import Node, kind_for
from mixcore_api.db import notifier
from mixcore_api.db.database import Transaction
from mixcore_api.db.tables import UNFINISHED, DatasetRow, JobRow, RunRow, StudyRow
from mixcore_api.jobs.run_key import run_key
from mixcore_api.studies import run_results
from mixcore_api.studies.run_results import RunOutcome

log = logging.getLogger(__name__)

LIVE = StudyRow.state.in_(("queued", "running"))
NO_JOB = ""
"""The `job` of a run that is waiting to be given one."""
UNREAD = (RunRow.state == "succeeded") & RunRow.score.is_(None)

RunId = tuple[int, int, int]
"""A run's key: its study, seed and arm."""


def of(session: Session, study: StudyRow) -> Sequence[RunRow]:
    """A study's runs, by seed and then by arm."""
    own = select(RunRow).where(RunRow.study == study.number)
    return session.scalars(own.order_by(RunRow.seed, RunRow.arm)).all()


def reusable(
    session: Session, spec: JobSpec, dataset: DatasetRow, kind: DeviceKind | None
) -> JobRow | None:
    """A job for the same run and kind of device: finished, or under way for another study."""
    if kind is None:
        return None
    # A job that was submitted during its import was hashed without the task.
    keys = {run_key(spec, task) for task in (dataset.contents.get("task"), None)}
    alike = select(JobRow).where(
        JobRow.run_key.in_(keys), JobRow.dataset_id.in_(_same_data(session, dataset))
    )
    found = session.scalars(alike.order_by(JobRow.number)).all()
    for job in found:
        if (job.state, job.release, ran_on(job)) == ("succeeded", RELEASE, (kind, spec.devices)):
            return job
    shared = (job for job in found if job.device_kind == kind and job.devices == spec.devices)
    return next((job for job in shared if job.state in UNFINISHED), None)


def ran_on(job: JobRow) -> tuple[DeviceKind, int] | None:
    if not job.hardware:
        return None
    return "cpu" if job.hardware["device"] == "cpu" else "cuda", job.hardware["devices"]


def pin_devices(tx: Transaction, nodes: Sequence[Node]) -> None:
    """Choose the kind of device for studies that began before any worker could hold them."""
    for study in tx.scalars(select(StudyRow).where(LIVE, StudyRow.device_kind.is_(None))).all():
        own = JobRow.id.in_(select(RunRow.job).where(RunRow.study == study.number))
        devices = tx.scalar(select(JobRow.devices).where(own).limit(1))
        if devices and (kind := kind_for(devices, nodes)):
            study.device_kind = kind
            tx.execute(update(JobRow).where(own).values(device_kind=kind))


def sync_states(tx: Transaction) -> None:
    """Copy the jobs' states to the runs of unfinished studies. `analysis_loop` reads results."""
    deleted = JobRow.id.is_(None) & RunRow.state.in_(UNFINISHED) & (RunRow.job != NO_JOB)
    behind = (
        select(StudyRow, RunRow, JobRow)
        .join(RunRow, RunRow.study == StudyRow.number)
        .outerjoin(JobRow, JobRow.id == RunRow.job)
        # A failed job may yet be resumed. One that succeeded is read once, whatever came of that.
        .where(LIVE, RunRow.result_json.is_(None), deleted | (JobRow.state != RunRow.state))
    )
    for study, run, job in tx.execute(behind).all():
        had_ended = run.state in ENDED
        if job is None:
            run.state, run.error = "cancelled", "The job was deleted before it finished."
        else:
            run.state, run.error = job.state, job.error
        if run.state != "queued":
            study.state = "running"
        if had_ended or run.state in ENDED:
            mark_changed(tx, study)


def unread_outcomes(
    session: Session, files: Storage, which: ColumnElement[bool]
) -> dict[RunId, RunOutcome]:
    """Read from storage the results of those runs that have newly succeeded."""
    unread = (
        select(RunRow, JobRow)
        .join(StudyRow, RunRow.study == StudyRow.number)
        .outerjoin(JobRow, JobRow.id == RunRow.job)
        .where(which, UNREAD)
    )
    return {
        (run.study, run.seed, run.arm): run_results.read(session, files, job)
        for run, job in session.execute(unread).all()
    }


def store(tx: Transaction, outcomes: Mapping[RunId, RunOutcome]) -> None:
    for id, outcome in outcomes.items():
        run = tx.get(RunRow, id)
        if run is None or run.state != "succeeded" or run.score is not None:
            continue  # It was deleted or stored meanwhile.
        run.score, run.seconds = outcome.score, outcome.seconds
        run.result_json = outcome.result_json
        if outcome.error:
            run.state, run.error = "failed", outcome.error
            # Without its result, the job can stand for no other run.
            tx.execute(update(JobRow).where(JobRow.id == run.job).values(run_key=None))
            if run.reused:
                repeat(tx, tx.get_one(StudyRow, run.study), run, outcome.error)


def repeat(tx: Transaction, study: StudyRow, run: RunRow, reason: str) -> None:
    """Drop a run's result. It gets a new job, unless the study has been cancelled."""
    run.score = run.seconds = run.result_json = None
    if study.state in ENDED:
        run.state, run.error = "cancelled", reason
    else:
        tx.after_commit(log.info, "%s: repeating job %s. %s", str(study), run.job, reason)
        run.job, run.reused, run.state, run.error = NO_JOB, False, "queued", None
        tx.announce(notifier.WORK)


def mark_changed(tx: Transaction, study: StudyRow) -> None:
    study.unanalysed += 1
    tx.announce(notifier.STUDIES)


def _same_data(session: Session, dataset: DatasetRow) -> list[str]:
    if not (fingerprint := dataset.contents.get("fingerprint")):
        return [dataset.id]
    same = select(DatasetRow).where(DatasetRow.contents["fingerprint"].as_string() == fingerprint)
    return [it.id for it in session.scalars(same) if _reuse_key(it) == _reuse_key(dataset)]


def _reuse_key(dataset: DatasetRow) -> tuple[bool, str | None]:
    """What must match besides content: built-in data may be flipped, and draws go by row."""
    return not (dataset.path or dataset.uploaded), dataset.contents.get("row_order")
