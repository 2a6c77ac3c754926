"""Pascal VOC: an XML file for each image."""

from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.tasks.detection.formats import annotations
from mixcore.tasks.detection.formats.annotations import AnnotationFiles, Entry, ParsedAnnotations

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(files: AnnotationFiles) -> ParsedAnnotations:
    parsed = ParsedAnnotations("Pascal VOC")
    for file in files.ending(".xml"):
        root = _load(files, file)
        if root is None:
            continue
        parsed.used.add(file)
        # The name inside goes stale when the files are renamed, so it comes second.
        names = annotations.base_name(file)[:-4], (root.findtext("filename") or "").strip()
        split = files.split_of_folder(file)
        if found := next(filter(None, (files.image(name, file, split) for name in names)), None):
            shapes = [_shape(element, file) for element in root.findall("object")]
            size = annotations.size_of(root.findtext("size/width"), root.findtext("size/height"))
            parsed.entries.append(Entry(found, shapes, None, size))
        else:
            parsed.missing.add(utf8(file))
    if parsed.entries:
        annotations.split_by(files.split_lists(parsed), parsed)
    return parsed


def _load(files: AnnotationFiles, file: str) -> Element | None:
    """The parsed VOC file, or None for XML that is something else."""
    data = files.read(file)
    try:
        root: Element = ElementTree.fromstring(data)
    except (LookupError, ParseError, ValueError) as error:
        if b"<annotation" not in data:
            return None
        if isinstance(error, DefusedXmlException):
            raise DataError(f"{utf8(file)} declares XML entities, which are not read.") from error
        raise DataError(f"{utf8(file)} is not valid XML: {error}.") from error
    return root if root.tag == "annotation" else None


def _shape(element: Element, file: str) -> annotations.Shape:
    if not (label := annotations.label_of(element.findtext("name"))):
        raise DataError(f"An object in {utf8(file)} has no name.")
    values = [element.findtext(f"bndbox/{corner}") for corner in CORNERS]
    try:
        corners = annotations.numbers(values)
    except (TypeError, ValueError):
        raise DataError(
            f"A {label[:50]!r} in {utf8(file)} has the bndbox {values!s:.100}. Expected numbers "
            f"for {', '.join(CORNERS)}."
        ) from None
    difficult = (element.findtext("difficult") or "").strip() in ("1", "true")
    return annotations.Shape(label, corners, difficult)
