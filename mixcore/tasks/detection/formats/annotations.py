"""What the readers of the three formats have in common."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mixcore.data.importer.layouts.file_index import FileIndex, narrow
from mixcore.data.importer.layouts.splits import split_mentioned, split_named, wrapper_of
from mixcore.data.importer.source import MAX_FILE_BYTES, NameList
from mixcore.data.importer.tree import Tree
from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.schemas.dataset import SPLITS, Split


class Shape(NamedTuple):
    label: str
    corners: tuple[float, ...]
    crowd: bool = False


class Entry(NamedTuple):
    """What an annotation file says of one image."""

    file: str
    shapes: list[Shape]
    split: Split | None = None
    size: tuple[float, ...] | None = None
    """The width and height that the corners are measured in, where the file says."""


@dataclass
class ParsedAnnotations:
    format: str
    relative: bool = False
    """Whether corners are shares of the image's sides, and not pixels."""
    entries: list[Entry] = field(default_factory=list)
    used: set[str] = field(default_factory=set)
    """The annotation files."""
    missing: NameList = field(default_factory=NameList)
    notes: list[str] = field(default_factory=list)
    assumed: int = 0
    """How many of the entries have no annotation file, and are taken to show nothing."""

    def annotated(self) -> int:
        return len(self.entries) - self.assumed


class AnnotationFiles:
    """A dataset's files. Names in annotations are only looked up here, so none can lead out."""

    def __init__(self, tree: Tree) -> None:
        self.tree, self.index = tree, FileIndex(tree)

    def ending(self, *suffixes: str) -> list[str]:
        found = (file for file in self.index.others if file.lower().endswith(suffixes))
        return [file for file in found if not base_name(file).startswith(".")]

    def read(self, file: str, limit: int = MAX_FILE_BYTES) -> bytes:
        path = self.tree.confined(self.tree.top / file)
        try:
            if not path.is_file():
                return b""
            if (size := path.stat().st_size) > limit == MAX_FILE_BYTES:
                raise DataError(f"{utf8(file)} is larger than 1 GiB.")
            with path.open("rb") as opened:
                return opened.read(min(size, limit))
        except OSError as error:
            raise DataError(f"{utf8(file)} cannot be read: {error.strerror}.") from error

    def text(self, file: str) -> str:
        path = self.tree.top / file
        return self.tree.read_text(path) if path.is_file() else ""

    def split_of(self, file: str) -> Split | None:
        """The split that an annotation file's name or folder mentions."""
        return split_mentioned(file.removeprefix(wrapper_of([file, self.index.wrapper])))

    def split_of_folder(self, file: str) -> Split | None:
        return self.split_of(file.removesuffix(base_name(file)))

    def image(self, id: str, named_in: str, split: Split | None = None) -> str | None:
        index, base = self.index, named_in.removesuffix(base_name(named_in))
        # An export may keep the folders of another machine, or of the tool that made it.
        found = index.candidates(id, base) or index.candidates(base_name(id), base)
        if split and split in index.splits:  # Another split's 1.jpg is another image.
            found = [file for file in found if index.split_of(file) in (split, None)]
        folders = set(named_in.split("/")[:-1])
        shared = [len(folders.intersection(file.split("/"))) for file in found]
        closest = max(shared, default=0)
        found = [file for file, count in zip(found, shared, strict=True) if count == closest]
        found = narrow(
            found,
            lambda file: index.split_of(file) == split,
            lambda file: "JPEGImages/" in file,  # VOC's masks have the names of its images.
        )
        if len(found) > 1:
            first, second = map(utf8, found[:2])
            raise DataError(f"{id[:200]!r} in {utf8(named_in)} could be {first} or {second}.")
        return found[0] if found else None

    def listed(self, file: str, split: Split) -> list[str]:
        """The images that a text file names, one on each line."""
        lines = filter(None, map(str.strip, self.text(file).splitlines()))
        return [found for line in lines if (found := self.image(line.strip('"'), file, split))]

    def split_lists(self, parsed: ParsedAnnotations) -> dict[Split, list[str]]:
        """The images in files like ImageSets/Main/train.txt and Darknet's valid.txt."""
        lists: dict[Split, list[str]] = {}
        whole = []
        for file in self.ending(".txt"):
            stem, kind = base_name(file)[:-4].lower(), file.lower().partition("imagesets/")[2]
            # VOC also has lists for its other tasks, and one like cat_train.txt for each class.
            if ("/" in kind and not kind.startswith("main/")) or (kind and "_" in stem):
                continue
            if stem == "trainval":
                parsed.used.add(file)
                whole += self.listed(file, "train")
            elif (split := split_named(stem)) and not self.index.knows(stem):
                parsed.used.add(file)
                lists.setdefault(split, []).extend(self.listed(file, split))
        if whole and not lists.get("train"):
            lists["train"] = sorted(set(whole) - set(lists.get("val", ())))
        return lists


def split_by(lists: dict[Split, list[str]], parsed: ParsedAnnotations) -> None:
    """Give entries their splits. If training has a list, an image in no list is left out."""
    listed = {split: set(lists.get(split, ())) for split in SPLITS}
    entries, unlisted = [], 0
    for entry in parsed.entries:
        homes = [entry._replace(split=split) for split in SPLITS if entry.file in listed[split]]
        entries += homes or ([] if listed["train"] else [entry])
        unlisted += bool(listed["train"] and not homes)
    parsed.entries = entries
    if unlisted:
        parsed.notes.append(f"Annotated images left out because no split has them: {unlisted}.")


def base_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def numbers(values: Iterable[Any]) -> tuple[float, ...]:
    """The values as floats. Raises TypeError or ValueError unless all are finite numbers."""
    found = tuple(map(float, values))
    if not all(map(math.isfinite, found)):
        raise ValueError
    return found


def size_of(width: Any, height: Any) -> tuple[float, ...] | None:
    """The stated size, or None where a tool left it out or wrote 0."""
    try:
        size = numbers([width, height])
    except (OverflowError, TypeError, ValueError):
        return None
    return size if min(size) > 0 else None


def label_of(name: object) -> str:
    return " ".join(str(name).split()) if isinstance(name, str | int | float) else ""
