"""Prometheus metrics. Counters start at zero with the process; gauges are read at each scrape."""

import collections

from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from mixcore.schemas.responses import ENDED
from mixcore_api.cluster.worker_registry import WorkerRegistry
from mixcore_api.db.tables import UNFINISHED, JobRow, LeaseRow

_registry = CollectorRegistry()

SUBMITTED = Counter("mixcore_jobs_submitted", "Jobs accepted.", registry=_registry)
FINISHED = Counter("mixcore_jobs_finished", "Jobs that ended.", ["state"], registry=_registry)
FAULTS = Counter("mixcore_faults", "Attempts lost to the machinery.", registry=_registry)
_JOBS = Gauge("mixcore_jobs", "Unfinished jobs.", ["state"], registry=_registry)
_QUEUE = Gauge("mixcore_queue_depth", "Jobs waiting to run.", registry=_registry)
_WORKERS = Gauge("mixcore_workers", "Workers that are up.", registry=_registry)
_DEVICES = Gauge("mixcore_devices", "Their devices.", ["kind", "state"], registry=_registry)
_SPEED = Gauge("mixcore_samples_per_second", "Over all running jobs.", registry=_registry)

for _state in ENDED:
    FINISHED.labels(_state)


def scrape(session: Session, registry: WorkerRegistry) -> bytes:
    # Ended jobs are not counted from the table, which would take longer as they pile up.
    for state in UNFINISHED:
        count = session.scalar(select(func.count()).where(JobRow.state == state)) or 0
        _JOBS.labels(state).set(count)
        if state == "queued":
            _QUEUE.set(count)

    workers = registry.present()
    _WORKERS.set(len(workers))
    leased: collections.Counter[str] = collections.Counter()
    for lease in session.scalars(select(LeaseRow)):
        leased[lease.worker] += len(lease.devices)
    for kind in ("cpu", "cuda"):
        alike = [worker for worker in workers if worker.kind == kind]
        busy = sum(leased[worker.id] for worker in alike)
        _DEVICES.labels(kind, "busy").set(busy)
        _DEVICES.labels(kind, "free").set(sum(len(worker.devices) for worker in alike) - busy)

    running = session.scalars(select(JobRow.progress).where(JobRow.state == "running"))
    _SPEED.set(sum(progress["samples_per_second"] or 0 for progress in running if progress))
    return generate_latest(_registry)
