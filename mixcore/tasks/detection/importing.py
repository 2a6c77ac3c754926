"""Importing images with boxes: finding the annotations' format, and storing the boxes."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mixcore.data.decode import Pixels
from mixcore.data.importer.images import ImageFormat
from mixcore.data.importer.sample_index import digest
from mixcore.data.importer.source import Source
from mixcore.data.importer.tree import Tree
from mixcore.data.media import IMAGES
from mixcore.data.store import Store
from mixcore.data.thumbnails import TILE
from mixcore.errors import DataError
from mixcore.runtime.progress import OnProgress
from mixcore.runtime.storage import write_file
from mixcore.schemas.dataset import SPLITS, BoxReport, ImportReport
from mixcore.tasks.detection.boxes import BOXES, EXTENT, EXTENTS, BoxTable
from mixcore.tasks.detection.drawing import Outline, colour_of, draw_tile
from mixcore.tasks.detection.formats.annotations import AnnotationFiles, ParsedAnnotations
from mixcore.tasks.detection.formats.coco import read_coco
from mixcore.tasks.detection.formats.samples import Annotations, to_source
from mixcore.tasks.detection.formats.voc import read_voc
from mixcore.tasks.detection.formats.yolo import files_with_boxes, read_yolo

SUFFIXES = (".json", ".xml", ".txt")


def read_boxes(tree: Tree, has_classes: Callable[[], bool], progress: OnProgress) -> Source | None:
    """Read COCO, VOC or YOLO boxes. If the images also have classes, boxes must cover half."""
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
    """Read a COCO file imported by its own path. It is the whole dataset, whatever its name."""
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_boxes(tree, lambda: False, progress)
    if path.suffix.lower() != ".json":
        return None
    files = AnnotationFiles(tree)
    reading = read_coco(files, path.relative_to(tree.top).as_posix())
    reading.entries = [entry._replace(split="train") for entry in reading.entries]
    return to_source(files, reading, progress) if reading.used else None


def _one_for_most(files: AnnotationFiles) -> bool:
    """Whether most images have an annotation file: a damaged one must not make folders classes."""
    with suppress(DataError):
        count = max(len(files.ending(".xml")), len(files_with_boxes(files)))
        return 2 * count >= len(files.index.files) > 0
    return False


def _has_boxes(reading: ParsedAnnotations) -> bool:
    return bool(reading.missing.count) or any(entry.shapes for entry in reading.entries)


class BoxedImages(ImageFormat):
    task, min_classes = "detection", 1
    layouts = ("boxes",)
    read_tree, read_file = staticmethod(read_boxes), staticmethod(read_coco_file)

    @classmethod
    def accepts(cls, source: Source) -> bool:
        return isinstance(source.annotations, Annotations)

    def write_labels(self, store: Store, report: ImportReport) -> NDArray[np.uint64]:
        _write_boxes(store, self.source.annotations)
        self.boxes = BoxTable(store.folder)
        report.boxes = _describe(store, self.boxes, self.source.annotations)
        return _digests(self.boxes)

    def tile(self, store: Store, row: int, classes: str) -> tuple[Pixels, str]:
        outlines = [Outline(box["corners"], colour_of(box["label"])) for box in self.boxes[row]]
        pixels = super().tile(store, row, classes)[0]
        return draw_tile(pixels, self.boxes.sizes[row], outlines, TILE), classes


FORMAT = BoxedImages


def _write_boxes(store: Store, found: Annotations) -> None:
    images = [found.images[name] for name in store.names(range(len(store.samples)))]
    boxes = np.concatenate([boxes for _, boxes in images])
    # The import drops a class that has no box left.
    places = {label: place for place, label in enumerate(store.manifest.classes)}
    boxes["label"] = np.array([places.get(label, -1) for label in found.places])[boxes["label"]]
    extents = np.array([(size, len(own)) for size, own in images], EXTENT)
    write_file(store.folder / BOXES, boxes.tobytes())
    write_file(store.folder / EXTENTS, extents.tobytes())


def _digests(table: BoxTable) -> NDArray[np.uint64]:
    """A hash of each image's boxes that ignores their order, and how a format rounds them."""
    digests = []
    for row in range(len(table.sizes)):
        boxes = table[row]
        rows = np.column_stack([(boxes["corners"] * 10).round(), boxes["label"], boxes["crowd"]])
        digests.append(digest(repr(sorted(rows.astype(int).tolist())).encode()))
    return np.array(digests, np.uint64)


def _describe(store: Store, table: BoxTable, found: Annotations) -> BoxReport:
    classes, counts, crowds, bare = store.manifest.classes, {}, 0, 0
    for place, split in enumerate(SPLITS):
        if scenes := [table[row] for row in np.flatnonzero(store.samples["split"] == place)]:
            boxes = np.concatenate(scenes)
            totals = np.bincount(boxes["label"], minlength=len(classes)).tolist()
            counts[str(split)] = dict(zip(classes, totals, strict=True))
            crowds += int(boxes["crowd"].sum())
            bare += sum(not len(scene) for scene in scenes)
    return BoxReport(
        counts=counts,
        crowds=crowds,
        images_without=bare,
        no_area=found.empty.count,
        no_area_names=found.empty.names,
        outside=found.outside.count,
        outside_names=found.outside.names,
        clipped=found.clipped.count,
        clipped_names=found.clipped.names,
    )
