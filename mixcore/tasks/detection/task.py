"""Detection, as a task of the training loop."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from mixcore.data.boxes.canvas import Size, blank, canvas_for, fitted
from mixcore.data.boxes.drawing import Outline, colour_of, draw_tile
from mixcore.data.boxes.table import Boxes, areas
from mixcore.data.crops import whole
from mixcore.data.sheet import TILE
from mixcore.data.source import Split
from mixcore.data.store import Rows, Store
from mixcore.errors import TrainingError
from mixcore.mixing.tensors import upload
from mixcore.models import registry
from mixcore.models.detector import (
    CLASS_LAYER,
    MOST_BOXES,
    Detector,
    build_backbone,
    check_backbone,
    detections,
    scored,
)
from mixcore.recipe import PHOTO_MODEL, DataFacts, Devices
from mixcore.spec import JobSpec
from mixcore.tasks.detection.defaults import resolve_detection
from mixcore.tasks.detection.loss import NEIGHBOURS, Assigner, losses
from mixcore.tasks.detection.refusals import refusal
from mixcore.tasks.detection.scenes import View, mix_boxes, place, weighted
from mixcore.tasks.detection.scores import DetectionScores
from mixcore.tasks.pictures import PictureTask
from mixcore.tasks.task import Position, Scores, Shard, Shown
from mixcore.training.ranks import Ranks

DetectionBatch = tuple[Tensor, Tensor]


class Detection(PictureTask):
    metrics: tuple[str, ...] = ("class_loss", "box_loss", "iou_loss")
    score = "map"

    def __init__(
        self, spec: JobSpec, store: Store, ranks: Ranks, init_from: Path | None, devices: Devices
    ) -> None:
        if refused := refusal(spec):
            raise TrainingError(refused[1])
        super().__init__(spec, store, ranks, init_from, devices)
        manifest = store.manifest
        train, table = self.rows["train"], store.boxes
        sides = np.concatenate(
            [np.sqrt(areas(table[row]["corners"])) / table.sizes[row].max() for row in train]
        )
        if not len(sides):
            raise TrainingError("No training image has a box. Raise train_limit.")
        self.cells_each = len(NEIGHBOURS) * max(len(sides) / len(train), 1)
        architecture = registry.describe(self.model_name(spec, PHOTO_MODEL))
        architecture = replace(architecture, inherited=bool(init_from))
        facts = DataFacts(len(train), manifest.side, manifest.flippable)
        if self.earlier and self.earlier.canvas and not spec.image_size:
            spec = spec.model_copy(update={"image_size": self.earlier.image_size})
        small_box = float(np.quantile(sides, 0.1))
        recipe = resolve_detection(spec, architecture, facts, small_box, self.devices)
        self.canvas = canvas_for(table.sizes, recipe.image_size)
        self.assign = Assigner(self.canvas)
        self.adopt(recipe, manifest.task, self.canvas)

    def build_model(self, initialise: bool) -> nn.Module:
        recipe, earlier = self.recipe, self.earlier
        check_backbone(recipe.model)
        weights = load_file(self.init_from) if initialise and self.init_from else {}
        whole = bool(earlier and earlier.task == self.card.task)
        download = initialise and recipe.pretrained
        backbone = build_backbone(recipe.model, download, {} if whole else weights)
        model = Detector(backbone, len(self.card.classes), self.canvas)
        if earlier and whole and weights:
            if earlier.classes != self.card.classes:
                weights |= {
                    k: v for k, v in model.state_dict().items() if k.startswith(CLASS_LAYER)
                }
            model.load_state_dict(weights)
        self.install(model)
        return model

    def batch(self, shard: Shard, at: Position) -> DetectionBatch:
        x, scenes = self.mixed(shard, at)
        return x, upload(self.assign(scenes), x.device)

    def mixed(self, shard: Shard, at: Position) -> tuple[Tensor, list[Boxes]]:
        """A training batch, and each image's weighted boxes."""
        (rows, draws, plan), settings = self.samples(shard, at), self.recipe.augment
        reach = (settings.shift * np.array([self._shown(row) for row in rows.tolist()])).astype(int)
        flips = self.flips(rows, at) & settings.flip
        views = map(View, draws.windows(settings), draws.offsets(reach).tolist(), flips)
        x, scenes = self._staged(rows, self.loader.images(rows), views)
        x, _ = self.mixer.apply(x, torch.zeros(len(rows), dtype=torch.int64), plan)
        return x, mix_boxes(scenes, plan)

    def show(self, rows: Rows, at: Position, count: int) -> list[Shown]:
        """A class's weight is the sum over its boxes."""
        self.bypass_cache()
        (x, scenes), shown = self.mixed(Shard.whole(rows), at), []
        for picture, boxes in zip(self.normalise.undo(x[:count]).numpy(), scenes, strict=False):
            boxes = boxes[~boxes["crowd"]]
            outlines = [Outline(box["corners"], colour_of(box["label"])) for box in boxes]
            totals = np.bincount(boxes["label"], boxes["weight"]).round(4).tolist()
            weights = {name: it for name, it in zip(self.card.classes, totals, strict=False) if it}
            each = " and ".join(f"{weight:.2f}" for weight in np.unique(boxes["weight"]))
            heading = f"boxes at {each}" if each else "no boxes"
            shown.append(Shown(draw_tile(picture, self.canvas, outlines, TILE), weights, heading))
        return shown

    def loss(self, model: nn.Module, batch: DetectionBatch, part: slice) -> Tensor:
        parts = self._losses(model(batch[0][part]), batch[1][part]).mean(0)
        return torch.cat([parts.sum(0, keepdim=True), parts])

    def evaluate(self, model: nn.Module, split: Split) -> Scores:
        rows, outcomes = self.rows[split], []
        mine = self.ranks.share(rows)
        size = self.pass_size
        for start in range(0, len(mine), size):
            self.ranks.pulse()
            part = mine[start : start + size]
            views = [View(window, (0, 0), False) for window in whole(len(part))]
            x, scenes = self._staged(part, self.exact_loader.images(part), views)
            self.exact_loader.prefetch(mine[start + size : start + 2 * size])
            outputs = model(x)
            each = self._losses(outputs, upload(self.assign(scenes), x.device)).sum(1, keepdim=True)
            for row, loss, cells in zip(part.tolist(), each, scored(outputs), strict=True):
                found = detections(cells, self._shown(row), self.store.boxes.sizes[row].tolist())
                padded = F.pad(found, (0, 0, 0, MOST_BOXES - len(found)))
                outcomes.append(torch.cat([loss, padded.flatten()])[None])
        everyone = self.ranks.gather(outcomes, len(rows)).cpu().numpy()
        self.ranks.work_alone()  # Matching 100,000 images' boxes takes many minutes.
        boxes = [it[it[:, 4] > 0] for it in everyone[:, 1:].reshape(len(rows), MOST_BOXES, -1)]
        return DetectionScores(everyone[:, 0], boxes, self.store, rows)

    def probe(self, model: nn.Module, final: bool) -> dict[str, float]:
        return {}

    def _losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # FCOS divides by the batch's own cells with objects. By their usual number instead, the
        # loss is a mean over images, which ranks and micro-batches can split any way.
        return losses(outputs, targets) / self.cells_each

    def _staged(
        self, rows: Rows, images: Iterable[Tensor], views: Iterable[View]
    ) -> tuple[Tensor, list[Boxes]]:
        canvases, scenes = blank(len(rows), self.canvas, self.card.mean, self.ranks.device), []
        table = self.store.boxes
        for row, canvas, image, view in zip(rows.tolist(), canvases, images, views, strict=True):
            boxes = weighted(table[row])
            boxes["corners"] /= np.tile(table.sizes[row], 2)
            scenes.append(place(canvas, image, boxes, self._shown(row), view))
        return self.normalise(canvases), scenes

    def _shown(self, row: int) -> Size:
        return fitted(self.store.boxes.sizes[row].tolist(), self.recipe.image_size, self.canvas)
