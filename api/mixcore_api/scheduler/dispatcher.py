"""Takes leases from workers that are gone, and gives waiting work to those that are up."""

import logging
import math
from collections import Counter

from pydantic import ValidationError
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from mixcore.schemas.messages import Holding
from mixcore.schemas.validation import explain, summary
from mixcore_api.cluster import devices, leases
from mixcore_api.cluster.placement import capacity, kind_for, place
from mixcore_api.cluster.worker_registry import WorkerRegistry
from mixcore_api.db.database import Database, Transaction
from mixcore_api.db.tables import DatasetRow, JobRow, LeaseRow
from mixcore_api.jobs import states
from mixcore_api.scheduler import assignments, attempts, heartbeats
from mixcore_api.studies import lifecycle, runs

log = logging.getLogger(__name__)

IMPORTS_PER_WORKER = 2
PREPARATIONS_PER_WORKER, PREPARATIONS_PER_DATASET = 8, 2
"""The second keeps the jobs that all wait for one large cache from taking every place."""
LOOKAHEAD = 100
"""How far down the queue to look for a job that fills a gap. It bounds the time of a round."""


def dispatch(database: Database, registry: WorkerRegistry) -> None:
    registry.tick()
    with database.read() as session:
        lost = [it for it in session.scalars(select(LeaseRow)) if registry.is_gone(it.worker)]
    for lease in (lease for lease in lost if lease.first_rank == 0):
        _receive_unsent(database, lease)
    with database.write() as tx:
        _expire_leases(tx, registry, {lease.worker for lease in lost})
        _expire_unclaimed(tx, registry)
        _start_imports(tx, registry)
        lifecycle.advance(tx, registry)
        _start_jobs(tx, registry)


def _receive_unsent(database: Database, lease: LeaseRow) -> None:
    """Take in what a lost worker left in the attempt's folder, when it could not reach the API.

    That has a transaction of its own, so that a report that cannot be stored stops nothing else.
    """
    file = database.files.unsent(lease.id, lease.attempt, lease.worker)
    try:
        holding = Holding.model_validate_json(file.read_bytes())
        with database.write() as tx:
            heartbeats.receive_holding(tx, lease.worker, holding)
    except (OSError, ValidationError):
        return
    except OperationalError:
        raise  # The database is at fault, so the next round tries these reports again.
    except Exception:
        log.exception("The last reports of %s cannot be stored, and are dropped.", lease.id)


def _expire_leases(tx: Transaction, registry: WorkerRegistry, workers: set[str]) -> None:
    gone = [worker for worker in workers if registry.is_gone(worker)]
    lost = tx.scalars(select(LeaseRow).where(LeaseRow.worker.in_(gone))).all() if gone else ()
    # An attempt that spans two lost workers is one fault.
    for lease in {lease.id: lease for lease in lost}.values():
        reason = f"Worker {lease.worker} was silent for {registry.lease_seconds:g} s."
        attempts.fault(tx, leases.work_of(tx, lease), reason)


def _expire_unclaimed(tx: Transaction, registry: WorkerRegistry) -> None:
    overdue = registry.overdue(leases.unclaimed(tx))
    for id, attempt, worker in {key[0]: key for key in overdue}.values():
        if lease := leases.find(tx, id, attempt, worker):
            reason = f"Worker {worker} did not claim the work in {registry.claim_seconds:g} s."
            attempts.fault(tx, leases.work_of(tx, lease), reason)


def _start_imports(tx: Transaction, registry: WorkerRegistry) -> None:
    workers = [worker.id for worker in registry.available()]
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


def _start_jobs(tx: Transaction, registry: WorkerRegistry) -> None:
    nodes = devices.nodes(tx, registry)
    if not any(node.free or node.kind == "cuda" for node in nodes):
        return
    runs.pin_devices(tx, nodes)
    importing = select(DatasetRow.id).where(DatasetRow.state == "importing")
    runnable = select(JobRow).where(
        JobRow.state == "queued",
        JobRow.devices <= capacity(nodes),
        JobRow.dataset_id.not_in(importing),
        JobRow.device_kind.is_(None) | JobRow.device_kind.in_({node.kind for node in nodes}),
    )
    head = tx.scalars(runnable.order_by(JobRow.priority.desc(), JobRow.number).limit(LOOKAHEAD))
    queue = head.all()
    for_gpus = [job for job in queue if kind_for(job.devices, nodes, job.device_kind) == "cuda"]
    preparing = _prepare(tx, registry, [job for job in for_gpus if job.estimates is None])
    # Unless it has a cache to build, a job is ready in a moment, and lower priorities can wait.
    imminent = [job.priority for job in for_gpus if job.id in preparing and not job.preparing]
    floor = max(imminent, default=-math.inf)
    held = preparing | {job.id for job in for_gpus if job.estimates is None or job.priority < floor}
    ready = {job.id: job for job in queue if job.id not in held and job.state == "queued"}
    plan = place((devices.request(job, nodes) for job in ready.values()), nodes)
    for id, times in plan.overtakes.items():
        ready[id].overtaken += times
    for id, shares in plan.starts.items():
        if _can_run(tx, job := ready[id]):
            leases.grant(tx, job, shares)
            states.move(tx, job, "start", f"Attempt {job.attempt}, on {', '.join(shares)}.")


def _prepare(tx: Transaction, registry: WorkerRegistry, jobs: list[JobRow]) -> set[str]:
    """Have workers build these jobs' caches and size them. Returns all that are under way."""
    under_way = select(LeaseRow.id, LeaseRow.worker, JobRow.dataset_id).where(
        LeaseRow.kind == "prepare"
    )
    found = tx.execute(under_way.join(JobRow, JobRow.id == LeaseRow.id)).all()
    preparing = {it.id for it in found}
    load, datasets = Counter(it.worker for it in found), Counter(it.dataset_id for it in found)
    workers = [worker.id for worker in registry.available()]
    for job in (job for job in jobs if job.id not in preparing):
        if not (free := [it for it in workers if load[it] < PREPARATIONS_PER_WORKER]):
            break
        if datasets[job.dataset_id] < PREPARATIONS_PER_DATASET and _can_run(tx, job):
            leases.grant_preparation(tx, job, worker := min(free, key=load.__getitem__))
            load[worker] += 1
            datasets[job.dataset_id] += 1
            preparing.add(job.id)
    return preparing


def _can_run(tx: Transaction, job: JobRow) -> bool:
    """Whether this release can read the job's stored spec. If not, the job is failed."""
    try:
        assignments.stored_spec(job)
    except ValidationError as error:
        why = summary(explain(error.errors()))
        states.move(tx, job, "fail", f"This release of mixcore cannot run the stored spec. {why}")
    return job.state == "queued"
