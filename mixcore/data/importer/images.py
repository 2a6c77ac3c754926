"""Importing images: their statistics, their copies, and the cache that is built on the way."""

import json
import statistics
from abc import abstractmethod
from collections import Counter
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mixcore.data import caches
from mixcore.data.decode import Pixels, decode_opened, open_image
from mixcore.data.importer.duplicates import OVERSAMPLING, find_copies, sketch, smooth_square
from mixcore.data.importer.lookalikes import Images
from mixcore.data.importer.sample_format import SampleFormat
from mixcore.data.importer.sample_index import SampleIndex
from mixcore.data.importer.source import Sample, Source
from mixcore.data.importer.survey import (
    ORDINARY,
    Traits,
    choose_decoding,
    decoding_notes,
    traits_of,
)
from mixcore.data.media import IMAGES
from mixcore.data.packed import PackedFiles
from mixcore.data.photos import USUAL_SIDE, shrink_opened, unpack
from mixcore.data.store import NAMES, ORIGINALS, SKETCHES, Rows, Store
from mixcore.data.thumbnails import TILE
from mixcore.errors import DataError
from mixcore.runtime.parallel import map_chunks
from mixcore.runtime.progress import OnProgress
from mixcore.runtime.storage import write_file
from mixcore.schemas.dataset import SPLITS, Manifest
from mixcore.schemas.decoding import DEFAULT_DECODING, Decoding
from mixcore.schemas.recipe import SMALL_SIDE

DARKEST = 4 / 255
"""Below this root mean square, 8 bits hold next to nothing of the images."""
ANY_RANGE = Decoding(value_range=(0, 1))
"""Stands in for the dataset's decoding, for an image that is sure to be decoded again."""
CHUNK_BYTES = 2**23


class _Opened(NamedTuple):
    record: bytes
    """The image's record in the cache."""
    square: Pixels
    side: int
    traits: Traits


class _Packed(NamedTuple):
    records: list[bytes]
    sides: list[int]
    moments: NDArray[np.float64]
    """For each channel of the training images, the sums of 1, x and x squared."""
    sketches: Pixels
    traits: dict[int, Traits]
    """Of the images that are not ordinary, by place in the chunk."""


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
        self.open, self.pack = partial(_open, self.photos, size, None), partial(_pack, size)
        self._start(DEFAULT_DECODING)

    def _start(self, decoding: Decoding) -> None:
        """Begin a pass over the images."""
        self.decoding = decoding
        self.cache: caches.Cache = (
            caches.photos(USUAL_SIDE, decoding)
            if self.photos
            else caches.squares(self.size, decoding)
        )
        self.chunk_size = self.cache.chunk_size
        self.sides: Counter[int] = Counter()
        self.traits: dict[int, Traits] = {}
        self.moments, self.sketches = np.zeros((3, 3)), [sketch(np.zeros(0, np.uint8))]

    @property
    @abstractmethod
    def task(self) -> str: ...

    def add(self, packed: _Packed) -> list[bytes]:
        done = self.sides.total()
        self.traits |= {done + place: it for place, it in packed.traits.items()}
        self.sides.update(packed.sides)
        self.moments += packed.moments
        self.sketches.append(packed.sketches)
        return packed.records

    def revise(self, folder: Path, index: SampleIndex, progress: OnProgress) -> None:
        """Choose the decoding and, unless it is the default, decode every image again with it."""
        records = index.records
        decoding = choose_decoding(self.traits, records)
        self.source.notes += decoding_notes(
            decoding, self.traits, len(records), partial(_name, folder)
        )
        if decoding == self.decoding:
            return
        (folder / self.cache.name).unlink()
        self._start(decoding)
        work = partial(_read_again, self.photos, self.size, decoding, folder / ORIGINALS)
        training = records["split"] == SPLITS.index("train")
        spans = zip(records["offset"], records["length"], training, strict=True)
        size = min(self.chunk_size, int(CHUNK_BYTES // records["length"].mean()) + 1)
        with self.cache.writing(folder) as append, closing(map_chunks(work, spans, size)) as chunks:
            for _, packed in chunks:
                append(self.add(packed))
                progress("decoding", self.sides.total(), len(records))

    def manifest(self, index: SampleIndex) -> Manifest:
        mean, square = self.moments[1:] / self.moments[0]
        # A range is fitted to the signal, which may be one small spot on black.
        if square.max() < DARKEST**2 and not self.decoding.value_range:
            raise DataError(
                "The images are all but black. If they were converted to 8 bits from a deeper "
                "format, import the originals."
            )
        return Manifest(
            task=self.task,
            multilabel=self.source.multilabel,
            classes=index.classes,
            side=statistics.median_low(self.sides.elements()),
            mean=mean.round(4).tolist(),
            std=np.sqrt((square - mean**2).clip(1e-4)).round(4).tolist(),
            flippable=self.source.flippable,
            decoding=self.decoding,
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


def _open(photos: bool, size: int, decoding: Decoding | None, data: bytes) -> _Opened:
    """Decode an image. While the dataset's `decoding` is unknown, also find the image's traits."""
    image = open_image(data)
    traits = ORDINARY if decoding else traits_of(image, data)
    decoding = decoding or (ANY_RANGE if traits.needs_range else DEFAULT_DECODING)
    if photos:
        record, image, side = shrink_opened(image, data, USUAL_SIDE, decoding)
        return _Opened(record, _square(image, size), side, traits)
    pixels, side = decode_opened(image, data, size, decoding)
    return _Opened(pixels.tobytes(), pixels, side, traits)


def _read_again(
    photos: bool, size: int, decoding: Decoding, path: Path, spans: list[tuple[int, int, bool]]
) -> _Packed:
    offsets, lengths, training = np.array(spans).T
    files = PackedFiles(path, offsets, lengths).read([*range(len(spans))])
    return _pack(size, [_open(photos, size, decoding, data) for data in files], training.tolist())


def _name(folder: Path, row: int) -> str:
    with (folder / NAMES).open("rb") as file:
        return str(json.loads(next(islice(file, row, None))))


def _square(image: Image.Image, size: int) -> Pixels:
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=2))


def _pack(size: int, images: list[_Opened], training: list[bool]) -> _Packed:
    pixels = np.array([image.square for image in images], np.uint8).reshape(-1, size, size, 3)
    stride = max(1, size // 10)
    spots = pixels[np.array(training, bool), ::stride, ::stride].reshape(-1, 3).T
    values = np.ascontiguousarray(spots) / 255  # Sums along a stride are slow.
    moments = np.stack([np.full(3, values.shape[1]), values.sum(1), (values**2).sum(1)])
    records, sides = [image.record for image in images], [image.side for image in images]
    traits = {place: it.traits for place, it in enumerate(images) if it.traits != ORDINARY}
    return _Packed(records, sides, moments, sketch(pixels), traits)
