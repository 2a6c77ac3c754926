"""Importing images: their statistics, their copies, and the cache that is built on the way."""

import statistics
from abc import abstractmethod
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mixcore.data import caches
from mixcore.data.decode import Pixels, decode, open_image
from mixcore.data.importer.duplicates import OVERSAMPLING, find_copies, sketch, smooth_square
from mixcore.data.importer.lookalikes import Images
from mixcore.data.importer.sample_format import SampleFormat
from mixcore.data.importer.sample_index import SampleIndex
from mixcore.data.importer.source import Sample, Source
from mixcore.data.media import IMAGES
from mixcore.data.photos import USUAL_SIDE, shrink, unpack
from mixcore.data.store import SKETCHES, Rows, Store
from mixcore.data.thumbnails import TILE
from mixcore.errors import DataError
from mixcore.runtime.progress import OnProgress
from mixcore.runtime.storage import write_file
from mixcore.schemas.dataset import Manifest
from mixcore.schemas.recipe import SMALL_SIDE

DARKEST = 4 / 255
"""Below this root mean square, 8 bits hold next to nothing of the images."""


class _Opened(NamedTuple):
    record: bytes
    """The image's record in the cache."""
    square: Pixels
    side: int


class _Packed(NamedTuple):
    records: list[bytes]
    sides: list[int]
    moments: NDArray[np.float64]
    """For each channel of the training images, the sums of 1, x and x squared."""
    sketches: Pixels


class ImageFormat(SampleFormat):
    medium = IMAGES

    def __init__(self, source: Source, first: list[Sample]) -> None:
        super().__init__(source, first)
        sides = []
        for sample in first:
            with suppress(Exception):  # The full pass names each unreadable file.
                sides.append(max(open_image(sample.read()).size))
        typical_side = statistics.median_low(sides or [0])
        # Each image is decoded to prove that it can be, so the likeliest cache comes for nothing.
        self.photos = typical_side > SMALL_SIDE
        self.size = size = min(max(typical_side, 4), SMALL_SIDE)
        """The side of the squares that statistics and copies are found from."""
        cache = caches.photos(USUAL_SIDE) if self.photos else caches.squares(size)
        self.cache: caches.Cache = cache
        self.chunk_size = self.cache.chunk_size
        self.open = partial(_open_photo if self.photos else _open, size)
        self.pack = partial(_pack, size)
        self.sides: Counter[int] = Counter()
        self.moments, self.sketches = np.zeros((3, 3)), [sketch(np.zeros(0, np.uint8))]

    @property
    @abstractmethod
    def task(self) -> str: ...

    def add(self, packed: _Packed) -> list[bytes]:
        self.sides.update(packed.sides)
        self.moments += packed.moments
        self.sketches.append(packed.sketches)
        return packed.records

    def manifest(self, index: SampleIndex) -> Manifest:
        mean, square = self.moments[1:] / self.moments[0]
        if square.max() < DARKEST**2:
            raise DataError(
                "The images are all but black. If they are 16-bit files that use a small part of "
                "their range, scale them to fill it."
            )
        return Manifest(
            task=self.task,
            multilabel=self.source.multilabel,
            classes=index.classes,
            side=statistics.median_low(self.sides.elements()),
            mean=mean.round(4).tolist(),
            std=np.sqrt((square - mean**2).clip(1e-4)).round(4).tolist(),
            flippable=self.source.flippable,
        )

    def copies(self, store: Store, progress: OnProgress) -> Rows:
        sketches = np.concatenate(self.sketches)
        write_file(store.folder / SKETCHES, sketches.tobytes())
        files = self.cache.files(store.folder, len(store.samples))

        def square(row: int) -> Pixels:
            if self.photos:
                return smooth_square(unpack(files[row], OVERSAMPLING * self.size), self.size)
            return np.frombuffer(files[row], np.uint8).reshape(self.size, self.size, 3)

        images = Images(square, store.originals.__getitem__)
        return find_copies(store.samples["hash"], sketches, images, progress)

    def tile(self, store: Store, row: int, classes: str) -> tuple[Pixels, str]:
        return self.picture(store, row, TILE if self.photos else self.size), classes


def _open(size: int, data: bytes) -> _Opened:
    pixels, side = decode(data, size)
    return _Opened(pixels.tobytes(), pixels, side)


def _open_photo(size: int, data: bytes) -> _Opened:
    record, image, side = shrink(data, USUAL_SIDE)
    return _Opened(record, _square(image, size), side)


def _square(image: Image.Image, size: int) -> Pixels:
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=2))


def _pack(size: int, images: list[_Opened], training: list[bool]) -> _Packed:
    pixels = np.array([image.square for image in images], np.uint8).reshape(-1, size, size, 3)
    stride = max(1, size // 10)
    spots = pixels[np.array(training, bool), ::stride, ::stride].reshape(-1, 3).T
    values = np.ascontiguousarray(spots) / 255  # Sums along a stride are slow.
    moments = np.stack([np.full(3, values.shape[1]), values.sum(1), (values**2).sum(1)])
    records, sides = [image.record for image in images], [image.side for image in images]
    return _Packed(records, sides, moments, sketch(pixels))
