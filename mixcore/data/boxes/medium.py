"""Images with boxes, as a medium to import."""

import numpy as np
from numpy.typing import NDArray

from mixcore.data.boxes.drawing import Outline, colour_of, draw_tile
from mixcore.data.boxes.table import BOXES, EXTENT, EXTENTS
from mixcore.data.decode import Pixels
from mixcore.data.importing.census import Register, digest
from mixcore.data.importing.images import Images
from mixcore.data.sheet import TILE
from mixcore.data.source import SPLITS, Annotations, Source
from mixcore.data.store import Manifest, Store
from mixcore.records import BoxReport
from mixcore.storage import write_file


class BoxedImages(Images):
    def manifest(self, source: Source, register: Register) -> Manifest:
        return super().manifest(source, register).model_copy(update={"task": "detection"})

    def picture(self, store: Store, row: int) -> Pixels:
        outlines = [Outline(box["corners"], colour_of(box["label"])) for box in store.boxes[row]]
        return draw_tile(super().picture(store, row), store.boxes.sizes[row], outlines, TILE)


def write_boxes(store: Store, found: Annotations) -> None:
    images = [found.images[name] for name in store.names(range(len(store.samples)))]
    boxes = np.concatenate([boxes for _, boxes in images])
    # The import drops a class that has no box left.
    places = {label: place for place, label in enumerate(store.manifest.classes)}
    boxes["label"] = np.array([places.get(label, -1) for label in found.places])[boxes["label"]]
    extents = np.array([(size, len(own)) for size, own in images], EXTENT)
    write_file(store.folder / BOXES, boxes.tobytes())
    write_file(store.folder / EXTENTS, extents.tobytes())


def box_digests(store: Store) -> NDArray[np.uint64]:
    """For each image. Formats round differently, and the order of the boxes means nothing."""
    digests = []
    for row in range(len(store.samples)):
        boxes = store.boxes[row]
        rows = np.column_stack([(boxes["corners"] * 10).round(), boxes["label"], boxes["crowd"]])
        digests.append(digest(repr(sorted(rows.astype(int).tolist())).encode()))
    return np.array(digests, np.uint64)


def describe_boxes(store: Store, found: Annotations) -> BoxReport:
    classes, counts, crowds, bare = store.manifest.classes, {}, 0, 0
    for place, split in enumerate(SPLITS):
        if scenes := [store.boxes[row] for row in np.flatnonzero(store.samples["split"] == place)]:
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
