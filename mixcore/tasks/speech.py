"""Sounds are classified as pictures of their spectrograms, which is where they are mixed."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from mixcore.data.sound import Clip, decode_sound
from mixcore.data.spectrogram import LogMel, delay
from mixcore.data.store import Rows
from mixcore.recipe import Augmentation
from mixcore.tasks.image import ImageClassification


class SpeechClassification(ImageClassification):
    @cached_property
    def clip(self) -> Clip:
        return Clip.of(self.card.spec)

    @cached_property
    def log_mel(self) -> LogMel:
        return LogMel(self.clip, self.recipe.image_size).to(self.ranks.device)

    def cache(self) -> NDArray[Any]:
        return self.store.waves(self.clip)

    def decode(self, data: bytes) -> NDArray[Any]:
        return decode_sound(data, self.clip)

    def pictures(self, rows: Rows) -> Tensor:
        pictures: Tensor = self.log_mel(self.feed.get(rows))
        return pictures

    def to_augment(self, rows: Rows, rng: np.random.Generator) -> tuple[Tensor, Augmentation]:
        """A shift moves the wave, since a picture would also move in pitch."""
        settings = self.recipe.augment
        reach = round(settings.shift * self.clip.length)
        waves = delay(self.feed.get(rows), rng.integers(-reach, reach + 1, len(rows)))
        return self.log_mel(waves), settings.model_copy(update={"shift": 0})
