"""What a reader of boxes returns, and the helpers that all of them use."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from mixcore.data.importer.source import NameList
from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.schemas.dataset import Split

Layout = Literal["corners", "corner and size", "centre and size"]
"""What a box's four numbers are."""


class Shape(NamedTuple):
    label: str
    values: tuple[float, ...]
    crowd: bool = False
    layout: Layout | None = None
    """What the format says that the values are. None for corners that a reader has worked out."""
    degrees: float = 0
    """A rotation about the box's centre."""


class Entry(NamedTuple):
    """What an annotation file says of one image."""

    file: str
    origin: str
    """The annotation file. Empty if there is none, and the image is taken to show nothing."""
    shapes: list[Shape]
    split: Split | None = None
    size: tuple[float, ...] | None = None
    """The width and height that the values are measured in, where the file says."""
    group: str = ""


@dataclass
class ParsedAnnotations:
    format: str
    relative: bool = False
    """Whether the format counts in shares of the image's sides, and not in pixels."""
    per_image: bool = False
    """Whether each image has an annotation file of its own."""
    numbered: bool = False
    """Whether classes go by their numbers, for lack of names."""
    entries: list[Entry] = field(default_factory=list)
    used: set[str] = field(default_factory=set)
    """The files that were read, or are known to be harmless."""
    missing: NameList = field(default_factory=NameList)
    incomplete: set[str] = field(default_factory=set)
    """The files about many images that name a missing one."""
    notes: list[str] = field(default_factory=list)
    events: Counter[str] = field(default_factory=Counter)
    """Notes that end with a count."""
    id_maps: dict[Any, tuple[str, dict[str, str]]] = field(default_factory=dict)
    """For each list of names, the first file that has it and how its ids were read."""

    def annotated(self) -> int:
        return len({entry.file for entry in self.entries if entry.origin})

    def has_boxes(self) -> bool:
        return bool(self.missing.count) or any(entry.shapes for entry in self.entries)

    def add_missing(self, name: str, file: str) -> None:
        self.missing.add(name[:300])
        self.incomplete.add(file)

    def skip_shape(self, kind: str) -> None:
        self.events[f"Annotations of the kind {kind[:50]!r}, which have no box, left out"] += 1


def base_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def folder_of(file: str) -> str:
    """With its final slash, or empty at the top."""
    return file[: file.rfind("/") + 1]


def folders_above(file: str) -> list[str]:
    """The folders that hold a file, from its own to the top."""
    return [file[: at + 1] for at in reversed(range(len(file))) if file[at] == "/"] + [""]


def numbers(values: Iterable[Any]) -> tuple[float, ...]:
    """The values as floats. Raises ValueError unless all are finite numbers."""
    try:
        found = tuple(map(float, values))
    except (OverflowError, TypeError):
        raise ValueError from None
    if not all(map(math.isfinite, found)):
        raise ValueError
    return found


def around(points: Sequence[float]) -> tuple[float, ...]:
    """The corners of the box around x, y, x, y and so on. Raises ValueError without two points."""
    if len(points) < 4 or len(points) % 2:
        raise ValueError
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def centred(x: float, y: float, width: float, height: float) -> tuple[float, ...]:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def size_of(width: Any, height: Any) -> tuple[float, ...] | None:
    """The stated size, or None where a tool left it out or wrote 0."""
    try:
        size = numbers([width, height])
    except ValueError:
        return None
    return size if min(size) > 0 else None


def label_of(name: object) -> str:
    text = str(name) if isinstance(name, str | int | float) else ""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def names_for(
    ids: set[str], names: dict[str, str], file: str, parsed: ParsedAnnotations
) -> dict[str, str]:
    """Class names by id. Ids that are exactly those of `names`, but all one off, are moved."""
    found = names
    if not ids <= names.keys() and all(map(str.isdecimal, names)):
        for step in (1, -1):
            moved = {str(int(id) + step): name for id, name in names.items()}
            if moved.keys() == ids and "0" in (ids if step < 0 else names):
                start, found = min(ids, key=int), moved
                parsed.notes.append(f"The ids of the classes in {utf8(file)} count from {start}.")
    first, earlier = parsed.id_maps.setdefault(tuple(names.items()), (file, found))
    if earlier != found:
        raise DataError(
            f"{utf8(first)} and {utf8(file)} name the same classes, but only the boxes of one have "
            "an id that is not among them. Make the boxes' ids those of the names."
        )
    return found
