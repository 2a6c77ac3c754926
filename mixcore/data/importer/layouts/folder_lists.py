"""Tables beside samples that have classes: they give splits, groups, or a flat split's classes."""

import re
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from mixcore.data.importer.layouts.columns import interpret, marked_columns
from mixcore.data.importer.layouts.file_index import narrow
from mixcore.data.importer.layouts.label_files import MAX_MISSING_SHARE, open_table
from mixcore.data.importer.layouts.scan import Scan
from mixcore.data.importer.layouts.splits import split_mentioned, split_named, wrapper_of
from mixcore.data.importer.layouts.tables import Cell, Table
from mixcore.data.importer.source import NameList, Sample, Source
from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.schemas.dataset import Split

FOLD = re.compile(r"(?:train|val|test)[-_]?(\d+)")


class ListedSamples:
    """Samples that have classes, as changed by each table that agrees with those."""

    def __init__(self, scan: Scan, base: Source, tables: Iterable[Path]) -> None:
        self.scan, self.classes = scan, set(base.classes)
        self.source = replace(
            base,
            notes=[*base.notes],
            label_files=[*base.label_files],
            missing=NameList(),
            unlabelled=deepcopy(base.unlabelled),
        )
        self.samples = {sample.name: sample for sample in base.samples}
        self.stated: dict[str, tuple[Split, str]] = {}
        """The split that a table gives a sample, and where."""
        self._class_of: dict[Cell, str] = {}
        """The class that a label stands for, which may be its number."""
        tables = self._without_later_folds(list(tables))
        # Tables of training samples come first, since they tell what the numbers mean.
        for path in sorted(tables, key=lambda it: split_mentioned(it.name) != "train"):
            name = scan.tree.name(path)
            try:
                self._add(path)
            except DataError as error:
                scan.reasons[name] = str(error)
            else:
                self.source.label_files.append(name)

    def finish(self) -> Source:
        samples, source = [], self.source
        splits = {split for split, _ in self.stated.values()}
        # Lists of both the training files and the held-out ones are taken to be complete.
        complete = "train" in splits and len(splits) > 1
        all_held_out = "train" not in splits and len(self.stated) == len(self.samples)
        for name, sample in self.samples.items():
            if not sample.labels or (
                complete and sample.split == "train" and name not in self.stated
            ):
                source.unlabelled.add(name)
            elif name in self.stated and not all_held_out:
                samples.append(sample._replace(split=self.stated[name][0]))
            else:
                samples.append(sample)
        source.samples, source.total = samples, len(samples)
        return source

    def _without_later_folds(self, tables: list[Path]) -> list[Path]:
        """Of lists for several folds, such as train1.txt to test10.txt, use the first fold's."""
        folds = {path: int(it[1]) for path in tables if (it := FOLD.fullmatch(path.stem.lower()))}
        splits = {
            split_named(path.stem) for path, fold in folds.items() if fold != min(folds.values())
        }
        if len(splits) < 2:
            return tables
        first = min(folds.values())
        self.source.notes.append(f"The lists give several folds, and number {first} is used.")
        later = {path for path, fold in folds.items() if fold != first}
        self.source.label_files += sorted(map(self.scan.tree.name, later))
        return [path for path in tables if path not in later]

    def _add(self, path: Path) -> None:
        """Take in one table, or raise and change nothing."""
        tree = self.scan.tree
        table, column = open_table(tree, path, self.scan.index)
        if self._numbers_the_classes(table, column):
            return
        parsed = interpret(table, column, tree.options, guess=not table.has_header, required=False)
        cells = parsed.labels if parsed.label_columns else self._class_column(table, column)
        own = split_mentioned(table.name.removeprefix(self.scan.index.wrapper))
        located = list(enumerate(self._locate(path, table, column, own)))
        rows = [(row, sample) for row, sample in located if sample]
        if len(rows) < (1 - MAX_MISSING_SHARE) * len(located):
            raise DataError(
                f"Only {len(rows)} of the {len(located)} files in {table.name} were found."
            )
        if len(table.columns) > 1 and not any(cells):
            _check_spread(table, [sample for _, sample in rows])
            if len(marks := marked_columns(table)) > 1:
                raise DataError(f"{table.name} has labels under {marks[0]!r} and {marks[1]!r}.")
        class_of = self._meanings(table, [(row, cells[row], sample) for row, sample in rows])
        changed, stated = {}, {}
        for row, sample in rows:
            if split := parsed.splits[row] or (own if sample.split == "train" else None):
                self._check_split(sample, split, table.where(row))
                stated[sample.name] = split, table.name
            labels = (class_of[cells[row]],) if cells[row] else sample.labels
            group = parsed.groups[row] or sample.group
            changed[sample.name] = sample._replace(labels=labels, group=group)
        self.samples |= changed
        self.stated |= stated
        self._class_of = class_of
        for row in (row for row, sample in located if not sample):
            self.source.missing.add(f"{table.columns[column][row]!r} ({table.where(row)})")
        if len(table.columns) > 1 and not any(cells):
            self.source.notes.append(f"The classes are the folders'. {table.name} has no labels.")

    def _numbers_the_classes(self, table: Table, file: str) -> bool:
        """Whether a table has a row for each class, and files have its numbers by chance."""
        if len(table.lines) != len(self.classes):
            return False
        columns = [set(map(str, cells)) for cells in table.columns.values()]
        return self.classes in columns and all(str(it).isdecimal() for it in table.columns[file])

    def _meanings(self, table: Table, rows: list[tuple[int, Cell, Sample]]) -> dict[Cell, str]:
        """The class that each label stands for. Labels and folders must match one to one."""
        class_of = dict(self._class_of)
        # Samples that lie in a class's folder come first, since they tell what a number means.
        for row, cell, sample in sorted(rows, key=lambda it: not it[2].labels):
            if cell and cell not in class_of:
                class_of[cell] = self._named(cell) or "".join(sample.labels)
            if cell and (not class_of[cell] or sample.labels not in ((), (class_of[cell],))):
                raise DataError(
                    f"{table.where(row)} labels {sample.name} {cell!r}, which disagrees with the "
                    "class folders."
                )
        unnamed = {cell for _, cell, _ in rows if cell and not self._named(cell)}
        if len({class_of[it] for it in unnamed}) < len({str(it).casefold() for it in unnamed}):
            raise DataError(f"{table.name} has more classes than there are folders.")
        return class_of

    def _check_split(self, sample: Sample, split: Split, where: str) -> None:
        by_folder = split if sample.split == "train" else sample.split, "its folder"
        earlier, place = self.stated.get(sample.name, by_folder)
        if earlier != split:
            raise DataError(f"{where} and {place} give {sample.name} two splits.")

    def _locate(
        self, path: Path, table: Table, column: str, split: Split | None
    ) -> Iterator[Sample | None]:
        """Each row's sample, if it is there."""
        index, base = self.scan.index, wrapper_of([self.scan.tree.name(path)])
        for row, id in enumerate(map(str, table.columns[column])):
            self.scan.progress("matching", row, len(table.lines))
            cells = {str(it[row]) for it in table.columns.values()}
            found = narrow(
                [it for it in index.candidates(id, base) if utf8(it) in self.samples],
                lambda file: index.split_of(file) == (split or "train"),
                lambda file: not cells.isdisjoint(file.split("/")[:-1]),  # noqa: B023
            )
            if len(found) > 1:
                raise DataError(
                    f"{table.where(row)}: {id!r} could be {utf8(found[0])} or {utf8(found[1])}."
                )
            yield self.samples[utf8(found[0])] if found else None

    def _class_column(self, table: Table, file: str) -> list[Cell]:
        """The column that names the folders' classes, whatever it is called, or else blanks."""
        columns = (cells for name, cells in table.columns.items() if name != file)
        blanks: list[Cell] = [""] * len(table.lines)
        found = next((cells for cells in columns if all(map(self._named, cells))), blanks)
        return [self._named(cell) or "" for cell in found]

    def _named(self, cell: Cell) -> str | None:
        """The class that a cell names. Its boxes may follow, as in Kaggle's ImageNet."""
        text = cell if isinstance(cell, str) else "|".join(cell)
        first, *rest = text.split() or [""]
        names = (text, first) if all(map(str.isdecimal, rest[:4])) else (text,)
        return next((name for name in names if name in self.classes), None)


def _check_spread(table: Table, samples: list[Sample]) -> None:
    """A table about one folder, which lies outside it, suggests that the folder is no class."""
    found = {label for sample in samples for label in sample.labels}
    if len(samples) > 1 and len(found) == 1 and found.isdisjoint(table.name.split("/")):
        raise DataError(f"{table.name} describes only the files in {found.pop()}.")
