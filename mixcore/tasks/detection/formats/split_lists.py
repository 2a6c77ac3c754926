"""Lists of a split's images, such as ImageSets/Main/train.txt and Darknet's valid.txt."""

import re

from mixcore.data.importer.layouts.splits import split_named
from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.schemas.dataset import SPLITS, Split
from mixcore.tasks.detection.formats.annotations import (
    Entry,
    ParsedAnnotations,
    base_name,
    folder_of,
)
from mixcore.tasks.detection.formats.files import AnnotationFiles

CLASS_LIST = re.compile(r".+_(train|val|test|trainval)")
Lists = dict[Split, set[str]]


def listed(files: AnnotationFiles, file: str, split: Split) -> set[str]:
    """The images that a text file names, one on each line."""
    lines = filter(None, map(str.strip, files.text(file).splitlines()))
    found = {line: files.image(line.strip('"'), file, split) for line in lines}
    images = set(filter(None, found.values()))
    if images and (absent := [line for line, image in found.items() if not image]):
        if len(absent) > len(images):
            raise DataError(
                f"{len(absent)} of the {len(found)} images in {utf8(file)} were not found, such as "
                f"{absent[0][:200]}."
            )
        files.absent |= dict.fromkeys(f"{line[:200]!r} ({utf8(file)})" for line in absent)
    return images


def apply_split_lists(files: AnnotationFiles, readings: list[ParsedAnnotations]) -> None:
    """Lists that contradict the annotations' own splits are not used, and so stop the import."""
    lists, used = _find_lists(files)
    for parsed in readings:
        stated = [entry for entry in parsed.entries if entry.split]
        if all(entry.split in (homes(lists, entry.file) or SPLITS) for entry in stated):
            rest = [entry for entry in parsed.entries if not entry.split]
            parsed.entries = stated + split_by(files, lists, rest, parsed)
            parsed.used |= used


def homes(lists: Lists, image: str) -> list[Split]:
    return [split for split in SPLITS if image in lists.get(split, ())]


def split_by(
    files: AnnotationFiles, lists: Lists, entries: list[Entry], parsed: ParsedAnnotations
) -> list[Entry]:
    """Give entries their splits. A list for training is a choice among its folders' images."""
    kept, folders = [], {folder_of(image) for images in lists.values() for image in images}
    for entry in entries:
        if splits := homes(lists, entry.file):
            kept += [entry._replace(split=split) for split in splits]
        elif not lists.get("train"):
            kept.append(entry)
        elif folder_of(entry.file) in folders or not entry.origin:
            parsed.events["Images left out because no split's list has them"] += 1
        elif (split := files.index.split_of(entry.file)) in ("val", "test"):
            kept.append(entry._replace(split=split))
        else:
            raise DataError(
                f"{utf8(entry.origin)} annotates {utf8(entry.file)}, but no split lists any image "
                "of that folder. Add the folder's images to a split, or move them out."
            )
    return kept


def _find_lists(files: AnnotationFiles) -> tuple[Lists, set[str]]:
    lists: Lists = {}
    used, whole = set[str](), set[str]()
    for file in files.ending(".txt", ".csv"):
        stem, kind = base_name(file)[:-4].lower(), file.lower().partition("imagesets/")[2]
        split = "train" if stem == "trainval" else split_named(stem)
        # VOC also has lists for its other tasks, and one like cat_train.txt for each class.
        if ("/" in kind and not kind.startswith("main/")) or (
            kind and (not split or CLASS_LIST.fullmatch(stem))
        ):
            used.add(file)
        elif split and not files.index.knows(stem) and (images := listed(files, file, split)):
            used.add(file)
            (whole if stem == "trainval" else lists.setdefault(split, set())).update(images)
    if whole:
        lists.setdefault("train", whole - lists.get("val", set()))
    return lists, used
