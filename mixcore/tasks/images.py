"""What all tasks that show images to a network have in common."""

import math
import timeit
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from mixcore.data import caches
from mixcore.data.augment import Draws, Normalise
from mixcore.data.decode import decode
from mixcore.data.gpu_photos import quickest_loader
from mixcore.data.loader import ArrayLoader, FileLoader, Loader
from mixcore.data.photos import SHAPE, store_side, unpack
from mixcore.data.store import Rows, Store
from mixcore.errors import TrainingError
from mixcore.mixing.mixer import Mixer
from mixcore.mixing.pairs import next_in_line
from mixcore.mixing.plan import Plan
from mixcore.models.convolution import tune_for_cpu
from mixcore.models.entry import ModelEntry
from mixcore.models.file import read_card
from mixcore.models.linear import tune_linear
from mixcore.models.registry import model_entry
from mixcore.schemas.decoding import DEFAULT_DECODING, Decoding
from mixcore.schemas.job import JobSpec, Precision
from mixcore.schemas.methods import METHODS, needs_layers
from mixcore.schemas.model_card import INPUTS_VERSION, ModelCard
from mixcore.schemas.recipe import SMALL_SIDE, Recipe
from mixcore.schemas.tasks import Parent, field_errors, rules_of
from mixcore.training import lineage
from mixcore.training.candidates import Rung
from mixcore.training.defaults import Devices, spread
from mixcore.training.ranks import Ranks
from mixcore.training.seeds import Stream, generator
from mixcore.training.task import Position, Scores, Shard

TIMED_PIXELS, TIMED_FILES = 200_000, 8
RANGE_SLACK, RANGE_FILL = 0.1, 0.25
"""A parent's range is kept if the new values overshoot it by no more, and fill no less of it."""


class ImageTask:
    """The base of image tasks. A subclass sets `entry`, resolves its recipe, and calls `adopt`."""

    entry: ModelEntry

    def __init__(
        self, spec: JobSpec, store: Store, ranks: Ranks, init_from: Path | None, devices: Devices
    ) -> None:
        self.store, self.ranks, self.init_from = store, ranks, init_from
        self.parent = card = read_card(init_from) if init_from else None
        parent = Parent.of(card.spec, card.task) if card else None
        for _, message in field_errors(spec, self.name, parent):
            raise TrainingError(message)
        self.rules = rules_of(self.name)
        self.score, self.balance = self.rules.scoring(spec, self.has_rare_classes())
        self.rows = store.split(spec.val_fraction, spec.test_fraction)
        if spec.train_limit:
            chosen = generator(spec.seed, Stream.SUBSET).permutation(self.rows["train"])
            self.rows["train"] = np.sort(chosen[: spec.train_limit])
        self.inherited, self.warnings = lineage.NOTHING, list[str]()
        if init_from:
            seen = lineage.trained_on(init_from, store, spec.dataset)
            self.inherited = lineage.with_copies(seen, init_from, store, self.rows)
            usual, self.rows = self.rows, lineage.unseen_splits(store, self.rows, self.inherited)
            if lineage.is_untraced(self.inherited):
                self.warnings.append(
                    "What an earlier job trained on can no longer be traced, since it or its "
                    "import was deleted. If these samples were among it, the scores are too high."
                )
            if dropped := sum(len(usual[split]) - len(self.rows[split]) for split in usual):
                self.warnings.append(
                    f"The scores leave out {dropped:,} held-out samples that init_from has trained "
                    "on, so they cannot be compared with another job's."
                )
        self.spec, self.devices = spec, devices
        self._flip_phases = generator(spec.seed, Stream.FLIP).integers(2, size=len(store.samples))

    @property
    def name(self) -> str:
        """The task's name in the table of tasks."""
        return self.store.manifest.task

    def adopt(self, recipe: Recipe, canvas: tuple[int, int] | None = None) -> None:
        recipe = spread(recipe, self.spec, len(self.rows["train"]), self.devices.count)
        recipe = recipe.model_copy(update={"metric": self.score.name, "balance": self.balance})
        manifest = self.store.manifest
        decoding, known = manifest.decoding, self.parent or manifest
        if self.parent and self.parent.decoding.value_range != decoding.value_range:
            if _fits(decoding, self.parent.decoding):
                decoding = decoding.model_copy(
                    update={"value_range": self.parent.decoding.value_range}
                )
            else:
                known = manifest
                self.warnings.append(
                    "These images have another range of values than init_from was trained on, so "
                    "the new model reads its inputs on this dataset's scale."
                )
        mean, std = (recipe.pretrained and self.entry.statistics) or (known.mean, known.std)
        self.recipe = recipe
        if recipe.mix_method != "none" and not recipe.mixes_in(recipe.mix_after_epochs):
            self.warnings.append("Nothing was mixed: the unmixed epochs take up the whole run.")
        self.card = ModelCard(
            version=1 if decoding == DEFAULT_DECODING else INPUTS_VERSION,
            task=self.name,
            model=recipe.model,
            classes=manifest.classes,
            image_size=recipe.image_size,
            canvas=canvas,
            decoding=decoding,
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
        # Inside the model, a sample meets a partner that another method may have mixed already.
        methods = [METHODS[name] for name in self.mixer.methods]
        reaches = (method.partners for method in methods if not method.needs_layers)
        self.overlap = max(reaches, default=0) + needs_layers(self.mixer.methods)
        """How many of the next rank's samples this one needs, as partners for its own."""

    @property
    def sample_shape(self) -> tuple[int, int]:
        width, height = self.card.canvas or (self.recipe.image_size,) * 2
        return height, width

    @cached_property
    def cache(self) -> caches.Cache:
        size, side = self.recipe.image_size, self.store.manifest.side
        if size <= SMALL_SIDE and (side <= SMALL_SIDE or self._needed_side == size):
            return caches.squares(size, self.card.decoding)
        # On a canvas, the size is the longer side's. A square also has to fill the shorter one.
        needed = self._needed_side / (1 if self.card.canvas else SHAPE)
        return caches.photos(store_side(needed, side), self.card.decoding)

    @cached_property
    def loader(self) -> Loader:
        """The loader of the training samples."""
        cache, store, device = self.cache, self.store, self.ranks.device
        cache.build(store.originals)
        files = cache.files(store.folder, len(store.samples))
        if cache.row is not None:
            return ArrayLoader(cache.array(store.folder), files, device)
        host = FileLoader(files, partial(unpack, needed=self._needed_side), device)
        if device.type != "cuda":
            return host
        return quickest_loader(host, self.rows["train"], self.recipe.image_size)

    @cached_property
    def exact_loader(self) -> Loader:
        """The loader of the samples that are scored, which decodes just as prediction does."""
        if self.cache.row is not None:
            return self.loader
        return FileLoader(self.store.originals, self.decode, self.ranks.device)

    def decode(self, data: bytes) -> NDArray[Any]:
        """An original file, as a prediction reads it."""
        return decode(data, self.recipe.image_size, self.card.decoding)[0]

    def bypass_cache(self) -> None:
        """Convert the originals as they are needed. One batch is no reason to decode them all."""

        def convert(data: bytes) -> NDArray[Any]:
            if self.cache.row is not None:
                return self.decode(data)
            return unpack(self.cache.convert(data), self._needed_side)

        self.loader = FileLoader(self.store.originals, convert, self.ranks.device)

    def prefetch(self, shard: Shard) -> None:
        self.loader.prefetch(shard.batch[shard.places(self.overlap)])

    def samples(self, shard: Shard, at: Position) -> tuple[Rows, Draws, Plan]:
        """The rows that `shard` needs, and its part of what is drawn for the whole batch."""
        count, places = len(shard.batch), shard.places(self.overlap)
        draws = Draws.of(generator(self.recipe.seed, Stream.AUGMENT, at.step), count, places)
        plan = self.plan(count, at)
        return shard.batch[places], draws, plan if len(shard) == count else plan.window(places)

    def plan(self, samples: int, at: Position) -> Plan:
        if not self.recipe.mixes_in(at.epoch):
            return Plan(next_in_line(samples), ())
        self.mixer.reseed(self.recipe.seed, at.step)
        return self.mixer.draw((samples, 3, *self.mixed_shape(at)), shuffled=True)

    def shape_at(self, at: Position) -> tuple[int, int]:
        return self.sample_shape

    def mixed_shape(self, at: Position) -> tuple[int, int]:
        """The height and the width of what is mixed."""
        return self.shape_at(at)

    def find_model(self, default: str) -> ModelEntry:
        usual = self.parent.model if self.parent else default
        return model_entry(usual if self.spec.model == "auto" else self.spec.model)

    def probe(self, model: nn.Module, final: bool) -> dict[str, float]:
        return {}

    def has_rare_classes(self) -> bool:
        return False

    def calibrate(self, validation: Scores) -> Scores:
        return validation

    @property
    def candidates(self) -> list[str]:
        return []

    @property
    def ladder(self) -> list[Rung]:
        return [Rung(1)]

    def trial_score(self, model: nn.Module | None, samples: int) -> float:
        raise TrainingError(f"A {self.name} job has no trial.")

    def forward_seconds(self, model: nn.Module, precision: Precision) -> float:
        device, pixels = self.ranks.device, math.prod(self.sample_shape)
        count = (
            self.pass_size if self.devices.gpu else min(self.pass_size, -(-TIMED_PIXELS // pixels))
        )
        x = self.normalise(torch.zeros(count, *self.sample_shape, 3, device=device))
        with torch.no_grad(), self.ranks.autocast(precision):
            # The first call chooses its kernels. Reading a value waits for the device.
            return min(timeit.repeat(lambda: model(x).sum().item(), number=1, repeat=2)) / count

    def scoring_seconds(self, model: nn.Module) -> float:
        rows = np.concatenate([self.rows["val"], self.rows["test"]])[:TIMED_FILES].tolist()
        files = list(self.store.originals.read(rows))
        decoding = timeit.timeit(lambda: list(map(self.decode, files)), number=1) / TIMED_FILES
        each = decoding / torch.get_num_threads() + self.forward_seconds(model, "fp32")
        return each / self.ranks.size

    def fill_caches(self) -> Iterator[None]:
        yield from ()

    def install(self, model: nn.Module) -> None:
        model.to(self.ranks.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.ranks.device.type == "cpu":
            tune_for_cpu(model)
            tune_linear(model)

    def flips(self, rows: Rows, at: Position) -> NDArray[np.bool_]:
        """Which images to flip: each in every other epoch, which wastes fewer views than chance.

        This alternating flip is Keller Jordan's, from the airbench paper (arXiv 2404.00498).
        """
        return np.asarray((self._flip_phases[rows] + at.epoch) % 2 == 1)

    @property
    def _needed_side(self) -> int:
        """The pixels along a side from which the smallest crop needs no enlarging."""
        crops = self.recipe.augment
        return math.ceil(self.recipe.image_size * math.sqrt(crops.crop_ratio / crops.crop_scale))

    @property
    def pass_size(self) -> int:
        """The samples that this rank's memory is known to hold."""
        return -(-self.recipe.batch_size // (self.ranks.size * self.recipe.micro_batches))


def _fits(own: Decoding, parent: Decoding) -> bool:
    """Whether the parent's range, in which each grey level keeps its meaning, suits a dataset."""
    if not (own.value_range and parent.value_range):
        return False
    low, high = parent.value_range
    start, end = ((value - low) / (high - low) for value in own.value_range)
    return start >= -RANGE_SLACK and end <= 1 + RANGE_SLACK and end - start >= RANGE_FILL
