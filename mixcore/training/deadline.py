"""Ends a run at its `time_limit`, with its schedule complete."""

import time
from bisect import bisect_left

from mixcore.schemas.recipe import Recipe
from mixcore.training.ranks import Ranks
from mixcore.training.sampler import Sampler
from mixcore.training.schedule import first_step_that_needs_length

AIM = 0.97
"""The share of the limit that a run aims to take."""
WRITING_SECONDS = 0.5
"""Allowed for writing the model and its reports."""
MEMORY_STEPS = 50
"""A step's time is the mean of about so many."""


class Stopwatch:
    """The seconds that a job has run, in all its attempts. Every rank must ask together."""

    def __init__(self, ranks: Ranks) -> None:
        self.ranks, self.began = ranks, time.monotonic()

    def __call__(self) -> float:
        return self.ranks.mean(self.own())[0]

    def own(self) -> float:
        """This rank's own reading."""
        return time.monotonic() - self.began


class Deadline:
    """Keeps a run's length at what its speed allows, until the schedule has to know that length.

    No step before then depends on the length, so a job that is given it repeats the run.
    """

    def __init__(
        self, recipe: Recipe, sampler: Sampler, stopwatch: Stopwatch, scoring: dict[str, float]
    ) -> None:
        """`scoring` has the seconds that each held-out split takes."""
        assert recipe.time_limit
        self.recipe, self.sampler, self.stopwatch = recipe, sampler, stopwatch
        self.closing_seconds = sum(scoring.values()) + WRITING_SECONDS
        self.validation_seconds = scoring["val"]
        self._end = AIM * recipe.time_limit - self.closing_seconds
        self._most, self._step_seconds, self._timed = sampler.steps, 0.0, 0

    def update(self, step: int, step_seconds: float, ahead: int) -> bool:
        """Set the sampler's length. True if that is final, with `ahead` steps about to be taken."""
        now, latest, validation = self.stopwatch.ranks.mean(
            self.stopwatch.own(), step_seconds, self.validation_seconds
        )
        # The first step includes one-off costs, and is forgotten at the second.
        self._step_seconds += (latest - self._step_seconds) / min(max(self._timed, 1), MEMORY_STEPS)
        self._timed += 1
        if self._timed < 3 and now < self._end and self._free_steps(self._most) >= step + ahead:
            return False
        each = self._step_seconds + validation / self.sampler.steps_per_epoch
        fitting = step + int((self._end - now) / each)
        shortest = bisect_left(range(self._most), step, key=self._free_steps)
        shortest = shortest if self._free_steps(shortest) >= step else step
        self.sampler.steps = steps = min(max(fitting, shortest, step), self._most)
        return self._free_steps(steps) < step + ahead

    def _free_steps(self, steps: int) -> int:
        return first_step_that_needs_length(self.recipe, steps, self.sampler.steps_per_epoch)
