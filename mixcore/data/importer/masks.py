"""Finds segmentation masks among a dataset's images, since they are no samples."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from mixcore.data.decode import open_image
from mixcore.data.importer.tree import Tree

MASK_WORDS = r"masks?|seg|segs|segmentation\w*|gt|ground[-_ ]?truth|trimaps?|label|annotations?"
MASK_ENDING = re.compile(rf"[-_. ]({MASK_WORDS}|mask_?\d)$", re.I)
MASK_FOLDER = re.compile(rf"(.*[-_ ])?({MASK_WORDS})s?", re.I)
LOSSLESS = (".png", ".tif", ".tiff", ".bmp", ".gif")
LOOKED_AT, COLOURS, FLAT_SHARE = 8, 8, 0.9
"""Of a few files in a folder, each must have so few colours over so much of its area."""


def exclude_masks(tree: Tree) -> int:
    """Take out of `tree` the masks that lie beside their images, or in a folder named for them."""
    listings, found = [(folder, it.media) for folder, it in tree.walk(tree.top) if it.media], 0
    marked = {it for it, _ in listings if it != tree.top and MASK_FOLDER.fullmatch(it.name)}
    elsewhere = (names for folder, names in listings if marked and folder not in marked)
    stems = {_stem(name) for names in elsewhere for name in names}
    for folder, names in listings:
        if folder in marked:
            twins = [name for name in names if _stem(name) in stems and _is_lossless(name)]
        else:
            twins = _twins(names)
        some = twins[:: len(twins) // LOOKED_AT + 1]
        if some and all(_is_flat(folder / name) for name in some):
            tree.exclude(folder, set(twins))
            found += len(twins)
    return found


def _twins(names: list[str]) -> list[str]:
    """Lossless files that are named after another: 1.png after 1.jpg, or 1_mask.png after 1.png."""
    counts = Counter(map(_stem, names))
    shared = [name for name in names if counts[_stem(name)] > 1] if len(counts) < len(names) else []
    lossy = {_stem(name) for name in shared if not _is_lossless(name)}
    plain = {name.rpartition(".")[0] for name in shared}
    marked = (
        it
        for it in shared
        if _stem(it) in lossy or (_stem(it) in plain and _stem(it) != it.rpartition(".")[0])
    )
    return list(filter(_is_lossless, marked))


def _stem(name: str) -> str:
    stem = name.rpartition(".")[0]
    return stem if stem[-2:].isdigit() else MASK_ENDING.sub("", stem)


def _is_lossless(name: str) -> bool:
    return name.lower().endswith(LOSSLESS)


def _is_flat(path: Path) -> bool:
    with suppress(Exception):  # The import names each unreadable file.
        small = open_image(path.read_bytes()).resize((64, 64), Image.Resampling.NEAREST)
        counts = np.unique(np.asarray(small).reshape(64 * 64, -1), axis=0, return_counts=True)[1]
        return bool(np.sort(counts)[-COLOURS:].sum() >= FLAT_SHARE * 64 * 64)
    return False
