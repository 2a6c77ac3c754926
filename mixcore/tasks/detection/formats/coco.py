"""COCO JSON: one file, or one for each split."""

import json
from collections import defaultdict
from typing import Any

from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.tasks.detection.formats import annotations
from mixcore.tasks.detection.formats.annotations import AnnotationFiles, Entry, ParsedAnnotations

MOST_FILES = 50
"""More JSON files than this are notes on single samples."""


def read_coco(files: AnnotationFiles, only: str | None = None) -> ParsedAnnotations:
    paths = [file for file in files.ending(".json") if not files.index.knows(file[:-5])]
    # COCO's own files of keypoints and captions list the same images again.
    paths = [file for file in paths if "instances" in file.rpartition("/")[2]] or paths
    parsed = ParsedAnnotations("COCO")
    for file in [only] if only else paths if len(paths) <= MOST_FILES else []:
        if document := _load(files, file):
            parsed.used.add(file)
            try:
                _add(files, file, document, parsed)
            except KeyError as error:
                raise DataError(f"An entry in {utf8(file)} has no {error}.") from error
            except (AttributeError, TypeError) as error:
                raise DataError(
                    f"In {utf8(file)}, images, annotations and categories must be lists of objects."
                ) from error
    return parsed


def _load(files: AnnotationFiles, file: str) -> dict[str, Any] | None:
    """The parsed COCO file, or None for JSON that is something else."""
    data = files.read(file)
    try:
        document = json.loads(data)
    except (RecursionError, ValueError) as error:
        if b'"images"' in data or b'"annotations"' in data:
            raise DataError(f"{utf8(file)} is not valid JSON: {error}.") from error
        return None
    match document:
        case {"images": list(), "annotations": [*listed]}:
            boxed = any(isinstance(it, dict) and "bbox" in it for it in listed)
            return dict(document) if boxed else None
    return None


def _add(
    files: AnnotationFiles, file: str, document: dict[str, Any], parsed: ParsedAnnotations
) -> None:
    names = {str(it["id"]): annotations.label_of(it["name"]) for it in document["categories"]}
    shapes = defaultdict(list)
    for place, annotation in enumerate(document["annotations"]):
        where = f"Annotation {annotation.get('id', place)!s:.50} in {utf8(file)}"
        shapes[str(annotation["image_id"])].append(_shape(annotation, names, where))
    split, seen = files.split_of(file), set()
    for image in document["images"]:
        if (id := str(image["id"])) in seen:
            raise DataError(f"Two images in {utf8(file)} have the id {id[:50]}.")
        seen.add(id)
        if found := files.image(name := str(image["file_name"]), file, split):
            size = annotations.size_of(image.get("width"), image.get("height"))
            parsed.entries.append(Entry(found, shapes[id], split, size))
        else:
            parsed.missing.add(name[:200])
    for id in sorted(shapes.keys() - seen):
        parsed.missing.add(f"image id {id[:50]} in {utf8(file)}")


def _shape(annotation: dict[str, Any], names: dict[str, str], where: str) -> annotations.Shape:
    category, box = str(annotation["category_id"]), annotation.get("bbox")
    if not names.get(category):
        raise DataError(f"{where} has category_id {category[:50]}, which categories does not name.")
    try:
        left, top, width, height = annotations.numbers(box if isinstance(box, list) else ())
    except (OverflowError, TypeError, ValueError):
        raise DataError(
            f"{where} has the bbox {box!r:.100}. Expected [left, top, width, height]."
        ) from None
    crowd = annotation.get("iscrowd") in (1, "1")
    return annotations.Shape(names[category], (left, top, left + width, top + height), crowd)
