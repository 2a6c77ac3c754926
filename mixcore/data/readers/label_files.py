"""Files that lie anywhere, and label files that say what each is."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mixcore.data.readers.columns import (
    FILE,
    LABELS,
    NoLabels,
    Reading,
    column_named,
    interpret,
    is_heading,
)
from mixcore.data.readers.finder import Finder, narrow
from mixcore.data.readers.labels import Labels, Vocabulary, settle_task
from mixcore.data.readers.splits import split_mentioned, wrapper_of
from mixcore.data.readers.tables import Table, key, read_table
from mixcore.data.readers.tree import Tree, text
from mixcore.data.source import SPLITS, Progress, Sample, Source, Split
from mixcore.errors import DataError
from mixcore.spec import Columns

MAX_MISSING_SHARE = 0.5


class NotLabelFile(DataError):
    """The table is about something else than the files around it."""


class _LabelFile(NamedTuple):
    path: Path
    ids: list[str]
    reading: Reading


class _Entry(NamedTuple):
    split: Split | None
    """None where nothing states it."""
    labels: Labels | None
    group: str
    table: Table
    row: int


def read_label_files(
    tree: Tree, paths: Sequence[Path], given: Columns, progress: Progress, guess: bool = True
) -> Source:
    """Those of `paths` that label nothing are skipped."""
    finder, source = Finder(tree), Source([], [])
    files = _open_all(tree, paths, finder, given, guess, source)
    vocabulary = Vocabulary([file.reading for file in files], given.separator)
    entries: dict[tuple[str, Split], _Entry] = {}
    for file in files:
        for row, found, split in _locate(tree, file, finder, source):
            progress("matching", row, len(file.ids))
            labels, group = vocabulary.labels[file.reading.labels[row]], file.reading.groups[row]
            entry = _Entry(split, labels, group, file.reading.table, row)
            _enter(entries, found, entry, merge=given.separator not in (None, "none"))
    if source.missing.count > MAX_MISSING_SHARE * (source.missing.count + len(entries)):
        raise DataError(
            f"{source.missing.count} of the {source.missing.count + len(entries)} files that are "
            f"labelled were not found, such as {source.missing.names[0]}."
        )
    labelled = settle_task(source, [(split, entry.labels) for (_, split), entry in entries.items()])
    samples = [
        # The only split there is, whatever its name, is the one to train on.
        Sample(
            split if len(labelled) > 1 else "train",
            entry.labels or (),
            text(found),
            f"{tree.top}/{found}",
            entry.group,
        )
        for (found, split), entry in entries.items()
        if split in labelled and (entry.labels or source.multilabel)
    ]
    used = {sample.name for sample in samples} | {file.reading.table.name for file in files}
    for listed, names in ((source.unlabelled, finder.files), (source.skipped, finder.others)):
        for name in map(text, names):
            if name not in used:
                listed.add(name)
    source.samples = sorted(samples, key=lambda sample: (SPLITS.index(sample.split), sample.name))
    source.classes, source.total = vocabulary.classes, len(samples)
    source.notes += vocabulary.notes
    return source


def _open_all(
    tree: Tree, paths: Sequence[Path], finder: Finder, given: Columns, guess: bool, source: Source
) -> list[_LabelFile]:
    files, refusals = [], []
    for path in paths:
        try:
            files.append(_open(tree, path, finder, given, guess))
        except (NotLabelFile, NoLabels) as refusal:
            refusals.append(refusal)
            source.notes.append(f"Not used: {refusal}")
    if not any(any(file.reading.labels) for file in files):
        refusals += [
            NoLabels(f"The labels in {file.reading.table.name} are empty.") for file in files
        ]
        raise max(refusals, key=lambda it: (isinstance(it, NoLabels), "Did you mean" in str(it)))
    return files


def _open(tree: Tree, path: Path, finder: Finder, given: Columns, guess: bool) -> _LabelFile:
    heading = partial(is_heading, given=given)
    table = read_table(tree.confined(path), tree.name(path), heading, finder.knows)
    if not given.label and "confidence" in table.columns and "error" in table.columns:
        raise NotLabelFile(f"{table.name} holds predictions. To train on them, set columns.label.")
    column = _file_column(table, finder, given)
    return _LabelFile(
        path, list(map(str, table.columns[column])), interpret(table, column, given, guess)
    )


def _file_column(table: Table, finder: Finder, given: Columns) -> str:
    if not table.lines:
        raise NotLabelFile(f"{table.name} is no archive, and has no rows that name samples.")
    names = [column_named(table, given.file, NotLabelFile)] if given.file else list(table.columns)
    step = len(table.lines) // 500 + 1

    def merit(name: str) -> tuple[bool, bool, bool, int]:
        ids = set(filter(finder.knows, map(str, table.columns[name][::step])))
        # Labels and row numbers can be the names of files by chance.
        if not given.file and any(known.fullmatch(key(name)) for known in LABELS):
            ids.clear()
        return bool(ids), bool(FILE.fullmatch(key(name))), not all(map(str.isdigit, ids)), len(ids)

    best = max(names, key=merit, default=None)
    if best is None or not merit(best)[0]:
        example = f", such as {table.columns[best][0]!r} under {best!r}" if best else ""
        around = f"such as {text(finder.files[0])!r}" if finder.files else "and there are none"
        raise NotLabelFile(
            f"The cells of {table.name}{example}, do not name the files around it, {around}."
        )
    return best


def _locate(
    tree: Tree, file: _LabelFile, finder: Finder, source: Source
) -> Iterator[tuple[int, str, Split | None]]:
    """Each row whose file is there, with that file and its split."""
    path = file.path.relative_to(tree.top).as_posix()
    base = wrapper_of([path])
    own = split_mentioned(path.removeprefix(wrapper_of([path, finder.wrapper])))
    candidates = [finder.candidates(id, base) for id in file.ids]
    # Where train and test both have a 1.jpg, one must never stand in for the other.
    clash = any(len(set(map(finder.split_of, found))) > 1 for found in candidates)
    for row, found in enumerate(candidates):
        split, where = file.reading.splits[row] or own, file.reading.table.where(row)
        if clash:
            home = split if split and split in finder.splits else "train"
            if home in finder.splits:
                found = [name for name in found if finder.split_of(name) == home]
        found = _in_folder(found, str(file.reading.labels[row]))
        if len(found) > 1:
            raise DataError(
                f"{where}: {file.ids[row]!r} could be {text(found[0])} or {text(found[1])}. Write "
                "its folder and its suffix in the label file."
            )
        if found:
            # A class's folder can be called "test tube", and splits come with a train split.
            in_splits = "train" in finder.splits
            yield row, found[0], split or (finder.split_of(found[0]) if in_splits else None)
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
                f"{both} label {text(file)} differently. Import one label file by its path, or "
                "remove the other."
            )
        elif merge:
            labels = tuple(sorted({*old.labels, *new.labels}))
        else:
            raise DataError(
                f"{both} label {text(file)} differently. Correct one or, if it has both labels, "
                "set columns.separator to '|'."
            )
        del entries[file, split]
        new = new._replace(
            split=new.split or old.split, labels=labels, group=new.group or old.group
        )
    entries[file, new.split or "train"] = new
