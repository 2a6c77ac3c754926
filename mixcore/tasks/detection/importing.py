"""Importing images with boxes: storing the boxes, and reporting on them."""

import numpy as np
from numpy.typing import NDArray

from mixcore.data.decode import Pixels
from mixcore.data.importer.images import ImageFormat
from mixcore.data.importer.sample_index import digest
from mixcore.data.importer.source import Source
from mixcore.data.store import Store
from mixcore.data.thumbnails import TILE
from mixcore.runtime.storage import write_file
from mixcore.schemas.dataset import SPLITS, BoxReport, ImportReport
from mixcore.tasks.detection.boxes import BOXES, EXTENT, EXTENTS, BoxTable
from mixcore.tasks.detection.drawing import Outline, colour_of, draw_tile
from mixcore.tasks.detection.formats.pick import READERS, read_box_file, read_boxes
from mixcore.tasks.detection.formats.samples import Annotations


class BoxedImages(ImageFormat):
    task, min_classes = "detection", 1
    layouts = ("boxes", *READERS)
    read_tree, read_file = staticmethod(read_boxes), staticmethod(read_box_file)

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
