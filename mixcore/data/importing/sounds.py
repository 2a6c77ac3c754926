"""Sounds, as a medium to import."""

import math
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mixcore.data.decode import Pixels
from mixcore.data.importing.census import Register, digest
from mixcore.data.sheet import TILE
from mixcore.data.sound import FORMATS, Clip, read
from mixcore.data.source import Progress, Source
from mixcore.data.store import Manifest, Rows, Store
from mixcore.errors import DataError

USUAL_RATE, LONGEST_SECONDS = 16_000, 10
WHOLE_SHARE = 0.95
"""The clip is long enough for this share of the sounds."""
MEAN, STD = 0.3, 0.25
"""Of a typical spectrogram, from 0 to 1."""


class _Facts(NamedTuple):
    rate: int
    seconds: float
    sound: int
    """A hash that lossless copies share, in any container."""
    silent: bool


class Sounds:
    plural = "sounds"
    formats: tuple[str, ...] = FORMATS
    per_chunk = 64
    cache = None

    def __init__(self) -> None:
        self.open: Callable[[bytes], Any] = _facts
        self.pack: Callable[[list[Any], list[bool]], Any] = _as_they_are
        self.found: list[_Facts] = []

    def add(self, packed: list[_Facts]) -> list[bytes]:
        self.found += packed
        return []

    def manifest(self, source: Source, register: Register) -> Manifest:
        rates, lengths, _, silent = zip(*self.found, strict=True)
        if all(silent):
            raise DataError("Every sound is silent. Do their channels cancel each other?")
        seconds = min(math.ceil(10 * np.quantile(lengths, WHOLE_SHARE)) / 10, LONGEST_SECONDS)
        rate = max(1000, min(statistics.median_low(rates), USUAL_RATE))
        return Manifest(
            task="speech",
            multilabel=source.multilabel,
            classes=register.classes,
            side=32 if seconds <= 1.2 else 64 if seconds <= 3 else 128,
            mean=[MEAN] * 3,
            std=[STD] * 3,
            flippable=False,
            clip=Clip(rate=rate, seconds=seconds),
        )

    def copies(self, store: Store, progress: Progress) -> Rows:
        hashes = np.array([facts.sound for facts in self.found], np.uint64)
        _, first, sound_of = np.unique(hashes, return_index=True, return_inverse=True)
        return first[sound_of]

    def picture(self, store: Store, row: int) -> Pixels:
        return store.picture(row, TILE)


def _facts(data: bytes) -> _Facts:
    wave, rate = read(data)
    return _Facts(rate, len(wave) / rate, digest(wave.tobytes()), not wave.any())


def _as_they_are(found: list[_Facts], training: list[bool]) -> list[_Facts]:
    return found
