"""Takes leases from workers that are gone, and gives waiting work to those that are up."""

from collections import Counter

from pydantic import ValidationError
from sqlalchemy import select

from mixcore.validation import explain, summary
from mixcore_api import cluster, states
from mixcore_api.database import Database, Transaction
from mixcore_api.scheduling import assignments, attempts, heartbeats, leases
from mixcore_api.scheduling.placement import Request, Shares, capacity, place, useful_gpus
from mixcore_api.scheduling.roster import Roster
from mixcore_api.studies import lifecycle, runs
from mixcore_api.tables import DatasetRow, JobRow, LeaseRow

IMPORTS_PER_WORKER = 2
LOOKAHEAD = 100
"""How far down the queue to look for a job that fills a gap. It bounds the time of a round."""


def dispatch(database: Database, roster: Roster) -> None:
    roster.tick()
    with database.write() as tx:
        _expire_leases(tx, roster)
        _start_imports(tx, roster)
        lifecycle.advance(tx, roster)
        _start_jobs(tx, roster)


def _expire_leases(tx: Transaction, roster: Roster) -> None:
    def lost() -> list[LeaseRow]:
        return [lease for lease in tx.scalars(select(LeaseRow)) if roster.is_gone(lease.worker)]

    for lease in (lease for lease in lost() if lease.first_rank == 0):
        heartbeats.receive_unsent(tx, lease)
    # An attempt that spans two lost workers is one fault.
    for lease in {lease.id: lease for lease in lost()}.values():
        reason = f"Worker {lease.worker} was silent for {roster.lease_seconds:g} s."
        attempts.fault(tx, leases.work_of(tx, lease), reason)


def _start_imports(tx: Transaction, roster: Roster) -> None:
    workers = [worker.id for worker in roster.available()]
    waiting = select(DatasetRow).where(
        DatasetRow.state == "importing", DatasetRow.id.not_in(select(LeaseRow.id))
    )
    slots = IMPORTS_PER_WORKER * len(workers)
    for dataset in tx.scalars(waiting.order_by(DatasetRow.number).limit(slots)).all():
        load = Counter(tx.scalars(select(LeaseRow.worker).where(LeaseRow.kind == "import")))
        worker = min(workers, key=load.__getitem__)
        if load[worker] >= IMPORTS_PER_WORKER:
            break
        leases.grant(tx, dataset, {worker: []})


def _start_jobs(tx: Transaction, roster: Roster) -> None:
    nodes = cluster.nodes(tx, roster)
    if not any(node.free for node in nodes):
        return
    runs.pin_devices(tx, nodes)
    importing = select(DatasetRow.id).where(DatasetRow.state == "importing")
    runnable = select(JobRow).where(
        JobRow.state == "queued",
        JobRow.devices <= capacity(nodes),
        JobRow.dataset_id.not_in(importing),
        JobRow.device_kind.is_(None) | JobRow.device_kind.in_({node.kind for node in nodes}),
    )
    head = runnable.order_by(JobRow.priority.desc(), JobRow.number).limit(LOOKAHEAD)
    queue = {job.id: job for job in tx.scalars(head)}
    requests = (
        Request(j.id, j.devices, useful_gpus(j.spec), j.overtaken, j.device_kind)
        for j in queue.values()
    )
    plan = place(requests, nodes)
    for id, times in plan.overtakes.items():
        queue[id].overtaken += times
    for id, shares in plan.starts.items():
        _start(tx, queue[id], shares)


def _start(tx: Transaction, job: JobRow, shares: Shares) -> None:
    try:
        assignments.stored_spec(job)
    except ValidationError as error:
        why = summary(explain(error.errors()))
        states.move(tx, job, "fail", f"This release of mixcore cannot run the stored spec. {why}")
    else:
        leases.grant(tx, job, shares)
        states.move(tx, job, "start", f"Attempt {job.attempt}, on {', '.join(shares)}.")
