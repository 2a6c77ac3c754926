"""How long a study's remaining jobs will take, from the timings known so far."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from mixcore.runtime.text import count
from mixcore.schemas.responses import DeviceKind
from mixcore.schemas.study import Estimate, PlannedArm
from mixcore_api.cluster.placement import Node
from mixcore_api.db.tables import UNFINISHED, JobRow, RunRow, now
from mixcore_api.studies import arms, run_results, runs

EARLIER_JOBS = 50
"""How far back to look for one like the study's."""


def estimate(
    session: Session,
    base: Mapping[str, Any],
    planned: Sequence[PlannedArm],
    rows: Sequence[RunRow],
    kind: DeviceKind | None,
    nodes: Sequence[Node],
) -> Estimate:
    left = [run for run in rows if run.state in UNFINISHED]
    reused = sum(run.reused for run in rows)
    found = Estimate(jobs=len(rows), reused=reused, remaining=len(left), basis="No job is left.")
    if not left:
        found.device_seconds = found.seconds = 0
        return found
    under_way = _under_way(session, left)
    times = defaultdict(list)
    for run in rows:
        if whole := run.seconds or sum(under_way.get(run.job, ())):
            times[run.arm].append(whole)
    if timed := [whole for wholes in times.values() for whole in wholes]:
        by_arm = [fmean(times.get(arm, timed)) for arm in range(len(planned))]
        found.basis = f"The pace of {count(len(timed), 'job')} of this study."
    elif earlier := _earlier(session, base, kind):
        by_arm = [_scaled(earlier, arms.apply(base, arm.settings)) for arm in planned]
        found.basis = (
            f"A rough guess from job {earlier.id}, which trained {earlier.spec['model']} on this "
            f"dataset for {count(earlier.spec['epochs'], 'epoch')}."
        )
    else:
        found.basis = "No similar job has run here. Times appear once one reports its pace."
        return found
    waits = [under_way[run.job][1] if run.job in under_way else by_arm[run.arm] for run in left]
    devices = arms.devices(base)
    found.device_seconds = round(devices * sum(waits), 1)
    if slots := sum(node.devices for node in nodes if node.kind == kind) // devices:
        found.seconds = round(max(sum(waits) / slots, *waits), 1)
    return found


def _under_way(session: Session, left: Sequence[RunRow]) -> dict[str, tuple[float, float]]:
    """The seconds spent and the seconds to go, by job."""
    running = [run.job for run in left if run.state == "running"]
    return {
        job.id: ((now() - job.started_at).total_seconds(), eta)
        for job in session.scalars(select(JobRow).where(JobRow.id.in_(running)))
        if job.attempt == 1 and job.started_at and (eta := (job.progress or {}).get("eta_seconds"))
    }


def _earlier(session: Session, base: Mapping[str, Any], kind: DeviceKind | None) -> JobRow | None:
    same_data = select(JobRow).where(JobRow.dataset == base["dataset"], JobRow.state == "succeeded")
    for job in session.scalars(same_data.order_by(JobRow.number.desc()).limit(EARLIER_JOBS)).all():
        timed = run_results.seconds(job) and job.spec["epochs"]
        model = base.get("model", "auto") in ("auto", job.spec["model"])
        samples = base.get("train_limit") == job.spec["train_limit"]
        if timed and model and samples and runs.ran_on(job) == (kind, arms.devices(base)):
            return job
    return None


def _scaled(job: JobRow, spec: Mapping[str, Any]) -> float:
    epochs: int = job.spec["epochs"]
    return (run_results.seconds(job) or 0) * float(spec.get("epochs") or epochs) / epochs
