"""Sounds are classified as pictures of their spectrograms, which is where they are mixed."""

from functools import cached_property
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from mixcore.data import caches
from mixcore.data.augment import Draws
from mixcore.data.crops import crop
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

    @cached_property
    def cache(self) -> caches.Cache:
        return caches.waves(self.clip)

    def decode(self, data: bytes) -> NDArray[Any]:
        return decode_sound(data, self.clip)

    def pictures(self, rows: Rows) -> Tensor:
        pictures: Tensor = self.log_mel(self.loader.batch(rows))
        return pictures

    def to_augment(self, rows: Rows, draws: Draws, size: int) -> tuple[Tensor, Augmentation]:
        """A shift moves the wave, since a picture would also move in pitch."""
        settings = self.recipe.augment
        offsets = draws.offsets(round(settings.shift * self.clip.length))[:, 0]
        pictures = self.log_mel(delay(self.loader.batch(rows), offsets))
        left = settings.model_copy(update={"shift": 0})
        return crop(pictures, draws.windows(settings), size), left
