"""Which columns of a table hold a box, its class and its image."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from mixcore.data.importer.layouts.columns import (
    BOOKKEEPING,
    FILE,
    GROUPS,
    LABELS,
    SPLIT,
    column_named,
    interpret,
)
from mixcore.data.importer.layouts.file_index import FileIndex
from mixcore.data.importer.layouts.tables import Table, key
from mixcore.errors import DataError
from mixcore.schemas.dataset import Columns, Split
from mixcore.tasks.detection.formats.annotations import Layout

_LEFT, _TOP = "x|xmin|minx|x0|x1|left", "y|ymin|miny|y0|y1|top"
_WIDTH, _HEIGHT = "w|width", "h|height"
HEADINGS: list[tuple[Layout, tuple[str, ...]]] = [
    ("corners", ("xmin|minx", "ymin|miny", "xmax|maxx", "ymax|maxy")),
    ("corners", ("x0", "y0", "x1", "y1")),
    ("corners", ("x1", "y1", "x2", "y2")),
    ("corners", ("left|xtl", "top|ytl", "right|xbr", "bottom|ybr")),
    ("centre and size", ("cx|xc|xcent(er|re)|cent(er|re)x", "cy|yc|ycent(er|re)|cent(er|re)y")),
    ("corner and size", (_LEFT, _TOP)),
    ("corner and size", ("b?box(es)?|boundingbox",)),
]
"""Where there are two, a width and a height follow."""
PREFIX = "(b?box|boundingbox)?"
CROWDS = ("iscrowd", "isgroupof", "difficult")
CLASS = re.compile(r".*(class|label|category|type|species)(name|id)?|name|object(name)?")
ATTRIBUTES = re.compile(r"source|domain|occluded|truncated|pose|is.*")
NUMBER = r"-?\d+(?:[.,]\d+)?(?:e-?\d+)?"
A_ROW = re.compile(rf"(?:[,;|\s]+\"?{NUMBER}\"?){{4}}")
MARKS = {"", "0", "1", "-1", "0.0", "1.0", "-1.0"}
"""What columns of one class each hold."""


class BoxColumns(NamedTuple):
    file: str
    box: list[str]
    layout: Layout
    label: str | None
    size: list[str]
    crowd: list[str]
    splits: list[Split | None]
    groups: list[str]


def may_hold_boxes(head: str) -> bool:
    """A look at a table's first lines, which spares a table of labels from being read twice."""
    lines = head.splitlines()
    if any(_box_columns(re.split(r'[,;|\t"]', line)) for line in lines[:20]):
        return True
    rows = (re.findall(r"[\d.]+", row) for row in A_ROW.findall(head))
    return any(not MARKS.issuperset(numbers) for numbers in rows)


def find_columns(table: Table, index: FileIndex, given: Columns) -> BoxColumns | None:
    """None for a table that has no boxes, or names no image."""
    found = _box_columns(table.columns) if table.has_header else _by_position(table)
    if not found:
        return None
    layout, box = found
    spare = [name for name in table.columns if name not in box]
    naming = [name for name in spare if any(map(index.knows, map(str, table.columns[name])))]
    naming = [name for name in naming if FILE.fullmatch(key(name))] or naming
    if not naming:
        return None

    def merit(name: str) -> bool:  # Row numbers can be the names of files by chance.
        return not all(str(cell).isdecimal() for cell in table.columns[name])

    file = column_named(table, given.file) if given.file else max(naming, key=merit)
    spare = [name for name in spare if name != file]
    for name in _matching("rotation|angle|theta|[xy][34]", spare):
        if any(str(cell).strip("0.,") for cell in table.columns[name]):
            raise DataError(
                f"{table.name} has rotated boxes, going by its column {name!r}, and a table does "
                "not say how they are measured. Give the corners of upright boxes."
            )
    size = [_matching(f"(image|img)?({side})", spare)[:1] for side in (_WIDTH, _HEIGHT)]
    parsed = interpret(table, file, Columns(label=file, split=given.split, group=given.group))
    label = _class_column(table, spare, given)
    crowd = [name for name in spare if key(name) in CROWDS]
    sides = [*size[0], *size[1]] if all(size) else []
    return BoxColumns(file, box, layout, label, sides, crowd, parsed.splits, parsed.groups)


def _matching(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, key(name))]


def _box_columns(names: Iterable[str]) -> tuple[Layout, list[str]] | None:
    for layout, patterns in HEADINGS:
        patterns += (_WIDTH, _HEIGHT) * (len(patterns) == 2)
        found = [_matching(f"{PREFIX}({pattern})", names) for pattern in patterns]
        if all(found):
            # Beside w or bbox_width, width is the image's.
            return layout, [min(it, key=lambda at: key(at) in ("width", "height")) for it in found]
    return None


def _by_position(table: Table) -> tuple[Layout, list[str]] | None:
    """The file, and then four corners with the class after or before them."""
    if len(table.columns) != 6:
        return None
    for box in (["2", "3", "4", "5"], ["3", "4", "5", "6"]):
        cells = {str(cell) for name in box for cell in table.columns[name]}
        numeric = sum(bool(re.fullmatch(NUMBER, cell)) for cell in cells)
        first = any(re.fullmatch(NUMBER, str(cell)) for cell in table.columns[box[0]])
        if first and 2 * numeric > len(cells) and not cells <= MARKS:
            return "corners", box
    return None


def _class_column(table: Table, spare: list[str], given: Columns) -> str | None:
    if isinstance(given.label, str):
        return column_named(table, given.label)
    if not table.has_header:
        return spare[0]
    words = [
        name
        for name in spare
        if not any(it.fullmatch(key(name)) for it in (BOOKKEEPING, ATTRIBUTES, SPLIT, *GROUPS))
        and not all(re.fullmatch(f"({NUMBER})?", str(cell)) for cell in table.columns[name])
    ]
    found = [name for known in (*LABELS, CLASS) for name in spare if known.fullmatch(key(name))]
    if found:  # A class's name is preferred to its number.
        return next((name for name in found if name in words), found[0])
    if unknown := [name for name in words if not FILE.fullmatch(key(name))]:
        raise DataError(
            f"{table.name} has boxes, and it is not clear whether {unknown[0]!r} holds their "
            "classes. Set format to box-tables and name it in columns.label, or remove it."
        )
    return None
