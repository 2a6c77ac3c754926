"""The learning rate at each step, as a share of its peak."""

import math
from dataclasses import dataclass

from mixcore.schemas.recipe import Recipe

STEP_CUTS = (0.5, 0.75)
PLATEAU_FLOOR = 0.01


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


def lr_share(recipe: Recipe, step: int, steps: int, plateau: Plateau) -> float:
    warmup = min(round(recipe.warmup_epochs / recipe.epochs * steps), steps)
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


def has_bottomed_out(recipe: Recipe, plateau: Plateau) -> bool:
    return recipe.schedule == "plateau" and recipe.lr_factor**plateau.cuts < PLATEAU_FLOOR
