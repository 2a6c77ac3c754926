"""A job's state machine: one table of legal moves, and the one function that makes them."""

import logging
from typing import Literal

from mixcore.schemas.responses import ENDED, JobState
from mixcore_api.cluster import leases, telemetry
from mixcore_api.db import notifier
from mixcore_api.db.database import Transaction
from mixcore_api.db.tables import UNFINISHED, JobRow, now
from mixcore_api.errors import Conflict
from mixcore_api.jobs import checkpoints, events

log = logging.getLogger(__name__)

Move = Literal["start", "requeue", "pause", "resume", "revive", "succeed", "fail", "cancel"]

MOVES: dict[Move, tuple[tuple[JobState, ...], JobState]] = {
    "start": (("queued",), "running"),
    "requeue": (("running",), "queued"),
    "pause": (("queued", "running"), "paused"),
    "resume": (("paused",), "queued"),
    "revive": (("failed",), "queued"),
    "succeed": (("running",), "succeeded"),
    "fail": (UNFINISHED, "failed"),
    "cancel": (UNFINISHED, "cancelled"),
}


def move(tx: Transaction, job: JobRow, name: Move, reason: str | None = None) -> None:
    sources, target = MOVES[name]
    if job.state not in sources:
        state = "still pausing" if job.pausing else job.state
        raise Conflict(f"Cannot {name} job {job.id}: it is {state}, not {' or '.join(sources)}.")
    if name != "start":
        leases.release(tx, job)
    if job.state == "running":
        job.progress = job.progress and job.progress | {"eta_seconds": None}
    job.state, job.pausing, job.overtaken = target, False, 0
    job.preparing = None
    if target not in ("queued", "running"):
        job.estimates = None  # Its cache may be evicted before it is queued again.
    if target == "running":
        job.started_at = job.started_at or now()
    job.error = reason if target == "failed" else None
    job.finished_at = now() if target in ENDED else None
    if target in ENDED:
        # A failure may have a cure, such as freeing the disk, so its checkpoints stay.
        if target != "failed" or not job.checkpoints:
            checkpoints.clear(tx, job)
        tx.after_commit(telemetry.FINISHED.labels(target).inc)
    publish(tx, job, reason)


def publish(tx: Transaction, job: JobRow, reason: str | None = None) -> None:
    """Tell the job's history, its watchers, the dispatcher and the log what state it is in."""
    events.add(tx, job, "state", {"state": job.state, "attempt": job.attempt, "reason": reason})
    tx.announce(notifier.job_state(job.id), notifier.WORK)
    tx.after_commit(log.info, "%s: %s. %s", str(job), job.state, reason or "")
