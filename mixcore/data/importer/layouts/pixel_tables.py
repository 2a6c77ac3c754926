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
from mixcore.data.importer.layouts.columns import FILE, LABELS, SPLIT
from mixcore.data.importer.layouts.numbers import BLANKS
from mixcore.data.importer.layouts.scan import Scan
from mixcore.data.importer.layouts.splits import split_mentioned
from mixcore.data.importer.layouts.tables import DELIMITERS, HEAD_LINES, key, split_rows
from mixcore.data.importer.source import Source
from mixcore.errors import DataError
from mixcore.schemas.dataset import SPLITS, Split

PIXEL = re.compile(r"(pixel|pix|px)\d+|\d+x\d+|pixels")
FEWEST_NAMED, FEWEST_UNNAMED = 16, 64
"""Columns of pixels, with and without a header."""
HEAD_BYTES = 2**18


class _Header(NamedTuple):
    delimiter: str
    line: int
    names: list[str]


class _Row(NamedTuple):
    where: str
    split: Split | None
    label: str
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
        split: LabelledImages(np.array([it.pixels for it in own]), [(it.label,) for it in own])
        for split in SPLITS
        if (own := [row for row in rows if row.split == split and row.label])
    }
    names = list(map(tree.name, headers))
    if "train" not in splits:
        raise DataError(f"{names[0]} has no training rows with a label. Set columns.label.")
    source = from_numbers(splits)
    source.label_files = names
    for row in (row for row in rows if not row.label):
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
                    # With no header, a label comes before a square of pixels.
                    square = math.isqrt(count) ** 2 == count
                    return _Header(mark, line - 1, ["label", *["px0"] * count]) if square else None
                names = list(map(key, cells))
                if sum(map(bool, map(PIXEL.fullmatch, names))) >= FEWEST_NAMED or (
                    count and "pixels" in names and _has_many_numbers(head[line:])
                ):
                    return _Header(mark, line, names)
    return None


def _has_many_numbers(lines: list[str]) -> bool:
    return any(len(line.split()) >= FEWEST_NAMED for line in lines)


def _rows(scan: Scan, path: Path, header: _Header) -> Iterator[_Row]:
    name, pixels, others = scan.tree.name(path), [], {}
    for at, column in enumerate(header.names):
        if PIXEL.fullmatch(column):
            pixels.append(at)
        elif not FILE.fullmatch(column):
            others[column] = at
    split_at = next((others.pop(it) for it in list(others) if SPLIT.fullmatch(it)), None)
    wanted = [it for it in others if LABELS[0].fullmatch(it)] or list(others)
    if given := scan.tree.options.label:
        wanted = [it for it in others if it == key(str(given))]
    if len(wanted) > 1:
        raise DataError(f"{name} has several columns beside its pixels. Set columns.label.")
    lines = StringIO(scan.tree.read_text(path), newline=None)
    for line, cells in split_rows(lines, header.delimiter):
        if line <= header.line:
            continue
        scan.progress("matching", line, None)
        cells += [""] * (len(header.names) - len(cells))
        try:
            values = np.array(" ".join([cells[at] for at in pixels]).split(), np.float32)
        except ValueError:
            raise DataError(f"{name}, line {line} has a pixel that is no number.") from None
        part = "" if split_at is None else cells[split_at]
        # FER2013 calls its validation split the public test.
        split = "val" if key(part) == "publictest" else split_mentioned(part)
        label = _label(cells[others[wanted[0]]]) if wanted else ""
        yield _Row(f"{name}, line {line}", split, label, values)


def _label(cell: str) -> str:
    """A class's number is the same however it is written."""
    with suppress(ValueError):
        if float(cell).is_integer():
            return str(int(float(cell)))
    return "" if cell.lower() in BLANKS else cell
