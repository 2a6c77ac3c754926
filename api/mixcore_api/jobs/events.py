"""A job's history: its changes of state and its metrics."""

from typing import Any

from sqlalchemy import Text, cast, delete, select
from sqlalchemy.orm import Session

from mixcore.schemas.responses import Metrics
from mixcore_api.db import notifier
from mixcore_api.db.database import Transaction
from mixcore_api.db.tables import EventRow, JobRow


def add(
    tx: Transaction, job: JobRow, kind: str, data: dict[str, Any], step: int | None = None
) -> None:
    tx.add(EventRow(job=job.number, kind=kind, data=data, step=step))
    tx.announce(notifier.job_events(job.id))


def rewind(tx: Transaction, job: JobRow, step: int) -> None:
    """Drop the metrics past `step`, which the attempt that starts there will measure again."""
    tx.execute(delete(EventRow).where(EventRow.job == job.number, EventRow.step > step))


def after(session: Session, job: JobRow, last_id: int, limit: int) -> list[tuple[int, str, str]]:
    """The id, kind and data of the next events. The data stays the JSON that it is stored as."""
    columns = select(EventRow.id, EventRow.kind, cast(EventRow.data, Text))
    newer = columns.where(EventRow.job == job.number, EventRow.id > last_id)
    return list(session.execute(newer.order_by(EventRow.id).limit(limit)))


def metrics(session: Session, job: JobRow) -> Metrics:
    history = select(EventRow.kind, EventRow.data).where(EventRow.job == job.number)
    rows = session.execute(history.order_by(EventRow.id)).all()
    return Metrics(
        epochs=[data for kind, data in rows if kind == "epoch"],
        steps=[data for kind, data in rows if kind == "step"],
    )
