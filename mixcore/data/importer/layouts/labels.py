"""From the text of label cells to classes. Each choice is made once, for the whole dataset."""

import ast
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from mixcore.data.importer.layouts.columns import ParsedTable
from mixcore.data.importer.layouts.numbers import (
    BLANKS,
    Numbers,
    ambiguous_comma,
    is_measured,
    read_numbers,
)
from mixcore.data.importer.layouts.tables import Cell, to_cell
from mixcore.data.importer.source import Sample, Source
from mixcore.errors import DataError
from mixcore.schemas.dataset import Columns, Split

Labels = tuple[str, ...]
RARE_SHARE = 0.02
MANY_CLASSES = 10
OBJECT = re.compile(r"""\{\\?["']\w+\\?["']:""")
WHOLE = re.compile(r"-?\d+(\.0+)?")
SHEET_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)")


class Vocabulary:
    """The labels that each cell stands for. A number stands for itself, until `sample` takes it."""

    labels: dict[Cell, Labels | None]
    """None for an empty cell, which is not the same as a list with nothing in it."""

    def __init__(self, readings: Sequence[ParsedTable], given: Columns) -> None:
        counts = Counter(chain.from_iterable(reading.labels for reading in readings))
        self.readings = readings
        self.notes = list(dict.fromkeys(reading.note for reading in readings))[:10]
        column, *others = readings[0].label_columns
        self.numbers: Numbers | None = None
        if given.target or (not (others or given.separator) and is_measured(column, counts)):
            self._read_numbers(column, counts)
        else:
            self._read_classes(counts, given.separator)

    def sample(self, split: Split, labels: Labels, name: str, *rest: Any) -> Sample:
        if self.numbers is not None:
            self.numbers[name], labels = float(labels[0]), (self.classes[0],)
        return Sample(split, labels, name, *rest)

    def _read_numbers(self, column: str, cells: Collection[Cell]) -> None:
        texts = {cell: str(cell) for cell in cells if str(cell).lower() not in BLANKS}
        numbers = read_numbers(set(texts.values()))
        for cell in (cell for cell, text in texts.items() if numbers[text] is None):
            raise DataError(f"{self._where(cell)} has {cell!r:.100} for {column!r}, not a number.")
        if example := ambiguous_comma(numbers):
            raise DataError(
                f"{self._where(example)}: the comma in {example!r} could be a decimal point, or "
                "mark thousands. Save the numbers with a full stop for a decimal point."
            )
        self.numbers, self.classes = Numbers(), [column]
        self.labels = {it: (repr(numbers[texts[it]]),) if it in texts else None for it in cells}
        self.notes.append(
            f"{column!r} is read as numbers. For classes, set columns.separator to 'none'."
        )

    def _read_classes(self, counts: Counter[Cell], separator: str | None) -> None:
        cells = {cell: cell if separator == "none" else _as_list(cell) for cell in counts}
        errors = {cell for cell in counts if SHEET_ERROR.fullmatch(str(cell))}
        if all(WHOLE.fullmatch(str(cell)) for cell in counts.keys() - errors - {""}):
            # pandas writes 1 as 1.0 in a column that has a blank.
            cells = {cell: str(cell).partition(".")[0] for cell in counts}
        cells |= dict.fromkeys(errors, "")
        texts = {cell: text for cell, text in cells.items() if isinstance(text, str) and text}
        for cell, text in texts.items():
            if "\n" in text and separator != "\n":
                raise DataError(
                    f"{self._where(cell)} has a label that runs over several lines. Look for a "
                    "quote that is never closed."
                )
        for cell in (cell for cell in cells if OBJECT.search(str(cell))):
            raise DataError(f"{self._where(cell)} has a JSON object where a label should be.")
        stated = separator
        separator = separator or self._find_separator(list(texts.values()))
        if separator and separator != "none":
            cells |= {cell: tuple(text.split(separator)) for cell, text in texts.items()}
            self.notes.append(f"{separator!r} separates the labels in a cell.")
        parts = {
            cell: [name for name in map(_tidy, [it] if isinstance(it, str) else it) if name]
            for cell, it in cells.items()
        }
        spelling = spellings(
            ((name, counts[cell]) for cell in parts for name in parts[cell]), self.notes
        )
        self.classes = sorted(set(spelling.values()))
        self.labels = {
            cell: tuple(sorted({spelling[name] for name in names})) if cells[cell] != "" else None
            for cell, names in parts.items()
        }
        if len(self.classes) > MANY_CLASSES and all(map(str.isdecimal, self.classes)):
            self.notes.append("The labels are classes. To predict a number, set columns.target.")
        if not stated:
            self._check_exceptions(counts)

    def _check_exceptions(self, counts: Counter[Cell]) -> None:
        """A slip in a row or two must not turn one label for each sample into another task."""
        odd = [cell for cell, names in self.labels.items() if names is not None and len(names) != 1]
        if 0 < sum(counts[cell] for cell in odd) <= RARE_SHARE * counts.total():
            raise DataError(
                f"{self._where(odd[0])} has {len(self.labels[odd[0]] or ())} labels, and nearly "
                "every other row has one. Correct it or, if samples can have any number, set "
                "columns.separator to what stands between them (any mark, for one-hot columns)."
            )

    def _where(self, cell: Cell) -> str:
        reading = next(reading for reading in self.readings if cell in reading.labels)
        return reading.table.where(reading.labels.index(cell))

    def _find_separator(self, texts: list[str]) -> str | None:
        for mark in "|;, ":
            if example := next((text for text in texts if mark in text), None):
                values = {tuple(map(_folded, text.split(mark))) for text in texts}
                verdict = mark in "|;" or _separates(mark, {tuple(filter(None, v)) for v in values})
                if verdict is None:
                    raise DataError(
                        f"{self._where(example)}: {example!r} could be one label or several. Set "
                        f"columns.separator to {mark!r} for several, or to 'none' for one."
                    )
                return mark if verdict else None
        return None


def spellings(names: Iterable[tuple[str, int]], notes: list[str]) -> dict[str, str]:
    """Names that differ only in case take the commonest one's spelling."""
    counts: Counter[str] = Counter()
    for name, count in names:
        counts[name] += count
    best: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name.swapcase())):
        best.setdefault(_folded(name), name)
    spelling = {name: best[_folded(name)] for name in counts}
    if merged := [f"{name!r} as {to!r}" for name, to in spelling.items() if name != to]:
        notes.append(f"Labels that differ in case are one: {', '.join(merged[:10])}.")
    return spelling


def settle_task(source: Source, rows: Collection[tuple[str, Labels | None]]) -> set[str]:
    """Decide from each row's split and labels whether `source` is multi-label.

    Returns the splits that are labelled: a competition's test split is all blanks or zeros.
    """
    labelled = {split for split, labels in rows if labels}
    source.multilabel = any(
        labels is not None and len(labels) != 1 for split, labels in rows if split in labelled
    )
    return labelled


def _separates(mark: str, values: set[Labels]) -> bool | None:
    """Labels recur, alone and in other company. The words of a name mostly do not."""
    alone = {value[0] for value in values if len(value) == 1}
    several = [value for value in values if len(value) > 1]
    uses = Counter(chain.from_iterable(map(set, values)))
    if not several:
        return False

    def share(tests: Iterable[bool]) -> float:
        return sum(tests) / len(several)

    varied = len(set(map(len, values))) > 1
    if mark == ",":
        recur = share(any(uses[part] > 1 for part in value) for value in several) >= 0.5
        return (recur and varied) or None
    if (
        share(alone.issuperset(value) for value in several) >= 0.5
        or (varied and len(values) >= 2 * len(uses))
        or all(map(str.isdigit, uses))
    ):
        return True
    like_lists = share(
        not alone.isdisjoint(value) and all(uses[part] > 1 for part in value) for value in several
    )
    return False if like_lists < 0.25 and len(values) <= len(uses) else None


def _as_list(cell: Cell) -> Cell:
    """pandas saves a list as Python writes it."""
    if isinstance(cell, str) and cell.startswith("[") and cell.endswith("]"):
        with suppress(ValueError, RecursionError):
            return to_cell(json.loads(cell, parse_int=str, parse_float=str))
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            # NumPy leaves the commas out, and Python would join the strings.
            return to_cell(ast.literal_eval(cell.replace("' '", "', '")))
    return cell


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.replace("\0", " ").split()))


def _folded(name: str) -> str:
    """In a dataset of handwriting, A and a are two classes."""
    name = _tidy(name)
    return name.casefold() if len(name) > 1 else name
