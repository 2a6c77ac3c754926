"""Images, as a medium to import."""

import statistics
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixcore.data.decode import FORMATS, Pixels, decode
from mixcore.data.importing.census import Register
from mixcore.data.importing.duplicates import find_copies, sketch
from mixcore.data.source import Progress, Source
from mixcore.data.store import Manifest, Rows, Store, chunk_size, pixel_cache
from mixcore.errors import DataError
from mixcore.recipe import usual_size

DARKEST = 4 / 255
"""Below this root mean square, 8 bits hold next to nothing of the images."""


class _Packed(NamedTuple):
    pixels: bytes
    sides: list[int]
    moments: NDArray[np.float64]
    """For each channel of the training images, the sums of 1, x and x squared."""
    sketches: Pixels


class Images:
    plural = "images"
    formats: tuple[str, ...] = FORMATS

    def __init__(self, typical_side: int) -> None:
        # Each image is decoded to prove that it can be, so the likeliest cache comes for nothing.
        self.size = size = usual_size(typical_side)
        self.per_chunk = chunk_size(3 * size**2)
        self.cache: str | None = pixel_cache(size)
        self.open: Callable[[bytes], Any] = partial(decode, size=size)
        self.pack: Callable[[list[Any], list[bool]], Any] = partial(_pack, size)
        self.sides: Counter[int] = Counter()
        self.moments, self.sketches = np.zeros((3, 3)), [sketch(np.zeros(0, np.uint8))]

    def add(self, packed: _Packed, cache: BinaryIO | None) -> None:
        assert cache
        cache.write(packed.pixels)
        self.sides.update(packed.sides)
        self.moments += packed.moments
        self.sketches.append(packed.sketches)

    def manifest(self, source: Source, register: Register) -> Manifest:
        mean, square = self.moments[1:] / self.moments[0]
        if square.max() < DARKEST**2:
            raise DataError(
                "The images are all but black. If they are 16-bit files that use a small part of "
                "their range, scale them to fill it."
            )
        return Manifest(
            task="multilabel" if source.multilabel else "classification",
            multilabel=source.multilabel,
            classes=register.classes,
            side=statistics.median_low(self.sides.elements()),
            mean=mean.round(4).tolist(),
            std=np.sqrt((square - mean**2).clip(1e-4)).round(4).tolist(),
            flippable=source.flippable,
        )

    def copies(self, store: Store, progress: Progress) -> Rows:
        sketches = np.concatenate(self.sketches)
        return find_copies(store.samples["hash"], sketches, store.pixels(self.size), progress)

    def picture(self, store: Store, row: int) -> Pixels:
        return np.asarray(store.pixels(self.size)[row])


def _pack(size: int, images: list[tuple[Pixels, int]], training: list[bool]) -> _Packed:
    pixels = np.array([image for image, _ in images], np.uint8).reshape(-1, size, size, 3)
    stride = max(1, size // 10)
    spots = pixels[np.array(training, bool), ::stride, ::stride].reshape(-1, 3).T
    values = np.ascontiguousarray(spots) / 255  # Sums along a stride are slow.
    moments = np.stack([np.full(3, values.shape[1]), values.sum(1), (values**2).sum(1)])
    return _Packed(pixels.tobytes(), [side for _, side in images], moments, sketch(pixels))
