"""Which columns of a table hold the labels, the split and the group."""

import re
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from functools import lru_cache
from typing import NamedTuple

from mixcore.data.importer.layouts.numbers import is_measured
from mixcore.data.importer.layouts.splits import split_named
from mixcore.data.importer.layouts.tables import Cell, Table, key
from mixcore.errors import DataError, suggest
from mixcore.schemas.dataset import SPLITS, Columns, Split

FILE = re.compile(r"(image|img|photo|picture|audio)?(file)?(name|path|id|idcode|index)?s?")
LABELS = (
    re.compile(r"labels?"),
    re.compile(r"(label|class|category)names?|class(es)?|category|categories|targets?|tags?"),
    re.compile(r"(label|class|category|attribute)ids?|breed|species|diagnosis|dx|level"),
    re.compile(r"(fine|finding)labels?"),
)
SPLIT = re.compile(r"(data)?(split|set)|subset|partition|usage|phase")
SPLIT_FLAGS: dict[str, tuple[Split, Split]] = {
    "istrain": ("val", "train"),
    "istest": ("train", "test"),
    **dict.fromkeys(("isval", "isvalid"), ("train", "val")),
}
"""The split for a 0, and for a 1."""
PARTITIONS = dict(zip("012", SPLITS, strict=True))
"""CelebA's numbers for the splits."""
GROUPS = (re.compile(r"group(id)?"), re.compile(r"(patient|subject|speaker|lesion)(id)?"))
BOOKKEEPING = re.compile(r"unnamed\d+|k?fold|width|height|url|(remark|note|comment)s?")
MARKS = dict.fromkeys(("true", "yes", "y", "x"), True) | dict.fromkeys(("false", "no", "n"), False)


class UnusableTable(DataError):
    is_unclear = False
    """Whether it has labels, in one of several columns."""
    is_near_miss = False
    """Whether it has a column much like the one that was asked for, and so may be the one meant."""


class NoLabels(UnusableTable):
    """The table lists samples and says nothing of their classes, as Kaggle's test.csv does."""


class ParsedTable(NamedTuple):
    """What a table says of each of its rows."""

    table: Table
    label_columns: list[str]
    labels: list[Cell]
    splits: list[Split | None]
    groups: list[str]
    note: str


def is_heading(cell: str, given: Columns) -> bool:
    name = key(cell)
    asked = (key(one) for one in (given.file, given.label, given.target) if isinstance(one, str))
    return bool(name) and (name in asked or any(known.fullmatch(name) for known in (FILE, *LABELS)))


def column_named(table: Table, name: str, kind: type[UnusableTable] = UnusableTable) -> str:
    alike = [name] if name in table.columns else [c for c in table.columns if key(c) == key(name)]
    if len(alike) != 1:
        near = suggest(name, table.columns)
        hint = near or f" Its columns are {_listed(table.columns)}."
        error = kind(f"{table.name} has no column called {name!r}.{hint}")
        error.is_near_miss = bool(near)
        raise error
    return alike[0]


def interpret(
    table: Table, file: str, given: Columns, guess: bool = True, required: bool = True
) -> ParsedTable:
    """With `guess`, the only column left over holds the labels, whatever it is called."""
    named = given.target or given.label or []
    asked = [named] if isinstance(named, str) else named
    labels = [column_named(table, name, NoLabels) for name in asked]
    spare = [name for name in table.columns if name != file and name not in labels]
    split = column_named(table, given.split) if given.split else _find_split(table, spare)
    groups = [name for known in GROUPS for name in spare if known.fullmatch(key(name))]
    group = column_named(table, given.group) if given.group else next(iter(groups), None)
    spare = [name for name in spare if name not in (split, group, *groups)]
    if required and not labels and {"xmin", "ymin", "xmax", "ymax"} <= set(map(key, spare)):
        raise DataError(f"{table.name} has boxes. To use only its classes, set columns.label.")
    with nullcontext() if required else suppress(NoLabels):
        labels = labels or _find_labels(table, spare, guess)
    roles = {"splits": split, "groups": group}
    used = [f"files from {file!r}", f"labels from {_listed(labels)}"]
    used += [f"{role} from {name!r}" for role, name in roles.items() if name]
    if unused := [name for name in spare if name not in labels]:
        used.append(f"not used: {_listed(unused)}")
    rows = range(len(table.lines))
    cells = table.columns[labels[0]] if len(labels) == 1 else _marked_classes(table, labels)
    return ParsedTable(
        table,
        labels,
        [""] * len(cells) if set(cells) == {"-1"} else cells,  # As a test split is published.
        [_split(table, split, row) if split else None for row in rows],
        [str(table.columns[group][row]) if group else "" for row in rows],
        f"{table.name}: {'; '.join(used)}.",
    )


def _find_labels(table: Table, spare: list[str], guess: bool) -> list[str]:
    rest = [name for name in spare if not BOOKKEEPING.fullmatch(key(name))]
    marks = [name for name in rest if _is_marks(table.columns[name])]
    rest = [name for name in rest if name in marks or not FILE.fullmatch(key(name))]
    for known in LABELS:
        if found := [name for name in spare if known.fullmatch(key(name))]:
            # Among columns of 0s and 1s, "target" may be the labels or just another class.
            if not _agree(table, found) or (len(rest) > 2 and rest == marks):
                raise _unclear(table, found if len(found) > 1 else rest)
            return [_most_readable(table, found)]
    if not rest:
        raise NoLabels(
            f"{table.name} has no column of labels. Its columns are {_listed(table.columns)}; "
            "name one in columns.label."
        )
    if len(rest) > 1 and rest != marks and _agree(table, rest):
        rest = [_most_readable(table, rest)]
    cells = table.columns[rest[0]]
    repeats = len(set(cells)) <= max(10, 0.8 * len(cells))  # Captions hardly do.
    if (guess and (repeats or is_measured(rest[0], cells))) if len(rest) == 1 else rest == marks:
        return rest
    raise _unclear(table, rest, NoLabels)


def _agree(table: Table, names: list[str]) -> bool:
    """Whether these columns divide the rows in the same way, as a class's name and number do."""
    columns = [table.columns[name] for name in names]
    kinds = len(set(zip(*columns, strict=True)))
    return {len(set(it)) for it in columns} == {kinds} and (
        len(names) < 2 or kinds < len(table.lines)
    )


def _most_readable(table: Table, names: list[str]) -> str:
    return min(names, key=lambda name: all(str(it).isdecimal() for it in table.columns[name]))


def _unclear(
    table: Table, names: list[str], kind: type[UnusableTable] = UnusableTable
) -> DataError:
    error = kind(
        f"It is not clear which of the columns of {table.name} holds the labels: {_listed(names)}. "
        "Name it in columns.label, or list there one column of 0s and 1s for each class."
    )
    error.is_unclear = True
    return error


def marked_columns(table: Table) -> list[str]:
    """The columns that say yes or no, as those of one class each do."""
    filled = {name: cells for name, cells in table.columns.items() if len(set(cells)) > 1}
    signed = {"", "-1", "-1.0"}
    return [
        name
        for name, cells in filled.items()
        if all(it in signed or _mark(it) is not None for it in cells)
    ]


def _unsigned(cells: list[Cell]) -> list[Cell]:
    """-1 is a no in a column that has no 0. Beside 0s, it would mean that the label is unknown."""
    return ["0" if it == "-1" else it for it in cells] if set(cells) <= {"1", "-1"} else cells


def _is_marks(cells: list[Cell]) -> bool:
    """A few other values are mistakes, to be named by their line."""
    cells = _unsigned(cells)
    return sum(cell != "" and _mark(cell) is None for cell in cells) <= len(cells) / 5


@lru_cache(256)
def _mark(cell: Cell) -> bool | None:
    if re.fullmatch(r"[01]([.,]0+)?(E\+0+)?", text := str(cell), re.I):
        return text[0] == "1"
    return MARKS.get(text.lower())


def _marked_classes(table: Table, names: list[str]) -> list[Cell]:
    labels: list[Cell] = [""] * len(table.lines)
    for name in names:
        for row, cell in enumerate(_unsigned(table.columns[name])):
            if mark := _mark(cell):
                labels[row] = (*labels[row], name)
            elif mark is not None:
                labels[row] = labels[row] or ()
            elif cell:
                raise DataError(
                    f"{table.where(row)} has {cell!r} under {name!r}, and a class's column holds "
                    "0 or 1. Correct it, or name the labels' columns in columns.label."
                )
    return labels


def _find_split(table: Table, spare: list[str]) -> str | None:
    for name in spare:
        if key(name) in ("split", *SPLIT_FLAGS):
            return name
        values = {str(cell) for cell in table.columns[name]} if SPLIT.fullmatch(key(name)) else ()
        if any(map(split_named, values)) or (key(name) == "partition" and values == {*PARTITIONS}):
            return name
    return None


def _split(table: Table, column: str, row: int) -> Split | None:
    value = str(table.columns[column][row])
    if key(column) in SPLIT_FLAGS and (mark := _mark(value)) is not None:
        return SPLIT_FLAGS[key(column)][mark]
    if key(column) == "partition" and value in PARTITIONS:
        return PARTITIONS[value]
    if value and not split_named(value):
        raise DataError(
            f"{table.where(row)} has the split {value!r}. Use train, val or test, or rename the "
            f"column {column!r} if it does not hold splits."
        )
    return split_named(value)


def _listed(names: Iterable[str]) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:12]) + (f" and {len(shown) - 12} more" if len(shown) > 12 else "")
