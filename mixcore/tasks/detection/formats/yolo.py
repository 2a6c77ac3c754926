"""YOLO: a text file for each image, with a line for each box, in shares of the image's sides."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from mixcore.data.importer.layouts.splits import split_named
from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.schemas.dataset import Split
from mixcore.tasks.detection.formats import annotations
from mixcore.tasks.detection.formats.annotations import AnnotationFiles, Entry, ParsedAnnotations

NAME_FILES = ("classes.txt", "labels.txt", ".names", ".labels")
A_BOX = re.compile(rb"^\W*\d[\d.e+]*([ \t,]+-?[\d.][\d.e+-]*){4}", re.M | re.I)
LABEL_FOLDER = re.compile(r"(?<![^/])labels(?=/)", re.I)


def read_yolo(files: AnnotationFiles) -> ParsedAnnotations:
    parsed, boxed = ParsedAnnotations("YOLO", relative=True), files_with_boxes(files)
    if not boxed:
        return parsed
    labels: dict[str, str] = {}
    for file in files.ending(".txt"):
        stem = LABEL_FOLDER.sub("images", file[:-4])
        if image := files.image(stem, file, files.split_of_folder(file)):
            if image in labels:
                raise DataError(f"Both {utf8(labels[image])} and {utf8(file)} label {utf8(image)}.")
            labels[image] = file
        elif file in boxed:
            parsed.missing.add(utf8(file))
    settings = _settings(files, parsed)
    names = _names(files, settings, parsed)
    for image, file in labels.items():
        shapes = list(_shapes(files, file, names, keypoints="kpt_shape" in settings))
        parsed.entries.append(Entry(image, shapes))
    parsed.used |= {*labels.values(), *boxed}
    # An image that shows nothing needs no file, but a folder with no files at all is unlabelled.
    folders = {_folder(image) for image in labels}
    bare = [it for it in files.index.files if it not in labels and _folder(it) in folders]
    parsed.entries += [Entry(image, []) for image in bare]
    if bare:
        parsed.assumed = len(bare)
        parsed.notes.append(f"Images with no label file, taken to show no object: {len(bare)}.")
    annotations.split_by(_splits(files, settings) or files.split_lists(parsed), parsed)
    return parsed


def files_with_boxes(files: AnnotationFiles) -> set[str]:
    return {file for file in files.ending(".txt") if A_BOX.search(files.read(file, 256))}


def _folder(file: str) -> str:
    return file.rpartition("/")[0]


def _settings(files: AnnotationFiles, parsed: ParsedAnnotations) -> dict[str, Any]:
    found = files.ending(".yaml", ".yml")
    for file in sorted(found, key=lambda it: annotations.base_name(it) != "data.yaml"):
        if "names" not in (content := files.text(file)):
            continue
        try:
            # This loader makes only text, so a class called "no" stays one.
            settings = yaml.load(content, yaml.BaseLoader)
        except (RecursionError, yaml.YAMLError) as error:
            reason = " ".join(str(error).split())[:300]
            raise DataError(f"{utf8(file)} is not valid YAML: {reason}") from error
        if isinstance(settings, dict) and isinstance(settings.get("names"), dict | list):
            parsed.used.add(file)
            return settings
    return {}


def _names(
    files: AnnotationFiles, settings: dict[str, Any], parsed: ParsedAnnotations
) -> dict[str, str] | None:
    """The class names, keyed by their numbers as text. None if no file gives them."""
    names = settings.get("names")
    if names is None:
        found = {it: files.text(it).rstrip().splitlines() for it in files.ending(*NAME_FILES)}
        if not found:
            parsed.notes.append("With no data.yaml or classes.txt, classes go by their numbers.")
            return None
        (first, names), *others = found.items()
        for other in (file for file, lines in others if lines != names):
            raise DataError(f"{utf8(first)} and {utf8(other)} name different classes. Keep one.")
        parsed.used |= found.keys()
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return {str(number): annotations.label_of(name) for number, name in pairs}


def _shapes(
    files: AnnotationFiles, file: str, names: dict[str, str] | None, keypoints: bool
) -> Iterator[annotations.Shape]:
    for number, line in enumerate(files.text(file).splitlines(), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        where = f"Line {number} of {utf8(file)}"
        try:
            index, *values = annotations.numbers(words)
            corners = _corners(values[:4] if keypoints else values)
            if index < 0 or not index.is_integer():
                raise ValueError
        except ValueError:
            raise DataError(
                f"{where} is {line[:100]!r}. Expected a class's number and then the centre's x "
                "and y, the width and the height, or the points of a polygon, with spaces between."
            ) from None
        label = str(int(index))
        if names is not None and not names.get(label):
            raise DataError(f"{where} has class {label}, which the list of classes does not name.")
        yield annotations.Shape(names[label] if names else label, corners)


def _corners(values: list[float]) -> tuple[float, ...]:
    if len(values) in (4, 5):  # A model's own labels end with its confidence.
        x, y, width, height = values[:4]
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if len(values) < 6 or len(values) % 2:
        raise ValueError
    xs, ys = values[::2], values[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def _splits(files: AnnotationFiles, settings: dict[str, Any]) -> dict[Split, list[str]]:
    lists: dict[Split, list[str]] = {}
    for key, value in settings.items():
        if split := split_named(key):
            for place in value if isinstance(value, list) else [value]:
                if isinstance(place, str) and (images := _images_at(files, place, split)):
                    lists.setdefault(split, []).extend(images)
    # Where the folders were renamed since, their own names are the better guide.
    return lists if "train" in lists else {}


def _images_at(files: AnnotationFiles, place: str, split: Split) -> list[str]:
    """The images in a folder or a list. `place` often starts with another machine's folders."""
    parts = [part for part in re.split(r"[/\\]", place) if part not in ("", ".", "..")]
    for start in range(len(parts)):
        tail = "/" + "/".join(parts[start:])
        if lists := [file for file in files.ending(".txt") if f"/{file}".endswith(tail)]:
            return files.listed(lists[0], split)
        if found := [file for file in files.index.files if f"{tail}/" in f"/{file}"]:
            # Cut down to "/images", a missing test/images would match every split's.
            return [it for it in found if not start or files.index.split_of(it) in (split, None)]
    return []
