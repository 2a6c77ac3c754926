"""Following an import, a job or a study to its end, with a progress bar."""

from mixcore.cli.display.output import duration
from mixcore.cli.display.progress_bar import Bar
from mixcore.cli.local_service.session import CliSession
from mixcore.schemas.dataset import Dataset
from mixcore.schemas.responses import ENDED, Job
from mixcore.schemas.study import Study

POLL_SECONDS = 0.25


def follow_import(session: CliSession, dataset: Dataset) -> Dataset:
    with Bar() as bar:
        while dataset.state == "importing":
            if at := dataset.progress:
                bar.show(f"Importing: {at.stage}", at.done, at.total)
            else:
                bar.show("Importing: waiting for a worker")
            session.check()
            dataset = session.client.dataset(dataset.name, POLL_SECONDS, dataset.id)
    return dataset


def follow_job(session: CliSession, id: str) -> Job:
    """The job, once it has ended or been paused."""
    with Bar() as bar:
        while (job := session.client.job(id, POLL_SECONDS)).state not in (*ENDED, "paused"):
            if data := job.preparing:
                counts = f" {data.done:,} of {data.total:,}" if data.total else ""
                bar.show(f"Preparing the data: {data.stage}{counts}", data.done, data.total)
            elif (at := job.progress) and not job.waiting_for:
                text = f"Epoch {at.epoch} of {at.epochs}{_left(at.eta_seconds)}"
                bar.show("Scoring" if at.step == at.steps else text, at.step, at.steps)
            else:
                bar.show(job.waiting_for or "Starting")
            session.check()
    return job


def follow_study(session: CliSession, id: str) -> Study:
    """The study, once it has ended or has only paused runs left."""
    with Bar() as bar:
        while (study := session.client.get_study(id, 4 * POLL_SECONDS)).state not in ENDED:
            states = [run.state for arm in study.arms for run in arm.runs]
            if set(states) - ENDED == {"paused"}:
                break
            done = sum(state in ENDED for state in states)
            text = f"{done} of {len(states)} runs{_left(study.estimate.seconds)}"
            bar.show(study.waiting_for or text, done, len(states) or None)
            session.check()
    return study


def _left(seconds: float | None) -> str:
    return f", {duration(seconds)} left" if seconds else ""
