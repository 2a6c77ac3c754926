"""Kaggle's tables of pixels: a row for each image, with its label."""

import csv
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixcore.data.importer.layouts.arrays import LabelledImages, from_numbers
from mixcore.data.importer.layouts.columns import NoLabels, interpret
from mixcore.data.importer.layouts.labels import Labels
from mixcore.data.importer.layouts.numbers import BLANKS
from mixcore.data.importer.layouts.scan import Scan
from mixcore.data.importer.layouts.splits import split_mentioned
from mixcore.data.importer.layouts.tables import DELIMITERS, HEAD_LINES, Table, key, split_rows
from mixcore.data.importer.source import Source
from mixcore.errors import DataError
from mixcore.schemas.dataset import SPLITS, Columns, Split

PIXEL = re.compile(r"(pixel|pix|px)\d+|\d+x\d+|pixels")
FEWEST_NAMED, FEWEST_UNNAMED = 16, 64
"""Columns of pixels, with and without a header."""
FER_SPLITS = {"PublicTest": "val", "PrivateTest": "test"}
HEAD_BYTES = 2**18


class _Header(NamedTuple):
    delimiter: str
    line: int
    names: list[str]


class _Row(NamedTuple):
    where: str
    split: Split | None
    labels: Labels
    group: str
    pixels: NDArray[np.float32]


def has_pixels(path: Path) -> bool:
    return _header(path) is not None


def read_pixel_tables(scan: Scan, named: Path | None = None) -> Source | None:
    tree, rows = scan.tree, list[_Row]()
    if not named and tree.has_media(tree.top):
        return None
    paths = [named] if named else tree.near_top(lambda name: name.endswith((".csv", ".tsv")))
    if not (headers := {path: it for path in paths if (it := _header(tree.confined(path)))}):
        return None
    for path, header in headers.items():
        usual = (None if named else split_mentioned(tree.name(path))) or "train"
        rows += (row._replace(split=row.split or usual) for row in _rows(scan, path, header))
    for row in (row for row in rows if len(row.pixels) != len(rows[0].pixels)):
        raise DataError(f"{row.where} and {rows[0].where} have different numbers of pixels.")
    splits = {
        split: LabelledImages(
            np.array([it.pixels for it in own]), [it.labels for it in own], [it.group for it in own]
        )
        for split in SPLITS
        if (own := [row for row in rows if row.split == split and row.labels])
    }
    names = list(map(tree.name, headers))
    if "train" not in splits:
        raise DataError(f"{names[0]} has no training rows with a label. Set columns.label.")
    source = from_numbers(splits)
    source.label_files = names
    for row in (row for row in rows if not row.labels):
        source.unlabelled.add(row.where)
    return source


def _header(path: Path) -> _Header | None:
    """None unless the table has pixels. The names that tell are ASCII, in UTF-16 too."""
    with path.open("rb") as file:
        text = file.read(HEAD_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    head = list(islice(StringIO(text, newline=None), HEAD_LINES))
    for mark in DELIMITERS:
        with suppress(csv.Error):
            for line, cells in split_rows(head, mark):
                count = len(cells) - 1
                if count >= FEWEST_UNNAMED and all(map(str.isdecimal, cells)):
                    if math.isqrt(count) ** 2 != count:
                        return None
                    rows = [row for _, row in split_rows(head[:-1] or head, mark)]
                    return _Header(mark, line - 1, _names_by_place(rows, count))
                names = list(map(key, cells))
                if sum(map(bool, map(PIXEL.fullmatch, names))) >= FEWEST_NAMED or (
                    count and "pixels" in names and _has_many_numbers(head[line:])
                ):
                    return _Header(mark, line, names)
    return None


def _names_by_place(rows: list[list[str]], pixels: int) -> list[str]:
    """With no header, the label is first or last: at the end that varies, in far fewer ways."""
    first, last = (len({row[end] for row in rows}) for end in (0, -1))
    names = ["px0"] * pixels
    if first > 1 and (last == 1 or 2 * first <= last):
        return ["label", *names]
    if last > 1 and (first == 1 or 2 * last <= first):
        return [*names, "label"]
    return []


def _has_many_numbers(lines: list[str]) -> bool:
    return any(len(line.split()) >= FEWEST_NAMED for line in lines)


def _rows(scan: Scan, path: Path, header: _Header) -> Iterator[_Row]:
    table, images = _read(scan, path, header)
    given = scan.tree.options
    if given.target:
        raise DataError(f"{table.name} is a table of pixels, whose labels can only be classes.")
    try:
        parsed = interpret(table, "", given)
    except NoLabels as error:
        if error.is_unclear or error.is_near_miss:
            raise
        parsed = interpret(table, "", Columns(), required=False)
    for row, (cell, pixels) in enumerate(zip(parsed.labels, images, strict=True)):
        labels = tuple(filter(None, [_label(cell)] if isinstance(cell, str) else cell))
        yield _Row(table.where(row), parsed.splits[row], labels, parsed.groups[row], pixels)


def _read(scan: Scan, path: Path, header: _Header) -> tuple[Table, list[NDArray[np.float32]]]:
    """The columns that are no pixels, and each row's pixels."""
    if not header.names:
        raise DataError(
            f"{scan.tree.name(path)} has no header, and its label could be first or last. Add a "
            "header, such as label,pixel0,pixel1."
        )
    pixels = [at for at, name in enumerate(header.names) if PIXEL.fullmatch(name)]
    others = {
        name: at for at, name in enumerate(header.names) if name and not PIXEL.fullmatch(name)
    }
    table, images = Table(scan.tree.name(path), {name: [] for name in others}, []), []
    lines = StringIO(scan.tree.read_text(path), newline=None)
    for line, cells in split_rows(lines, header.delimiter):
        if line <= header.line:
            continue
        scan.progress("matching", line, None)
        cells += [""] * (len(header.names) - len(cells))
        try:
            images.append(np.array(" ".join([cells[at] for at in pixels]).split(), np.float32))
        except ValueError:
            raise DataError(f"{table.name}, line {line} has a pixel that is no number.") from None
        table.lines.append(line)
        for name, at in others.items():
            table.columns[name].append(FER_SPLITS.get(cells[at], cells[at]))
    return table, images


def _label(cell: str) -> str:
    """A class's number is the same however it is written."""
    with suppress(ValueError):
        if float(cell).is_integer():
            return str(int(float(cell)))
    return "" if cell.lower() in BLANKS else cell
