"""From the numbers in annotations to corners in the pixels of the upright image.

A value that cannot be what was meant is put right where one reading fits, and refused where
several do. The evidence is pooled, since a tool makes the same mistake throughout.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from mixcore.data.store import Rows
from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.tasks.detection.boxes import TURNS, Corners, Frame
from mixcore.tasks.detection.formats.annotations import Entry, Layout, ParsedAnnotations

Flags = NDArray[np.bool_]
LARGEST_SHARE = 1.5
"""A box may run past the border."""
SLACK = 0.02
"""The share of a side by which a box may miss the image, and still fit."""
FEW = 0.05
"""The share of boxes that may fail to fit without putting their layout in doubt."""
NEARLY_ALL = 0.99
CENTRE_EVIDENCE = 10
"""A few boxes past the border always fit if they are moved by half their size."""
SAME_SHAPE = 0.02
RARE = 0.02
"""The share of images that are left out, not refused, if their stated size leaves a doubt."""


class Geometry:
    """All the boxes of one reading, as one array."""

    def __init__(self, parsed: ParsedAnnotations, entries: list[Entry], frames: list[Frame]):
        self.parsed, self.entries, self.frames = parsed, entries, frames
        self.shapes = [shape for entry in entries for shape in entry.shapes]
        counts = [len(entry.shapes) for entry in entries]
        self.owner = np.repeat(np.arange(len(entries)), counts)
        self.starts = np.cumsum([0, *counts])
        self.values = np.array([it.values for it in self.shapes], float).reshape(-1, 4)
        self.actual = self._of_boxes([frame.size for frame in frames])
        self.stated = self._of_boxes(
            [it.size or at.size for it, at in zip(entries, frames, strict=True)]
        )
        self.doubtful: set[int] = set()

    def corners(self) -> list[Corners | None]:
        """Each entry's, or None for one that is left out."""
        shares = self._in_shares()
        self.values[shares] *= self.stated[shares]
        layouts = (
            ("" if self.parsed.per_image else self.entries[owner].origin, it.layout, share)
            for owner, it, share in zip(
                self.owner.tolist(), self.shapes, shares.tolist(), strict=True
            )
        )
        for (_, layout, share), rows in _grouped(layouts).items():
            if layout:
                in_pixels = self.parsed.relative and not share
                self.values[rows] = _as(self._layout(rows, layout, in_pixels), self.values[rows])
        self._count("Boxes with swapped corners, which were put in order", _swapped(self.values))
        self.values = _in_order(self.values)
        self._rotate()
        self._resize(shares)
        parts = np.split(self.values, self.starts[1:-1])[: len(self.entries)]
        return [None if row in self.doubtful else part for row, part in enumerate(parts)]

    def _of_boxes(self, sizes: list[Any]) -> Corners:
        return np.tile(np.array(sizes, float).reshape(-1, 2), 2)[self.owner]

    def _count(self, event: str, boxes: Flags) -> None:
        if boxes.any():
            self.parsed.events[event] += int(boxes.sum())

    def _example(self, row: int) -> str:
        entry, shape = self.entries[self.owner[row]], self.shapes[row]
        values = ", ".join(f"{value:g}" for value in shape.values)
        return f"{utf8(entry.origin)} gives {utf8(entry.file)} the box ({values})"

    def _in_shares(self) -> Flags:
        """Each file counts in one unit. Boxes of only 0s and 1s could be in either."""
        values, relative = self.values, self.parsed.relative
        large = (np.abs(values) > LARGEST_SHARE).any(1)
        small = ~large & (values % 1 != 0).any(1)
        shares = np.full(len(values), relative)
        origins = (self.entries[owner].origin for owner in self.owner.tolist())
        for rows in _grouped(origins).values() if (large if relative else small).any() else ():
            if relative:  # One value far past the border is a slip, and no change of unit.
                shares[rows] = not (np.abs(values[rows, 2:]) > LARGEST_SHARE).all(1).any()
            else:
                shares[rows] = small[rows].any()
            if shares[rows[0]] != relative and small[rows].any() and large[rows].any():
                raise DataError(
                    f"{self._example(rows[small[rows]][0])}, in shares of the image's sides, and "
                    "has other boxes in pixels. Write them all in one unit."
                )
        unit = "pixels" if relative else "shares of the image's sides"
        self._count(f"Boxes that were read as {unit}, going by their values", shares != relative)
        return shares

    def _layout(self, rows: Rows, due: Layout, in_pixels: bool) -> Layout:
        """`in_pixels` is for YOLO files that break its rule of shares, and so may break others."""
        values, sizes = self.values[rows], np.maximum(self.stated[rows], self.actual[rows])
        corners = _as(due, values)
        wrong = _swapped(corners) | ~_inside(corners, sizes)
        if in_pixels and values.max() <= 100 < sizes.min() / 2:
            raise DataError(
                f"{self._example(rows[0])}, which could be pixels or percentages. YOLO counts in "
                "shares of the image's sides, from 0 to 1."
            )
        if wrong.mean() <= FEW and not in_pixels:
            return due
        evident = in_pixels or len(np.unique(values[wrong], axis=0)) >= CENTRE_EVIDENCE
        fitting = []
        for layout in get_args(Layout):
            read = _as(layout, values)
            fits = _inside(read, sizes) & (~_swapped(read) | (layout == due))
            if fits.mean() >= NEARLY_ALL and (
                layout == due or evident or "centre and size" not in (due, layout)
            ):
                fitting.append(layout)
        if len(fitting) > 1:
            unit = "YOLO counts in shares of the image's sides, from 0 to 1. " * in_pixels
            raise DataError(
                f"{self._example(rows[wrong.argmax()])}. Such numbers could be its {fitting[0]}, "
                f"or its {fitting[1]}. {unit}Write each box as its {due}, from the top left"
                f"{'' if self.parsed.per_image else ', or as a table with a header that says'}."
            )
        if fitting and fitting != [due]:
            self.parsed.events[f"Boxes that only fit as {fitting[0]}, and were read so"] += len(
                rows
            )
        return fitting[0] if fitting else due

    def _rotate(self) -> None:
        angles = np.radians([shape.degrees for shape in self.shapes])
        turned = angles != 0
        start, end = self.values[turned, :2], self.values[turned, 2:]
        cos, sin = (np.abs(it(angles[turned]))[:, None] for it in (np.cos, np.sin))
        half, centre = (end - start) / 2, (start + end) / 2
        half = half * cos + half[:, ::-1] * sin
        self.values[turned] = np.hstack([centre - half, centre + half])
        self._count("Rotated boxes, which became the upright box around them", turned)

    def _resize(self, shares: Flags) -> None:
        """Settle the boxes of images whose stated size is not their own."""
        kinds = defaultdict(list)
        for place, (entry, frame) in enumerate(zip(self.entries, self.frames, strict=True)):
            if not entry.shapes or not entry.size or entry.size == frame.size:
                continue
            rows = slice(*self.starts[place : place + 2])
            scale, swapped = np.divide(frame.size, entry.size), entry.size == frame.size[::-1]
            if swapped and frame.orientation in TURNS:
                self.values[rows] = _upright(self.values[rows], frame)
                self.parsed.events[_TURNED] += 1
            elif shares[rows].all():
                self.values[rows] *= np.tile(scale, 2)
            elif swapped:  # Each was turned, or was misstated, on its own.
                kinds[f"swapped {place}"].append(place)
            else:
                same = abs(scale[0] / scale[1] - 1) < SAME_SHAPE
                kinds["resized" if same else "stretched"].append(place)
        for kind, places in kinds.items():
            self._settle_size(kind, places)
        if self.doubtful:
            self._leave_out()

    def _settle_size(self, kind: str, places: list[int]) -> None:
        rows = np.concatenate([np.arange(*self.starts[at : at + 2]) for at in places])
        as_stated, as_given = (
            _inside(self.values[rows], sizes[rows]).mean() >= 1 - FEW
            for sizes in (self.stated, self.actual)
        )
        if as_given and not as_stated:
            self.parsed.events[_MISSTATED] += len(places)
        elif kind == "resized" or (kind == "stretched" and as_stated and not as_given):
            self.values[rows] *= self.actual[rows] / self.stated[rows]
            self.parsed.events[_SCALED] += len(places)
        else:
            self.doubtful.update(places)

    def _leave_out(self) -> None:
        entry, frame = self.entries[min(self.doubtful)], self.frames[min(self.doubtful)]
        stated, actual = ("{:g} x {:g}".format(*size) for size in (entry.size or (), frame.size))
        doubt = (
            f"{utf8(entry.origin)} says that {utf8(entry.file)} is {stated}, but it is {actual}, "
            "and the boxes do not tell which they were drawn on."
        )
        if len(self.doubtful) > RARE * len(self.entries):
            raise DataError(
                f"{doubt} Images like it: {len(self.doubtful)}. Use the images that were "
                "annotated, or correct the stated sizes."
            )
        self.parsed.notes.append(f"{doubt} Images left out for this: {len(self.doubtful)}.")


_TURNED = "Images annotated before their EXIF rotation, whose boxes were turned with them"
_SCALED = "Images annotated at another size, whose boxes were scaled"
_MISSTATED = "Images whose boxes fit them and not their stated size, and were left as given"


def _grouped(keys: Iterable[Hashable]) -> dict[Any, Rows]:
    groups = defaultdict(list)
    for row, key in enumerate(keys):
        groups[key].append(row)
    return {key: np.array(rows) for key, rows in groups.items()}


def _as(layout: Layout, values: Corners) -> Corners:
    if layout == "corners":
        return values
    start = values[:, :2] - (values[:, 2:] / 2 if layout == "centre and size" else 0)
    return np.hstack([start, start + values[:, 2:]])


def _swapped(corners: Corners) -> Flags:
    return np.asarray((corners[:, :2] > corners[:, 2:]).any(1))


def _in_order(corners: Corners) -> Corners:
    return np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4)


def _inside(corners: Corners, sizes: Corners) -> Flags:
    return np.asarray((np.abs(corners - sizes / 2) <= sizes * (0.5 + SLACK) + 1).all(1))


def _upright(corners: Corners, frame: Frame) -> Corners:
    corners = corners[:, [1, 0, 3, 2]]
    mirrored = np.tile(frame.size, 2) - corners[:, [2, 3, 0, 1]]
    return np.where(TURNS[frame.orientation] * 2, mirrored, corners)
