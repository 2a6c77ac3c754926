"""Tells copies from separate pictures of one scene, such as a fixed camera's frames or forms.

Any two of those are as alike as a photo and its copy. So what they share is subtracted, and a copy
must match what is left, noise included, far better than the other pictures do. That is the ratio
test of Lowe, "Distinctive image features from scale-invariant keypoints" (2004).
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.ndimage import laplace, uniform_filter
from scipy.sparse.csgraph import connected_components

from mixcore.data.decode import Pixels, open_image
from mixcore.data.store import Rows
from mixcore.runtime.progress import OnProgress

SAME_ENCODING = 3
"""The most copies of a picture that are saved in one way. A camera saves all its frames alike."""
FEW_COPIES, MOST_COPIES = 8, 64
"""The most copies of a picture is a quarter of the dataset, within these bounds."""
BLOCK, RIVAL, RATIO = 2048, 6, 0.7
"""Among a block's images, a copy is at most `RATIO` as far away as the `RIVAL`th nearest is."""
SPOT = 2
"""In levels of 255: the most that one spot counts, so that a shared defect makes no copy."""
CHANGED = 0.05
"""The largest share of values that change when a file is saved again in the same way."""


class Images(NamedTuple):
    """Reads images by their row."""

    square: Callable[[int], Pixels]
    file: Callable[[int], bytes]

    def at(self, rows: Rows) -> "Images":
        return Images(lambda it: self.square(int(rows[it])), lambda it: self.file(int(rows[it])))

    def encoding(self, row: int) -> Hashable:
        image = open_image(self.file(row))
        return image.format, image.size, str(getattr(image, "quantization", ""))


def without_lookalikes(pairs: Rows, sketches: Pixels, images: Images, progress: OnProgress) -> Rows:
    """`pairs` of similar images, with those inside a scene replaced by its likely copies."""
    count = len(sketches)
    links = sparse.coo_array((np.ones(len(pairs), bool), pairs.T), (count, count))
    set_of = connected_components(links, directed=False)[1]
    sizes, order = np.bincount(set_of), set_of.argsort(kind="stable")
    ends, most = sizes.cumsum(), np.clip(count // 4, FEW_COPIES, MOST_COPIES)
    in_scene, found, done = np.zeros(count, bool), [], 0
    for place in np.flatnonzero(sizes > SAME_ENCODING):
        rows = order[ends[place] - sizes[place] : ends[place]]
        if len(rows) > most or max(Counter(map(images.encoding, rows)).values()) > SAME_ENCODING:
            in_scene[rows] = True
            for block in _blocks(rows, sketches):
                progress("comparing", done := done + len(block), count)
                found += [block[[*pair]] for pair in _copies_in_scene(images.at(block), len(block))]
    return np.vstack([pairs[~in_scene[pairs[:, 0]]], *found])


def _blocks(rows: Rows, sketches: Pixels) -> list[Rows]:
    """Halve `rows` along their main axis until each part is small enough to compare in full."""
    if len(rows) <= BLOCK:
        return [rows]
    axis = np.linalg.eigh(np.cov(sketches[rows[:BLOCK]].T))[1][:, -1].astype(np.float32)
    halves = np.array_split(rows[(sketches[rows] @ axis).argsort(kind="stable")], 2)
    return [block for half in halves for block in _blocks(np.sort(half), sketches)]


def _copies_in_scene(images: Images, count: int) -> Iterator[tuple[int, int]]:
    squares = np.array([images.square(row) for row in range(count)])
    first: dict[bytes, int] = {}
    for row, square in enumerate(squares):
        if (twin := first.setdefault(square.tobytes(), row)) != row:
            yield twin, row
    rows = list(first.values())
    own = _own_detail(squares[rows])
    distances = 1 - own @ own.T
    rival = min(RIVAL, len(rows) - 1)
    limits = RATIO * np.partition(distances, rival, 1)[:, rival].clip(max=1)
    close = (distances < limits) & (distances < limits[:, None])
    close = np.triu(close, 1)
    pairs = np.take(rows, np.argwhere(close)[distances[close].argsort(kind="stable")])
    # Two files that were saved in one way are two pictures, so a set of copies has one of each way.
    sets = {row: {images.encoding(row): row} for row in np.unique(pairs).tolist()}
    for one, other in pairs.tolist():
        ours, theirs = sets[one], sets[other]
        twins = (squares[[ours[way], theirs[way]]] for way in ours.keys() & theirs.keys())
        if all(map(_unchanged, twins)):
            both = ours | theirs
            sets |= dict.fromkeys([*ours.values(), *theirs.values()], both)
            yield one, other


def _unchanged(pair: Pixels) -> bool:
    """Whether two squares differ no more than saving a file again in the same way explains."""
    difference = np.ptp(pair, 0)
    return bool(difference.max() <= 1 and difference.mean() <= CHANGED)


def _own_detail(squares: Pixels) -> NDArray[np.float32]:
    """As unit vectors, the fine detail that sets each image apart from the rest."""
    half = squares.shape[1] // 2
    corners = [squares[:, y::2, x::2][:, :half, :half] for y, x in np.ndindex(2, 2)]
    grey = np.mean(corners, 0, np.float32) @ np.array([0.299, 0.587, 0.114], np.float32)
    fine = grey - uniform_filter(grey, (1, 3, 3))
    scene = np.median(fine[:: len(fine) // 128 + 1], 0)
    # Exposure, blur and a small shift each add a multiple of one of these.
    shared = np.reshape([scene, laplace(scene), *np.gradient(scene)], (4, -1))
    rest = (fine - scene).reshape(len(fine), -1)
    rest = (rest - rest @ np.linalg.pinv(shared) @ shared).clip(-SPOT, SPOT)
    return np.asarray(rest / (np.linalg.norm(rest, axis=1, keepdims=True) + 1e-3))
