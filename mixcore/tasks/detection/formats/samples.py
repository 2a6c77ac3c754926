"""Checks annotations against their images, and turns both into samples."""

from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field

import numpy as np

from mixcore.data.importer.source import NameList, Sample, Source
from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.runtime.parallel import map_chunks
from mixcore.runtime.progress import OnProgress
from mixcore.schemas.dataset import SPLITS
from mixcore.tasks.detection.boxes import (
    BOX,
    TURNS,
    CornerBoxes,
    Corners,
    Frame,
    areas,
    clipped,
    frame_of,
)
from mixcore.tasks.detection.formats.annotations import AnnotationFiles, Entry, ParsedAnnotations

ROUNDING = 0.05
"""The pixels by which a box may miss the border, since shares are written with few digits."""
SAME_SHAPE = 0.02
_NOTES = {
    "turned": "Images annotated before their EXIF rotation, whose boxes were turned with them",
    "scaled": "Images annotated at another size, whose boxes were scaled",
    "misfit": "Images of another shape than their annotation says, whose boxes were left as given",
    "repeated": "Images in more than one split, which were kept in the first",
}


@dataclass
class Annotations:
    """A detection dataset's boxes."""

    places: dict[str, int]
    """The label that each class has in them."""
    images: dict[str, tuple[tuple[int, int], CornerBoxes]] = field(default_factory=dict)
    """The size and the boxes of each sample, by its name."""
    empty: NameList = field(default_factory=NameList)
    outside: NameList = field(default_factory=NameList)
    clipped: NameList = field(default_factory=NameList)


def to_source(files: AnnotationFiles, parsed: ParsedAnnotations, progress: OnProgress) -> Source:
    events: Counter[str] = Counter()
    entries = _each_once(files, parsed, events)
    classes = sorted({shape.label for entry in entries for shape in entry.shapes})
    found = Annotations({label: place for place, label in enumerate(classes)})
    samples = [
        Sample(entry.split or "train", (), utf8(entry.file), f"{files.tree.top}/{entry.file}")
        for entry in entries
    ]
    frames: list[Frame | None] = []
    with closing(map_chunks(_frames, samples, 64)) as chunks:
        for _, chunk in chunks:
            frames += chunk
            progress("measuring", len(frames), len(samples))
    for row, (entry, frame) in enumerate(zip(entries, frames, strict=True)):
        if frame:
            _keep(entry, _corners(entry, frame, parsed.relative, events), frame, found)
            labels = np.unique(found.images[utf8(entry.file)][1]["label"])
            samples[row] = samples[row]._replace(labels=tuple(classes[place] for place in labels))
    _check(parsed, entries, found)
    source = Source(classes, samples, total=len(samples), multilabel=True, annotations=found)
    source.missing = parsed.missing
    source.notes = [f"The boxes were read as {parsed.format}.", *parsed.notes]
    source.notes += [f"{_NOTES[event]}: {count}." for event, count in events.items()]
    used = parsed.used | {entry.file for entry in entries}
    index = files.index
    for listed, names in ((source.unlabelled, index.files), (source.skipped, index.others)):
        for name in names:
            if name not in used:
                listed.add(utf8(name))
    return source


def _each_once(
    files: AnnotationFiles, parsed: ParsedAnnotations, events: Counter[str]
) -> list[Entry]:
    """One entry for each image. Those with a split win, so a file of all images adds the rest."""
    kept: dict[str, Entry] = {}
    for entry in sorted(parsed.entries, key=lambda it: (*SPLITS, None).index(it.split)):
        first = kept.setdefault(entry.file, entry)
        if sorted(first.shapes) != sorted(entry.shapes):
            raise DataError(f"{utf8(entry.file)} is annotated twice, with different boxes.")
        if entry.split not in (first.split, None):
            events["repeated"] += 1
    in_splits = "train" in files.index.splits
    return [
        entry._replace(split=entry.split or (files.index.split_of(file) if in_splits else None))
        for file, entry in sorted(kept.items())
    ]


def _frames(samples: list[Sample]) -> list[Frame | None]:
    frames: list[Frame | None] = [None] * len(samples)
    for row, sample in enumerate(samples):
        with suppress(Exception):  # The import's own pass names each unreadable image.
            frames[row] = frame_of(sample.read())
    return frames


def _corners(entry: Entry, frame: Frame, relative: bool, events: Counter[str]) -> Corners:
    """An entry's corners, in pixels of the upright image."""
    corners = np.array([shape.corners for shape in entry.shapes], float).reshape(-1, 4)
    size = np.array(frame.size)
    if relative:
        return np.asarray(corners * np.tile(size, 2))
    if not entry.size or entry.size == frame.size:
        return corners
    if frame.orientation in TURNS and entry.size == frame.size[::-1]:
        events["turned"] += 1
        corners = corners[:, [1, 0, 3, 2]]
        mirrored = np.tile(size, 2) - corners[:, [2, 3, 0, 1]]
        return np.where(TURNS[frame.orientation] * 2, mirrored, corners)
    scale = size / entry.size
    resized = abs(scale[0] / scale[1] - 1) < SAME_SHAPE
    events["scaled" if resized else "misfit"] += 1
    return corners * np.tile(scale, 2) if resized else corners


def _keep(entry: Entry, corners: Corners, frame: Frame, found: Annotations) -> None:
    name, boxes = utf8(entry.file), np.zeros(len(corners), BOX)
    boxes["corners"] = clipped(corners, [0, 0, *frame.size]).round(2)
    boxes["label"] = [found.places[shape.label] for shape in entry.shapes]
    boxes["crowd"] = [shape.crowd for shape in entry.shapes]
    kept = areas(boxes["corners"]) > 0
    cut = (np.abs(boxes["corners"] - corners) > ROUNDING).any(1)
    for place in np.flatnonzero(~kept | cut):
        outside = cut[place] and areas(corners[place]) > 0
        listed = found.clipped if kept[place] else found.outside if outside else found.empty
        shown = ", ".join(f"{value:g}" for value in corners[place].round(2))
        listed.add(f"{name}: {entry.shapes[place].label} at ({shown})")
    found.images[name] = frame.size, boxes[kept]


def _check(parsed: ParsedAnnotations, entries: list[Entry], found: Annotations) -> None:
    if parsed.missing.count > len(entries):
        raise DataError(
            f"{parsed.missing.count} of the {parsed.missing.count + len(entries)} images that "
            f"the {parsed.format} annotations name are missing, such as "
            f"{parsed.missing.names[0]}."
        )
    kept = sum(len(boxes) for _, boxes in found.images.values())
    if (lost := found.empty.count + found.outside.count) > kept:
        units = "shares of the image's sides, from 0 to 1" if parsed.relative else "pixels"
        raise DataError(
            f"{lost} of {lost + kept} boxes have no area or lie outside their image, such as "
            f"{[*found.outside.names, *found.empty.names][0]}. {parsed.format} counts in {units}."
        )
    if all(entry.split not in ("train", None) for entry in entries):
        raise DataError(
            f"The {parsed.format} annotations are all for the {entries[0].split} split. Add "
            "those for training, or take the split out of their name."
        )
