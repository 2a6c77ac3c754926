"""Class folders with tables beside them, which give splits, groups, or a flat split's classes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from mixcore.data.importer.layouts.columns import interpret
from mixcore.data.importer.layouts.file_index import narrow
from mixcore.data.importer.layouts.folders import ClassFolders
from mixcore.data.importer.layouts.label_files import open_table
from mixcore.data.importer.layouts.scan import Scan
from mixcore.data.importer.layouts.splits import split_mentioned, wrapper_of
from mixcore.data.importer.layouts.tables import Cell, Table
from mixcore.data.importer.source import NameList, Sample, Source
from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.schemas.dataset import Split


class ListedFolders:
    """The samples of class folders, as changed by each table that agrees with the folders."""

    def __init__(self, scan: Scan, folders: ClassFolders, tables: Iterable[Path]) -> None:
        self.scan, self.classes = scan, folders.train_classes()
        base = folders.source
        self.source = replace(
            base, notes=[], label_files=[], missing=NameList(), unlabelled=NameList()
        )
        self.samples = {sample.name: sample for sample in folders.samples()}
        self.stated: dict[str, tuple[Split, str]] = {}
        """The split that a table gives a sample, and where."""
        self._class_of: dict[Cell, str] = {}
        """The class that a label stands for, which may be its number."""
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

    def _add(self, path: Path) -> None:
        tree = self.scan.tree
        table, column = open_table(tree, path, self.scan.index)
        numbered = all(str(cell).isdecimal() for cell in table.columns[column])
        if numbered and sorted(self.classes) in (
            sorted(map(str, it)) for it in table.columns.values()
        ):
            return  # It numbers the classes, and files have the same numbers by chance.
        parsed = interpret(table, column, tree.options, guess=not table.has_header, required=False)
        labels = parsed.labels if parsed.label_columns else self._class_column(table, column)
        own = split_mentioned(tree.name(path).removeprefix(self.scan.index.wrapper))
        changed, stated, class_of = {}, {}, dict(self._class_of)
        rows = list(self._locate(path, table, column, own))
        for row, sample in rows:
            if (
                sample.labels
                and labels[row]
                and class_of.setdefault(labels[row], sample.labels[0]) != sample.labels[0]
            ):
                raise _disagreement(table, row, labels[row], sample)
        for row, sample in rows:
            cell = labels[row]
            label = self._named(cell) or class_of.get(cell)
            if cell and (not label or sample.labels not in ((), (label,))):
                raise _disagreement(table, row, cell, sample)
            split = parsed.splits[row] or (own if sample.split == "train" else None)
            if split:
                earlier = self.stated.get(
                    sample.name, (sample.split if sample.split != "train" else split, "its folder")
                )
                if earlier[0] != split:
                    raise DataError(
                        f"{table.where(row)} and {earlier[1]} give {sample.name} two splits."
                    )
                stated[sample.name] = split, table.name
            group = parsed.groups[row] or sample.group
            changed[sample.name] = sample._replace(
                labels=(label,) if label else sample.labels, group=group
            )
        used = {labels[row] for row, _ in rows if labels[row] in class_of}
        if len({class_of[cell] for cell in used}) < len({str(cell).casefold() for cell in used}):
            raise DataError(f"{table.name} has more classes than there are folders.")
        self.samples |= changed
        self.stated |= stated
        self._class_of = class_of

    def _locate(
        self, path: Path, table: Table, column: str, split: Split | None
    ) -> Iterator[tuple[int, Sample]]:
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
            if found:
                yield row, self.samples[utf8(found[0])]
            else:
                self.source.missing.add(f"{id!r} ({table.where(row)})")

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


def _disagreement(table: Table, row: int, cell: Cell, sample: Sample) -> DataError:
    return DataError(
        f"{table.where(row)} labels {sample.name} {cell!r}, which disagrees with the class folders."
    )
