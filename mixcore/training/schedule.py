"""The learning rate at each step, as a share of its peak."""

import math
from dataclasses import dataclass

from mixcore.schemas.recipe import Recipe
from mixcore.training.sampler import Sampler

STEP_CUTS = (0.5, 0.75)
PLATEAU_FLOOR = 0.01
COOLDOWN = 0.3
"""The share of a `trapezoid` run in which the rate falls."""


@dataclass
class Plateau:
    """Counts how often the validation loss has stalled."""

    lowest: float | None = None
    stalled: int = 0
    cuts: int = 0

    def observe(self, loss: float, patience: int) -> None:
        if self.lowest is None or loss < self.lowest:
            self.lowest, self.stalled = loss, 0
        else:
            self.stalled += 1
        if self.stalled == patience:
            self.stalled, self.cuts = 0, self.cuts + 1


def lr_share(recipe: Recipe, step: int, sampler: Sampler, plateau: Plateau) -> float:
    steps, warmup = sampler.steps, round(recipe.warmup_epochs * sampler.steps_per_epoch)
    if recipe.schedule == "trapezoid":
        return min((step + 1) / max(warmup, 1), 1, (steps - step) / math.ceil(COOLDOWN * steps))
    # Under a time limit, the length is not known during the warm-up.
    warmup = warmup if recipe.time_limit else min(warmup, steps)
    if step < warmup:
        return (step + 1) / warmup
    done = (step - warmup) / (steps - warmup)
    match recipe.schedule:
        case "linear":
            return 1 - done
        case "cosine":
            return (1 + math.cos(math.pi * done)) / 2
        case "step":
            return recipe.lr_factor ** sum(step >= cut * steps for cut in STEP_CUTS)
        case "plateau":
            return recipe.lr_factor**plateau.cuts
        case "constant":
            return 1


def first_step_that_needs_length(recipe: Recipe, steps: int, steps_per_epoch: int) -> int:
    """In a run of so many `steps`, the first whose rate, size or mixing depends on that number."""
    warmup = round(recipe.warmup_epochs * steps_per_epoch) + 1
    falls = {"trapezoid": steps - math.ceil(COOLDOWN * steps), "linear": warmup, "cosine": warmup}
    falls["step"] = int(STEP_CUTS[0] * steps)
    grows = steps // 5 - 1 if recipe.start_size < recipe.image_size else steps
    unmixed = (math.ceil(steps / steps_per_epoch) - recipe.mix_off_epochs) * steps_per_epoch
    return min(falls.get(recipe.schedule, steps), grows, unmixed, steps - 1)


def has_bottomed_out(recipe: Recipe, plateau: Plateau) -> bool:
    return recipe.schedule == "plateau" and recipe.lr_factor**plateau.cuts < PLATEAU_FLOOR
