"""Prediction with a detector."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mixcore.errors import StorageError
from mixcore.inference.predictor import Array, Predictor
from mixcore.schemas.model_card import ModelCard
from mixcore.schemas.predictions import Box, Prediction
from mixcore.schemas.recipe import Recipe
from mixcore.tasks.detection.boxes import frame_of
from mixcore.tasks.detection.canvas import Size, blank, fitted, resized
from mixcore.tasks.detection.model import Detector, build_backbone, detections, scored


class Placed(NamedTuple):
    canvas: Array
    shown: Size
    size: Size


class DetectionPredictor(Predictor):
    output_name = "cells"

    def __init__(self, card: ModelCard) -> None:
        super().__init__(card)
        if not card.canvas:
            raise StorageError("The detector's card has no canvas.")
        self.canvas = width, height = card.canvas
        self.size = 3 * width * height
        self.preprocessing = (
            f"uint8 RGB of shape (batch, {height}, {width}, 3): {self.image_in_words}, resized in "
            f"proportion to a longer side of {card.image_size} or less if it would not fit, at the "
            "top left, on the mean colour. The graph normalises it."
        )

    def network(self, recipe: Recipe) -> nn.Module:
        return Detector(build_backbone(recipe.model), len(self.card.classes), self.canvas)

    def read(self, data: bytes) -> Placed:
        side, size = self.card.image_size, frame_of(data).size
        width, height = shown = fitted(size, side, self.canvas)
        [canvas] = blank(1, self.canvas, self.card.mean, torch.device("cpu"))
        # By way of a square, as training's images come from their cache.
        canvas[:height, :width] = resized(torch.tensor(super().read(data)), shown)
        return Placed(canvas.numpy(), shown, size)

    def batch(self, inputs: list[Placed]) -> Array:
        return np.stack([placed.canvas for placed in inputs])

    def examples(self, count: int) -> Array:
        return np.random.default_rng(0).integers(0, 256, (count, *self.canvas[::-1], 3), np.uint8)

    def activate(self, outputs: Tensor) -> Tensor:
        """Each cell's corners, as shares of the canvas, and then each class's score."""
        cells = scored(outputs)
        return torch.cat([cells[..., :4] / cells.new_tensor(self.canvas * 2), cells[..., 4:]], 2)

    def boxes(self, outputs: Array, given: Placed) -> Tensor:
        """An image's boxes, the best first, as rows of four corners, a score and a class."""
        cells = torch.tensor(outputs)
        cells[:, :4] *= torch.tensor(self.canvas * 2)
        return detections(cells, given.shown, given.size)

    def row(self, file: str, outputs: Array, given: Placed) -> Prediction:
        classes = self.card.classes
        boxes = [
            Box(label=classes[int(label)], score=score, box=[round(at, 2) for at in corners])
            for *corners, score, label in self.boxes(outputs, given).tolist()
        ]
        best = dict.fromkeys(classes, 0.0) | {box.label: box.score for box in reversed(boxes)}
        label = boxes[0].label if boxes else None
        return Prediction(file=file, label=label, scores=best, boxes=boxes)


PREDICTORS = {"detection": DetectionPredictor}
