"""Importing sounds: the rate and the length that suit them, and their copies."""

import math
import statistics
from typing import NamedTuple

import numpy as np

from mixcore.data.decode import Pixels
from mixcore.data.importer.sample_format import SampleFormat
from mixcore.data.importer.sample_index import SampleIndex, digest
from mixcore.data.importer.source import Sample, Source
from mixcore.data.media import SOUNDS
from mixcore.data.sound import read
from mixcore.data.store import Rows, Store
from mixcore.errors import DataError
from mixcore.runtime.progress import OnProgress
from mixcore.schemas.dataset import Clip, Manifest

USUAL_RATE, LONGEST_SECONDS = 16_000, 10
WHOLE_SHARE = 0.95
"""The clip is long enough for this share of the sounds."""
MEAN, STD = 0.3, 0.25
"""The statistics of a typical spectrogram, whose values run from 0 to 1."""


class _Facts(NamedTuple):
    rate: int
    seconds: float
    sound: int
    """A hash that lossless copies share, in any container."""
    silent: bool


class SoundFormat(SampleFormat):
    medium = SOUNDS

    def __init__(self, source: Source, first: list[Sample]) -> None:
        super().__init__(source, first)
        self.open, self.pack = _facts, _pack
        self.found: list[_Facts] = []

    def add(self, packed: list[_Facts]) -> list[bytes]:
        self.found += packed
        return []

    def manifest(self, index: SampleIndex) -> Manifest:
        rates, lengths, _, silent = zip(*self.found, strict=True)
        if all(silent):
            raise DataError("Every sound is silent. Do their channels cancel each other?")
        seconds = min(math.ceil(10 * np.quantile(lengths, WHOLE_SHARE)) / 10, LONGEST_SECONDS)
        rate = max(1000, min(statistics.median_low(rates), USUAL_RATE))
        return Manifest(
            task="speech",
            multilabel=self.source.multilabel,
            classes=index.classes,
            side=32 if seconds <= 1.2 else 64 if seconds <= 3 else 128,
            mean=[MEAN] * 3,
            std=[STD] * 3,
            flippable=False,
            clip=Clip(rate=rate, seconds=seconds),
        )

    def copies(self, store: Store, progress: OnProgress) -> Rows:
        hashes = np.array([facts.sound for facts in self.found], np.uint64)
        _, first, sound_of = np.unique(hashes, return_index=True, return_inverse=True)
        return first[sound_of]

    @staticmethod
    def picture(store: Store, row: int, size: int) -> Pixels:
        from mixcore.tasks.audio.spectrogram import picture  # Importing images needs no torch.

        assert store.manifest.clip
        return picture(store.originals[row], store.manifest.clip, size)


FORMAT = SoundFormat


def _facts(data: bytes) -> _Facts:
    wave, rate = read(data)
    return _Facts(rate, len(wave) / rate, digest(wave.tobytes()), not wave.any())


def _pack(found: list[_Facts], training: list[bool]) -> list[_Facts]:
    return found
