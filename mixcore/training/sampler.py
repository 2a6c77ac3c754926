"""Which samples each step trains on. The number of ranks has no part in it."""

from functools import lru_cache

from mixcore.data.store import Rows
from mixcore.schemas.recipe import Recipe
from mixcore.training.seeds import Stream, generator
from mixcore.training.task import Position


class Sampler:
    """Each epoch is a fresh shuffle, cut into whole batches. The remainder is dropped."""

    def __init__(self, rows: Rows, recipe: Recipe) -> None:
        self.batch_size = min(recipe.batch_size, len(rows))
        self.steps_per_epoch = len(rows) // self.batch_size
        whole_epochs = recipe.epochs * self.steps_per_epoch
        self.steps = min(whole_epochs, recipe.steps or whole_epochs)
        self._shuffled = lru_cache(8)(
            lambda epoch: generator(recipe.seed, Stream.ORDER, epoch).permutation(rows)
        )

    def position(self, step: int) -> Position:
        return Position(step, self.steps, step // self.steps_per_epoch)

    def ends_epoch(self, steps_done: int) -> bool:
        return steps_done % self.steps_per_epoch == 0 or steps_done == self.steps

    def rows(self, step: int) -> Rows:
        epoch, place = divmod(step, self.steps_per_epoch)
        shuffled: Rows = self._shuffled(epoch)
        return shuffled[place * self.batch_size : (place + 1) * self.batch_size]
