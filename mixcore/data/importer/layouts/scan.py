"""What the readers share about a dataset's folder, and which of its files bear on the labels."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mixcore.data.importer.layouts.file_index import FileIndex, narrow
from mixcore.data.importer.layouts.folders import ClassFolders
from mixcore.data.importer.layouts.splits import SPLIT_WORDS, split_named
from mixcore.data.importer.source import Source
from mixcore.data.importer.tree import Tree
from mixcore.errors import DataError, suggest
from mixcore.runtime.files import SHEET_SUFFIXES, TABLE_SUFFIXES, utf8
from mixcore.runtime.progress import OnProgress

LABEL_FILE = re.compile(
    r"label|train|val|test|meta|annot|class|truth|data|index|manifest|split|setid", re.I
)
GUESSES = re.compile(r"submission|sample.?sub|prediction|^preds?[^a-z]")
"""Names of submission files, which look like label files but hold made-up labels."""
CONTAINER = re.compile(
    rf"(({'|'.join(SPLIT_WORDS)})[-_ ]?)?(images|imgs)|train[-_ ]?(set|data|jpe?g|png|v\d+)"
    r"|(.*[-_ ])?(images?|imgs?|part|batch|shard|fold)[-_ ]?\d+",
    re.I,
)
"""The name of a folder that only stores files, and is no class."""
HARMLESS = re.compile(
    r"licen[cs]e|readme|copying|citation|credits|attribution|changelog|requirements|sums?\.|md5"
    r"|(class|label).?names?\.(npy|pkl|mat)"
)
TEXT = (".csv", ".tsv", ".jsonl", ".ndjson", ".txt", ".lst", ".json", ".xml", ".cls")
BINARY = (".mat", ".npy", ".pkl", ".parquet", *SHEET_SUFFIXES)
HEAD_BYTES = 2**16
SIDECARS_READ = 5
"""Of each suffix, among the files that are named after a sample."""


@dataclass
class Scan:
    tree: Tree
    progress: OnProgress
    reasons: dict[str, str] = field(default_factory=dict)
    """Why a reader could not use a file."""

    @cached_property
    def index(self) -> FileIndex:
        return FileIndex(self.tree)

    @cached_property
    def folders(self) -> ClassFolders | DataError:
        try:
            return ClassFolders(self.tree)
        except DataError as error:
            return error

    @cached_property
    def class_folders(self) -> ClassFolders | None:
        """The folders, if they are named like classes, and not like splits or mere containers."""
        if isinstance(self.folders, DataError):
            return None
        names = self.folders.train_classes()
        splits = all(map(split_named, names)) or {"train", "test"} <= names
        plain = len(names) > 1 and not splits and not any(map(CONTAINER.fullmatch, names))
        return self.folders if plain else None

    @cached_property
    def side_files(self) -> list[Path]:
        """The files, other than samples, that may hold labels, splits or boxes."""
        tree, found = self.tree, []
        candidates = [
            folder / name
            for folder, listing in tree.walk(tree.top)
            for name in listing.others
            if name.lower().endswith((*TEXT, *BINARY)) and not name.startswith(".")
            if not (HARMLESS.search(name.lower()) or GUESSES.search(name.lower()))
        ]
        sidecars: dict[str, list[Path]] = {}
        for path in filter(Path.is_file, candidates):
            if self.is_sidecar(path):
                sidecars.setdefault(path.suffix.lower(), []).append(path)
            elif self._bears_on_labels(path):
                found.append(path)
        for paths in sidecars.values():
            if not all(map(self._is_caption, paths[:SIDECARS_READ])):
                found += paths
        return found

    @cached_property
    def tables(self) -> list[Path]:
        """The side files that can be read as a table about many samples."""
        paths = (it for it in self.side_files if it.suffix.lower() in TABLE_SUFFIXES)
        return [path for path in paths if not self.is_sidecar(path)]

    def file_named(self, name: str) -> Path:
        """The file whose path ends with `name`. It is looked up, so it cannot lead outside."""
        others, wanted = self.index.others, name.replace("\\", "/").removeprefix("./")
        found = narrow([it for it in others if f"/{it}".endswith(f"/{wanted}")], wanted.__eq__)
        if len(found) > 1:
            raise DataError(f"label_file {name!r} could be {utf8(found[0])} or {utf8(found[1])}.")
        if not found:
            raise DataError(
                f"The dataset has no label_file {name!r}.{suggest(wanted, others[:1000])}"
            )
        return self.tree.top / found[0]

    def is_sidecar(self, path: Path) -> bool:
        """Whether it is named after one sample. A table of any size is not, whatever its name."""
        if path.suffix.lower() not in (".txt", ".json", ".xml", ".cls"):
            return False
        return self.index.knows(path.stem) and not split_named(path.stem)

    def unexplained(self, source: Source) -> list[str]:
        """The side files that a reading passes over, but for a JSON twin of one that it used."""
        if source.explains_all:
            return []
        used = {
            *source.label_files,
            *(f"{it.rpartition('.')[0]}.json" for it in source.label_files),
        }
        return [name for name in map(self.tree.name, self.side_files) if name not in used]

    def _bears_on_labels(self, path: Path) -> bool:
        suffix, named = path.suffix.lower(), bool(LABEL_FILE.search(path.name))
        if suffix in BINARY:
            return named or suffix in SHEET_SUFFIXES
        try:
            lines = self.tree.read_text(path, HEAD_BYTES).splitlines()
        except DataError as error:
            self.reasons[self.tree.name(path)] = str(error)
            return named or suffix != ".txt"
        if are_predictions("".join(lines[:1]).split(",")):
            return False
        words = set(_words(lines))
        files = set(filter(self.index.knows, words))
        if any(not word.isdecimal() for word in files) or (files and suffix in (".csv", ".tsv")):
            return True
        names_files = any(Path(word).suffix.lower() in self.tree.suffixes for word in words)
        # A column of numbers with a line for each sample, as ImageNet's validation labels are.
        bare_numbers = len(lines) > 1 and all(map(str.isdecimal, words))
        return named and (names_files or bare_numbers)

    def _is_caption(self, path: Path) -> bool:
        with suppress(DataError):
            words = [it.strip(".,!?") for it in self.tree.read_text(path, HEAD_BYTES).split()]
            return path.suffix.lower() == ".txt" and sum(map(str.isalpha, words)) > max(
                1, len(words) / 2
            )
        return False


def are_predictions(columns: list[str]) -> bool:
    """Whether these are the columns that `mixcore predict` writes."""
    return {"confidence", "error"} <= set(columns) or columns == ["file", "value", "error"]


def _words(lines: list[str]) -> Iterator[str]:
    """What could be a file's name in some lines, with and without the spaces in it."""
    for line in lines:
        for cell in re.split(r"""[,;|\t"'<>]""", line):
            yield from filter(
                None,
                (
                    cell.strip(),
                    cell.rpartition(" ")[0].strip() if "." in cell else "",
                    *cell.split(),
                ),
            )
