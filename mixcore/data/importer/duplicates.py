"""Finds copies of an image, re-encoded and resized ones too, in about linear time.

Sorting tiny sketches by random projections brings likely pairs side by side (Charikar,
"Similarity estimation techniques from rounding algorithms", 2002). Only those are compared.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.fft import dct
from scipy.ndimage import laplace

from mixcore.data.decode import Pixels
from mixcore.data.importer.lookalikes import Images, without_lookalikes
from mixcore.data.store import SKETCHES, Rows, Store
from mixcore.runtime.progress import OnProgress

SKETCH, DETAIL_SIDE = 8, 32
"""The side of a sketch, and the largest side at which two candidates are compared."""
ROUNDS, WINDOW, BLOCK = 8, 2, 2048
SKETCH_TOLERANCE, DETAIL_TOLERANCE = 0.12, 0.15
"""Differences as shares of the contrast: of the sketches, and of the edges at `DETAIL_SIDE`."""
SPOT_TOLERANCE, COLOUR_TOLERANCE = 14, 6
"""In levels of 255: of any one spot's brightness, and of the colour overall."""
MAX_BLUR = 0.25
"""The most blur that a copy may have, as a multiple of the Laplacian."""
FLAT = 1.0
"""With edges weaker than this, an image has nothing to be recognised by."""
TRIES = 4
"""Comparisons that an image may fail, which bounds the work where all images look alike."""
OVERSAMPLING = 4
"""A JPEG that is decoded at less than this many times a square's side has aliased fine lines."""


def smooth_square(pixels: Pixels, size: int) -> Pixels:
    return np.asarray(Image.fromarray(pixels).resize((size, size), Image.Resampling.BICUBIC))


def sketch(pixels: Pixels) -> Pixels:
    """(N, size, size, 3) images as (N, 64) grey levels."""
    if not len(pixels):
        return np.zeros((0, SKETCH**2), np.uint8)
    # As one tall grey image with its channels side by side, the batch needs no copy.
    strip = Image.fromarray(pixels.reshape(-1, 3 * pixels.shape[2]))
    whole = pixels.shape[2] // SKETCH if pixels.shape[2] % SKETCH == 0 else 1
    small = strip.reduce((3 * whole, whole)).resize(
        (SKETCH, SKETCH * len(pixels)), Image.Resampling.BOX
    )
    return np.asarray(small).reshape(len(pixels), -1)


def find_copies(
    hashes: NDArray[Any], sketches: Pixels, images: Images, progress: OnProgress
) -> Rows:
    """For each image, the row that represents its copies."""
    # Going by the order of the hashes makes the result the same in any order of the files.
    _, rows, file_of = np.unique(hashes, return_index=True, return_inverse=True)
    sketches, images = sketches[rows], images.at(rows)
    pairs = without_lookalikes(_likely_pairs(sketches, progress), sketches, images, progress)
    clusters = _Clusters(images.square, len(rows))
    for done, (one, other) in enumerate(pairs):
        progress("comparing", done, len(pairs))
        clusters.join(one, other)
    return rows[clusters.roots[file_of]]


def _likely_pairs(sketches: Pixels, progress: OnProgress) -> Rows:
    """Pairs of images with similar sketches, the closest first."""
    count = len(sketches)
    blocks = [slice(start, start + BLOCK) for start in range(0, count, BLOCK)]
    contrast = np.concatenate([sketches[block].std(1, np.float32) for block in blocks])
    limits = (SKETCH * (SKETCH_TOLERANCE * contrast + 0.5)) ** 2
    centre = sketches.mean(0, np.float64).astype(np.float32)
    found, distances = np.zeros(0, np.int64), np.zeros(0, np.float32)
    for done, planes in enumerate(_planes()):
        progress("sorting", done, ROUNDS)
        signs = (np.packbits((sketches[block] - centre) @ planes > 0, 1) for block in blocks)
        order = np.concatenate(list(signs)).view(">u8")[:, 0].argsort(kind="stable")
        codes, gaps = [found], [distances]
        for block in blocks:
            rows = order[block.start : block.stop + WINDOW]
            values = sketches[rows].astype(np.float32)
            for step in range(1, WINDOW + 1):
                difference = values[step:] - values[:-step]
                gap = np.einsum("ij,ij->i", difference, difference)
                close = np.flatnonzero(gap <= limits[rows[step:]])
                low, high = np.sort([rows[close], rows[close + step]], 0)
                codes.append(low * count + high)
                gaps.append(gap[close])
        found, first = np.unique(np.concatenate(codes), return_index=True)
        distances = np.concatenate(gaps)[first]
    return np.stack(np.divmod(found[distances.argsort(kind="stable")], count), 1)


def _planes() -> Iterator[NDArray[np.float32]]:
    """Random projections that favour fine patterns, since most images share the coarse ones."""
    waves = dct(np.eye(SKETCH), axis=0, norm="ortho")
    weights = np.sqrt(np.hypot(*np.indices((SKETCH, SKETCH)))).reshape(-1, 1)
    random = np.random.RandomState(0)  # Unlike a Generator's, its stream never changes.
    for _ in range(ROUNDS):
        mixture = weights * random.standard_normal((SKETCH**2, 64))
        yield (np.kron(waves, waves).T @ mixture).astype(np.float32)


class _Clusters:
    """Sets of copies. Each member matches its set's first image, so small changes cannot chain."""

    def __init__(self, pixels: Callable[[int], Pixels], count: int) -> None:
        self.roots = np.arange(count)
        self.members: dict[int, list[int]] = {}
        self.failures = np.zeros(count, np.int32)
        self.detail = lru_cache(4096)(lambda place: _detail(pixels(place)))

    def join(self, one: int, other: int) -> None:
        if self.roots[one] == self.roots[other] or self.failures[[one, other]].max() >= TRIES:
            return
        roots = int(self.roots[one]), int(self.roots[other])
        few, many = sorted((self.members.get(place, [place]) for place in roots), key=len)
        if all(_same(self.detail(many[0]), self.detail(place)) for place in few):
            self.roots[few] = many[0]
            self.members.pop(few[0], None)
            self.members.setdefault(many[0], many).extend(few)
        else:
            self.failures[[one, other]] += 1


def _detail(pixels: Pixels) -> NDArray[np.float32]:
    """The image in YCbCr, downscaled until compression and resampling average out."""
    side = min(max(len(pixels) // 2, SKETCH), DETAIL_SIDE)
    image = Image.fromarray(pixels).resize((side, side), Image.Resampling.BILINEAR)
    return np.asarray(image.convert("YCbCr"), np.float32).transpose(2, 0, 1)


def _same(one: NDArray[np.float32], other: NDArray[np.float32]) -> bool:
    difference = one - other
    # Resampling blurs, and a blur adds a multiple of the Laplacian. That much is no difference.
    curve = laplace(one[0] + other[0]) / 2
    blur = np.vdot(difference[0], curve) / (np.vdot(curve, curve) + 1)
    rest = difference[0] - min(max(blur, -MAX_BLUR), MAX_BLUR) * curve
    edges = min(_edges(one[0]), _edges(other[0]))
    # The fewer the points, the likelier it is that two pictures agree on them by chance.
    tolerance = DETAIL_TOLERANCE * np.sqrt(len(rest) / DETAIL_SIDE)
    return bool(
        edges > FLAT
        and _edges(rest) <= tolerance * edges
        and np.abs(rest).max() <= SPOT_TOLERANCE
        and np.sqrt(np.square(difference[1:]).mean()) <= COLOUR_TOLERANCE
    )


def _edges(grey: NDArray[np.float32]) -> float:
    down, across = grey[1:] - grey[:-1], grey[:, 1:] - grey[:, :-1]
    return float(np.sqrt((np.vdot(down, down) + np.vdot(across, across)) / (2 * down.size)))


def copies_across(store: Store, rows: Rows, other: Store, theirs: Rows) -> Rows:
    """Those of `rows` that are a copy of one of `theirs`, in another import of images."""
    sides = (store, rows), (other, theirs)
    if not all(len(part) and (it.folder / SKETCHES).exists() for it, part in sides):
        return rows[:0]
    size = max(4, min(store.manifest.side, other.manifest.side, 2 * DETAIL_SIDE))

    def find(place: int) -> tuple[Store, int]:
        return (store, rows[place]) if place < len(rows) else (other, theirs[place - len(rows)])

    def file(place: int) -> bytes:
        owner, row = find(place)
        return owner.originals[row]

    def square(place: int) -> Pixels:
        owner, row = find(place)
        return smooth_square(
            owner.picture(row, min(owner.manifest.side, OVERSAMPLING * size)), size
        )

    images = Images(square, file)
    hashes = np.concatenate([it.samples["hash"][part] for it, part in sides])
    sketches = [np.memmap(it.folder / SKETCHES, (np.uint8, SKETCH**2), "r")[at] for it, at in sides]
    roots = find_copies(hashes, np.concatenate(sketches), images, lambda *_: None)
    return rows[np.isin(roots[: len(rows)], roots[len(rows) :])]
