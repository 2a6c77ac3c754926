"""Progress on stderr: a bar in a terminal, and elsewhere a line now and then."""

import sys
import time
from contextlib import suppress
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from mixcore.cli.output import duration, note, one_line
from mixcore.cli.session import Session
from mixcore.records import ENDED, Dataset, Job
from mixcore.study import Study

POLL_SECONDS = 0.25
LINE_SECONDS = 10


class Bar:
    def __init__(self) -> None:
        console = Console(stderr=True, force_terminal=sys.stderr.isatty())
        columns = (
            BarColumn(24),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
        )
        self._live = console.is_interactive
        self._bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        self._task = self._bar.add_task("", total=None)
        self._said, self._due = "", 0.0

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            with suppress(OSError):  # The terminal was closed, and the job is yet to be paused.
                self._bar.stop()

    def show(self, text: str, done: int = 0, total: int | None = None) -> None:
        self._bar.update(self._task, description=one_line(text), completed=done, total=total)
        if not self._live and text != self._said and time.monotonic() >= self._due:
            # What has no measure yet is a passing stage, and should not hold up the first figure.
            self._said, self._due = text, time.monotonic() + (LINE_SECONDS if total else 0)
            note(one_line(text))


def follow_import(session: Session, dataset: Dataset) -> Dataset:
    with Bar() as bar:
        while dataset.state == "importing":
            if at := dataset.progress:
                bar.show(f"Importing: {at.stage}", at.done, at.total)
            else:
                bar.show("Importing: waiting for a worker")
            session.check()
            dataset = session.client.dataset(dataset.name, POLL_SECONDS, dataset.id)
    return dataset


def follow_job(session: Session, id: str) -> Job:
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


def follow_study(session: Session, id: str) -> Study:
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
