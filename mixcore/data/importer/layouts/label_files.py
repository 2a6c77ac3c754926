"""Files that lie anywhere, and label files that say what each is."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mixcore.data.importer.layouts.columns import (
    FILE,
    LABELS,
    NoLabels,
    ParsedTable,
    UnusableTable,
    column_named,
    interpret,
    is_heading,
)
from mixcore.data.importer.layouts.file_index import FileIndex, narrow
from mixcore.data.importer.layouts.labels import Labels, Vocabulary, settle_task
from mixcore.data.importer.layouts.scan import Scan, are_predictions
from mixcore.data.importer.layouts.splits import split_mentioned, wrapper_of
from mixcore.data.importer.layouts.tables import Table, key, read_table
from mixcore.data.importer.source import Source
from mixcore.data.importer.tree import Tree
from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.schemas.dataset import SPLITS, Columns, Split

MAX_MISSING_SHARE = 0.5


class NotLabelFile(UnusableTable):
    """The table is about something else than the files around it."""


class _LabelFile(NamedTuple):
    path: Path
    ids: list[str]
    reading: ParsedTable


class _Entry(NamedTuple):
    split: Split | None
    """None where nothing states it."""
    labels: Labels | None
    group: str
    table: Table
    row: int


def read_label_files(scan: Scan, paths: Sequence[Path], guess: bool = True) -> Source:
    """Those of `paths` that label nothing are skipped."""
    tree, index, given, source = scan.tree, scan.index, scan.tree.options, Source([], [])
    files, lists = _open_all(scan, paths, guess, source)
    vocabulary = Vocabulary([file.reading for file in files], given)
    entries: dict[tuple[str, Split], _Entry] = {}
    for file in files:
        for row, found, split in _locate(tree, file, index, source):
            scan.progress("matching", row, len(file.ids))
            labels, group = vocabulary.labels[file.reading.labels[row]], file.reading.groups[row]
            entry = _Entry(split, labels, group, file.reading.table, row)
            _enter(entries, found, entry, merge=given.separator not in (None, "none"))
    for file in lists:
        _apply_list(scan, file, entries)
    if source.missing.count > MAX_MISSING_SHARE * (source.missing.count + len(entries)):
        raise DataError(
            f"{source.missing.count} of the {source.missing.count + len(entries)} files that are "
            f"labelled were not found, such as {source.missing.names[0]}."
        )
    labelled = settle_task(source, [(split, entry.labels) for (_, split), entry in entries.items()])
    samples = [
        # The only split there is, whatever its name, is the one to train on.
        vocabulary.sample(
            split if len(labelled) > 1 else "train",
            entry.labels or (),
            utf8(found),
            f"{tree.top}/{found}",
            entry.group,
        )
        for (found, split), entry in entries.items()
        if split in labelled and (entry.labels or source.multilabel)
    ]
    used = {sample.name for sample in samples} | {file.reading.table.name for file in files}
    for listed, names in (
        (source.unlabelled, index.files),
        (source.skipped, index.others),
    ):
        for name in map(utf8, names):
            if name not in used:
                listed.add(name)
    source.samples = sorted(samples, key=lambda sample: (SPLITS.index(sample.split), sample.name))
    source.classes, source.total = vocabulary.classes, len(samples)
    source.notes += vocabulary.notes
    source.annotations = vocabulary.numbers
    source.label_files += [file.reading.table.name for file in (*files, *lists)]
    return source


def _open_all(
    scan: Scan, paths: Sequence[Path], guess: bool, source: Source
) -> tuple[list[_LabelFile], list[_LabelFile]]:
    """The tables that have labels, and those that only list samples."""
    tree, files, lists, refusals = scan.tree, [], [], []
    for path in paths:
        try:
            files.append(_open(scan, path, guess))
        except (NotLabelFile, NoLabels) as refusal:
            refusals.append(refusal)
            scan.reasons.setdefault(tree.name(path), str(refusal))
            if isinstance(refusal, NoLabels) and not refusal.is_unclear:
                lists.append(_open(scan, path, guess, required=False))
            else:
                source.notes.append(f"Not used: {refusal}")
    if not any(any(file.reading.labels) for file in files):
        refusals += [
            NoLabels(f"The labels in {file.reading.table.name} are empty.") for file in files
        ]
        raise max(refusals, key=lambda it: (isinstance(it, NoLabels), it.is_near_miss))
    return files, lists


def _open(scan: Scan, path: Path, guess: bool, required: bool = True) -> _LabelFile:
    table, column = open_table(scan.tree, path, scan.index)
    ids = list(map(str, table.columns[column]))
    given = scan.tree.options if required else Columns()
    return _LabelFile(path, ids, interpret(table, column, given, guess and required, required))


def _apply_list(scan: Scan, file: _LabelFile, entries: dict[tuple[str, Split], _Entry]) -> None:
    """Give labelled samples the splits and the groups of a table that has no labels."""
    for row, found, split in _locate(scan.tree, file, scan.index, Source([], [])):
        for place in [(found, it) for it in SPLITS if (found, it) in entries]:
            old = entries.pop(place)
            if old.split and split and old.split != split:
                both = f"{old.table.where(old.row)} and {file.reading.table.where(row)}"
                raise DataError(
                    f"{both} give {utf8(found)} two splits. Name one file in label_file."
                )
            new = old._replace(
                split=split or old.split, group=file.reading.groups[row] or old.group
            )
            entries[found, new.split or "train"] = new


def open_table(tree: Tree, path: Path, index: FileIndex) -> tuple[Table, str]:
    """A table that names samples, and the column that does so."""
    given = tree.options
    table = read_table(tree, path, partial(is_heading, given=given), index.knows)
    if not (given.label or given.target) and are_predictions(list(table.columns)):
        raise NotLabelFile(f"{table.name} holds predictions. To train on them, set columns.label.")
    return table, _file_column(table, index, given)


def _file_column(table: Table, index: FileIndex, given: Columns) -> str:
    if not table.lines:
        raise NotLabelFile(f"{table.name} is empty, or has only a header.")
    names = [column_named(table, given.file, NotLabelFile)] if given.file else list(table.columns)
    step = len(table.lines) // 500 + 1

    def merit(name: str) -> tuple[bool, bool, bool, int]:
        ids = set(filter(index.knows, map(str, table.columns[name][::step])))
        # Labels and row numbers can be the names of files by chance.
        if not given.file and any(known.fullmatch(key(name)) for known in LABELS):
            ids.clear()
        return bool(ids), bool(FILE.fullmatch(key(name))), not all(map(str.isdigit, ids)), len(ids)

    best = max(names, key=merit, default=None)
    if best is None or not merit(best)[0]:
        example = f", such as {table.columns[best][0]!r} under {best!r}" if best else ""
        around = f"such as {utf8(index.files[0])!r}" if index.files else "and there are none"
        raise NotLabelFile(
            f"The cells of {table.name}{example}, do not name the files around it, {around}."
        )
    return best


def _locate(
    tree: Tree, file: _LabelFile, index: FileIndex, source: Source
) -> Iterator[tuple[int, str, Split | None]]:
    """Each row whose file is there, with that file and its split."""
    path = file.path.relative_to(tree.top).as_posix()
    base = wrapper_of([path])
    own = split_mentioned(path.removeprefix(wrapper_of([path, index.wrapper])))
    candidates = [index.candidates(id, base) for id in file.ids]
    # Where train and test both have a 1.jpg, one must never stand in for the other.
    clash = any(len(set(map(index.split_of, found))) > 1 for found in candidates)
    for row, found in enumerate(candidates):
        split, where = file.reading.splits[row] or own, file.reading.table.where(row)
        if clash:
            home = split if split and split in index.splits else "train"
            if home in index.splits:
                found = [name for name in found if index.split_of(name) == home]
        found = _in_folder(found, str(file.reading.labels[row]))
        if len(found) > 1:
            raise DataError(
                f"{where}: {file.ids[row]!r} could be {utf8(found[0])} or {utf8(found[1])}. Write "
                "its folder and its suffix in the label file."
            )
        if found:
            yield row, found[0], split or index.folder_split(found[0])
        else:
            source.missing.add(f"{file.ids[row]!r} ({where})")


def _in_folder(files: list[str], label: str) -> list[str]:
    return narrow(files, lambda file: f"/{label}/" in f"/{file}")


def _enter(entries: dict[tuple[str, Split], _Entry], file: str, new: _Entry, merge: bool) -> None:
    """A file that is stated to be in two splits stays in both, for the report to show."""
    place = file, new.split or "train"
    for split in SPLITS:
        old = entries.get((file, split))
        if old is None or (split != place[1] and old.split and new.split):
            continue
        both = f"{old.table.where(old.row)} and {new.table.where(new.row)}"
        if old.labels is None or new.labels is None or old.labels == new.labels:
            labels = new.labels if old.labels is None else old.labels
        elif old.table is not new.table:
            raise DataError(
                f"{both} label {utf8(file)} differently. Import one label file by its path, or "
                "remove the other."
            )
        elif merge:
            labels = tuple(sorted({*old.labels, *new.labels}))
        else:
            raise DataError(
                f"{both} label {utf8(file)} differently. Correct one or, if it has both labels, "
                "set columns.separator to '|'."
            )
        del entries[file, split]
        new = new._replace(
            split=new.split or old.split, labels=labels, group=new.group or old.group
        )
    entries[file, new.split or "train"] = new
