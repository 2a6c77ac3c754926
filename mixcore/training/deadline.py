"""Ends a run at its `time_limit`, with its schedule complete."""

import time
from bisect import bisect_left
from collections import deque

from mixcore.schemas.recipe import Recipe
from mixcore.training.ranks import Ranks
from mixcore.training.sampler import Sampler
from mixcore.training.schedule import first_step_that_needs_length

AIM = 0.97
"""The share of the limit that a run aims to take."""
WRITING_SECONDS = 0.5
"""Allowed for writing the model and its reports."""
WINDOW_SHARE, WINDOW_MARKS = 0.2, 100
"""Speed is measured over this share of the limit, so that a stall does not end a run early."""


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
        self,
        recipe: Recipe,
        sampler: Sampler,
        step: int,
        stopwatch: Stopwatch,
        scoring: dict[str, float],
    ) -> None:
        """`scoring` has the seconds that each held-out split takes."""
        assert recipe.time_limit
        self.recipe, self.sampler, self.stopwatch = recipe, sampler, stopwatch
        self.closing_seconds = sum(scoring.values()) + WRITING_SECONDS
        self._end, self._most = AIM * recipe.time_limit - self.closing_seconds, sampler.steps
        self._window = WINDOW_SHARE * recipe.time_limit
        self._validation, self._validations, self._validated = scoring["val"], 0, 0.0
        self._marks = deque([(stopwatch(), step)])
        """The seconds, less those of validation, at which some steps had been done."""
        self._updates = 0

    def time_left(self) -> float:
        return max(self._end - self.stopwatch.own(), 0) + self.closing_seconds

    def add_validation(self, seconds: float) -> None:
        self._validated, self._validations = self._validated + seconds, self._validations + 1
        self._validation = self._validated / self._validations

    def update(self, step: int, ahead: int) -> bool:
        """Set the sampler's length. True if that is final, with `ahead` steps about to be taken."""
        own = self.stopwatch.own(), self._validated, self._validation
        now, validated, validation = self.stopwatch.ranks.mean(*own)
        each = self._step_seconds(now - validated, step) + validation / self.sampler.steps_per_epoch
        if self._updates < 3 and now < self._end and self._free_steps(self._most) >= step + ahead:
            return False
        fitting = step + int((self._end - now) / each)
        shortest = bisect_left(range(self._most), step, key=self._free_steps)
        shortest = shortest if self._free_steps(shortest) >= step else step
        self.sampler.steps = steps = min(max(fitting, shortest, step), self._most)
        return self._free_steps(steps) < step + ahead

    def _step_seconds(self, now: float, step: int) -> float:
        marks, (then, earlier) = self._marks, self._marks[0]
        self._updates += 1
        if self._updates == 1:  # The first step includes one-off costs.
            marks[0] = now, step
        elif now - marks[-1][0] > self._window / WINDOW_MARKS:
            marks.append((now, step))
        while len(marks) > 1 and now - marks[1][0] > self._window:
            marks.popleft()
        # After weeks, a reading in float32 is too coarse to show a step.
        return max(now - then, 1e-6) / (step - earlier)

    def _free_steps(self, steps: int) -> int:
        return first_step_that_needs_length(self.recipe, steps, self.sampler.steps_per_epoch)
