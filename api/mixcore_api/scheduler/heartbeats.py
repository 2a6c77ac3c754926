"""A worker's heartbeat: its reports come in, and its orders go out."""

import re

from sqlalchemy import select

from mixcore.runtime.storage import discard_folder
from mixcore.schemas.messages import Claim, Ended, Heartbeat, Holding, Importing, Order, Orders
from mixcore.schemas.responses import ENDED
from mixcore_api.cluster import admission, leases, model_catalogue
from mixcore_api.db.database import Transaction
from mixcore_api.db.tables import DatasetRow, JobRow, LeaseRow
from mixcore_api.jobs import checkpoints
from mixcore_api.scheduler import attempts


def receive(tx: Transaction, heartbeat: Heartbeat) -> Orders:
    worker = admission.check_storage(tx.files, heartbeat)
    refusal = admission.refusal(worker)
    if heartbeat.models and not refusal:
        model_catalogue.store(tx, heartbeat.models)
    orders = [receive_holding(tx, worker.id, holding) for holding in heartbeat.holdings]
    if refusal:
        orders = ["stop" if order == "stop" else "pause" for order in orders]

    listed = {(holding.id, holding.attempt) for holding in heartbeat.holdings}
    unclaimed = []
    for lease in tx.scalars(select(LeaseRow).where(LeaseRow.worker == worker.id)).all():
        if (lease.id, lease.attempt) in listed:
            continue
        if lease.held:
            attempts.fault(tx, leases.work_of(tx, lease), f"Worker {worker.id} lost the attempt.")
        elif worker.leaving:
            attempts.retry(tx, leases.work_of(tx, lease), f"Worker {worker.id} is shutting down.")
        elif refusal:
            attempts.retry(tx, leases.work_of(tx, lease), refusal)
        else:
            unclaimed.append(Claim(worker=worker.id, id=lease.id, attempt=lease.attempt))
    return Orders(
        orders=orders, unclaimed=unclaimed, shares_storage=worker.shares_storage, refusal=refusal
    )


def receive_holding(tx: Transaction, worker: str, holding: Holding) -> Order:
    lease = leases.find(tx, holding.id, holding.attempt, worker)
    if lease is None:
        _tidy_after_stale_attempt(tx, holding.id, holding.attempt)
        return "stop"
    work = leases.work_of(tx, lease)
    unseen = holding.reports[max(0, lease.reports - holding.acknowledged) :]
    lease.held = True
    lease.reports = max(lease.reports, holding.acknowledged + len(holding.reports))
    for report in unseen:
        if isinstance(report, Ended):
            attempts.end(tx, lease, report)
            return "stop"
        if isinstance(work, JobRow) and lease.first_rank == 0:
            attempts.record(tx, work, report)
        elif isinstance(report, Importing):
            work.progress = report.progress.model_dump()
    return "pause" if isinstance(work, JobRow) and work.pausing else "continue"


def _tidy_after_stale_attempt(tx: Transaction, id: str, attempt: int) -> None:
    """Until it hears `stop`, an attempt goes on writing files, after they were cleared away."""
    if job := JobRow.find(tx, id):
        if job.state in ENDED and not job.checkpoints:
            checkpoints.clear(tx, job)
    elif re.fullmatch(r"[0-9a-f]{16}", id):
        dataset = DatasetRow.find(tx, id)
        if dataset is None or dataset.state == "failed":
            tx.after_commit(discard_folder, tx.files.folder(id))
        elif attempt < dataset.attempt:
            tx.after_commit(discard_folder, tx.files.attempt(id, attempt))
