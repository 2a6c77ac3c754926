"""LabelMe: a JSON file for each image."""

import math
from itertools import chain
from typing import Any

from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.tasks.detection.formats import annotations
from mixcore.tasks.detection.formats.annotations import Entry, ParsedAnnotations, Shape
from mixcore.tasks.detection.formats.files import AnnotationFiles

NO_AREA = ("point", "points", "line", "linestrip")


def read_labelme(files: AnnotationFiles) -> ParsedAnnotations:
    parsed = ParsedAnnotations("LabelMe", per_image=True)
    for file in files.offered(".json"):
        match files.json(file, b'"shapes"'):
            case {"shapes": [*drawn], **rest}:
                parsed.used.add(file)
                if found := files.own_image(file, str(rest.get("imagePath", ""))):
                    shapes = [shape for it in drawn if (shape := _shape(it, file, parsed))]
                    size = annotations.size_of(rest.get("imageWidth"), rest.get("imageHeight"))
                    parsed.entries.append(Entry(found, file, shapes, None, size))
                else:
                    parsed.missing.add(utf8(file))
    return parsed


def _shape(drawn: Any, file: str, parsed: ParsedAnnotations) -> Shape | None:
    try:
        if (kind := drawn.get("shape_type")) in NO_AREA:
            parsed.skip_shape(kind)
            return None
        points = annotations.numbers(chain(*drawn["points"]))
        if kind == "circle":  # Its centre, and a point on it.
            diameter = 2 * math.dist(points[:2], points[2:])
            points = annotations.centred(points[0], points[1], diameter, diameter)
        if label := annotations.label_of(drawn["label"]):
            return Shape(label, annotations.around(points), drawn.get("difficult") is True)
    except (AttributeError, LookupError, TypeError, ValueError):
        pass
    raise DataError(
        f"{utf8(file)} has the shape {drawn!r:.100}. Expected a label, and two or more points."
    )
