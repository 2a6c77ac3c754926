"""YOLO: a text file for each image, with a line for each box, in shares of the image's sides."""

import re
from collections import defaultdict
from collections.abc import Iterator

from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.tasks.detection.formats import annotations
from mixcore.tasks.detection.formats.annotations import Entry, ParsedAnnotations, Shape, folder_of
from mixcore.tasks.detection.formats.files import AnnotationFiles, stem_of
from mixcore.tasks.detection.formats.split_lists import split_by
from mixcore.tasks.detection.formats.yolo_exports import YAML, Export, Exports

A_BOX = re.compile(rb"^\W*\d[\d.e+]*([ \t,]+-?[\d.][\d.e+-]*){4}", re.M | re.I)
LABEL_FOLDER = re.compile(r"(?<![^/])labels(?=/)", re.I)
TURNED = "YOLO_OBB"
"""The first line of labelImg's files of rotated boxes, whose last number is in degrees."""


def read_yolo(files: AnnotationFiles) -> ParsedAnnotations:
    parsed = ParsedAnnotations("YOLO", relative=True, per_image=True)
    if (files.named and not files.offered(*YAML)) or not (boxed := files_with_boxes(files)):
        return parsed
    images = {file: _image(files, file) for file in files.ending(".txt")}
    labels = {file: image for file, image in images.items() if image}
    exports = Exports(files, {*labels, *boxed})
    if files.named and not exports.yamls:
        return parsed
    # An image that shows nothing needs no file, but a folder with no files at all is unlabelled.
    labelled = set(labels.values())
    folders = set(map(folder_of, labelled))
    bare = [("", it) for it in files.index.files if it not in labelled and folder_of(it) in folders]
    groups = defaultdict(list)
    for file, image in (*labels.items(), *bare):
        own = exports.of(image, file)
        if not files.named or (own and (exports.lists(image) or not own[0].lists)):
            keypoints = any(it.keypoints for it in own)
            shapes = list(_shapes(files, file, keypoints)) if file else []
            groups[own].append(Entry(image, file, shapes))
    by_yamls: dict[tuple[Export, ...], list[Entry]] = defaultdict(list)
    for own, entries in groups.items():
        if not own and exports.yamls and (stray := next((it for it in entries if it.shapes), None)):
            raise DataError(
                f"{utf8(stray.origin)} lies outside the folder of {utf8(exports.yamls[0].file)}, "
                "so its classes have no names. Give its folder a data.yaml, or move it out."
            )
        by_yamls[tuple(it for it in own if it.lists)] += _with_names(own, entries, parsed)
    for own, entries in by_yamls.items():
        for other in (it for it in own[1:] if it.lists != own[0].lists):
            raise _disagreement(own[0], other, "give different splits")
        parsed.entries += split_by(files, own[0].lists if own else {}, entries, parsed)
    root = exports.yamls[0].root if files.named else ""
    for file in sorted(it for it in boxed - labels.keys() if it.startswith(root)):
        parsed.missing.add(utf8(file))
    parsed.used |= {*labels, *boxed, *exports.used}
    if assumed := sum(not entry.origin for entry in parsed.entries):
        parsed.notes.append(f"Images with no label file, taken to show no object: {assumed}.")
    if not (exports.yamls or exports.name_files):
        parsed.numbered = True
        parsed.notes.append("With no data.yaml or classes.txt, classes go by their numbers.")
    return parsed


def files_with_boxes(files: AnnotationFiles) -> set[str]:
    return {file for file in files.ending(".txt") if A_BOX.search(files.read(file, 256))}


def _image(files: AnnotationFiles, file: str) -> str | None:
    stem = LABEL_FOLDER.sub("images", file[:-4])
    namesakes = files.by_stem.get(annotations.base_name(stem), [])
    # Where no name is used twice, a file that was left in another split's folder is still clear.
    if len(namesakes) == 1 and (files.names_are_unique or stem_of(namesakes[0]) == stem):
        return namesakes[0]
    return files.image(stem, file, files.split_of_folder(file))


def _with_names(
    exports: tuple[Export, ...], entries: list[Entry], parsed: ParsedAnnotations
) -> list[Entry]:
    if not exports:
        return entries
    users = {shape.label: entry.origin for entry in entries for shape in entry.shapes}
    first, *others = exports
    names = annotations.names_for(set(users), first.names, first.file, parsed)
    for other in others:
        if any(other.names.get(id) != first.names.get(id) for id in users):
            raise _disagreement(first, other, "name different classes")
    for id in (id for id in users if not names.get(id)):
        raise DataError(
            f"{utf8(users[id])} has class {id}, which {utf8(first.file)} does not name. Its "
            f"{len(names)} names count from {min(names, default=0)}. Correct one of the two."
        )
    return [
        entry._replace(shapes=[Shape(names[it.label], *it[1:]) for it in entry.shapes])
        for entry in entries
    ]


def _disagreement(one: Export, other: Export, how: str) -> DataError:
    return DataError(
        f"{utf8(one.file)} and {utf8(other.file)} {how}. Keep one, or name the YAML file to use "
        "in label_file."
    )


def _shapes(files: AnnotationFiles, file: str, keypoints: bool) -> Iterator[Shape]:
    lines = files.text(file).splitlines()
    turned = [it.strip() for it in lines[:1]] == [TURNED]
    for number, line in enumerate(lines[turned:], 1 + turned):
        if not (words := line.partition("#")[0].split()):
            continue
        try:
            index, *values = annotations.numbers(words)
            if index < 0 or not index.is_integer():
                raise ValueError
            yield _shape(str(int(index)), values, keypoints, turned)
        except ValueError:
            raise DataError(
                f"Line {number} of {utf8(file)} is {line[:100]!r}. Expected a class's number and "
                "then the centre's x and y, the width, the height and perhaps a confidence from 0 "
                "to 1, with spaces between. Write a polygon or a rotated box as its points."
            ) from None


def _shape(label: str, values: list[float], keypoints: bool, turned: bool) -> Shape:
    if turned:
        x, y, width, height, degrees = values
        return Shape(label, annotations.centred(x, y, width, height), degrees=degrees)
    # A keypoint's third number is 2 where it can be seen, which no share is.
    seen = set(values[6::3]) if len(values) % 3 == 1 else set()
    confidence = len(values) == 5 and 0 <= values[4] <= 1
    if keypoints or confidence or len(values) == 4 or (2 in seen and seen <= {0, 1, 2}):
        x, y, width, height = values[:4]
        return Shape(label, (x, y, width, height), layout="centre and size")
    return Shape(label, annotations.around(values))
