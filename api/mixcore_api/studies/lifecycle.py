"""The life of a study: submitting it, queueing its jobs, and ending it."""

import logging
from contextlib import suppress

from pydantic import ValidationError
from sqlalchemy import select
from sqlalchemy.orm import Session

from mixcore.records import ENDED
from mixcore.study import PlannedArm, StudySpec, StudyState
from mixcore_api import changes, cluster, datasets, jobs
from mixcore_api.database import Transaction
from mixcore_api.refusals import Busy, Conflict, Invalid, NotFound
from mixcore_api.scheduling.placement import kind_for
from mixcore_api.scheduling.roster import Roster
from mixcore_api.studies import arms, runs
from mixcore_api.tables import UNFINISHED, DatasetRow, JobRow, RunRow, StudyRow, now

log = logging.getLogger(__name__)


def submit(tx: Transaction, roster: Roster, spec: StudySpec, key: str | None = None) -> StudyRow:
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
    if dataset.state == "ready" or not arms.follow_the_data(spec, planned):
        _launch(tx, roster, study, dataset, planned)
    return study


def advance(tx: Transaction, roster: Roster) -> None:
    """Launch the studies whose choice of arms was waiting for an import, and follow all runs."""
    for study in tx.scalars(select(StudyRow).where(StudyRow.state == "queued")).all():
        if study.arms:
            continue
        dataset = datasets.find(tx, study.dataset_id)
        if dataset is None:
            end(tx, study, "failed", "The dataset was deleted while it was being imported.")
        elif dataset.state == "failed":
            end(tx, study, "failed", datasets.failure(dataset))
        elif dataset.state == "ready":
            try:
                planned = arms.plan(tx, StudySpec.model_validate(study.spec), dataset.contents)
                with suppress(Busy):  # It is tried again in the next round.
                    _launch(tx, roster, study, dataset, planned)
            except (Invalid, ValidationError) as error:
                end(tx, study, "failed", str(error))
    runs.collect(tx)


def get(session: Session, id: str) -> StudyRow:
    if study := find(session, id):
        return study
    raise NotFound(f"There is no study {id[:100]!r}. GET /v1/studies lists them.")


def find(session: Session, id: str) -> StudyRow | None:
    return session.scalar(select(StudyRow).where(StudyRow.id == id))


def cancel(tx: Transaction, study: StudyRow) -> None:
    if study.state in ENDED:
        raise Conflict(f"Cannot cancel study {study.id}: its state is {study.state}.")
    runs.collect(tx)
    for run in runs.of(tx, study):
        if run.state in UNFINISHED:
            run.state = "cancelled"
    end(tx, study, "cancelled")
    runs.touch(tx, study)
    _stop_jobs(tx, study)


def delete(tx: Transaction, study: StudyRow) -> None:
    """Its jobs go too, but for a user's own, and those that a study or a job still needs."""
    _stop_jobs(tx, study)
    for job in _jobs_unshared(tx, study, live_only=False):
        with suppress(Conflict):
            jobs.delete(tx, job)
    tx.delete(study)
    tx.announce(changes.study_state(study.id))


def end(tx: Transaction, study: StudyRow, state: StudyState, error: str | None = None) -> None:
    study.state, study.error, study.finished_at = state, error, now()
    tx.announce(changes.study_state(study.id))
    tx.after_commit(log.info, "%s: %s. %s", str(study), state, error or "")


def _launch(
    tx: Transaction, roster: Roster, study: StudyRow, dataset: DatasetRow, planned: list[PlannedArm]
) -> None:
    base, seeds = study.spec["base"] | {"dataset_id": dataset.id}, study.spec["seeds"]
    jobs.check_room(tx, seeds * len(planned))
    study.arms = [arm.model_dump() for arm in planned]
    study.device_kind = kind_for(arms.devices(base), cluster.nodes(tx, roster))
    # Seed by seed, so that whatever has finished so far is paired.
    for offset in range(seeds):
        for index, arm in enumerate(planned):
            spec = arms.paired(base, arm.settings, offset)
            job = runs.reusable(tx, tx.files, spec, dataset, study.device_kind)
            reused = job is not None
            if job is None:
                spec.name = f"{arm.label[:170]}, seed {spec.seed}"
                spec.tags = [f"study:{study.id}", *spec.tags[:49]]
                job = jobs.submit(tx, spec)
                job.for_study, job.device_kind = True, study.device_kind
            elif job.state == "paused":
                jobs.resume(tx, job, None)
            place = {"study": study.number, "seed": spec.seed, "arm": index}
            tx.add(RunRow(**place, job=job.id, reused=reused, state="queued"))
    runs.collect(tx)


def _stop_jobs(tx: Transaction, study: StudyRow) -> None:
    for job in _jobs_unshared(tx, study, live_only=True):
        if job.state in UNFINISHED:
            jobs.cancel(tx, job)


def _jobs_unshared(session: Session, study: StudyRow, live_only: bool) -> list[JobRow]:
    """Its jobs that were made for a study, and that no other study, or no live one, has."""
    others = select(RunRow.job).join(StudyRow).where(RunRow.study != study.number)
    unshared = select(JobRow).where(
        JobRow.id.in_(select(RunRow.job).where(RunRow.study == study.number)),
        JobRow.for_study,
        JobRow.id.not_in(others.where(runs.LIVE) if live_only else others),
    )
    return list(session.scalars(unshared))
