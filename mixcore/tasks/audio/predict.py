"""Prediction from sounds."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mixcore.data import sound, sound_file
from mixcore.inference.predictor import HUGE_VALUES, Array
from mixcore.schemas.dataset import Clip
from mixcore.schemas.model_card import ModelCard
from mixcore.tasks.classification.predict import ClassPredictor, MultilabelPredictor

if TYPE_CHECKING:
    import torch
    from torch import nn


class SoundPredictor(ClassPredictor):
    input_name, suffixes = "wave", sound_file.SUFFIXES

    def __init__(self, card: ModelCard) -> None:
        super().__init__(card)
        self.clip = clip = Clip.of(card)
        self.size = max(self.size, clip.length)
        inverted = ", with those that oppose the loudest inverted," if clip.version > 1 else ""
        kept = f"{sound.PIECES} most salient pieces" if sound.in_pieces(clip) else "loudest part"
        self.preprocessing = (
            f"int16 of shape (batch, {clip.length}): the mean of the channels{inverted} at "
            f"{clip.rate} Hz, less its offset, centred in silence or cut to its {kept}, and scaled "
            f"to a peak of 32767 by a gain of {clip.max_gain} at most. The graph makes the "
            "spectrogram."
        )

    def is_huge(self, data: bytes) -> bool:
        return sound_file.has_more_values(data, HUGE_VALUES)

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
