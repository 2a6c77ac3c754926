"""`time_limit`: the recipe that makes the most of it."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mixcore.errors import PassingFault, TrainingError
from mixcore.models.registry import create_model
from mixcore.schemas.job import MAX_EPOCHS, JobSpec, is_tuned
from mixcore.training.candidates import Rung
from mixcore.training.deadline import AIM, WRITING_SECONDS, Stopwatch
from mixcore.training.defaults import Defaults
from mixcore.training.ranks import Ranks
from mixcore.training.sampler import Sampler
from mixcore.training.task import Task

SETUP_SECONDS = 1
"""Allowed for building the model."""
EPOCHS_MARGIN = 50
"""A run may take this many times the epochs that were foreseen. The clock ends it long before."""
SCORING_SHARE = 0.7
"""If the final scores take more of the time, too little is left for training."""
WARMUP_STEPS = 8
"""The fewest. A few steps at the full rate would only undo a fitted classifier."""
BACKWARD_PASSES = 2
"""What a backward pass costs, in forward passes."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Speed:
    """The seconds that one sample's forward pass takes, shared among the ranks."""

    training: float
    exact: float

    def epochs(self, task: Task[Any], seconds: float, scale: float) -> float:
        """The epochs that fit in `seconds`, for a model with `scale` times the arithmetic."""
        once, each, held_out = self.costs(task, scale)
        samples = len(task.rows["train"])
        validation = 0 if task.recipe.cache_trunk else len(task.rows["val"]) * self.training * scale
        return (seconds - held_out - samples * once) / (samples * each + validation)

    def costs(self, task: Task[Any], scale: float) -> tuple[float, float, float]:
        """A training sample's seconds once and in each epoch, and those of the final scores."""
        recipe, forward = task.recipe, self.training * scale
        each = (1 - recipe.freeze) * (1 + BACKWARD_PASSES) + 0.05
        if recipe.cache_trunk:
            once = recipe.freeze * (1 + recipe.augment.flip)
        else:
            once, each = float(recipe.fit_head), each + recipe.freeze
        held_out = len(task.rows["val"]) + len(task.rows["test"])
        return once * forward, each * forward, held_out * self.exact * scale


def fit_recipe(
    spec: JobSpec, open_with: Callable[[Defaults], Task[Any]], stopwatch: Stopwatch
) -> tuple[Defaults, bool]:
    """The best recipe for the time that is left, and whether that leaves real time to train.

    Its length is an upper bound, under which `Deadline` decides.
    """
    assert spec.time_limit
    usual = open_with({})
    model = usual.build_model(initialise=False).eval()
    timed = (usual.forward_seconds(model, it) for it in (usual.recipe.precision, "fp32"))
    speed = Speed(*(it / stopwatch.ranks.size for it in stopwatch.ranks.mean(*timed)))
    left = AIM * spec.time_limit - stopwatch() - SETUP_SECONDS - WRITING_SECONDS
    given = spec.model_dump(exclude_defaults=True)
    rungs = [Rung(1)] if is_tuned(given) else usual.ladder
    rungs = [it for it in rungs if not it.settings.keys() & given.keys() - {"augment"}] or [Rung(1)]
    for rung in reversed(rungs):
        task = open_with(rung.settings)
        scale = rung.arithmetic * _arithmetic(task) / _arithmetic(usual)
        epochs = speed.epochs(task, left, scale)
        if epochs >= rung.epochs and _is_at_hand(rung, stopwatch.ranks):
            break
    if spec.mix_off_epochs and spec.mix_off_epochs >= epochs:
        raise TrainingError(
            f"Only about {max(epochs, 0):.2g} epochs fit the time_limit, and mix_off_epochs is "
            f"{spec.mix_off_epochs}. Lower it, or allow more time."
        )
    size = task.recipe.image_size
    changes = rung.settings | {"image_size": size, "start_size": spec.start_size or size}
    once, each, held_out = speed.costs(task, scale)
    if epochs < 1 and task.recipe.cache_trunk:
        # Every sample that is trained on has to pass through the trunk.
        fitting = max(int((left - held_out) / (once + each)), 4 * task.recipe.batch_size)
        changes["train_limit"] = min(fitting, len(task.rows["train"]))
    foreseen = min(max(1, round(epochs)), spec.epochs or MAX_EPOCHS)
    changes |= {"epochs": foreseen, "schedule": spec.schedule or "trapezoid"}
    task = open_with(changes)
    recipe = task.recipe
    log.info("About %.3g epochs of %s should fit the time limit.", epochs, recipe.model)
    if spec.warmup_epochs is None:
        shortest = WARMUP_STEPS / Sampler(task.rows["train"], recipe).steps_per_epoch
        recipe.warmup_epochs = round(max(recipe.warmup_epochs * min(1, epochs), shortest), 4)
    recipe.epochs = spec.epochs or min(EPOCHS_MARGIN * foreseen, MAX_EPOCHS)
    asked, decided = spec.model_dump(), recipe.model_dump(exclude={"devices", "precision"})
    changes = {name: value for name, value in decided.items() if value != asked[name]}
    return changes, held_out < SCORING_SHARE * left


def _arithmetic(task: Task[Any]) -> float:
    return math.prod(task.sample_shape) * (task.recipe.width or 1) ** 2


def _is_at_hand(rung: Rung, ranks: Ranks) -> bool:
    """Whether every rank can load the other model that a rung may name."""
    failed = False
    if name := rung.settings.get("model"):
        try:
            create_model(name, download=True)
        except (TrainingError, PassingFault) as error:
            log.warning("%s is left out. %s", name, error)
            failed = True
    return not ranks.any(failed)
