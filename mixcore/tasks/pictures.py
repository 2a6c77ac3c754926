"""What the tasks that show pictures to a network decide alike."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from mixcore.data.augment import Normalise
from mixcore.data.decode import decode
from mixcore.data.feed import Feed, Undecoded
from mixcore.data.store import Rows, Store
from mixcore.errors import TrainingError
from mixcore.mixing.mixer import Mixer
from mixcore.mixing.plan import Plan
from mixcore.models import registry
from mixcore.models.convolution import tune_for_cpu
from mixcore.models.file import ModelCard, read_card
from mixcore.recipe import Devices, Recipe
from mixcore.seeds import Stream, generator
from mixcore.spec import JobSpec
from mixcore.tasks.task import Position
from mixcore.training.ranks import Ranks


class PictureTask:
    """A subclass resolves its recipe, and then calls `adopt`."""

    def __init__(self, spec: JobSpec, store: Store, ranks: Ranks, init_from: Path | None) -> None:
        self.store, self.ranks, self.init_from = store, ranks, init_from
        self.rows = store.split(spec.val_fraction, spec.test_fraction)
        if spec.train_limit:
            chosen = generator(spec.seed, Stream.SUBSET).permutation(self.rows["train"])
            self.rows["train"] = np.sort(chosen[: spec.train_limit])
        self.earlier = read_card(init_from) if init_from else None
        precision = ranks.best_precision() if spec.precision == "auto" else spec.precision
        self.devices = Devices(ranks.size, precision, gpu=ranks.device.type == "cuda")
        self._flip_phases = generator(spec.seed, Stream.FLIP).integers(2, size=len(store.samples))

    def adopt(self, recipe: Recipe, task: str, canvas: tuple[int, int] | None = None) -> None:
        manifest = self.store.manifest
        known = self.earlier or manifest
        mean, std = known.mean, known.std
        if recipe.pretrained:
            mean, std = registry.published_statistics(recipe.model)
        self.recipe = recipe
        self.card = ModelCard(
            task=task,
            model=recipe.model,
            classes=manifest.classes,
            image_size=recipe.image_size,
            canvas=canvas,
            mean=mean,
            std=std,
            spec=recipe.model_dump(),
        )
        self.normalise = Normalise(mean, std, self.ranks.device)
        self.mixer = Mixer(
            recipe.mix_method,
            len(manifest.classes),
            alpha=recipe.alpha,
            prob=0 if recipe.alpha == 0 else recipe.prob,
            mode=recipe.mix_mode,
            label_smoothing=recipe.label_smoothing,
            inplace=True,
        )

    @cached_property
    def feed(self) -> Feed:
        return Feed(self.cache(), self.ranks.device)

    def cache(self) -> NDArray[Any]:
        return self.store.pixels(self.recipe.image_size)

    def decode(self, data: bytes) -> NDArray[Any]:
        return decode(data, self.recipe.image_size)[0]

    def bypass_cache(self) -> None:
        self.feed = Undecoded(self.store, self.decode)

    def model_name(self, spec: JobSpec, usual: str) -> str:
        if self.earlier:
            usual = self.earlier.model
            if spec.model.partition(".")[0] not in ("auto", usual.partition(".")[0]):
                raise TrainingError(f"init_from holds a {usual}, but model is {spec.model}.")
        return usual if spec.model == "auto" else spec.model

    def install(self, model: nn.Module) -> None:
        model.to(self.ranks.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.ranks.device.type == "cpu":
            tune_for_cpu(model)

    def flips(self, rows: Rows, at: Position) -> NDArray[np.bool_]:
        """An image is flipped in every other epoch, which wastes fewer views than a coin toss."""
        return np.asarray((self._flip_phases[rows] + at.epoch) % 2 == 1)

    def draw(self, shape: tuple[int, ...], at: Position, passes: int = 1) -> Plan:
        if not self.recipe.mixes_in(at.epoch):
            return Plan(np.arange(shape[0]), ())
        self.mixer.reseed(self.recipe.seed, at.step, self.ranks.rank)
        return self.mixer.draw(shape, passes)

    @property
    def pass_size(self) -> int:
        """The samples that this rank's memory is known to hold."""
        return -(-self.recipe.batch_size // (self.ranks.size * self.recipe.micro_batches))
