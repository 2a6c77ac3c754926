"""Leases: which worker has the right to run an attempt, and to report on it."""

from collections.abc import Sequence

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from mixcore.runtime.storage import ARTIFACTS, MODEL_FILE
from mixcore_api.cluster.placement import Shares
from mixcore_api.db import notifier
from mixcore_api.db.database import Transaction
from mixcore_api.db.tables import DatasetRow, JobRow, LeaseRow, Work

PRODUCTS = {
    "train": (f"{ARTIFACTS}/{MODEL_FILE}",),
    "import": ("manifest.json", "samples.bin", "originals.bin", "names.jsonl"),
    "prepare": (),
}
"""What each kind of lease must leave in its attempt's folder, to have succeeded."""


def grant(tx: Transaction, work: Work, shares: Shares) -> None:
    """Begin the next attempt at `work`."""
    work.attempt += 1
    world_size, first_rank = sum(map(len, shares.values())), 0
    for worker, devices in shares.items():
        lease = LeaseRow(
            id=work.id,
            attempt=work.attempt,
            worker=worker,
            kind="train" if isinstance(work, JobRow) else "import",
            devices=devices,
            first_rank=first_rank,
            world_size=world_size,
        )
        tx.add(lease)
        first_rank += len(devices)
    tx.announce(notifier.LEASES)


def grant_preparation(tx: Transaction, job: JobRow, worker: str) -> None:
    job.preparations += 1
    tx.add(LeaseRow(id=job.id, attempt=-job.preparations, worker=worker, kind="prepare"))
    tx.announce(notifier.LEASES)


def release(tx: Transaction, work: Work) -> None:
    """End the attempt at `work`. Its workers are told to stop, and are no longer listened to."""
    tx.execute(delete(LeaseRow).where(LeaseRow.id == work.id))
    tx.announce(notifier.WORK)


def find(session: Session, id: str, attempt: int, worker: str) -> LeaseRow | None:
    return session.get(LeaseRow, (id, attempt, worker))


def on(session: Session, work: Work) -> Sequence[LeaseRow]:
    return session.scalars(select(LeaseRow).where(LeaseRow.id == work.id)).all()


def unclaimed(session: Session) -> list[tuple[str, int, str]]:
    """The keys of the leases that no heartbeat has listed yet."""
    keys = select(LeaseRow.id, LeaseRow.attempt, LeaseRow.worker).where(~LeaseRow.held)
    return [(id, attempt, worker) for id, attempt, worker in session.execute(keys)]


def work_of(session: Session, lease: LeaseRow) -> JobRow | DatasetRow:
    if lease.kind != "import":
        return session.scalars(select(JobRow).where(JobRow.id == lease.id)).one()
    return session.scalars(select(DatasetRow).where(DatasetRow.id == lease.id)).one()
