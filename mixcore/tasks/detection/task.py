"""Detection, as a task of the training loop."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from mixcore.data.crops import whole
from mixcore.data.store import Rows, Store
from mixcore.data.thumbnails import TILE
from mixcore.devices import upload
from mixcore.errors import TrainingError
from mixcore.models.transfer import load_except
from mixcore.schemas.dataset import Split
from mixcore.schemas.job import JobSpec
from mixcore.tasks.detection import model as fcos
from mixcore.tasks.detection.boxes import BoxTable, CornerBoxes, areas
from mixcore.tasks.detection.canvas import Size, blank, canvas_for, fitted
from mixcore.tasks.detection.defaults import DetectionFacts, detection_defaults
from mixcore.tasks.detection.drawing import Outline, colour_of, draw_tile
from mixcore.tasks.detection.loss import NEIGHBOURS, Assigner, losses
from mixcore.tasks.detection.mixing import View, mix_boxes, place, weighted
from mixcore.tasks.detection.scores import DetectionScores
from mixcore.tasks.images import ImageTask
from mixcore.training.defaults import PHOTO_MODEL, Devices, resolve
from mixcore.training.ranks import Ranks
from mixcore.training.task import Position, PreviewSample, Scores, Shard

DetectionBatch = tuple[Tensor, Tensor]


class DetectionTask(ImageTask):
    metrics: tuple[str, ...] = ("class_loss", "box_loss", "iou_loss")

    def __init__(
        self, spec: JobSpec, store: Store, ranks: Ranks, init_from: Path | None, devices: Devices
    ) -> None:
        super().__init__(spec, store, ranks, init_from, devices)
        manifest = store.manifest
        self.boxes = table = BoxTable(store.folder)
        train = self.rows["train"]
        sides = np.concatenate(
            [np.sqrt(areas(table[row]["corners"])) / table.sizes[row].max() for row in train]
        )
        if not len(sides):
            raise TrainingError("No training image has a box. Raise train_limit.")
        self.cells_each = len(NEIGHBOURS) * max(len(sides) / len(train), 1)
        self.entry = self.find_model(PHOTO_MODEL)
        facts = spec, self.entry, len(train), manifest.side, manifest.flippable, devices
        run = DetectionFacts(*facts, self.parent, small_box=float(np.quantile(sides, 0.1)))
        recipe = resolve(run, self.rules, detection_defaults(run))
        self.canvas = canvas_for(table.sizes, recipe.image_size)
        self.assign = Assigner(self.canvas)
        self.adopt(recipe, self.canvas)

    def build_model(self, initialise: bool) -> nn.Module:
        recipe, parent = self.recipe, self.parent
        fcos.check_backbone(recipe.model)
        weights = load_file(self.init_from) if initialise and self.init_from else {}
        whole = bool(parent and parent.task == self.card.task)
        download = initialise and recipe.pretrained
        backbone = fcos.build_backbone(recipe.model, download, {} if whole else weights)
        model = fcos.Detector(backbone, len(self.card.classes), self.canvas)
        if parent and whole and weights:
            same = parent.classes == self.card.classes
            load_except(model, weights, None if same else model.get_submodule(fcos.CLASS_LAYER))
        self.install(model)
        return model

    def classifier(self, model: Any) -> nn.Module:
        """The pyramid and the head, so that `freeze` is a share of the backbone alone."""
        return nn.ModuleList([model.pyramid, model.head])

    def batch(self, shard: Shard, at: Position) -> DetectionBatch:
        x, scenes = self.mixed(shard, at)
        return x, upload(self.assign(scenes), x.device)

    def mixed(self, shard: Shard, at: Position) -> tuple[Tensor, list[CornerBoxes]]:
        """A training batch, and each image's weighted boxes."""
        (rows, draws, plan), settings = self.samples(shard, at), self.recipe.augment
        reach = (settings.shift * np.array([self._shown(row) for row in rows.tolist()])).astype(int)
        flips = self.flips(rows, at) & settings.flip
        views = map(View, draws.windows(settings), draws.offsets(reach).tolist(), flips)
        x, scenes = self._placed(rows, self.loader.images(rows), views)
        x, _ = self.mixer.apply(x, torch.zeros(len(rows), dtype=torch.int64), plan)
        return x, mix_boxes(scenes, plan)

    def show(self, rows: Rows, at: Position, count: int) -> list[PreviewSample]:
        """Preview samples with their boxes drawn. A class's weight is the sum over its boxes."""
        self.bypass_cache()
        (x, scenes), shown = self.mixed(Shard.whole(rows), at), []
        for picture, boxes in zip(self.normalise.undo(x[:count]).numpy(), scenes, strict=False):
            boxes = boxes[~boxes["crowd"]]
            outlines = [Outline(box["corners"], colour_of(box["label"])) for box in boxes]
            totals = np.bincount(boxes["label"], boxes["weight"]).round(4).tolist()
            weights = {name: it for name, it in zip(self.card.classes, totals, strict=False) if it}
            each = " and ".join(f"{weight:.2f}" for weight in np.unique(boxes["weight"]))
            heading = f"boxes at {each}" if each else "no boxes"
            tile = draw_tile(picture, self.canvas, outlines, TILE)
            shown.append(PreviewSample(tile, weights, heading))
        return shown

    def loss(self, model: nn.Module, batch: DetectionBatch, part: slice) -> Tensor:
        parts = self._losses(model(batch[0][part]), batch[1][part]).mean(0)
        return torch.cat([parts.sum(0, keepdim=True), parts])

    def evaluate(self, model: nn.Module, split: Split) -> Scores:
        rows, outcomes = self.rows[split], []
        mine = self.ranks.shard(rows)
        size = self.pass_size
        for start in range(0, len(mine), size):
            self.ranks.heartbeat()
            part = mine[start : start + size]
            views = [View(window, (0, 0), False) for window in whole(len(part))]
            x, scenes = self._placed(part, self.exact_loader.images(part), views)
            self.exact_loader.prefetch(mine[start + size : start + 2 * size])
            outputs = model(x)
            each = self._losses(outputs, upload(self.assign(scenes), x.device)).sum(1, keepdim=True)
            for row, loss, cells in zip(part.tolist(), each, fcos.scored(outputs), strict=True):
                found = fcos.detections(cells, self._shown(row), self.boxes.sizes[row].tolist())
                padded = F.pad(found, (0, 0, 0, fcos.MOST_BOXES - len(found)))
                outcomes.append(torch.cat([loss, padded.flatten()])[None])
        everyone = self.ranks.gather(outcomes, len(rows)).cpu().numpy()
        self.ranks.suspend_deadline()  # Matching 100,000 images' boxes takes many minutes.
        boxes = [it[it[:, 4] > 0] for it in everyone[:, 1:].reshape(len(rows), fcos.MOST_BOXES, -1)]
        return DetectionScores(everyone[:, 0], boxes, self.store, self.boxes, rows)

    def _losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # FCOS divides by the batch's own cells with objects. By their usual number instead, the
        # loss is a mean over images, which ranks and micro-batches can split any way.
        return losses(outputs, targets) / self.cells_each

    def _placed(
        self, rows: Rows, images: Iterable[Tensor], views: Iterable[View]
    ) -> tuple[Tensor, list[CornerBoxes]]:
        canvases, scenes = blank(len(rows), self.canvas, self.card.mean, self.ranks.device), []
        table = self.boxes
        for row, canvas, image, view in zip(rows.tolist(), canvases, images, views, strict=True):
            boxes = weighted(table[row])
            boxes["corners"] /= np.tile(table.sizes[row], 2)
            scenes.append(place(canvas, image, boxes, self._shown(row), view))
        return self.normalise(canvases), scenes

    def _shown(self, row: int) -> Size:
        return fitted(self.boxes.sizes[row].tolist(), self.recipe.image_size, self.canvas)


TASK = DetectionTask
