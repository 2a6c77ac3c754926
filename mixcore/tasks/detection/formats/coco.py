"""COCO JSON: one file, or one for each split."""

import re
from collections import defaultdict
from itertools import chain
from typing import Any

from mixcore.data.importer.layouts.scan import LABEL_FILE
from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.tasks.detection.formats import annotations
from mixcore.tasks.detection.formats.annotations import Entry, ParsedAnnotations, Shape
from mixcore.tasks.detection.formats.files import WAY_ON, AnnotationFiles

OTHER_TASK = re.compile(r"(?<![^/])(person_keypoints|captions|stuff|panoptic)(?=_[^/]*$)")
"""COCO's own files that list the images of an `instances` file again."""


def read_coco(files: AnnotationFiles) -> ParsedAnnotations:
    parsed, paths = ParsedAnnotations("COCO"), files.offered(".json")
    present = set(paths)
    for file in paths:
        if OTHER_TASK.search(file) and OTHER_TASK.sub("instances", file) in present:
            parsed.used.add(file)
            continue
        document = files.json(file, b'"images"', b'"annotations"', b'"categories"')
        if isinstance(document, dict) and "annotation" in document:
            document.setdefault("annotations", document["annotation"])
        match document:
            case {"annotations": [*listed]} if _any_has(listed, "bbox", "segmentation"):
                _add_checked(files, file, document, parsed)
            case {"images": list(), "annotations": [_, *_] as listed}:
                if not _any_has(listed, "caption"):
                    continue
            case {"images": list(), "categories": list()}:
                pass  # The images of a test split, published without their boxes.
            case _:
                continue
        parsed.used.add(file)
    if parsed.entries:  # A file that was cut short may have lost the marks of its format.
        for file in sorted(present - parsed.used):
            if LABEL_FILE.search(annotations.base_name(file)):
                files.json(file)
    return parsed


def _any_has(listed: list[Any], *keys: str) -> bool:
    return any(isinstance(it, dict) and key in it for it in listed for key in keys)


def _add_checked(
    files: AnnotationFiles, file: str, document: dict[str, Any], parsed: ParsedAnnotations
) -> None:
    try:
        _add(files, file, document, parsed)
    except KeyError as error:
        raise DataError(f"An entry in {utf8(file)} has no {error}. {WAY_ON}") from error
    except (AttributeError, TypeError) as error:
        raise DataError(
            f"In {utf8(file)}, images, annotations and categories must be lists of objects."
        ) from error


def _add(
    files: AnnotationFiles, file: str, document: dict[str, Any], parsed: ParsedAnnotations
) -> None:
    names: dict[str, str] = {}
    for category in document["categories"]:
        id, name = str(category["id"]), annotations.label_of(category["name"])
        if names.setdefault(id, name) != name:
            raise DataError(f"Two categories in {utf8(file)} have the id {id[:50]}.")
    ids = {str(it["category_id"]) for it in document["annotations"]}
    names = annotations.names_for(ids, names, file, parsed)
    shapes = defaultdict(list)
    for place, annotation in enumerate(document["annotations"]):
        try:
            shapes[str(annotation["image_id"])].append(_shape(annotation, names))
        except ValueError as error:
            id = f"{annotation.get('id', place)!s:.50}"
            raise DataError(f"Annotation {id} in {utf8(file)} {error}") from None
    split, seen = files.split_of(file), set()
    for image in document["images"]:
        if (id := str(image["id"])) in seen:
            raise DataError(f"Two images in {utf8(file)} have the id {id[:50]}.")
        seen.add(id)
        name = str(image.get("filename") or image["file_name"])
        if found := files.image(name, file, split):
            size = annotations.size_of(image.get("width"), image.get("height"))
            parsed.entries.append(Entry(found, file, shapes[id], split, size))
        else:
            parsed.add_missing(name, file)
    for id in sorted(shapes.keys() - seen):
        parsed.missing.add(f"image id {id[:50]} in {utf8(file)}")


def _shape(annotation: dict[str, Any], names: dict[str, str]) -> Shape:
    category, box = str(annotation["category_id"]), annotation.get("bbox")
    if not (label := names.get(category)):
        raise ValueError(f"has category_id {category[:50]}, which categories does not name.")
    crowd, polygons = annotation.get("iscrowd") in (1, "1"), annotation.get("segmentation")
    attributes = annotation.get("attributes")
    rotation = attributes.get("rotation") if isinstance(attributes, dict) else None  # CVAT's.
    try:
        if not box and isinstance(polygons, list):
            return Shape(label, annotations.around(annotations.numbers(chain(*polygons))), crowd)
        left, top, width, height = annotations.numbers(box if isinstance(box, list) else ())
        [degrees] = annotations.numbers([rotation or 0])
    except (TypeError, ValueError):
        turned = f" and the rotation {rotation!r:.50}" if rotation else ""
        raise ValueError(
            f"has the bbox {box!r:.100}{turned}. Expected [left, top, width, height]."
        ) from None
    if degrees:
        return Shape(label, (left, top, left + width, top + height), crowd, degrees=degrees)
    return Shape(label, (left, top, width, height), crowd, "corner and size")
