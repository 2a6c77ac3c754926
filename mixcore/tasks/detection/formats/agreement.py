"""Whether two annotations of one image say the same."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.schemas.dataset import SPLITS
from mixcore.tasks.detection.boxes import Corners, Frame, areas, clipped
from mixcore.tasks.detection.formats.annotations import Entry, ParsedAnnotations

TOLERANCE = 2.01
"""In pixels. Formats round corners, and count them from 0 or from 1."""


class Placed(NamedTuple):
    """An entry, with its boxes in the pixels of the upright image."""

    entry: Entry
    frame: Frame | None
    """None for an image that cannot be read."""
    corners: Corners
    labels: list[str]


def each_once(parsed: ParsedAnnotations, placed: list[Placed]) -> dict[str, Placed]:
    """One entry for each image. Those with a split win, so a file of all images adds the rest."""
    kept: dict[str, Placed] = {}
    for one in sorted(placed, key=lambda it: (*SPLITS, None).index(it.entry.split)):
        first = kept.setdefault(one.entry.file, one)
        if first is not one and not _same(first, one):
            way = "correct it" if parsed.per_image else "name the one to use in label_file"
            raise _disagreement(first, one, "different boxes", way)
        if one.entry.split not in (first.entry.split, None):
            parsed.events["Images in more than one split, which were kept in the first"] += 1
    return kept


def confirm(kept: dict[str, Placed], other: dict[str, Placed], numbered: bool, way: str) -> None:
    """Refuse unless another format's boxes are among `kept`, which takes any splits from it."""
    names: dict[str, str] | None = {} if numbered else None
    for file, one in other.items():
        if not one.entry.origin:
            continue
        if not (first := kept.get(file)):
            raise DataError(
                f"{utf8(one.entry.origin)} annotates {utf8(file)}, which the annotations in the "
                f"other format do not. Convert them to one format, or {way}."
            )
        if not _same(first, one, names):
            raise _disagreement(first, one, "different boxes", way)
        split = first.entry.split or one.entry.split
        if one.entry.split not in (split, None):
            raise _disagreement(first, one, "different splits", way)
        kept[file] = first._replace(entry=first.entry._replace(split=split))


def _disagreement(one: Placed, other: Placed, what: str, way: str) -> DataError:
    origins = dict.fromkeys(utf8(it.entry.origin) for it in (one, other) if it.entry.origin)
    return DataError(
        f"{utf8(one.entry.file)} has {what} in {' and in '.join(origins)}. Remove what is out of "
        f"date, or {way}."
    )


def _same(one: Placed, other: Placed, names: dict[str, str] | None = None) -> bool:
    """`names` collects what each of `other`'s classes is called in `one`, if either has numbers."""
    if not one.frame:
        return True
    sides = []
    for placed in (one, other):
        corners = clipped(placed.corners, [0, 0, *one.frame.size])
        real = areas(corners) > 0
        crowds = np.array([shape.crowd for shape in placed.entry.shapes], bool)
        sides.append((corners[real], np.array(placed.labels, object)[real], crowds[real]))
    (first, labels, crowds), (second, others, other_crowds) = sides
    if names is not None and len(first) and len(second):
        nearest = labels[KDTree(first).query(second, p=np.inf)[1]]
        others = np.array(list(map(names.setdefault, others, nearest)), object)
    classes = np.unique(np.r_[labels, others], return_inverse=True)[1] * 2 * TOLERANCE
    points = np.column_stack([np.vstack([first, second]), classes])
    first, second = points[: len(first)], points[len(first) :]
    # A converter drops crowds and difficult objects where its format cannot mark them.
    return _covers(first, second[~other_crowds]) and _covers(second, first[~crowds])


def _covers(boxes: Corners, wanted: Corners) -> bool:
    return bool((KDTree(boxes).query(wanted, p=np.inf)[0] <= TOLERANCE).all())
