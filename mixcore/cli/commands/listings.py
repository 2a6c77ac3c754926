"""The commands that look at the service, or make one change in it."""

from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path

from rich.filesize import decimal

from mixcore.cli.commands.saving import check_output, save
from mixcore.cli.commands.train import pause
from mixcore.cli.display.datasets import say_report, splits
from mixcore.cli.display.jobs import headline, methods, trial_score, warnings
from mixcore.cli.display.output import note, say, say_json, say_table
from mixcore.cli.display.studies import say_study
from mixcore.cli.local_service.session import CliSession, connect, lasting_service
from mixcore.errors import InvalidInput
from mixcore.schemas.dataset import Dataset
from mixcore.schemas.responses import ENDED, Job
from mixcore.schemas.study import Study

JOB_COLUMNS = ["ID", "STATE", "DATASET", "MODEL", "MIXING", "VALIDATION", "CREATED", "NAME"]
DATASET_COLUMNS = ["NAME", "STATE", "TASK", "CLASSES", "SAMPLES", "IMPORTED"]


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
        for job in shown:
            for line in warnings(job):
                note(f"{job.id}  {line}")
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


def run_datasets(name: str | None, imports: bool, as_json: bool) -> None:
    with connect() as session:
        client = session.client
        if name and not imports:
            dataset = client.dataset(name)
            return say_json(dataset) if as_json else _say_dataset(dataset, [*client.imports(name)])
        newest = [client.dataset(name)] if name else list(client.datasets())
        if as_json and not imports:
            return say_json(newest)
        histories = [list(client.imports(it.name)) for it in newest]
    if imports:
        every = [it for history in histories for it in history]
        return say_json(every) if as_json else _say_imports(every)
    rows = [
        [*_dataset_row(it), len(history), _disk(history)]
        for it, history in zip(newest, histories, strict=True)
    ]
    return _say_rows([*DATASET_COLUMNS, "IMPORTS", "DISK"], rows, "datasets", "train")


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


def run_delete(id: str | None, dataset: str | None, import_id: str | None, as_json: bool) -> None:
    if (id is None) == (dataset is None) or (import_id is not None and dataset is None):
        raise InvalidInput(
            "Give the ID of a job or a study, or else --dataset NAME. "
            "For one import, give --dataset NAME --import ID."
        )
    with connect() as session:
        if dataset is None:
            kind, name = _delete_work(session, id or "")
        elif import_id is None:
            session.client.delete_dataset(dataset)
            kind, name = "dataset", dataset
        else:
            kind, name = "import", session.one_import(dataset, import_id).id
            session.client.delete_import(dataset, name)
    say_json({"deleted": {kind: name}}) if as_json else say(f"Deleted {kind} {name}.")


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


def _delete_work(session: CliSession, start: str) -> tuple[str, str]:
    # A name such as "cafe" is also the start of an id.
    if any(it.name == start for it in session.client.datasets()):
        raise InvalidInput(f"{start!r} is a dataset's name. To delete it, put --dataset before it.")
    found = session.find(start)
    if isinstance(found, Job):
        session.client.delete(found.id)
        return "job", found.id
    session.client.delete_study(found.id)
    return "study", found.id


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
    if job.warnings:
        say("\n".join(["", *warnings(job)]))
    if job.trials:
        say("")
        say_table(["TRIED", "SCORE"], [(it.model, trial_score(it)) for it in job.trials])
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


def _say_dataset(dataset: Dataset, imports: list[Dataset]) -> None:
    if dataset.report:
        say_report(dataset)
    else:
        say(f"Dataset {dataset.name}: {dataset.state}. {dataset.error or ''}".strip())
    say("")
    _say_imports(imports)


def _say_imports(imports: list[Dataset]) -> None:
    rows = [[it.id, *_dataset_row(it), _disk([it])] for it in imports]
    _say_rows(["IMPORT", *DATASET_COLUMNS, "DISK"], rows, "imports", "train")


def _dataset_row(it: Dataset) -> list[object]:
    return [it.name, it.state, it.task, len(it.classes) or None, splits(it), _local(it.created_at)]


def _disk(imports: list[Dataset]) -> str | None:
    sizes = [it.bytes for it in imports if it.bytes is not None]
    return decimal(sum(sizes)) if sizes else None


def _job_row(job: Job) -> list[object]:
    at, spec = job.progress, job.spec
    done = f" {at.step / at.steps:.0%}" if at and at.steps and job.state not in ENDED else ""
    if data := job.preparing:
        done = f", preparing {data.done / data.total:.0%}" if data.total else ", preparing"
    score = headline(job)
    settings = [spec["dataset"], spec.get("model"), methods(spec)]
    return [job.id, job.state + done, *settings, score, _local(job.created_at), spec.get("name")]


def _local(moment: datetime) -> str:
    return f"{moment.astimezone():%F %R}"
