"""A job's progress bar."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from mixcore.client import Client
from mixcore.records import ENDED, Job


def follow(client: Client, id: str, console: Console) -> Job:
    """Show the job's progress until it ends."""
    text = TextColumn("{task.description}", markup=False)
    with Progress(BarColumn(), TaskProgressColumn(), text, console=console) as bar:
        task = bar.add_task("", total=None)
        while True:
            job = client.job(id, wait=0.25)
            if at := job.progress:
                left = f", {at.eta_seconds:.0f} s left" if at.eta_seconds else ""
                description = f"epoch {at.epoch} of {at.epochs}{left}"
                bar.update(task, completed=at.step, total=at.steps, description=description)
            if job.waiting_for:
                bar.update(task, description=job.waiting_for)
            if job.state in ENDED:
                return job
