"""Prediction from sounds."""

from __future__ import annotations

from contextlib import suppress
from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np

from mixcore.data import sound
from mixcore.inference.predictor import HUGE_VALUES, Array
from mixcore.schemas.dataset import Clip
from mixcore.schemas.model_card import ModelCard
from mixcore.tasks.classification.predict import ClassPredictor, MultilabelPredictor

if TYPE_CHECKING:
    import torch
    from torch import nn


class SoundPredictor(ClassPredictor):
    input_name, suffixes = "wave", sound.SUFFIXES

    def __init__(self, card: ModelCard) -> None:
        super().__init__(card)
        self.clip = clip = Clip.of(card.spec)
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

        from mixcore.tasks.audio.spectrogram import LogMel

        pictures = LogMel(self.clip, self.card.image_size).to(device)
        return nn.Sequential(pictures, super().graph(network, device))


class MultilabelSoundPredictor(SoundPredictor, MultilabelPredictor):
    pass


PREDICTORS = {"speech": SoundPredictor, "speech_multilabel": MultilabelSoundPredictor}
