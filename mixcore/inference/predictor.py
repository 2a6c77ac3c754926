"""What prediction does differently for each task: bytes to an input, and outputs to a row.

A model in ONNX needs neither a network nor a graph, so only they import torch.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mixcore.data import decode
from mixcore.data.media import IMAGES
from mixcore.schemas.decoding import spell_range
from mixcore.schemas.model_card import ModelCard
from mixcore.schemas.predictions import Prediction
from mixcore.schemas.recipe import Recipe
from mixcore.schemas.tasks import task_module

if TYPE_CHECKING:
    import torch
    from torch import nn


Array = NDArray[Any]

HUGE_VALUES = 25_000_000
"""An input with more pixels, or samples of sound, than this counts as huge."""


class Predictor(ABC):
    """A task's steps before and after the network. The defaults suit square images."""

    input_name, output_name = "pixels", "scores"
    suffixes: Collection[str] = IMAGES.suffixes
    """The suffixes of the files in a folder that are predicted."""

    def __init__(self, card: ModelCard) -> None:
        self.card, side = card, card.image_size
        self.size = 3 * side**2
        """The number of values in one input."""
        if card.decoding.value_range:
            self.input_name = "scaled_pixels"  # Code that does not scale fails, and is not misled.
        self.preprocessing = (
            f"uint8 RGB of shape (batch, {side}, {side}, 3): {self.image_in_words}, resized "
            "to that square with Pillow's bicubic filter and no crop. The graph normalises it."
        )

    @property
    def image_in_words(self) -> str:
        decoding = self.card.decoding
        steps = ["the upright image"]
        for kind, ends in (("values", decoding.value_range), ("floats", decoding.float_range)):
            if ends:
                steps.append(f"with {kind} {spell_range(ends)} scaled to 0 to 255 and clipped")
        return ", ".join([*steps, "on white" if decoding.alpha else "without its alpha band"])

    def network(self, recipe: Recipe) -> nn.Module:
        from mixcore.models.registry import model_entry

        return model_entry(recipe.model).build(recipe, len(self.card.classes), False)

    def is_huge(self, data: bytes) -> bool:
        """Whether `read` takes a hundred megabytes or more, which a small file can."""
        image = decode.open_image(data)
        scaled_as_read = image.format in ("JPEG", "MPO") and "progressive" not in image.info
        return image.width * image.height > HUGE_VALUES and not scaled_as_read

    def read(self, data: bytes) -> Any:
        return decode.decode(data, self.card.image_size, self.card.decoding)[0]

    def batch(self, inputs: list[Any]) -> Array:
        return np.stack(inputs)

    def examples(self, count: int) -> Array:
        """Inputs to trace and check an export with."""
        side = self.card.image_size
        return np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)

    def graph(self, network: nn.Module, device: torch.device) -> nn.Module:
        """The module that maps a batch of what `read` gives to what `row` takes."""
        from mixcore.inference.graph import InferenceGraph

        return InferenceGraph(self.card, network, self.activate, device)

    @abstractmethod
    def activate(self, outputs: torch.Tensor) -> torch.Tensor:
        """From the network's outputs to the graph's."""

    @abstractmethod
    def row(self, file: str, outputs: Array, given: Any) -> Prediction:
        """The prediction for one file. `given` is what `read` made of it."""


def predictor_of(card: ModelCard) -> Predictor:
    predictor: Predictor = task_module(card.task, "predict").PREDICTORS[card.task](card)
    return predictor
