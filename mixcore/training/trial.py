"""`model: auto`: score each candidate cheaply on a sample of the training data."""

import logging
from collections.abc import Callable
from typing import Any

from mixcore.errors import PassingFault, TrainingError
from mixcore.schemas.job import JobSpec
from mixcore.schemas.responses import Trial
from mixcore.training.candidates import CANDIDATES
from mixcore.training.defaults import Defaults
from mixcore.training.ranks import Ranks
from mixcore.training.task import Task

SAMPLES, FEWEST_SAMPLES = 256, 48
SAMPLES_PER_SECOND = 4
"""A short time limit gets a smaller sample."""
TIME_SHARE = 0.25
"""Once so much of a time limit is gone, no other candidate is begun."""
LARGEST_CREDIT = 0.03
"""The most that a weight takes off a share. Where all do badly, most of the error will stay."""

Opener = Callable[[Defaults], Task[Any]]
"""Opens the job's task with some changes to its spec, and builds its cache."""

log = logging.getLogger(__name__)


def choose_model(
    spec: JobSpec, task: Task[Any], open_with: Opener, ranks: Ranks, elapsed: Callable[[], float]
) -> tuple[Defaults, list[Trial]]:
    """The changes to `spec` that name the best of `task`'s candidates, and what was tried."""
    limit = spec.time_limit or float("inf")
    samples = int(min(SAMPLES, max(FEWEST_SAMPLES, SAMPLES_PER_SECOND * limit)))
    trials, errors, failure = [], dict[str, float](), None
    for name in task.candidates:
        began = elapsed()
        if errors and began > TIME_SHARE * limit:
            break
        try:
            (score,) = ranks.mean(_score(name, task, open_with, ranks, samples))
        except (TrainingError, PassingFault) as error:
            log.warning("%s is left out. %s", name, failure := error)
            trials.append(Trial(model=name, metric=task.score.name, error=str(error)))
            continue
        ranks.suspend_deadline()  # The next model's cache and download can take any time.
        log.info("%s scores %s in its trial.", name, task.score.spell(score))
        seconds = round(elapsed() - began, 2)
        trials.append(Trial(model=name, metric=task.score.name, score=score, seconds=seconds))
        error_left = 1 - score if task.score.higher_is_better else score
        errors[name] = error_left * CANDIDATES[name].error_weight
        if task.score.is_share:
            errors[name] = max(errors[name], error_left - LARGEST_CREDIT)
        settled = task.score.is_share and error_left <= CANDIDATES[name].settling_error
        # Where one network's features are far worse than the pixels, another's will be too.
        if settled or errors[name] > 2 * min(errors.values()):
            break
    if failure and not errors:
        raise failure
    return naming(min(errors, key=errors.__getitem__)), trials


def _score(name: str, task: Task[Any], open_with: Opener, ranks: Ranks, samples: int) -> float:
    if name == "fastnet":
        return task.trial_score(None, samples)
    plain = {"mix_method": "none", "alpha": None, "fit_head": False}
    tried, failure = open_with(naming(name) | plain | CANDIDATES[name].settings), None
    try:
        model = tried.build_model(initialise=True)
    except (TrainingError, PassingFault) as error:
        failure = error
    if ranks.any(failure is not None):
        raise failure or TrainingError(f"Another of the job's machines could not load {name}.")
    return tried.trial_score(model, samples)


def naming(model: str) -> Defaults:
    return {"model": model, "pretrained": model != "fastnet"}
