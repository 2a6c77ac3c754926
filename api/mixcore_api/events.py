"""A job's history: its changes of state and its metrics."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from mixcore.records import Metrics
from mixcore_api import changes
from mixcore_api.database import Transaction
from mixcore_api.tables import EventRow, JobRow


def add(
    tx: Transaction, job: JobRow, kind: str, data: dict[str, Any], step: int | None = None
) -> None:
    tx.add(EventRow(job=job.number, kind=kind, data=data, step=step))
    tx.announce(changes.job_events(job.id))


def rewind(tx: Transaction, job: JobRow, step: int) -> None:
    """Drop the metrics past `step`, which the attempt that starts there will measure again."""
    tx.execute(delete(EventRow).where(EventRow.job == job.number, EventRow.step > step))


def after(session: Session, job: JobRow, last_id: int, limit: int) -> Sequence[EventRow]:
    newer = select(EventRow).where(EventRow.job == job.number, EventRow.id > last_id)
    return session.scalars(newer.order_by(EventRow.id).limit(limit)).all()


def metrics(session: Session, job: JobRow) -> Metrics:
    history = select(EventRow.kind, EventRow.data).where(EventRow.job == job.number)
    rows = session.execute(history.order_by(EventRow.id)).all()
    return Metrics(
        epochs=[data for kind, data in rows if kind == "epoch"],
        steps=[data for kind, data in rows if kind == "step"],
    )
