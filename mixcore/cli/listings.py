"""The commands that look at the service, or make one change in it."""

from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path

from mixcore.cli.findings import findings, outline, splits
from mixcore.cli.output import note, say, say_json, say_table
from mixcore.cli.results import methods, say_study, scores
from mixcore.cli.runs import pause
from mixcore.cli.saving import check_output, save
from mixcore.cli.session import connect, lasting_service
from mixcore.records import ENDED, Dataset, Job
from mixcore.study import Study

JOB_COLUMNS = ["ID", "STATE", "DATASET", "MODEL", "MIXING", "VALIDATION", "CREATED", "NAME"]


def run_jobs(id: str | None, filters: dict[str, str | None], limit: int, as_json: bool) -> None:
    with connect() as session:
        if id:
            job = session.job(id)
            return say_json(job) if as_json else _say_job(job)
        given = {name: value for name, value in filters.items() if value is not None}
        jobs = list(islice(session.client.jobs(**given), limit + 1 if limit else None))
    shown = jobs[: limit or None]
    if as_json:
        say_json(shown)
    else:
        _say_rows(JOB_COLUMNS, [_job_row(job) for job in shown], "jobs", "train")
    if len(jobs) > len(shown):
        note(f"These are the newest {limit}. --limit 0 lists all.")
    return None


def run_studies(id: str | None, as_json: bool) -> None:
    with connect() as session:
        if id:
            study = session.study(id)
            return say_json(study) if as_json else _say_study(study)
        studies = list(session.client.studies())
    if as_json:
        return say_json(studies)
    rows = [
        [it.id, it.state, it.spec["base"]["dataset"], _local(it.created_at), it.summary]
        for it in studies
    ]
    return _say_rows(["ID", "STATE", "DATASET", "CREATED", "SUMMARY"], rows, "studies", "study")


def run_datasets(name: str | None, as_json: bool) -> None:
    with connect() as session:
        found = session.client.dataset(name) if name else list(session.client.datasets())
    if as_json:
        say_json(found)
    elif isinstance(found, Dataset):
        _say_dataset(found)
    else:
        rows = [
            [it.name, it.state, it.task, len(it.classes) or None, splits(it), _local(it.created_at)]
            for it in found
        ]
        header = ["NAME", "STATE", "TASK", "CLASSES", "SAMPLES", "IMPORTED"]
        _say_rows(header, rows, "datasets", "train")


def run_logs(id: str, follow: bool) -> None:
    with connect() as session:
        job = session.job(id)
        # A service that this command started has no worker, so the log cannot grow.
        if follow and not session.owned:
            for text in session.client.follow_logs(job.id):
                say(text, end="")
            return
        say(session.client.logs(job.id), end="")
        if follow and job.state not in ENDED:
            note(f"No service is running it. To go on: mixcore resume {job.id}")


def run_cancel(id: str, as_json: bool) -> None:
    with connect() as session:
        found, client = session.find(id), session.client
        cancel = client.cancel if isinstance(found, Job) else client.cancel_study
        _say_change(cancel(found.id), "cancelled", as_json)


def run_pause(id: str, as_json: bool) -> None:
    with connect() as session:
        found = pause(session, session.find(id))
        _say_change(found, found.state if found.state in ENDED else "paused", as_json)


def run_download(id: str, file: str, output: Path | None, as_json: bool) -> None:
    check_output(output)
    with connect() as session:
        path = save(session, session.find(id), output, file)
    say_json({"saved_as": path}) if as_json else say(str(path))


def run_dashboard(as_json: bool) -> None:
    with lasting_service("The dashboard") as session:
        url = session.client.sign_in_link()
    say_json({"url": url}) if as_json else say(url)


def _say_rows(header: list[str], rows: Sequence[Sequence[object]], what: str, start: str) -> None:
    if rows:
        say_table(header, rows)
    else:
        note(f"No {what} to list. `mixcore {start} FOLDER` makes one.")


def _say_change(found: Job | Study, state: str, as_json: bool) -> None:
    say_json(found) if as_json else say(f"{type(found).__name__} {found.id}: {state}.")


def _say_job(job: Job) -> None:
    say_table(JOB_COLUMNS, [_job_row(job)])
    if why := job.error or job.waiting_for:
        say(f"\n{why}")
    for title, fields in {"RESULT": job.result, "SPEC": job.spec}.items():
        if fields:
            say("")
            say_table([title, ""], (row for row in fields.items() if row[1] not in (None, [])))


def _say_study(study: Study) -> None:
    why = study.error or study.waiting_for or ""
    say(f"Study {study.id} on {study.spec['base']['dataset']}: {study.state}. {why}".strip())
    if study.arms:
        say("")
        say_study(study)


def _say_dataset(dataset: Dataset) -> None:
    if not dataset.report:
        return say(f"Dataset {dataset.name}: {dataset.state}. {dataset.error or ''}".strip())
    for line in (outline(dataset), *findings(dataset), ""):
        say(line)
    counts = (dataset.report.boxes or dataset.report).counts
    rows = ([name, *(it.get(name, 0) for it in counts.values())] for name in dataset.classes)
    return say_table(
        ["BOXES OF" if dataset.report.boxes else "CLASS", *map(str.upper, counts)], rows
    )


def _job_row(job: Job) -> list[object]:
    at, spec = job.progress, job.spec
    done = f" {at.step / at.steps:.0%}" if at and at.steps and job.state not in ENDED else ""
    score = next(iter(scores(job, "val")), None)
    settings = [spec["dataset"], spec.get("model"), methods(spec)]
    return [job.id, job.state + done, *settings, score, _local(job.created_at), spec.get("name")]


def _local(moment: datetime) -> str:
    return f"{moment.astimezone():%F %R}"
