"""The base of tasks whose network gives one row of outputs for each image."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor, nn

from mixcore.data.augment import Draws, augment
from mixcore.data.crops import whole
from mixcore.data.loader import Loader
from mixcore.data.store import Rows, Store
from mixcore.devices import upload
from mixcore.errors import TrainingError
from mixcore.mixing.hidden import LayerHooks
from mixcore.mixing.tensors import gather
from mixcore.models.blocks import Chain
from mixcore.models.stages import STAGES, early_stages
from mixcore.models.transfer import freeze, load_except, output_layers
from mixcore.schemas.dataset import Split
from mixcore.schemas.job import JobSpec, Precision, is_tuned
from mixcore.schemas.methods import needs_layers
from mixcore.schemas.recipe import SMALL_SIDE, Augmentation
from mixcore.tasks.images import ImageTask
from mixcore.tasks.linear_probe import choose_sample, leave_one_out
from mixcore.tasks.trunk import Trunk
from mixcore.training import defaults
from mixcore.training.candidates import CANDIDATES, Rung, ladder
from mixcore.training.defaults import Defaults, Devices, RunFacts
from mixcore.training.lineage import HELD_OUT
from mixcore.training.ranks import Ranks
from mixcore.training.seeds import Stream, generator
from mixcore.training.task import Position, PreviewSample, Scores, Shard

InputChange = Callable[[Tensor, Rows], Tensor]

CALIBRATION_SAMPLES = 1000
HEAD_SAMPLES = 2000
TRIAL_SIDE = 16
GPU_SCORING_BATCHES = 2
"""Training batches in one scoring batch, which keeps no activations and so fits."""

ImageBatch = tuple[Any, ...]
"""Images and targets, followed by a `Hidden` if mixing is left to do inside the model."""


class Objective(Protocol):
    """The loss and the scores for a network's outputs."""

    @property
    def metrics(self) -> tuple[str, ...]: ...

    def loss(self, logits: Tensor, target: Tensor, smoothing: float) -> Tensor:
        """The mean loss on mixed targets, followed by the mean of each of `metrics`."""

    def outcomes(self, logits: Tensor, labels: Tensor) -> Tensor:
        """A row for each sample: its loss, and then all that `scores` needs of its logits."""

    def scores(
        self, outcomes: NDArray[Any], labels: NDArray[Any], store: Store, rows: Rows
    ) -> Scores: ...


class SupervisedTask(ImageTask):
    """One row of outputs for each image. A subclass sets `objective`, `labels` and `fit_layer`."""

    objective: Objective
    labels: NDArray[Any]
    """What training sees of each sample: a class index, or a row as wide as the outputs."""
    true_labels: NDArray[Any]
    fit_layer: Callable[[Any, Tensor, Tensor], None]
    """Sets an output layer in closed form, from features and their labels."""

    def __init__(
        self, spec: JobSpec, store: Store, ranks: Ranks, init_from: Path | None, devices: Devices
    ) -> None:
        super().__init__(spec, store, ranks, init_from, devices)
        manifest, parent, train = store.manifest, self.parent, self.rows["train"]
        self._trained_on = np.isin(np.arange(len(store.samples)), train)
        self.entry = entry = self.find_model(defaults.default_model(spec, manifest.side))
        run = RunFacts(spec, entry, len(train), manifest.side, manifest.flippable, devices, parent)
        tables = defaults.network_defaults(run), self.own_defaults(run)
        recipe = defaults.resolve(run, self.rules, *tables)
        self.keeps_head = bool(parent and parent.classes == manifest.classes)
        recipe.fit_head &= not self.keeps_head
        self.adopt(recipe)
        self.hooks = LayerHooks() if needs_layers(self.mixer.methods) else None
        self._model: nn.Module | None = None
        """The model whose trunk is cached, once it is built."""

    def own_defaults(self, run: RunFacts) -> Defaults:
        return {}

    @property
    def candidates(self) -> list[str]:
        spec = self.spec
        if spec.model != "auto" or self.parent or spec.pretrained is False:
            return []
        if is_tuned(spec.model_dump()) or not (self.worth_a_trial or spec.pretrained):
            return []
        needs_weights = spec.pretrained or (spec.image_size or 0) > SMALL_SIDE
        return [name for name in CANDIDATES if not (name == "fastnet" and needs_weights)]

    @property
    def worth_a_trial(self) -> bool:
        """On small images, fastnet has finished before another model would have been tried."""
        return self.store.manifest.side > SMALL_SIDE or bool(self.spec.time_limit)

    @property
    def ladder(self) -> list[Rung]:
        if self.parent:
            return super().ladder
        return ladder(self.entry, self.recipe.image_size, self.recipe.pretrained)

    def trial_score(self, model: nn.Module | None, samples: int) -> float:
        groups = self.store.group_keys()
        rows = choose_sample(self.rows["train"], self.labels, groups, samples, self.balance)
        if model:
            features = next(iter(self.features(model, rows).values()))
        else:
            small = (F.adaptive_avg_pool2d(x, TRIAL_SIDE) for _, x in self.plain_batches(rows))
            features = torch.cat([*small]).flatten(1)
        labels = torch.from_numpy(self.labels[rows])
        outcomes = self.objective.outcomes(self.trial_logits(features, labels), labels).numpy()
        scores = self.objective.scores(outcomes, self.labels[rows], self.store, rows)
        return scores.measures[self.score.name]

    def trial_logits(self, features: Tensor, labels: Tensor) -> Tensor:
        """Outputs for each sample, from a fit to the others."""
        return leave_one_out(features, labels)

    def scoring_seconds(self, model: nn.Module) -> float:
        if not self._model:
            return super().scoring_seconds(model)
        rows = self.rows["train"][: 2 * self.pass_size]
        began = time.perf_counter()
        for _, logits in self.logits(model, rows):
            logits.cpu()
        return (time.perf_counter() - began) / len(rows) / self.ranks.size

    def fill_caches(self) -> Iterator[None]:
        if not self._model:
            return
        flips = [False, True] if self.recipe.augment.flip else [False]
        work = [(self._training_trunk, self.rows["train"], flip) for flip in flips]
        work += [(self._exact_trunk, self.rows[split], False) for split in HELD_OUT]
        size = self.pass_size * self.ranks.size
        for trunk, rows, flip in work:
            for start in range(0, len(rows), size):
                if trunk.is_kept and len(mine := self.ranks.shard(rows[start : start + size])):
                    trunk(mine, np.array(flip))
                self.ranks.heartbeat()
                yield

    def pictures(self, rows: Rows) -> Tensor:
        """The samples as a batch of images, with no augmentation."""
        if (loader := self._loader_of(rows)) is self.exact_loader:
            return loader.batch(rows)
        return loader.crops(rows, whole(len(rows)), self.recipe.image_size)

    def to_augment(self, rows: Rows, draws: Draws, size: int) -> tuple[Tensor, Augmentation]:
        """The cropped pictures, and what is left to do to them."""
        settings = self.recipe.augment
        return self.loader.crops(rows, draws.windows(settings), size), settings

    def build_model(self, initialise: bool) -> nn.Module:
        recipe, entry = self.recipe, self.entry
        model = entry.build(recipe, len(self.card.classes), initialise and recipe.pretrained)
        self.install(model)
        if self.hooks:
            self.hooks.attach(early_stages(model, entry.stages(model), recipe.image_size))
        if recipe.cache_trunk:
            freeze(model, self.classifier(model), recipe.freeze)
            self._model = model
            if not self._chain(model).trunk:
                raise TrainingError("cache_trunk has nothing to cache. Raise freeze.")
        if not initialise:
            return model
        sample = generator(recipe.seed, Stream.CALIBRATION).permutation(self.rows["train"])
        if self.init_from:
            new = None if self.keeps_head else self.classifier(model)
            load_except(model, load_file(self.init_from), new)
        elif entry.calibrate:
            entry.calibrate(model, self.plain(sample[:CALIBRATION_SAMPLES]))
        if recipe.fit_head:
            self._fit_head(model, sample[: max(HEAD_SAMPLES, 20 * len(self.card.classes))])
        return model

    def classifier(self, model: nn.Module) -> nn.Module:
        return self.entry.classifier(model)

    def batch(self, shard: Shard, at: Position) -> ImageBatch:
        rows, draws, plan = self.samples(shard, at)
        labels = torch.from_numpy(self.labels[rows])
        if self._model:
            trunk, flips = self._training_trunk, self.flips(rows, at) & self.recipe.augment.flip
            return trunk.mix(trunk(rows, flips), labels, self.mixer, plan)
        images, settings = self.to_augment(rows, draws, self.shape_at(at)[0])
        x = augment(images, settings, self.flips(rows, at), self.normalise, draws)
        x, target, hidden = self.mixer.prepare(x, labels, plan, STAGES)
        return (x, target, hidden) if hidden else (x, target)

    def loss(self, model: nn.Module, batch: ImageBatch, part: slice) -> Tensor:
        x, target, hidden = batch[0][part], batch[1][part], batch[2] if len(batch) > 2 else None
        if len(x) == 1 or (hidden and len(x) < len(batch[0])):
            # One more sample comes along: the last one's partner, which it meets inside the model.
            # BatchNorm also refuses a lone value, and there a copy changes no mean.
            places = torch.arange(part.start, part.stop + 1, device=x.device) % len(batch[0])
            x = gather(batch[0], places) if hidden else torch.cat([x, x])
            hidden = hidden and hidden.window(places)
        with self.hooks.mixing(hidden) if self.hooks else nullcontext():
            logits = (self._chain(model).run_top if self._model else model)(x)[: len(target)]
        return self.objective.loss(logits.float(), target, self.recipe.label_smoothing)

    def evaluate(self, model: nn.Module, split: Split) -> Scores:
        return self.assess(model, self.rows[split], self.true_labels)

    def assess(
        self, model: nn.Module, rows: Rows, labels: NDArray[Any], change: InputChange | None = None
    ) -> Scores:
        outcomes = self.outcomes(model, rows, labels, change)
        self.ranks.suspend_deadline()
        return self.objective.scores(outcomes, labels[rows], self.store, rows)

    def outcomes(
        self, model: nn.Module, rows: Rows, labels: NDArray[Any], change: InputChange | None = None
    ) -> NDArray[Any]:
        outcomes = []
        for part, logits in self.logits(model, self.ranks.shard(rows), change):
            outcomes.append(self.objective.outcomes(logits, upload(labels[part], logits.device)))
        return self.ranks.gather(outcomes, len(rows)).cpu().numpy()

    def logits(
        self, model: nn.Module, rows: Rows, change: InputChange | None = None
    ) -> Iterator[tuple[Rows, Tensor]]:
        """The model's outputs for `rows`, which are all of one split, batch by batch."""
        if change or not self._model or not len(rows):
            for part, x in self.plain_batches(rows):
                yield part, model(change(x, part) if change else x).float()
            return
        trunk = self._training_trunk if self._trained_on[rows[0]] else self._exact_trunk
        for part, x in self._batches(rows, trunk):
            yield part, self._chain(model).run_top(x).float()

    def show(self, rows: Rows, at: Position, count: int) -> list[PreviewSample]:
        self.bypass_cache()
        x, target, *hidden = self.batch(Shard.whole(rows), at)
        pictures = self.normalise.undo(x[:count]).numpy()
        shown = [*map(PreviewSample, pictures, map(self.weights_of, target))]
        # The pictures are what the model is given, so they cannot show mixing inside it.
        for sample, share in zip(shown, hidden[0].shares.tolist() if hidden else (), strict=False):
            sample.heading = f"at stage {hidden[0].place}:" if share else None
        return shown

    def weights_of(self, target: Tensor) -> dict[str, float]:
        """One sample's mixed target, by name and without its smoothing."""
        classes, smoothing = self.card.classes, self.recipe.label_smoothing
        row = ((target - smoothing / len(classes)) / (1 - smoothing)).numpy().round(4)
        return {classes[i]: round(float(row[i]), 4) for i in np.flatnonzero(row > 0)}

    def _fit_head(self, model: nn.Module, rows: Rows) -> None:
        for layer, features in self.features(model, rows).items():
            self.fit_layer(layer, features, torch.from_numpy(self.labels[rows]))

    def features(self, model: nn.Module, rows: Rows) -> dict[nn.Module, Tensor]:
        """What each of the classifier's output layers is given for `rows`."""
        seen: dict[Any, list[Tensor]] = {it: [] for it in output_layers(self.classifier(model))}

        def keep(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            x = inputs[0].movedim(1, -1) if isinstance(layer, nn.Conv2d) else inputs[0]
            # A few models classify every position. The mean is also a copy, which frees the rest.
            seen[layer].append(x.reshape(len(x), -1, x.shape[-1]).float().mean(1))

        model.eval()
        hooks = [layer.register_forward_pre_hook(keep) for layer in seen]
        with torch.no_grad(), self.ranks.autocast(self.recipe.precision):
            deque(self.logits(model, self.ranks.shard(rows)), maxlen=0)
        for hook in hooks:
            hook.remove()
        # Rank 0 always has samples. A layer that only training uses has seen none of them.
        used = self.ranks.all_gather(0, *map(len, seen.values()))[0][1:]
        if not any(used):
            raise TrainingError(f"{self.recipe.model} has no head to fit. Set fit_head to false.")
        return {it: self.ranks.gather(seen[it], len(rows)) for it in compress(seen, used)}

    def mixed_shape(self, at: Position) -> tuple[int, int]:
        if not self._model:
            return self.shape_at(at)
        if "cutmix" in self.mixer.methods and not any(self._training_trunk.grid):
            raise TrainingError(
                "With every block frozen, the trunk gives only its class token, so cutmix has no "
                "grid. Lower freeze, use mixup, or set cache_trunk to false."
            )
        return self._training_trunk.grid

    def prefetch(self, shard: Shard) -> None:
        if not self._model:
            super().prefetch(shard)

    def shape_at(self, at: Position) -> tuple[int, int]:
        """The input size: `start_size` for a fifth of the run, halfway for another, then full."""
        first, last = self.recipe.start_size, self.recipe.image_size
        size = (first, (first + last) // 2, last)[min(5 * (at.step + 1) // at.steps, 2)]
        return size, size

    def _loader_of(self, rows: Rows) -> Loader:
        """The loader for `rows`, which are all of one split."""
        return self.loader if self._trained_on[rows[0]] else self.exact_loader

    def plain(self, rows: Rows) -> Tensor:
        return self.normalise(self.pictures(rows))

    def plain_batches(self, rows: Rows) -> Iterator[tuple[Rows, Tensor]]:
        return self._batches(rows, self.plain)

    def _batches(self, rows: Rows, load: Callable[[Rows], Tensor]) -> Iterator[tuple[Rows, Tensor]]:
        size = self.pass_size * (GPU_SCORING_BATCHES if self.devices.gpu else 1)
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            x = load(part)
            # Only now, since the first batch may have had to wait for a whole cache.
            self.ranks.heartbeat()
            if load == self.plain:  # A trunk that is cached needs no images.
                self._loader_of(part).prefetch(rows[start + size : start + 2 * size])
            yield part, x

    def _chain(self, model: Any) -> Chain:
        return Chain.of(model, self.entry.family or "")

    @cached_property
    def _training_trunk(self) -> Trunk:
        rows = len(self.rows["train"]) * (1 + self.recipe.augment.flip)
        return self._open_trunk(self.recipe.precision, torch.bfloat16, rows)

    @cached_property
    def _exact_trunk(self) -> Trunk:
        """For held-out samples, which are scored just as a prediction would see them."""
        return self._open_trunk(
            "fp32", torch.float32, len(self.rows["val"]) + len(self.rows["test"])
        )

    def _open_trunk(self, precision: Precision, dtype: torch.dtype, rows: int) -> Trunk:
        # Not before it is needed: a run that resumes gets its weights after the model is built.
        card = self.card
        inputs = repr((self.cache.name, card.model, card.image_size, card.mean, card.std))
        trunk = Trunk(self._chain(self._model), self.plain, self.ranks, precision, dtype)
        return trunk.open(self.store.folder, inputs, card.image_size, rows)
