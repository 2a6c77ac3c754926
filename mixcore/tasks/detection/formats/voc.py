"""Pascal VOC: an XML file for each image."""

import math
from xml.etree.ElementTree import Element

from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.tasks.detection.formats import annotations
from mixcore.tasks.detection.formats.annotations import Entry, ParsedAnnotations, Shape
from mixcore.tasks.detection.formats.files import AnnotationFiles

FIELDS = {"bndbox": ("xmin", "ymin", "xmax", "ymax"), "robndbox": ("cx", "cy", "w", "h", "angle")}
"""The second is roLabelImg's, whose angle is in radians."""


def read_voc(files: AnnotationFiles) -> ParsedAnnotations:
    parsed = ParsedAnnotations("Pascal VOC", per_image=True)
    for file in files.offered(".xml"):
        root = files.xml(file, b"<annotation>", b"<annotation ")
        if root is None or root.tag != "annotation":
            continue
        parsed.used.add(file)
        if found := files.own_image(file, root.findtext("filename") or ""):
            shapes = [_shape(element, file) for element in root.findall("object")]
            size = annotations.size_of(root.findtext("size/width"), root.findtext("size/height"))
            parsed.entries.append(Entry(found, file, shapes, None, size))
        else:
            parsed.missing.add(utf8(file))
    return parsed


def _shape(element: Element, file: str) -> Shape:
    if not (label := annotations.label_of(element.findtext("name"))):
        raise DataError(f"An object in {utf8(file)} has no name.")
    tag = "bndbox" if element.find("robndbox") is None else "robndbox"
    texts = [element.findtext(f"{tag}/{name}") for name in FIELDS[tag]]
    try:
        values = annotations.numbers(texts)
        [degrees] = annotations.numbers([_rotation(element) or 0])
    except ValueError:
        raise DataError(
            f"A {label[:50]!r} in {utf8(file)} has the {tag} {texts!s:.100}. Expected numbers "
            f"for {', '.join(FIELDS[tag])} and any rotation."
        ) from None
    difficult = (element.findtext("difficult") or "").strip() in ("1", "true")
    if tag == "robndbox":
        values, degrees = annotations.centred(*values[:4]), math.degrees(values[4])
    elif not degrees:
        return Shape(label, values, difficult, "corners")
    return Shape(label, values, difficult, degrees=degrees)


def _rotation(element: Element) -> str | None:
    """CVAT's export keeps it among an object's attributes."""
    attributes = element.find("attributes")
    return None if attributes is None else attributes.findtext("attribute[name='rotation']/value")
