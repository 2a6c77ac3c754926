"""Tells whether a dataset has boxes, and in which format."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mixcore.data.importer.source import Source
from mixcore.data.importer.tree import Tree
from mixcore.data.media import IMAGES
from mixcore.errors import DataError
from mixcore.runtime.progress import OnProgress
from mixcore.tasks.detection.formats.annotations import AnnotationFiles, ParsedAnnotations
from mixcore.tasks.detection.formats.coco import read_coco
from mixcore.tasks.detection.formats.samples import to_source
from mixcore.tasks.detection.formats.voc import read_voc
from mixcore.tasks.detection.formats.yolo import files_with_boxes, read_yolo

SUFFIXES = (".json", ".xml", ".txt")


def read_boxes(tree: Tree, has_classes: Callable[[], bool], progress: OnProgress) -> Source | None:
    """Where the images are also labelled with classes, boxes have to cover half of them."""
    if tree.suffixes != IMAGES.suffixes:
        return None
    try:
        listings = [listing for _, listing in tree.walk(tree.top)]
    except DataError:  # Raised again by a reader that needs the folder.
        return None
    if not any(name.lower().endswith(SUFFIXES) for it in listings for name in it.others):
        return None
    files, readings, errors = AnnotationFiles(tree), [], []
    for read in (read_coco, read_voc, read_yolo):
        try:
            readings.append(read(files))
        except DataError as error:
            errors.append(error)
    readings = [reading for reading in readings if _has_boxes(reading)]
    best = max(readings, key=ParsedAnnotations.annotated, default=None)
    if not best or 2 * best.annotated() < len(files.index.files):
        if not (best or errors) or (has_classes() and not (errors and _one_for_most(files))):
            return None
        if errors or not best:
            raise errors[0]
    source = to_source(files, best, progress)
    source.notes += [f"The {it.format} files were not used." for it in readings if it is not best]
    source.notes += [f"Other annotations were not used: {error}" for error in errors]
    return source


def read_coco_file(tree: Tree, path: Path, progress: OnProgress) -> Source | None:
    """For a file that was imported by its own path. It is the whole dataset, whatever its name."""
    if path.suffix.lower() != ".json":
        return None
    files = AnnotationFiles(tree)
    reading = read_coco(files, path.relative_to(tree.top).as_posix())
    reading.entries = [entry._replace(split="train") for entry in reading.entries]
    return to_source(files, reading, progress) if reading.used else None


def _one_for_most(files: AnnotationFiles) -> bool:
    """Then one damaged annotation must not turn the images' folders into classes."""
    with suppress(DataError):
        count = max(len(files.ending(".xml")), len(files_with_boxes(files)))
        return 2 * count >= len(files.index.files) > 0
    return False


def _has_boxes(reading: ParsedAnnotations) -> bool:
    return bool(reading.missing.count) or any(entry.shapes for entry in reading.entries)
