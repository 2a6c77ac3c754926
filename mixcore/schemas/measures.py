"""What measures such as `val_map` are called, in the command line, reports and the dashboard."""

import re
from functools import cache

from mixcore.schemas.tasks import LOSS, TASKS, Score, rules_of


@cache
def scores() -> dict[str, Score]:
    """Every task's scores, by name. A job with no `metric` is judged by the first that it has."""
    return {score.name: score for task in reversed(TASKS) for score in rules_of(task).scores}


def metrics() -> dict[str, Score]:
    """All that a job can be judged by, by name."""
    return scores() | {LOSS.name: LOSS}


def words() -> dict[str, str]:
    """The parts of a measure's name that are spelled out."""
    usual = {"val": "validation", "train": "training", "lr": "learning rate", "fgsm": "FGSM"}
    return {name: score.title for name, score in scores().items()} | usual


def title(measure: str) -> str:
    """A measure's name in words: `val_map` is "validation mAP"."""
    parts = re.findall(rf"(?:{'|'.join(words())})(?![^_])|[^_]+", measure)
    return " ".join(words().get(part, part) for part in parts)
