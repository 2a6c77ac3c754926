"""The life of a study: submitting it, queueing its jobs, and ending it."""

import logging
from contextlib import suppress
from itertools import product

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from mixcore.schemas.responses import ENDED
from mixcore.schemas.study import PlannedArm, StudySpec, StudyState
from mixcore_api.cluster import devices
from mixcore_api.cluster.placement import kind_for
from mixcore_api.cluster.worker_registry import WorkerRegistry
from mixcore_api.datasets import lifecycle as datasets
from mixcore_api.db import notifier
from mixcore_api.db.database import Transaction
from mixcore_api.db.tables import UNFINISHED, DatasetRow, JobRow, RunRow, StudyRow, TagRow, now
from mixcore_api.errors import Busy, Conflict, Invalid, NotFound
from mixcore_api.jobs import lifecycle as jobs
from mixcore_api.studies import arms, runs

log = logging.getLogger(__name__)


def submit(
    tx: Transaction, registry: WorkerRegistry, spec: StudySpec, key: str | None = None
) -> StudyRow:
    if key and (earlier := tx.scalar(select(StudyRow).where(StudyRow.idempotency_key == key))):
        if earlier.spec == arms.stored(spec):
            return earlier
        raise Invalid(
            "Idempotency-Key", f"This key made study {earlier.id} from another spec. Use a new key."
        )
    dataset = datasets.pin(tx, spec.base)
    planned = arms.plan(tx, spec, dataset.contents)
    study = StudyRow(
        state="queued", spec=arms.stored(spec), dataset_id=dataset.id, idempotency_key=key or None
    )
    tx.add(study)
    tx.flush()
    if dataset.state == "ready" or not arms.depend_on_dataset(spec, planned):
        _launch(tx, registry, study, dataset, planned)
        runs.sync_states(tx)
    return study


def advance(tx: Transaction, registry: WorkerRegistry) -> None:
    """Queue the jobs that studies lack, and update all runs' states. This reads no file.

    An error in one study fails that study alone.
    """
    # A study has no arms while they wait for an import, and no controls from an earlier release.
    unplanned = StudyRow.arms[1]["control"].as_integer().is_(None)
    jobless = StudyRow.number.in_(select(RunRow.study).where(RunRow.job == runs.NO_JOB))
    for study in tx.scalars(select(StudyRow).where(runs.LIVE, unplanned | jobless)).all():
        try:
            with tx.begin_nested():
                _advance(tx, registry, study)
        except Busy:
            pass  # It is tried again in the next round.
        except OperationalError:
            raise
        except Exception as error:
            fail(tx, study, error)
    runs.sync_states(tx)


def get(session: Session, id: str) -> StudyRow:
    if study := StudyRow.find(session, id):
        return study
    raise NotFound(f"There is no study {id[:100]!r}. GET /v1/studies lists them.")


def cancel(tx: Transaction, study: StudyRow) -> None:
    if study.state in ENDED:
        raise Conflict(f"Cannot cancel study {study.id}: its state is {study.state}.")
    runs.sync_states(tx)
    _stop(tx, study, "cancelled")
    runs.mark_changed(tx, study)


def delete(tx: Transaction, study: StudyRow) -> None:
    """Delete a study and its jobs, but for a user's own, and those that others still need."""
    _stop_jobs(tx, study)
    for job in _jobs_unshared(tx, study, live_only=False):
        with suppress(Conflict):
            jobs.delete(tx, job)
    tx.delete(study)
    tx.announce(notifier.study_state(study.id))


def end(tx: Transaction, study: StudyRow, state: StudyState, error: str | None = None) -> None:
    study.state, study.error, study.finished_at = state, error, now()
    tx.announce(notifier.study_state(study.id))
    tx.after_commit(log.info, "%s: %s. %s", str(study), state, error or "")


def fail(tx: Transaction, study: StudyRow, error: Exception) -> None:
    """Give up on a study that cannot go on, and stop its jobs."""
    cause = str(error)
    if not isinstance(error, Invalid):
        log.error("%s cannot go on", study, exc_info=error)
        cause = (
            f"The study met an unexpected error, which the API's log has in full: {error!r:.300}"
        )
    study.unanalysed = 0
    if study.state not in ENDED:
        _stop(tx, study, "failed", cause)


def _stop(tx: Transaction, study: StudyRow, state: StudyState, error: str | None = None) -> None:
    for run in runs.of(tx, study):
        if run.state in UNFINISHED:
            run.state = "cancelled"
    end(tx, study, state, error)
    _stop_jobs(tx, study)


def _advance(tx: Transaction, registry: WorkerRegistry, study: StudyRow) -> None:
    dataset = DatasetRow.find(tx, study.dataset_id)
    if dataset is None:
        raise Invalid("dataset", "The dataset was deleted while the study still needed it.")
    if dataset.state == "failed":
        raise Invalid("dataset", datasets.failure(dataset))
    if study.arms:
        _queue(tx, study, dataset, arms.with_controls(study.spec["base"], arms.of(study)))
        runs.mark_changed(tx, study)
    elif dataset.state == "ready":
        planned = arms.plan(tx, StudySpec.model_validate(study.spec), dataset.contents)
        _launch(tx, registry, study, dataset, planned)


def _launch(
    tx: Transaction,
    registry: WorkerRegistry,
    study: StudyRow,
    dataset: DatasetRow,
    planned: list[PlannedArm],
) -> None:
    study.device_kind = kind_for(arms.devices(study.spec["base"]), devices.nodes(tx, registry))
    _queue(tx, study, dataset, planned)


def _queue(
    tx: Transaction, study: StudyRow, dataset: DatasetRow, planned: list[PlannedArm]
) -> None:
    """Find or submit a job for each run of the `planned` arms that has none."""
    base, seeds = study.spec["base"] | {"dataset_id": dataset.id}, study.spec["seeds"]
    present = {(run.seed, run.arm) for run in runs.of(tx, study) if run.job != runs.NO_JOB}
    jobs.check_room(tx, seeds * len(planned) - len(present))
    study.arms = [arm.model_dump() for arm in planned]
    # Seed by seed, so that whatever has finished so far is paired.
    for offset, (index, arm) in product(range(seeds), enumerate(planned)):
        spec = arms.paired(base, arm.settings, offset)
        if (spec.seed, index) in present:
            continue
        job = runs.reusable(tx, spec, dataset, study.device_kind)
        reused = job is not None
        if job is None:
            spec.name = f"{arm.label[:170]}, seed {spec.seed}"
            spec.tags = [_tag(study), *spec.tags[:49]]
            job = jobs.submit(tx, spec)
            job.for_study, job.device_kind = True, study.device_kind
        elif job.state == "paused":
            jobs.resume(tx, job, None)
        place = {"study": study.number, "seed": spec.seed, "arm": index}
        tx.merge(RunRow(**place, job=job.id, reused=reused, state="queued"))


def _tag(study: StudyRow) -> str:
    return f"study:{study.id}"


def _stop_jobs(tx: Transaction, study: StudyRow) -> None:
    for job in _jobs_unshared(tx, study, live_only=True):
        if job.state in UNFINISHED:
            jobs.cancel(tx, job)


def _jobs_unshared(session: Session, study: StudyRow, live_only: bool) -> list[JobRow]:
    """Its jobs that were made for a study, and that no other study, or no live one, has."""
    others = select(RunRow.job).join(StudyRow).where(RunRow.study != study.number)
    unshared = select(JobRow).where(
        JobRow.id.in_(select(RunRow.job).where(RunRow.study == study.number))
        # A job whose run was repeated has only the tag to tell whose it is.
        | JobRow.number.in_(select(TagRow.job).where(TagRow.tag == _tag(study))),
        JobRow.for_study,
        JobRow.id.not_in(others.where(runs.LIVE) if live_only else others),
    )
    return list(session.scalars(unshared))
