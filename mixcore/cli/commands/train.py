"""`mixcore train`, `study`, `watch` and `resume`: the commands that follow work to its end."""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import typer

from mixcore.cli.arguments.specs import Fields, JobRequest
from mixcore.cli.commands.progress import POLL_SECONDS, follow_job, follow_study
from mixcore.cli.commands.saving import check_output, save
from mixcore.cli.commands.upload import ensure_dataset
from mixcore.cli.display.jobs import say_trained
from mixcore.cli.display.output import Exit, note, say, say_json
from mixcore.cli.display.studies import say_study
from mixcore.cli.local_service.session import CliSession, connect, lasting_service
from mixcore.errors import InvalidInput, ServiceError, suggest
from mixcore.runtime.text import count
from mixcore.schemas.job import JobSpec
from mixcore.schemas.responses import Job
from mixcore.schemas.study import Study

FEW_SAMPLES = 200


@dataclass(frozen=True)
class OutputOptions:
    """What the user wants done with the result."""

    output: Path | None
    as_json: bool
    detach: bool = False


def run_train(request: JobRequest, options: OutputOptions) -> None:
    with _session(options) as session:
        _check_models(session, [request.job])
        earlier = _init_from(session, request.job)
        job = session.client.submit(_with_data(session, request) | earlier)
        _follow_and_save(session, job, options)


def run_study(request: JobRequest, fields: Fields, options: OutputOptions) -> None:
    with _session(options) as session:
        _check_models(session, [request.job, *fields["arms"]])
        earlier = _init_from(session, request.job)
        arms = [arm | _init_from(session, arm) for arm in fields["arms"]]
        study = session.client.study(fields, base=_with_data(session, request) | earlier, arms=arms)
        _warn_of_few_samples(session, study.spec["base"])
        _follow_and_save(session, study, options)


def run_watch(id: str, options: OutputOptions) -> None:
    with _session(options) as session:
        _follow_and_save(session, session.find(id), options)


def run_resume(id: str, devices: int | None, options: OutputOptions) -> None:
    check_output(options.output)
    with connect(worker=True) as session:
        found = session.find(id)
        # A command that was killed leaves its job queued, and starting the service resumes that.
        under_way = isinstance(found, Job) and found.state in ("queued", "running")
        if not (session.private and under_way):
            found = resume(session, found, devices)
        detach = not session.private and not options.output
        _follow_and_save(session, found, OutputOptions(options.output, options.as_json, detach))


def resume(session: CliSession, found: Job | Study, devices: int | None = None) -> Job | Study:
    if isinstance(found, Job):
        return session.client.resume(found.id, devices)
    if devices:
        raise InvalidInput("--devices is for a job. A study's runs must stay alike.")
    for job in _jobs(session, found, "paused"):
        session.client.resume(job)
    return session.client.get_study(found.id)


def pause(session: CliSession, found: Job | Study) -> Job | Study:
    """Pause a job or a study's jobs, and wait until their checkpoints are saved."""
    if isinstance(found, Job):
        session.client.pause(found.id)
    else:
        # Those that wait go first, or they would take the devices that the others free.
        for job in (*_jobs(session, found, "queued"), *_jobs(session, found, "running")):
            with suppress(ServiceError):  # It has ended meanwhile.
                session.client.pause(job)
    while _jobs(session, found, "running"):
        time.sleep(POLL_SECONDS / 2)
    return _latest(session, found)


def _warn_of_few_samples(session: CliSession, job: Fields) -> None:
    with suppress(ServiceError, LookupError):  # A built-in dataset may not be imported yet.
        splits = session.client.dataset(job["dataset"]).splits
        share = JobSpec.model_validate(job).val_fraction
        if (held := splits.get("val") or round(share * splits["train"])) < FEW_SAMPLES:
            note(f"About {held} validation samples can show only a very large effect.")


def _session(options: OutputOptions) -> AbstractContextManager[CliSession]:
    if options.detach and options.output:
        raise InvalidInput("--detach saves nothing. Give -o to `mixcore watch ID` later.")
    if options.detach:
        return lasting_service("--detach")
    check_output(options.output)
    return connect(worker=True)


def _check_models(session: CliSession, specs: Iterable[Fields]) -> None:
    """Refuse a model that no worker knows. The service does too, but only after the upload."""
    if wanted := {spec.get("model", "auto").partition(".")[0] for spec in specs} - {"auto"}:
        known = {model.name for model in session.client.models()}
        for name in wanted - known if known else ():
            raise InvalidInput(f"Unknown model {name!r}.{suggest(name, known)}")


def _init_from(session: CliSession, spec: Fields) -> Fields:
    """`init_from` with its prefix expanded to the whole id, if `spec` has that field."""
    return {"init_from": session.job(start).id} if (start := spec.get("init_from")) else {}


def _with_data(session: CliSession, request: JobRequest) -> Fields:
    if not request.path:
        return request.job
    try:
        dataset = ensure_dataset(session, request.path, request.import_options)
    except KeyboardInterrupt:
        note("Stopped before any training. To go on, run the same command again.")
        raise
    return request.job | {"dataset": dataset.name, "dataset_id": dataset.id}


def _follow_and_save(session: CliSession, found: Job | Study, options: OutputOptions) -> None:
    if options.detach:
        say_json(found) if options.as_json else say(found.id)
        note(f"To follow it and save its result: mixcore watch {found.id}")
        return
    with _interruptible(session, found):
        if isinstance(found, Job):
            note(f"Job {found.id}")
            found = follow_job(session, found.id)
        else:
            runs, reused = count(found.estimate.jobs, "run"), found.estimate.reused
            note(f"Study {found.id}" + (f": {runs}, {reused} reused" if found.arms else ""))
            found = follow_study(session, found.id)
    saved = save(session, found, options.output) if found.state == "succeeded" else None
    if options.as_json:
        say_json(found.model_dump() | {"saved_as": saved})
    elif saved:
        say_trained(found, saved) if isinstance(found, Job) else say_study(found, saved)
    if found.state == "failed":
        log = f"\nFor its log: mixcore logs {found.id}" if isinstance(found, Job) else ""
        note(f"Error: {found.error}{log}")
        raise typer.Exit(Exit.FAILED)
    if not saved:
        paused = f"It was paused. To go on: mixcore resume {found.id}"
        note("It was cancelled." if found.state == "cancelled" else paused)
        raise typer.Exit(Exit.STOPPED)


@contextmanager
def _interruptible(session: CliSession, found: Job | Study) -> Iterator[None]:
    try:
        yield
    except ServiceError as error:
        if error.status is None:
            note(f"Lost the service, but not the work. To go on: mixcore watch {found.id}")
        raise
    except KeyboardInterrupt:
        if not session.private:
            note(f"It goes on in the service. To follow it: mixcore watch {found.id}")
            note(f"To stop it: mixcore cancel {found.id}")
            raise
        # Left queued, it would start again by itself, ahead of the next `mixcore train`.
        note(f"Pausing. To go on: mixcore resume {found.id}")
        with suppress(ServiceError):
            pause(session, found)
        raise


def _latest(session: CliSession, found: Job | Study) -> Job | Study:
    return (session.client.job if isinstance(found, Job) else session.client.get_study)(found.id)


def _jobs(session: CliSession, found: Job | Study, state: str) -> list[str]:
    now = _latest(session, found)
    if isinstance(now, Job):
        return [now.id] if now.state == state else []
    return [run.job for arm in now.arms for run in arm.runs if run.state == state]
