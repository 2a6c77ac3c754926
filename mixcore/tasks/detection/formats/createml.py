"""Apple's Create ML: a JSON list of images, each with boxes by their centre and size."""

from typing import Any

from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.tasks.detection.formats import annotations
from mixcore.tasks.detection.formats.annotations import Entry, ParsedAnnotations, Shape
from mixcore.tasks.detection.formats.files import WAY_ON, AnnotationFiles


def read_createml(files: AnnotationFiles) -> ParsedAnnotations:
    parsed = ParsedAnnotations("Create ML")
    for file in files.offered(".json"):
        document = files.json(file, b'"coordinates"')
        first = document[0] if isinstance(document, list) and document else None
        if not isinstance(first, dict) or first.keys().isdisjoint({"annotations", "annotation"}):
            continue
        split = files.split_of(file)
        try:
            for image in document:
                name = str(image.get("image") or image["imagefilename"])
                shapes = list(map(_shape, image.get("annotations", image.get("annotation"))))
                if found := files.image(name, file, split):
                    parsed.entries.append(Entry(found, file, shapes, split))
                else:
                    parsed.add_missing(name, file)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise DataError(
                f"Each entry of {utf8(file)} must have an image, and annotations that each have a "
                f"label and the coordinates x, y, width and height. {WAY_ON}"
            ) from None
        parsed.used.add(file)
    return parsed


def _shape(annotation: dict[str, Any]) -> Shape:
    box = annotations.numbers(annotation["coordinates"][it] for it in ("x", "y", "width", "height"))
    if not (label := annotations.label_of(annotation["label"])):
        raise ValueError
    return Shape(label, box, layout="centre and size")
