"""Checks annotations against their images, and turns both into samples."""

from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field

import numpy as np

from mixcore.data.importer.layouts.labels import spellings
from mixcore.data.importer.source import NameList, Sample, Source
from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.runtime.parallel import map_chunks
from mixcore.tasks.detection.boxes import BOX, CornerBoxes, Frame, areas, clipped, frame_of
from mixcore.tasks.detection.formats.agreement import Placed, confirm, each_once
from mixcore.tasks.detection.formats.annotations import ParsedAnnotations
from mixcore.tasks.detection.formats.files import WAY_ON, AnnotationFiles
from mixcore.tasks.detection.formats.geometry import Geometry

ROUNDING = 0.05
"""The pixels by which a box may miss the border, since shares are written with few digits."""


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


def to_source(files: AnnotationFiles, readings: dict[str, ParsedAnnotations]) -> Source:
    """`readings` are by their reader's name. The first is used, and the others must agree."""
    (reader, parsed), *others = readings.items()
    _check_missing(parsed)
    frames = _measure(files, {entry.file for it in readings.values() for entry in it.entries})
    labels = (shape.label for it in readings.values() for at in it.entries for shape in at.shapes)
    spelling = spellings(Counter(labels).items(), parsed.notes)
    kept = each_once(parsed, _placed(parsed, frames, spelling))
    for name, other in others:
        _check_missing(other)
        way = f"set format to {reader} or to {name}"
        theirs = each_once(other, _placed(other, frames, spelling))
        confirm(kept, theirs, parsed.numbered or other.numbered, way)
        parsed.notes.append(f"The boxes that were read as {other.format} agree with them.")
    classes = sorted({label for placed in kept.values() for label in placed.labels})
    found = Annotations({label: place for place, label in enumerate(classes)})
    samples = []
    for file, placed in sorted(kept.items()):
        split = placed.entry.split or files.index.folder_split(file)
        own = tuple(classes[place] for place in _keep(placed, found))
        path = f"{files.tree.top}/{file}"
        samples.append(Sample(split or "train", own, utf8(file), path, placed.entry.group))
    _check_boxes(parsed, found)
    if all(sample.split != "train" for sample in samples):
        if not files.named:
            raise DataError(
                f"The boxes in {utf8(min(parsed.used))} are all for the {samples[0].split} split. "
                "Add those for training or, to train on these, name their file in label_file."
            )
        samples = [sample._replace(split="train") for sample in samples]
    source = Source(classes, samples, total=len(samples), multilabel=True, annotations=found)
    used = set().union(*(it.used for it in readings.values()))
    source.reader, source.missing = reader, parsed.missing
    for line in files.absent:
        source.missing.add(line)
    source.label_files = sorted(map(utf8, used))
    source.notes = [f"The boxes were read as {parsed.format}.", *parsed.notes]
    source.notes += [f"{event}: {count}." for event, count in parsed.events.items()]
    index = files.index
    for listed, names in ((source.unlabelled, index.files), (source.skipped, index.others)):
        for name in names:
            if name not in used and name not in kept:
                listed.add(utf8(name))
    return source


def _measure(files: AnnotationFiles, images: set[str]) -> dict[str, Frame]:
    samples = [Sample("train", (), file, f"{files.tree.top}/{file}") for file in sorted(images)]
    frames: dict[str, Frame] = {}
    with closing(map_chunks(_frames, samples, 64)) as chunks:
        for _, chunk in chunks:
            frames |= chunk
            files.scan.progress("measuring", len(frames), len(samples))
    return frames


def _frames(samples: list[Sample]) -> dict[str, Frame]:
    frames = {}
    for sample in samples:
        with suppress(Exception):  # The import's own pass names each unreadable image.
            frames[sample.name] = frame_of(sample.read())
    return frames


def _placed(
    parsed: ParsedAnnotations, frames: dict[str, Frame], spelling: dict[str, str]
) -> list[Placed]:
    entries = [entry for entry in parsed.entries if entry.file in frames]
    corners = Geometry(parsed, entries, [frames[entry.file] for entry in entries]).corners()
    return [
        Placed(entry, frames[entry.file], own, [spelling[shape.label] for shape in entry.shapes])
        for entry, own in zip(entries, corners, strict=True)
        if own is not None
    ] + [Placed(it, None, np.zeros((0, 4)), []) for it in parsed.entries if it.file not in frames]


def _keep(placed: Placed, found: Annotations) -> list[int]:
    """Store an image's boxes, cut to its border, and return their classes."""
    entry, frame, corners, labels = placed
    if not frame:
        return []
    name, boxes = utf8(entry.file), np.zeros(len(corners), BOX)
    boxes["corners"] = clipped(corners, [0, 0, *frame.size]).round(2)
    boxes["label"] = [found.places[label] for label in labels]
    boxes["crowd"] = [shape.crowd for shape in entry.shapes]
    kept = areas(boxes["corners"]) > 0
    cut = (np.abs(boxes["corners"] - corners) > ROUNDING).any(1)
    for place in np.flatnonzero(~kept | cut):
        outside = cut[place] and areas(corners[place]) > 0
        listed = found.clipped if kept[place] else found.outside if outside else found.empty
        shown = ", ".join(f"{value:g}" for value in corners[place].round(2))
        listed.add(f"{name}: {labels[place]} at ({shown})")
    found.images[name] = frame.size, boxes[kept]
    return sorted(set(boxes["label"][kept].tolist()))


def _check_missing(parsed: ParsedAnnotations) -> None:
    present = len({entry.file for entry in parsed.entries})
    if parsed.missing.count > present:
        raise DataError(
            f"{parsed.missing.count} of the {parsed.missing.count + present} images that the "
            f"annotations name are missing, such as {parsed.missing.names[0]}."
        )
    for file in sorted(parsed.incomplete - {entry.origin for entry in parsed.entries}):
        raise DataError(f"None of the images that {utf8(file)} names was found. {WAY_ON}")
    if not present:
        raise DataError("None of the annotated images is in a split. Correct the splits' lists.")


def _check_boxes(parsed: ParsedAnnotations, found: Annotations) -> None:
    kept = sum(len(boxes) for _, boxes in found.images.values())
    if (lost := found.empty.count + found.outside.count) > kept:
        units = "shares of the image's sides, from 0 to 1" if parsed.relative else "pixels"
        raise DataError(
            f"{lost} of {lost + kept} boxes have no area or lie outside their image, such as "
            f"{[*found.outside.names, *found.empty.names][0]}. They should count in {units}."
        )
