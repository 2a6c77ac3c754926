"""A job's scores and warnings, in words."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mixcore.cli.display.output import duration, one_line, say
from mixcore.runtime.text import count
from mixcore.schemas.measures import scores, title
from mixcore.schemas.responses import Job


def headline(job: Job) -> str:
    """The score that a job is judged by, for a table's cell."""
    doubts = [f"({count(len(job.warnings), 'warning')})"] if job.warnings else []
    return " ".join([*_scores(job, "val")[:1], *doubts])


def warnings(job: Job) -> list[str]:
    return [one_line(f"Warning: {text}") for text in job.warnings]


def say_trained(job: Job, model: Path) -> None:
    spec, result = job.spec, job.result or {}
    took = job.finished_at - job.started_at if job.finished_at and job.started_at else None
    # The clock ran on while a resumed job was paused.
    time = f" in {duration(took.total_seconds())}" if took and job.attempt == 1 else ""
    never = (spec.get("mix_after_epochs") or 0) + spec["mix_off_epochs"] >= spec["epochs"]
    mixing = "no mixing" if never or methods(spec) == "none" else methods(spec)
    say(f"Trained {spec['model']} on {spec['dataset']} with {mixing}{time}.")
    for split in ("val", "test"):
        if found := _scores(job, split):
            samples = count(int(result.get(f"{split}_samples") or 0), "sample")
            say(f"{title(split).capitalize()} {', '.join(found)}, on {samples}.")
    for line in warnings(job):
        say(line)
    say(f"Saved the model as {model}. To use it:")
    say(f"  {shlex.join(['mixcore', 'predict', 'FOLDER', '--model', str(model)])}")


def _scores(job: Job, split: str) -> list[str]:
    result = job.result or {}
    found = ((score, result.get(f"{split}_{name}")) for name, score in scores().items())
    return [f"{score.title} {score.spell(value)}" for score, value in found if value is not None]


def methods(spec: Mapping[str, Any]) -> str:
    method = spec.get("mix_method", "auto")
    return method if isinstance(method, str) else ",".join(method)
