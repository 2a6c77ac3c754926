"""A study as users see it. Nothing here reads sample scores or does any statistics."""

from collections import defaultdict

from sqlalchemy.orm import Session

from mixcore.schemas import study as schemas
from mixcore.schemas.responses import ENDED
from mixcore_api.cluster import devices
from mixcore_api.cluster.placement import kind_for
from mixcore_api.cluster.worker_registry import WorkerRegistry
from mixcore_api.datasets import lifecycle as datasets
from mixcore_api.db.tables import JobRow, RunRow, StudyRow
from mixcore_api.studies import arms, costs, run_results, runs, wording


def view(session: Session, registry: WorkerRegistry, study: StudyRow) -> schemas.Study:
    rows, nodes = list(runs.of(session, study)), devices.nodes(session, registry)
    planned = arms.of(study)
    if planned or study.state in ENDED:
        base = study.spec["base"]
        estimate = costs.estimate(session, base, planned, rows, study.device_kind, nodes)
    else:
        basis = "The arms are not chosen yet."
        estimate = schemas.Estimate(jobs=0, reused=0, remaining=0, basis=basis)
    conclusion = schemas.Conclusion(**study.conclusion or {"summary": ""})
    conclusion.summary = conclusion.summary or _interim_summary(study, rows)
    if study.state in ENDED and conclusion.next_spec and (labels := _uncontrolled(study)):
        conclusion.notes.append(wording.uncontrolled(labels))
    return schemas.Study(
        **dict(conclusion),
        id=study.id,
        state=study.state,
        waiting_for=_waiting_for(session, registry, study, rows),
        spec=study.spec,
        device=study.device_kind,
        arms=_arms(study, planned, rows, conclusion),
        estimate=estimate,
        error=study.error,
        created_at=study.created_at,
        finished_at=study.finished_at,
    )


def report(session: Session, registry: WorkerRegistry, study: StudyRow) -> schemas.StudyReport:
    details = [schemas.ArmDetails(**it) for it in study.details or [{} for _ in study.arms]]
    return schemas.StudyReport(**dict(view(session, registry, study)), details=details)


def preview(
    session: Session, registry: WorkerRegistry, spec: schemas.StudySpec
) -> schemas.StudyPlan:
    """What submitting `spec` would do."""
    base, dataset = arms.stored(spec)["base"], datasets.choose(session, spec.base)
    planned = arms.plan(session, spec, dataset.contents if dataset else {})
    nodes = devices.nodes(session, registry)
    kind = kind_for(arms.devices(base), nodes)
    rows = []
    for offset in range(spec.seeds):
        for index, arm in enumerate(planned):
            wanted = arms.paired(base, arm.settings, offset)
            row = RunRow(arm=index, job="", reused=False, state="queued")
            if dataset and (job := runs.reusable(session, wanted, dataset, kind)):
                row.job, row.reused, row.state = job.id, True, job.state
                row.seconds = run_results.seconds(job)
            rows.append(row)
    estimate = costs.estimate(session, base, planned, rows, kind, nodes)
    if not (dataset and dataset.state == "ready") and arms.depend_on_dataset(spec, planned):
        estimate.basis += " The arms may change once the dataset is imported."
    return schemas.StudyPlan(arms=planned, estimate=estimate)


def _arms(
    study: StudyRow,
    planned: list[schemas.PlannedArm],
    rows: list[RunRow],
    conclusion: schemas.Conclusion,
) -> list[schemas.Arm]:
    warnings = defaultdict(list)
    for warning in conclusion.warnings:
        for job in warning.jobs:
            warnings[job].append(warning.text)
    found, findings = [], dict(enumerate(study.findings))
    for index, arm in enumerate(planned):
        own = [schemas.Run.model_validate(run) for run in rows if run.arm == index]
        for run in own:
            run.warnings = warnings[run.job]
        finding = findings.get(index, {"verdict": "inconclusive" if index else "baseline"})
        failed = sum(run.state == "failed" for run in own)
        ids = [run.job for run in own if run.job]
        found.append(schemas.Arm(**dict(arm), **finding, jobs=ids, runs=own, failed=failed))
    return found


def _uncontrolled(study: StudyRow) -> list[str]:
    """The labels of arms that were stored with no control, and need another than the baseline."""
    base = study.spec["base"]
    return [
        arm["label"]
        for arm in study.arms
        if "control" not in arm
        and arms.mixes(arm["settings"])
        and any(base.get(name) != it for name, it in arms.besides_mixing(arm["settings"]).items())
    ]


def _interim_summary(study: StudyRow, rows: list[RunRow]) -> str:
    """The summary of a study that has no result."""
    if study.state == "failed":
        return "The study failed before any arm could be compared with the baseline."
    if study.state == "cancelled":
        return "The study was cancelled before any arm could be compared with the baseline."
    if not rows:
        return "The arms will be chosen once the dataset is imported."
    ended = sum(run.state in ENDED for run in rows)
    return f"There is no verdict yet: {ended} of {len(rows)} runs have ended."


def _waiting_for(
    session: Session, registry: WorkerRegistry, study: StudyRow, rows: list[RunRow]
) -> str | None:
    if study.state in ENDED or any(run.state == "running" for run in rows):
        return None
    if not rows:
        return f"The dataset {study.spec['base']['dataset']!r} is being imported."
    for run in rows:
        if run.state == "queued" and (job := JobRow.find(session, run.job)):
            return devices.waiting_reasons(session, registry, [job]).get(job.id)
    if any(run.job == runs.NO_JOB for run in rows):
        return "Some runs must be repeated, and are waiting for room in the queue."
    paused = (f"Job {run.job} is paused. Resume it." for run in rows if run.state == "paused")
    return next(paused, None)
