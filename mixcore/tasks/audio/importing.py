"""Importing sounds: the clip that suits them, and their copies."""

from importlib import import_module
from typing import Any

import numpy as np

from mixcore.data.decode import Pixels
from mixcore.data.importer.sample_format import SampleFormat
from mixcore.data.importer.sample_index import SampleIndex
from mixcore.data.importer.source import Sample, Source
from mixcore.data.media import SOUNDS
from mixcore.data.store import Rows, Store
from mixcore.runtime.progress import OnProgress
from mixcore.schemas.dataset import ImportReport, Manifest
from mixcore.tasks.audio import survey

MEAN, STD = 0.3, 0.25
"""The statistics of a typical spectrogram, whose values run from 0 to 1."""


class SoundFormat(SampleFormat):
    medium = SOUNDS

    def __init__(self, source: Source, first: list[Sample]) -> None:
        super().__init__(source, first)
        import_module("av")  # Once, before the processes that decode are forked.
        self.open, self.pack = survey.measure, _pack
        self.chunks: list[survey.Facts] = []

    @property
    def facts(self) -> survey.Facts:
        return np.concatenate(self.chunks)

    def add(self, packed: survey.Facts) -> list[bytes]:
        self.chunks.append(packed)
        return []

    def manifest(self, index: SampleIndex) -> Manifest:
        classes = None if self.source.multilabel else index.records["label"]
        clip = survey.choose_clip(self.facts, classes)
        return Manifest(
            task="speech",
            multilabel=self.source.multilabel,
            classes=index.classes,
            side=32 if clip.seconds <= 1.2 else 64 if clip.seconds <= 3 else 128,
            mean=[MEAN] * 3,
            std=[STD] * 3,
            flippable=False,
            clip=clip,
        )

    def copies(self, store: Store, progress: OnProgress) -> Rows:
        _, first, sound_of = np.unique(self.facts["hash"], return_index=True, return_inverse=True)
        return first[sound_of]

    def write_labels(self, store: Store, report: ImportReport) -> int:
        assert store.manifest.clip
        report.notes += survey.notes(self.facts, store.manifest.clip, store)
        return 0

    @staticmethod
    def picture(store: Store, row: int, size: int) -> Pixels:
        from mixcore.tasks.audio.spectrogram import picture  # Importing images needs no torch.

        assert store.manifest.clip
        return picture(store.originals[row], store.manifest.clip, size)


FORMAT = SoundFormat


def _pack(found: list[tuple[Any, ...]], training: list[bool]) -> survey.Facts:
    return np.array(found, survey.FACTS)
