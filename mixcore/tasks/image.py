"""Image classification."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor, nn

from mixcore.data.augment import Draws, augment
from mixcore.data.crops import whole
from mixcore.data.loader import Loader
from mixcore.data.sound import Clip
from mixcore.data.source import Split
from mixcore.data.store import Rows, Store
from mixcore.errors import TrainingError
from mixcore.mixing.hidden import Taps
from mixcore.mixing.tensors import gather, upload
from mixcore.models import registry
from mixcore.models.fastnet import WhitenedNet
from mixcore.models.head import fit_head, start_at_priors
from mixcore.models.stages import STAGES, early_stages
from mixcore.models.transfer import classifier_of, load_matching, output_layers
from mixcore.recipe import FASTNETS, Augmentation, DataFacts, Devices, choose_model, resolve
from mixcore.seeds import Stream, generator
from mixcore.spec import JobSpec
from mixcore.tasks.objectives import MultiLabel, Objective, SingleLabel
from mixcore.tasks.pictures import PictureTask
from mixcore.tasks.probes import Change, Probes
from mixcore.tasks.task import Position, Scores, Shard, Shown
from mixcore.training.ranks import Ranks

CALIBRATION_SAMPLES = 1000
HEAD_SAMPLES = 2000
GPU_SCORING_BATCHES = 2
"""Scoring keeps no activations, so this many batches fit in the memory of one."""

ImageBatch = tuple[Any, ...]
"""Images and targets, followed by a `Hidden` if mixing is left to do inside the model."""


class ImageClassification(PictureTask):
    def __init__(
        self, spec: JobSpec, store: Store, ranks: Ranks, init_from: Path | None, devices: Devices
    ) -> None:
        super().__init__(spec, store, ranks, init_from, devices)
        manifest = store.manifest
        self.objective: Objective = MultiLabel() if manifest.multilabel else SingleLabel()
        self.metrics, self.score = self.objective.metrics, self.objective.score
        self.true_labels = store.labels()
        self.labels = self.true_labels.copy()
        """What training sees."""
        self._trained_on = np.isin(np.arange(len(self.labels)), self.rows["train"])
        self.corrupted = self._corrupt_labels(spec, len(manifest.classes))

        architecture = registry.describe(self.model_name(spec, choose_model(spec, manifest.side)))
        clip = manifest.clip
        if earlier := self.earlier:
            if earlier.canvas:
                raise TrainingError("init_from holds a detector, which cannot start a classifier.")
            size, width = earlier.image_size, earlier.spec.get("width")
            if architecture.name in FASTNETS and spec.image_size not in (None, size):
                raise TrainingError(f"init_from was built for {size} px. Leave image_size out.")
            architecture = replace(architecture, inherited=True, size=size, width=width)
            clip = Clip.of(earlier.spec) if clip and earlier.spec.get("sample_rate") else clip
        facts = DataFacts(len(self.rows["train"]), manifest.side, manifest.flippable, clip)
        recipe = resolve(spec, architecture, facts, self.devices)
        if earlier and earlier.classes == manifest.classes:
            recipe.fit_head = False  # The classifier is not a new one.
        task = "speech_multilabel" if clip and manifest.multilabel else manifest.task
        self.adopt(recipe, task)
        self.taps = Taps() if "manifold_mixup" in self.mixer.methods else None

    def pictures(self, rows: Rows) -> Tensor:
        """With no augmentation."""
        if (loader := self._loader_of(rows)) is self.exact_loader:
            return loader.batch(rows)
        return loader.crops(rows, whole(len(rows)), self.recipe.image_size)

    def to_augment(self, rows: Rows, draws: Draws, size: int) -> tuple[Tensor, Augmentation]:
        """The cropped pictures, and what is left to do to them."""
        settings = self.recipe.augment
        return self.loader.crops(rows, draws.windows(settings), size), settings

    def build_model(self, initialise: bool) -> nn.Module:
        recipe = self.recipe
        model = registry.build(recipe, len(self.card.classes), initialise and recipe.pretrained)
        self.install(model)
        if self.taps:
            self.taps.attach(early_stages(model, recipe.image_size))
        if not initialise:
            return model
        sample = generator(recipe.seed, Stream.CALIBRATION).permutation(self.rows["train"])
        same_classes = bool(self.earlier and self.earlier.classes == self.card.classes)
        if self.init_from:
            load_matching(model, load_file(self.init_from), same_classes)
        elif isinstance(model, WhitenedNet):
            model.calibrate(self.plain(sample[:CALIBRATION_SAMPLES]))
        if self.labels.ndim == 2 and not same_classes:
            start_at_priors(classifier_of(model), self.labels[self.rows["train"]].mean(0))
        if recipe.fit_head:
            self._fit_head(model, sample[: max(HEAD_SAMPLES, 20 * len(self.card.classes))])
        return model

    def batch(self, shard: Shard, at: Position) -> ImageBatch:
        rows, draws, plan = self.samples(shard, at)
        images, settings = self.to_augment(rows, draws, self.shape_at(at)[0])
        x = augment(images, settings, self.flips(rows, at), self.normalise, draws)
        x, target, hidden = self.mixer.prepare(x, torch.from_numpy(self.labels[rows]), plan, STAGES)
        return (x, target, hidden) if hidden else (x, target)

    def loss(self, model: nn.Module, batch: ImageBatch, part: slice) -> Tensor:
        x, target, hidden = batch[0][part], batch[1][part], batch[2] if len(batch) > 2 else None
        if len(x) == 1 or (hidden and len(x) < len(batch[0])):
            # One more sample comes along: the last one's partner, which it meets inside the model.
            # BatchNorm also refuses a lone value, and there a copy changes no mean.
            places = torch.arange(part.start, part.stop + 1, device=x.device) % len(batch[0])
            x = gather(batch[0], places) if hidden else torch.cat([x, x])
            hidden = hidden and hidden.window(places)
        with self.taps.mixing(hidden) if self.taps else nullcontext():
            logits = model(x)[: len(target)]
        return self.objective.loss(logits.float(), target, self.recipe.label_smoothing)

    def evaluate(self, model: nn.Module, split: Split) -> Scores:
        return self.assess(model, self.rows[split], self.true_labels)

    def probe(self, model: nn.Module, final: bool) -> dict[str, float]:
        probes = Probes(self, model)
        found = probes.memorisation() if len(self.corrupted) else {}
        return found | probes.chosen() if final else found

    def assess(
        self, model: nn.Module, rows: Rows, labels: NDArray[Any], change: Change | None = None
    ) -> Scores:
        outcomes = self.outcomes(model, rows, labels, change)
        self.ranks.work_alone()
        return self.objective.scores(outcomes, labels[rows], self.store, rows)

    def outcomes(
        self, model: nn.Module, rows: Rows, labels: NDArray[Any], change: Change | None = None
    ) -> NDArray[Any]:
        outcomes = []
        for part, x in self.plain_batches(self.ranks.share(rows)):
            logits = model(change(x, part) if change else x).float()
            outcomes.append(self.objective.outcomes(logits, upload(labels[part], x.device)))
        return self.ranks.gather(outcomes, len(rows)).cpu().numpy()

    def show(self, rows: Rows, at: Position, count: int) -> list[Shown]:
        self.bypass_cache()
        x, target, *hidden = self.batch(Shard.whole(rows), at)
        classes, smoothing = self.card.classes, self.recipe.label_smoothing
        weights = ((target[:count] - smoothing / len(classes)) / (1 - smoothing)).numpy().round(4)
        shown = [
            Shown(picture, {classes[i]: round(float(row[i]), 4) for i in np.flatnonzero(row > 0)})
            for picture, row in zip(self.normalise.undo(x[:count]).numpy(), weights, strict=True)
        ]
        # The pictures are what the model is given, so they cannot show mixing inside it.
        for sample, share in zip(shown, hidden[0].shares.tolist() if hidden else (), strict=False):
            sample.heading = f"at stage {hidden[0].place}:" if share else None
        return shown

    def _fit_head(self, model: nn.Module, rows: Rows) -> None:
        seen: dict[Any, list[Tensor]] = {it: [] for it in output_layers(model)}

        def keep(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            x = inputs[0].movedim(1, -1) if isinstance(layer, nn.Conv2d) else inputs[0]
            # A few models classify every position. The mean is also a copy, which frees the rest.
            seen[layer].append(x.reshape(len(x), -1, x.shape[-1]).float().mean(1))

        model.eval()
        hooks = [layer.register_forward_pre_hook(keep) for layer in seen]
        with torch.no_grad(), self.ranks.autocast(self.recipe.precision):
            for _, x in self.plain_batches(self.ranks.share(rows)):
                model(x)
        for hook in hooks:
            hook.remove()
        # The leader always has samples. A layer that only training uses has seen none of them.
        used = self.ranks.collect(0, *map(len, seen.values()))[0][1:]
        if not any(used):
            raise TrainingError(f"{self.recipe.model} has no head to fit. Set fit_head to false.")
        for layer in compress(seen, used):
            features = self.ranks.gather(seen[layer], len(rows))
            fit_head(layer, features, torch.from_numpy(self.labels[rows]))

    def _corrupt_labels(self, spec: JobSpec, classes: int) -> Rows:
        rng, train = generator(spec.seed, Stream.LABEL_NOISE), self.rows["train"]
        rows = rng.choice(train, round(spec.label_noise * len(train)), replace=False)
        self.labels[rows] = self.objective.corrupt(self.labels[rows], classes, rng)
        return rows

    def shape_at(self, at: Position) -> tuple[int, int]:
        """The first size for a fifth of the run, halfway for another, and then the last."""
        first, last = self.recipe.start_size, self.recipe.image_size
        size = (first, (first + last) // 2, last)[min(5 * (at.step + 1) // at.steps, 2)]
        return size, size

    def _loader_of(self, rows: Rows) -> Loader:
        """For rows of one split."""
        return self.loader if self._trained_on[rows[0]] else self.exact_loader

    def plain(self, rows: Rows) -> Tensor:
        return self.normalise(self.pictures(rows))

    def plain_batches(self, rows: Rows) -> Iterator[tuple[Rows, Tensor]]:
        size = self.pass_size * (GPU_SCORING_BATCHES if self.devices.gpu else 1)
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            x = self.plain(part)
            # Only now, since the first batch may have had to wait for a whole cache.
            self.ranks.pulse()
            self._loader_of(part).prefetch(rows[start + size : start + 2 * size])
            yield part, x
