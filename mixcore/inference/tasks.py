"""What prediction does differently for each task: bytes to an input, and outputs to a row.

A model in ONNX needs neither a network nor a graph, so only they import torch.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from io import BytesIO
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mixcore.data import decode, sound
from mixcore.models.file import ModelCard
from mixcore.predictions import THRESHOLD, Prediction

if TYPE_CHECKING:
    import torch
    from torch import nn

    from mixcore.recipe import Recipe

Array = NDArray[Any]

HUGE_VALUES = 25_000_000
"""Pixels of an image, or samples of a sound."""


class Classification:
    input_name, output_name = "pixels", "scores"
    suffixes: Collection[str] = decode.SUFFIXES
    """Of the files in a folder that are predicted."""
    exclusive = True
    """Whether a sample has exactly one label."""

    def __init__(self, card: ModelCard) -> None:
        self.card, side = card, card.image_size
        self.size = 3 * side**2
        """The values in one input."""
        self.preprocessing = (
            f"uint8 RGB of shape (batch, {side}, {side}, 3): the upright image, on white, resized "
            "to that square with Pillow's bicubic filter and no crop. The graph normalises it."
        )

    def network(self, recipe: Recipe) -> nn.Module:
        from mixcore.models import registry

        return registry.build(recipe, len(self.card.classes), False)

    def is_huge(self, data: bytes) -> bool:
        """Whether `read` takes a hundred megabytes or more, which a small file can."""
        image = decode.open_image(data)
        scaled_as_read = image.format in ("JPEG", "MPO") and "progressive" not in image.info
        return image.width * image.height > HUGE_VALUES and not scaled_as_read

    def read(self, data: bytes) -> Any:
        return decode.decode(data, self.card.image_size)[0]

    def batch(self, inputs: list[Any]) -> Array:
        return np.stack(inputs)

    def examples(self, count: int) -> Array:
        """Inputs to trace and check an export with."""
        side = self.card.image_size
        return np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)

    def graph(self, network: nn.Module, device: torch.device) -> nn.Module:
        """From a batch of what `read` gives to what `row` takes."""
        from mixcore.inference.scorer import Scorer

        return Scorer(self.card, network, self.exclusive, device)

    def row(self, file: str, scores: Array, given: Any) -> Prediction:
        """`given` is what `read` made of the file."""
        classes = self.card.classes
        by_class = dict(zip(classes, scores.tolist(), strict=True))
        return Prediction(file=file, label=classes[scores.argmax()], scores=by_class)


class Multilabel(Classification):
    exclusive = False

    def row(self, file: str, scores: Array, given: Any) -> Prediction:
        row = super().row(file, scores, given)
        found = (label for label, score in row.scores.items() if score >= THRESHOLD)
        row.labels = sorted(found, key=row.scores.__getitem__, reverse=True)
        return row


class Speech(Classification):
    input_name, suffixes = "wave", sound.SUFFIXES

    def __init__(self, card: ModelCard) -> None:
        super().__init__(card)
        self.clip = clip = sound.Clip.of(card.spec)
        self.size = max(self.size, clip.length)
        self.preprocessing = (
            f"int16 of shape (batch, {clip.length}): the mean of the channels at {clip.rate} Hz, "
            "less its offset, centred in silence or cut to its loudest part, and scaled to a peak "
            f"of 32767 by a gain of {sound.MAX_GAIN} at most. The graph makes the spectrogram."
        )

    def is_huge(self, data: bytes) -> bool:
        import soundfile

        with suppress(soundfile.SoundFileError), soundfile.SoundFile(BytesIO(data)) as file:
            return bool(file.frames * file.channels > HUGE_VALUES)
        return False  # `read` says what is wrong with it.

    def read(self, data: bytes) -> Array:
        return sound.decode_sound(data, self.clip)

    def examples(self, count: int) -> Array:
        return np.random.default_rng(0).integers(-999, 999, (count, self.clip.length), np.int16)

    def graph(self, network: nn.Module, device: torch.device) -> nn.Module:
        from torch import nn

        from mixcore.data.spectrogram import LogMel

        pictures = LogMel(self.clip, self.card.image_size).to(device)
        return nn.Sequential(pictures, super().graph(network, device))


class SpeechMultilabel(Speech, Multilabel):
    pass
