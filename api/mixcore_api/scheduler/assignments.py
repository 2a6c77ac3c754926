"""What a worker is told when it claims a lease."""

from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from mixcore.runtime.settings import Settings
from mixcore.runtime.storage import Storage
from mixcore.schemas.dataset import ImportOptions
from mixcore.schemas.job import JobSpec
from mixcore.schemas.messages import Assignment, Claim, Import, JobInputs, Preparation, Training
from mixcore_api.cluster import leases
from mixcore_api.datasets import uploads
from mixcore_api.db.tables import DatasetRow, JobRow
from mixcore_api.errors import Conflict
from mixcore_api.jobs import lifecycle as jobs

EARLIER_IMPORTS = 100
_RELATIVE = Storage(Path())
"""Gives paths relative to the storage folder, which each machine may mount somewhere else."""


def assign(session: Session, settings: Settings, claim: Claim) -> Assignment:
    lease = leases.find(session, claim.id, claim.attempt, claim.worker)
    if lease is None:
        raise Conflict(f"Attempt {claim.attempt} at {claim.id} is not leased to {claim.worker}.")
    row = leases.work_of(session, lease)
    work: Training | Preparation | Import
    if isinstance(row, JobRow) and lease.kind == "prepare":
        work = Preparation(**dict(_job_inputs(session, row)))
    elif isinstance(row, JobRow):
        work = Training(
            **dict(_job_inputs(session, row)),
            checkpoints=[Path(pointer) for pointer in row.checkpoints],
            world_size=lease.world_size,
            first_rank=lease.first_rank,
            devices=lease.devices,
        )
    else:
        work = Import(
            name=row.name,
            path=Path(row.path) if row.path else None,
            roots=settings.import_roots,
            upload=uploads.file_of(_RELATIVE, row.id) if row.uploaded else None,
            options=ImportOptions.model_validate(row.options or {}),
            earlier=_earlier_imports(session, row.name),
        )
    return Assignment(id=lease.id, attempt=lease.attempt, work=work)


def stored_spec(job: JobRow) -> JobSpec:
    """The job's spec, less any field that this release does not have."""
    known = {name: value for name, value in job.spec.items() if name in JobSpec.model_fields}
    # A job of a release that could not balance its classes goes on as it began.
    return JobSpec.model_validate({"balance": False} | known)


def _earlier_imports(session: Session, name: str) -> list[Path]:
    """Those under the same name, and then the newest of the others."""
    ready = select(DatasetRow.id, DatasetRow.attempt).where(DatasetRow.state == "ready")
    likeliest = ready.order_by(DatasetRow.name != name, DatasetRow.number.desc())
    found = session.execute(likeliest.limit(EARLIER_IMPORTS))
    return [_RELATIVE.attempt(id, attempt) for id, attempt in found]


def _job_inputs(session: Session, job: JobRow) -> JobInputs:
    dataset = session.scalars(select(DatasetRow).where(DatasetRow.id == job.dataset_id)).one()
    return JobInputs(
        spec=stored_spec(job),
        dataset=_RELATIVE.attempt(dataset.id, dataset.attempt),
        init_from=jobs.model_of(session, _RELATIVE, job.init_from) if job.init_from else None,
    )
