"""Tables with a row for each box: Roboflow's, RetinaNet's, Kaggle's, Open Images' and the like."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from mixcore.data.importer.layouts.columns import is_heading
from mixcore.data.importer.layouts.scan import HEAD_BYTES
from mixcore.data.importer.layouts.tables import Table, read_table, split_rows
from mixcore.errors import DataError
from mixcore.runtime.files import SHEET_SUFFIXES, TABLE_SUFFIXES, utf8
from mixcore.tasks.detection.formats import annotations
from mixcore.tasks.detection.formats.annotations import Entry, ParsedAnnotations, Shape
from mixcore.tasks.detection.formats.box_columns import BoxColumns, find_columns, may_hold_boxes
from mixcore.tasks.detection.formats.files import AnnotationFiles

ONLY_CLASS = "object"
CORNERS = ("xmin", "ymin", "xmax", "ymax")
PACKED_BOX = re.compile(r"(?<= )(?![01,]+(?!\S))(?:-?[\d.]+,){4}\d+(?!\S)")
"""Four corners and a class, as keras-yolo3 writes them. Only 0s and 1s are labels."""
BLANKS = ("", "nan", "null", "none")


def read_box_tables(files: AnnotationFiles) -> ParsedAnnotations:
    parsed, tree, scan = ParsedAnnotations("a table"), files.tree, files.scan
    tables = {tree.name(path): path for path in scan.tables}
    try:
        for file in files.offered(*TABLE_SUFFIXES):
            if not (files.named or utf8(file) in tables) or not (table := _open(files, file)):
                continue
            parsed.used.add(file)
            if not (columns := find_columns(table, files.index, tree.options)):
                parsed.used.remove(file)
                continue
            entries = _entries(files, file, table, columns, parsed)
            if not (files.named or tree.options.format) and _are_regions(files, entries):
                parsed = ParsedAnnotations(parsed.format)
                break
            parsed.entries += entries
            if not columns.label:
                parsed.notes.append(f"{utf8(file)} has no classes, so each box is {ONLY_CLASS!r}.")
    finally:
        # No other reader may take a table of boxes for one of classes.
        taken = set(map(utf8, parsed.used))
        scan.tables = [path for name, path in tables.items() if name not in taken]
    _name_classes(files, parsed)
    return parsed


def _open(files: AnnotationFiles, file: str) -> Table | None:
    """A table that cannot be read at all is left to the other readers, which say why."""
    tree, path = files.tree, files.tree.top / file
    suffix, heading = path.suffix.lower(), partial(is_heading, given=tree.options)
    try:
        head = "" if suffix in SHEET_SUFFIXES else tree.read_text(path, HEAD_BYTES)
        if suffix == ".txt" and PACKED_BOX.search(head):
            return _unpacked(utf8(file), tree.read_text(path))
        if suffix in SHEET_SUFFIXES or may_hold_boxes(head):
            return read_table(tree, path, heading, files.index.knows)
    except DataError as error:
        files.scan.reasons[utf8(file)] = str(error)
    return None


def _unpacked(name: str, text: str) -> Table:
    """A row for each box of lines such as `a.jpg 1,2,30,40,0 5,6,70,80,1`."""
    table = Table(name, {"file": [], "class": [], **{corner: [] for corner in CORNERS}}, [])
    for number, line in enumerate(text.splitlines(), 1):
        file = PACKED_BOX.sub("", line).strip()
        for box in PACKED_BOX.findall(line) or ([",,,,"] if file else []):
            *corners, label = box.split(",")
            for column, cell in zip(table.columns.values(), (file, label, *corners), strict=True):
                column.append(cell)
            table.lines.append(number)
    return table


def _entries(
    files: AnnotationFiles, file: str, table: Table, columns: BoxColumns, parsed: ParsedAnnotations
) -> list[Entry]:
    own, entries = files.split_of(file), dict[tuple[str, str | None], Entry | None]()
    for row, id in enumerate(map(str, table.columns[columns.file])):
        split = columns.splits[row] or own
        if (id, split) not in entries:
            size = [table.columns[name][row] for name in columns.size] or ["", ""]
            found = files.image(id, file, split)
            facts = split, annotations.size_of(*size), columns.groups[row]
            entry = Entry(found, file, [], *facts) if found else None
            entries[id, split] = entry
            if not found:
                parsed.add_missing(f"{id[:200]!r} ({table.where(row)})", file)
        if entry := entries[id, split]:
            entry.shapes.extend(_shapes(table, columns, row))
    return list(filter(None, entries.values()))


def _shapes(table: Table, columns: BoxColumns, row: int) -> Iterator[Shape]:
    """None for a row that only lists an image."""
    cells = [table.columns[name][row] for name in columns.box]
    texts = [part for cell in cells for part in ([cell] if isinstance(cell, str) else cell)]
    if len(texts) == 1:
        texts = re.findall(r"[^\s,;()\[\]]+", texts[0])
    if all(text.lower() in BLANKS for text in texts):
        return
    label = annotations.label_of(table.columns[columns.label][row]) if columns.label else ONLY_CLASS
    with suppress(ValueError):
        # A spreadsheet may have saved a decimal comma.
        values = annotations.numbers(text.replace(",", ".") for text in texts)
        if label and len(values) == 4:
            crowd = any(table.columns[name][row] in ("1", "true", "True") for name in columns.crowd)
            yield Shape(label, values, crowd, columns.layout)
            return
    raise DataError(
        f"{table.where(row)} has the class {label[:50]!r} and the box {texts!s:.100}. Expected a "
        "class and four numbers, or no numbers for an image that shows no object."
    )


def _are_regions(files: AnnotationFiles, entries: list[Entry]) -> bool:
    """Whether the table only says where the one subject of each image in class folders is."""
    if not (folders := files.scan.class_folders) or any(len(it.shapes) > 1 for it in entries):
        return False
    classes = folders.train_classes()
    pairs = {
        (next(filter(classes.__contains__, entry.file.split("/")), None), shape.label)
        for entry in entries
        for shape in entry.shapes
    }
    own = [
        folder for folder, label in pairs if label != folder and (folder or label not in classes)
    ]
    return None not in own and len(own) == len(set(own))


def _name_classes(files: AnnotationFiles, parsed: ParsedAnnotations) -> None:
    """Look ids up in a list of names, or in two columns such as Open Images' descriptions."""
    ids = {shape.label for entry in parsed.entries for shape in entry.shapes}
    if not ids or not all(id.isdecimal() or id.startswith("/m/") for id in ids):
        return
    for file in files.ending(".csv", "classes.txt"):
        if "class" not in annotations.base_name(file).lower():
            continue
        lines = files.text(file).splitlines()
        rows = [row for _, row in split_rows(lines, ",") if len(row) == 2]
        readings = [{row[0]: row[1] for row in rows}, {row[1]: row[0] for row in rows}]
        if file.lower().endswith(".txt") and not rows:
            listed = {str(id): line.strip() for id, line in enumerate(lines) if line.strip()}
            readings = [annotations.names_for(ids, listed, file, parsed)]
        for names in readings:
            if ids <= names.keys():
                parsed.used.add(file)
                for entry in parsed.entries:
                    entry.shapes[:] = [it._replace(label=names[it.label]) for it in entry.shapes]
                return
    parsed.numbered = True
