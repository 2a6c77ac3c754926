"""CSV, TSV, JSON Lines, lists and spreadsheets as columns of text, however they were saved."""

import csv
import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from io import StringIO
from itertools import chain
from pathlib import Path
from typing import Any

from mixcore.data.importer.layouts.splits import split_named
from mixcore.data.importer.source import MAX_FILE_BYTES
from mixcore.data.importer.tree import Tree
from mixcore.errors import DataError
from mixcore.runtime.files import SHEET_SUFFIXES

DELIMITERS = ",;\t|"
HEAD_LINES = 200
NUMBER = re.compile(r"-?[\d.]+")

Cell = str | tuple[str, ...]
"""A cell's text, or a tuple where the file itself marks the cell as a list."""
Test = Callable[[str], bool]


@dataclass
class Table:
    name: str
    columns: dict[str, list[Cell]]
    lines: list[int]
    """Where each row is in the file."""
    unit: str = "line"

    @property
    def has_header(self) -> bool:
        return list(self.columns)[:1] != ["1"]

    def where(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.lines[row]}"


def key(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def read_table(tree: Tree, path: Path, is_heading: Test, is_file: Test) -> Table:
    """The two tests find the header: one knows columns' names, and the other samples' ids."""
    name = tree.name(path)
    if path.suffix.lower() in SHEET_SUFFIXES:
        table = _under_header(name, _sheet_rows(tree, path, is_file), is_heading, is_file)
        return replace(table, unit="row")
    lines = list(StringIO(tree.read_text(path), newline=None))
    if path.suffix.lower() == ".json":
        with suppress(ValueError, RecursionError):  # It may be JSON Lines.
            return _from_document(
                name, json.loads("".join(lines), parse_int=str, parse_float=str), is_file
            )
    head = lines[:HEAD_LINES]
    if path.suffix.lower() in (".jsonl", ".ndjson") or "".join(head).lstrip()[:1] == "{":
        return _json_lines(name, lines)
    fits = {mark: _fit(head, mark, is_heading, is_file) for mark in DELIMITERS}
    delimiter = max(fits, key=fits.__getitem__)
    try:
        spaced = not fits[delimiter][0] and any(is_file(it[0]) for _, it in _words(head, is_file))
        rows = _spaced(lines, is_file) if spaced else split_rows(lines, delimiter)
        return _under_header(name, list(rows), is_heading, is_file)
    except csv.Error as error:
        raise DataError(f"{name} cannot be read: {error}.") from error


def _sheet_rows(tree: Tree, path: Path, is_file: Test) -> list[tuple[int, list[str]]]:
    """Those of the one sheet of a workbook that names samples."""
    from python_calamine import CalamineError, CalamineWorkbook

    name = tree.name(path)
    try:
        if zipfile.is_zipfile(tree.confined(path)):
            with zipfile.ZipFile(path) as book:
                if sum(part.file_size for part in book.infolist()) > MAX_FILE_BYTES:
                    raise DataError(f"{name} unpacks to over 1 GiB, the limit for a label file.")
        workbook = CalamineWorkbook.from_path(path)
        sheets = {it: workbook.get_sheet_by_name(it) for it in workbook.sheet_names}
        cells = {title: sheet.to_python(skip_empty_area=False) for title, sheet in sheets.items()}
    except (CalamineError, OSError, zipfile.BadZipFile) as error:
        raise DataError(f"{name} is damaged, or is not a workbook: {error}.") from error
    rows = {
        title: [row for row in enumerate(map(_texts, it), 1) if _filled(row[1])]
        for title, it in cells.items()
    }
    naming = [
        title for title, it in rows.items() if any(any(map(is_file, r)) for _, r in it[:HEAD_LINES])
    ]
    if len(naming) > 1:
        raise DataError(
            f"The sheets {naming[0]!r} and {naming[1]!r} of {name} both name samples. "
            "Join them in one, with a column called split."
        )
    return rows[naming[0]] if naming else next(iter(rows.values()), [])


def _texts(values: list[Any]) -> list[str]:
    """A spreadsheet stores a whole number as a float."""
    return [
        str(to_cell(int(it) if isinstance(it, float) and it.is_integer() else it)) for it in values
    ]


def _spaced(lines: Iterable[str], is_file: Test) -> list[tuple[int, list[str]]]:
    """What follows a file's name is one label, unless it forms columns that start with numbers."""
    rows = list(_words(lines, is_file))
    data = [cells for _, cells in rows if is_file(cells[0])]
    if len(set(map(len, data))) == 1:
        columns = list(zip(*data, strict=True))[1:]
        if len(columns) < 2 or all(map(NUMBER.fullmatch, columns[0])):
            return rows
    return [(line, [name, " ".join(rest)] if rest else [name]) for line, (name, *rest) in rows]


def _words(lines: Iterable[str], is_file: Test) -> Iterator[tuple[int, list[str]]]:
    """Lines such as `a/1.jpg 3`, where a file's name may have spaces too."""
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("#"):
            cuts = [line.strip('"')], line.rsplit(None, 1)
            yield number, next((cells for cells in cuts if is_file(cells[0])), line.split())


def _filled(cells: list[str]) -> list[str]:
    """Without the empty cells that end a row."""
    while cells and not cells[-1]:
        cells.pop()
    return cells


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line that it starts on."""
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    for row in reader:
        if cells := _filled([cell.strip() for cell in row]):
            yield line, cells
        line = reader.line_num + 1


def _fit(head: list[str], delimiter: str, is_heading: Test, is_file: Test) -> tuple[int, int]:
    rows = []
    with suppress(csv.Error):
        rows = [cells for _, cells in split_rows(head, delimiter) if len(cells) > 1]
    return sum(any(is_file(cell) or is_heading(cell) for cell in row) for row in rows), len(rows)


def _under_header(
    name: str, rows: list[tuple[int, list[str]]], is_heading: Test, is_file: Test
) -> Table:
    head = [cells for _, cells in rows[:HEAD_LINES]]
    first = next((at for at, cells in enumerate(head) if any(map(is_file, cells))), len(head))
    place = _find_header(head, first, is_heading)
    if place is None:
        start = next((at for at, cells in enumerate(head[:first]) if _is_data(cells, head)), first)
        body = rows[start:]
        header = [str(at + 1) for at in range(max((len(cells) for _, cells in body), default=0))]
    else:
        # Files that were joined end to end repeat their header.
        header, body = head[place], [row for row in rows[place + 1 :] if row[1] != head[place]]
    for line, cells in body:
        # A table that names no file is not a label file, and its faults do not matter.
        if len(cells) > len(header) and first < len(head):
            raise DataError(
                f"{name}, line {line} has {len(cells)} cells, but the header has {len(header)}. "
                "Put quotes around a cell that holds several labels."
            )
    columns: dict[str, list[Cell]] = {}
    for at, heading in enumerate(header):
        column: list[Cell] = [cells[at] if at < len(cells) else "" for _, cells in body]
        if heading or any(column):
            heading = heading or f"Unnamed: {at}"
            if columns.setdefault(heading, column) != column:
                raise DataError(f"{name} has two columns called {heading!r}. Rename one.")
    return Table(name, columns, [line for line, _ in body])


def _find_header(head: list[list[str]], first: int, is_heading: Test) -> int | None:
    """The header's row, among the titles and rows of missing files above the first known file."""
    # A class's column can be called 0 or 1, as a file can, so that row is tried too.
    known = [sum(map(is_heading, cells)) * (len(cells) > 1) for cells in head[: first + 1]]
    if first < len(head) and not is_heading(next(filter(None, head[first]))):
        known.pop()
    if any(known):
        return max(range(len(known)), key=lambda at: (known[at], len(head[at]), at))
    widths = Counter(map(len, head[first:] or head))
    width = max(2, widths.most_common(1)[0][0]) if widths else 2
    wide = (at for at in reversed(range(first)) if len(head[at]) >= width)
    return next((at for at in wide if not _is_data(head[at], head)), None)


def _is_data(row: list[str], head: list[list[str]]) -> bool:
    """Whether a row is data: even with its file missing, it has a suffix or a shared label."""
    shared = any(other != row and other[-1] == row[-1] for other in head)
    return len(row) > 1 and (shared or bool(re.search(r"\.[a-zA-Z]{3,4}$", row[0])))


def _json_lines(name: str, lines: Iterable[str]) -> Table:
    records, numbers = [], []
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                record = json.loads(line, parse_int=str, parse_float=str)
                records.append({field.strip(): to_cell(value) for field, value in record.items()})
            except (ValueError, AttributeError, RecursionError):
                raise DataError(
                    f"{name}, line {number} is not a JSON object. JSON Lines has one on each line."
                ) from None
            numbers.append(number)
    return Table(name, _by_column(records), numbers)


def _from_document(name: str, document: Any, is_file: Test) -> Table:
    """A list of objects, a map from files to labels, or one from classes or splits to files."""
    records: list[dict[str, Any]] = []
    if isinstance(document, list):
        records = [it for it in document if isinstance(it, dict)]
    elif isinstance(document, dict) and any(
        it for it in document if is_file(it) and not split_named(it)
    ):
        records = [
            {"file": file} | (it if isinstance(it, dict) else {"label": it})
            for file, it in document.items()
        ]
    elif isinstance(document, dict) and all(isinstance(it, list) for it in document.values()):
        kind = "split" if all(map(split_named, document)) else "label"
        records = [{kind: key} | _record(it) for key, items in document.items() for it in items]
    rows = [{field: to_cell(value) for field, value in it.items()} for it in records]
    return Table(name, _by_column(rows), [*range(1, len(rows) + 1)], "entry")


def _record(item: Any) -> dict[str, Any]:
    if isinstance(item, list):
        return dict(zip(("file", "label"), item, strict=False))
    return item if isinstance(item, dict) else {"file": item}


def _by_column(records: list[dict[str, Cell]]) -> dict[str, list[Cell]]:
    fields = dict.fromkeys(chain.from_iterable(records))
    return {field: [record.get(field, "") for record in records] for field in fields}


def to_cell(value: Any) -> Cell:
    if isinstance(value, list):
        return tuple(str(to_cell(item)) for item in value)
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None or value != value else str(value).strip()
