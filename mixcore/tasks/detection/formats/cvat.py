"""CVAT's XML, for images and for a video's frames."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

from mixcore.data.importer.layouts.splits import split_named
from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.tasks.detection.formats import annotations
from mixcore.tasks.detection.formats.annotations import Entry, ParsedAnnotations, Shape
from mixcore.tasks.detection.formats.files import AnnotationFiles

FIELDS = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
    "polygon": ("points",),
}


def read_cvat(files: AnnotationFiles) -> ParsedAnnotations:
    parsed = ParsedAnnotations("CVAT")
    for file in files.offered(".xml"):
        root = files.xml(file, b"<annotations")
        if root is None or root.tag != "annotations":
            continue
        images, own = [*root.findall("image"), *_frames(files, file, root)], files.split_of(file)
        if images:
            parsed.used.add(file)
        for image in images:
            name, subset = image.get("name", ""), image.get("subset", "")
            split = split_named(subset) or own
            if found := files.image(f"{subset}/{name}".lstrip("/"), file, split):
                size = annotations.size_of(image.get("width"), image.get("height"))
                shapes = list(_shapes(image, file, parsed))
                parsed.entries.append(Entry(found, file, shapes, split, size))
            else:
                parsed.add_missing(name, file)
    return parsed


def _frames(files: AnnotationFiles, file: str, root: Element) -> Iterable[Element]:
    """A video's tracks, rearranged as an export for images has them."""
    drawn = defaultdict(list)
    tracks = root.findall("track")
    if len({track.get("task_id") for track in tracks}) > 1:
        raise DataError(f"{utf8(file)} has several videos. Export it as 'CVAT for images'.")
    for track in tracks:
        for shape in track:
            if shape.get("outside") != "1":
                shape.set("label", track.get("label", ""))
                drawn[f"frame_{shape.get('frame', '').zfill(6)}"].append(shape)
    if not (drawn and (first := files.image(min(drawn), file))):
        names = set(drawn)
    else:  # The frames that no track passes through show nothing.
        beside = files.inside(annotations.folder_of(first))
        names = {*drawn, *(it[0] for name in beside if (it := re.search(r"frame_\d{6}", name)))}
    size = {side: root.findtext(f"meta//original_size/{side}", "") for side in ("width", "height")}
    for name in sorted(names):
        image = Element("image", size, name=name)
        image.extend(drawn[name])
        yield image


def _shapes(image: Element, file: str, parsed: ParsedAnnotations) -> Iterator[Shape]:
    for element in image:
        if element.tag not in FIELDS:
            parsed.skip_shape(element.tag)
            continue
        try:
            yield _shape(element)
        except ValueError:
            raise DataError(
                f"A {element.tag} of {image.get('name')!r:.100} in {utf8(file)} is "
                f"{element.attrib!s:.200}. Expected a label, and numbers for "
                f"{', '.join(FIELDS[element.tag])}."
            ) from None


def _shape(element: Element) -> Shape:
    if not (label := annotations.label_of(element.get("label"))):
        raise ValueError
    text = ",".join(element.get(name, "") for name in FIELDS[element.tag])
    degrees, *values = annotations.numbers([element.get("rotation", 0), *re.split("[,;]", text)])
    if element.tag == "polygon":
        return Shape(label, annotations.around(values))
    x, y, across, down = values
    if element.tag == "mask":
        return Shape(label, (x, y, x + across, y + down))
    if element.tag == "ellipse":
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        radii = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
        return Shape(label, annotations.centred(x, y, 2 * radii[0], 2 * radii[1]))
    return Shape(label, tuple(values), layout=None if degrees else "corners", degrees=degrees)
