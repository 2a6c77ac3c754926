"""CSV, TSV and JSON Lines files as columns of text, however they were saved."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from mixcore.errors import DataError

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
DELIMITERS = ",;\t|"
MAX_BYTES = 2**30
HEAD_LINES = 200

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

    def where(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.lines[row]}"


def key(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def read_table(path: Path, name: str, is_heading: Test, is_file: Test) -> Table:
    """Read a table. Its header is found by `is_heading` (a column's name) and `is_file` (an id)."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DataError(f"{name} is larger than 1 GiB, the limit for a label file.")
        with path.open(encoding="utf-8-sig") as file:
            head = list(islice(file, HEAD_LINES))
            if path.suffix.lower() in (".jsonl", ".ndjson") or "".join(head).lstrip()[:1] == "{":
                return _json_lines(name, chain(head, file))
            delimiter = max(DELIMITERS, key=lambda mark: _fit(head, mark, is_heading, is_file))
            rows = list(_rows(chain(head, file), delimiter))
    except UnicodeDecodeError:
        raise DataError(f"{name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (OSError, csv.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"{name} cannot be read: {reason}.") from error
    return _under_header(name, rows, is_heading, is_file)


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield line, cells
        line = reader.line_num + 1


def _fit(head: list[str], delimiter: str, is_heading: Test, is_file: Test) -> tuple[int, int]:
    rows = []
    with suppress(csv.Error):
        rows = [cells for _, cells in _rows(head, delimiter) if len(cells) > 1]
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
    fields = dict.fromkeys(chain.from_iterable(records))
    columns = {field: [record.get(field, "") for record in records] for field in fields}
    return Table(name, columns, numbers)


def to_cell(value: Any) -> Cell:
    if isinstance(value, list):
        return tuple(str(to_cell(item)) for item in value)
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None or value != value else str(value).strip()
