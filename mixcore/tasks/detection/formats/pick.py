"""The table of box readers, and when a dataset counts as one of boxes."""

import re
from contextlib import suppress
from pathlib import Path

from mixcore.data.importer.layouts.scan import HEAD_BYTES, Scan
from mixcore.data.importer.source import Source
from mixcore.data.media import IMAGES
from mixcore.errors import DataError
from mixcore.runtime.files import LABEL_SUFFIXES, utf8
from mixcore.tasks.detection.formats.annotations import ParsedAnnotations
from mixcore.tasks.detection.formats.box_tables import read_box_tables
from mixcore.tasks.detection.formats.coco import read_coco
from mixcore.tasks.detection.formats.createml import read_createml
from mixcore.tasks.detection.formats.cvat import read_cvat
from mixcore.tasks.detection.formats.files import AnnotationFiles
from mixcore.tasks.detection.formats.labelme import read_labelme
from mixcore.tasks.detection.formats.samples import to_source
from mixcore.tasks.detection.formats.split_lists import apply_split_lists
from mixcore.tasks.detection.formats.voc import read_voc
from mixcore.tasks.detection.formats.yolo import files_with_boxes, read_yolo
from mixcore.tasks.detection.formats.yolo_exports import YAML

READERS = {
    "coco": read_coco,
    "voc": read_voc,
    "labelme": read_labelme,
    "cvat": read_cvat,
    "createml": read_createml,
    "box-tables": read_box_tables,
    "yolo": read_yolo,
}
"""By the name that `format` takes. Of formats that agree, the earlier is used."""


def read_boxes(scan: Scan) -> Source | None:
    """If the images also have classes, boxes must cover half of them."""
    if scan.tree.suffixes != IMAGES.suffixes or not _has_label_files(scan):
        return None
    files = AnnotationFiles(scan)
    readings, errors = _read_all(files)
    if not (readings or errors):
        return None
    covered = max((it.annotated() for it in readings.values()), default=0)
    if 2 * covered < len(files.index.files) and _has_classes(scan):
        for file in files.taken:
            scan.reasons.setdefault(utf8(file), "Fewer than half of the images have boxes.")
        if not (errors and _most_have_annotation_files(files)):
            return None
    if errors:
        raise errors[0]
    if covered:  # A text file of numbers that is named after no image is not a YOLO dataset.
        readings = {name: it for name, it in readings.items() if it.entries or name != "yolo"}
    apply_split_lists(files, list(readings.values()))
    order = sorted(readings, key=lambda it: (-readings[it].annotated(), readings[it].numbered))
    return to_source(files, {name: readings[name] for name in order})


def read_box_file(scan: Scan, path: Path) -> Source | None:
    """Read the one file that the user has named. It is the whole dataset, whatever its name."""
    if scan.tree.suffixes != IMAGES.suffixes:
        return None
    files = AnnotationFiles(scan, path.relative_to(scan.tree.top).as_posix())
    readings, errors = _read_all(files)
    if errors:
        raise errors[0]
    if readings:
        return to_source(files, readings)
    format = scan.tree.options.format
    if format in READERS or path.suffix.lower() in (".xml", *YAML):
        tried = format if format in READERS else ", ".join(READERS)
        raise DataError(f"{scan.tree.name(path)} gives no boxes when it is read as {tried}.")
    return None


def _read_all(files: AnnotationFiles) -> tuple[dict[str, ParsedAnnotations], list[DataError]]:
    format, readings, errors = files.tree.options.format, {}, []
    for name in [format] if format in READERS else READERS:
        try:
            parsed = READERS[name](files)
        except DataError as error:
            errors.append(error)
            continue
        if parsed.has_boxes():
            readings[name] = parsed
            files.taken |= parsed.used
    return readings, errors


def _has_label_files(scan: Scan) -> bool:
    try:
        listings = [listing for _, listing in scan.tree.walk(scan.tree.top)]
    except DataError:  # Raised again by a reader that needs the folder.
        return False
    return any(name.lower().endswith(LABEL_SUFFIXES) for it in listings for name in it.others)


def _has_classes(scan: Scan) -> bool:
    tables = [it for it in scan.tables if it.suffix.lower() != ".txt" and not _is_list(scan, it)]
    shards = scan.tree.near_top(lambda name: name.endswith(".parquet"))
    return not scan.tree.options.format and bool(scan.class_folders or tables or shards)


def _is_list(scan: Scan, path: Path) -> bool:
    """Whether a table only names images, as Kaggle's test.csv does."""
    with suppress(DataError):
        return not re.search(r"[,;|\t]", scan.tree.read_text(path, HEAD_BYTES))
    return False


def _most_have_annotation_files(files: AnnotationFiles) -> bool:
    """Whether most images have an annotation file: a damaged one must not make folders classes."""
    with suppress(DataError):
        counts = len(files.ending(".xml")), len(files.ending(".json")), len(files_with_boxes(files))
        return 2 * max(counts) >= len(files.index.files) > 0
    return False
