"""A job's scores and warnings, in words."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mixcore.cli.display.output import duration, one_line, say
from mixcore.runtime.text import count
from mixcore.schemas.measures import metrics, scores, title
from mixcore.schemas.responses import Job, Trial
from mixcore.schemas.study import CONFIDENCE


def headline(job: Job) -> str:
    """The score that a job is judged by, for a table's cell."""
    doubts = [f"({count(len(job.warnings), 'warning')})"] if job.warnings else []
    return " ".join([*_scores(job, "val")[:1], *doubts])


def warnings(job: Job) -> list[str]:
    return [one_line(f"Warning: {text}") for text in job.warnings]


def trial_score(trial: Trial) -> str:
    if trial.score is None:
        return "could not be loaded"
    score = metrics()[trial.metric]
    return f"{score.title} {score.spell(trial.score)}"


def say_trained(job: Job, model: Path) -> None:
    spec, result = job.spec, job.result or {}
    took = job.finished_at - job.started_at if job.finished_at and job.started_at else None
    # The clock ran on while a resumed job was paused.
    time = f" in {duration(took.total_seconds())}" if took and job.attempt == 1 else ""
    never = (spec.get("mix_after_epochs") or 0) + spec["mix_off_epochs"] >= spec["epochs"]
    mixing = "no mixing" if never or methods(spec) == "none" else methods(spec)
    if len(job.trials) > 1:
        tried = (f"{it.model} ({trial_score(it)})" for it in job.trials)
        say(f"Tried on a sample: {', '.join(tried)}.")
    say(f"Trained {spec['model']} on {spec['dataset']} with {mixing}{time}.")
    if spec.get("balance"):
        say("The classes were balanced, so a rare one counts as much as a common one.")
    for split in ("val", "test"):
        if found := _scores(job, split):
            samples = count(int(result.get(f"{split}_samples") or 0), "sample")
            say(f"{title(split).capitalize()} {', '.join(found)}, on {samples}.")
            if said := _interval(job, split):
                say(said)
    for line in warnings(job):
        say(line)
    say(f"Saved the model as {model}. To use it:")
    say(f"  {shlex.join(['mixcore', 'predict', 'FOLDER', '--model', str(model)])}")


def _scores(job: Job, split: str) -> list[str]:
    result = job.result or {}
    names = dict.fromkeys(filter(None, (job.spec.get("metric"), *scores())))
    found = ((metrics()[name], result.get(f"{split}_{name}")) for name in names)
    return [f"{score.title} {score.spell(value)}" for score, value in found if value is not None]


def _interval(job: Job, split: str) -> str | None:
    name, result = job.spec.get("metric", ""), job.result or {}
    low, high = (result.get(f"{split}_{name}_{end}") for end in ("low", "high"))
    return None if low is None or high is None else f"  {spell_interval(name, low, high)}"


def spell_interval(metric: str, low: float, high: float) -> str:
    score = metrics()[metric]
    ends = f"{score.spell(low)} to {score.spell(high)}"
    return f"The {CONFIDENCE:.0%} interval of the {score.title} is {ends}."


def methods(spec: Mapping[str, Any]) -> str:
    method = spec.get("mix_method", "auto")
    return method if isinstance(method, str) else ",".join(method)
