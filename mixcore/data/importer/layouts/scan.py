"""What the readers share about a dataset's folder, and which of its files bear on the labels."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mixcore.data.importer.layouts.file_index import FileIndex, narrow
from mixcore.data.importer.layouts.folders import ClassFolders
from mixcore.data.importer.layouts.splits import SPLIT_WORDS, split_mentioned, split_named
from mixcore.data.importer.source import Sample, Source
from mixcore.data.importer.tree import Tree
from mixcore.errors import DataError, suggest
from mixcore.runtime.files import SHEET_SUFFIXES, TABLE_SUFFIXES, utf8
from mixcore.runtime.progress import OnProgress

LABEL_FILE = re.compile(
    r"label|train|val|test|meta|annot|class|truth|data|index|manifest|split|setid", re.I
)
GUESSES = re.compile(r"submission|sample.?sub|^(pred|prediction)[^a-z]|(^|_)(preds|predictions)\b")
"""Names of submission files, which look like label files but hold made-up labels."""
CONTAINER = re.compile(
    rf"(({'|'.join(SPLIT_WORDS)})[-_ ]?)?(images|imgs)|train[-_ ]?(set|data|jpe?g|png|v\d+)"
    r"|(.*[-_ ])?(images?|imgs?|part|batch|shard|fold|patient|subject|study|case)[-_ ]?\d+",
    re.I,
)
"""The name of a folder that only stores files, and is no class."""
HARMLESS = re.compile(
    r"(licen[cs]es?|readme|copying|citation|credits|attributions?|changelog|requirements)"
    r"([-_.].*)?\.txt|.*(sums?|md5)\.txt|(class|label).?names?\.(npy|pkl|mat)"
)
TEXT = (".csv", ".tsv", ".jsonl", ".ndjson", ".txt", ".lst", ".json", ".xml", ".cls")
BINARY = (".mat", ".npy", ".pkl", ".parquet", *SHEET_SUFFIXES)
PACKED = (".gz", ".zip", ".tar", ".tgz", ".7z", ".rar")
HEAD_BYTES = 2**16
SIDECARS_READ = 20
"""Of each suffix, among the files that are named after a sample."""
LONGEST_LABEL = 3
"""In words. A text that is no longer, and recurs, is a label and not a caption."""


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
            if name.lower().endswith((*TEXT, *BINARY, *PACKED)) and not name.startswith(".")
            if not (HARMLESS.fullmatch(name.lower()) or GUESSES.search(name.lower()))
        ]
        sidecars: dict[str, list[Path]] = {}
        for path in filter(Path.is_file, candidates):
            if self.is_sidecar(path):
                sidecars.setdefault(path.suffix.lower(), []).append(path)
            elif self._bears_on_labels(path):
                found.append(path)
        for suffix, paths in sidecars.items():
            if suffix != ".txt" or not self._are_captions(
                paths[:: len(paths) // SIDECARS_READ + 1]
            ):
                found += paths
        return found

    @cached_property
    def tables(self) -> list[Path]:
        """The side files that can be read as a table about many samples."""
        paths = (it for it in self.side_files if it.suffix.lower() in TABLE_SUFFIXES)
        return [path for path in paths if not self.is_sidecar(path)]

    @property
    def label_tables(self) -> list[Path]:
        """`tables`, and the JSON files that may be tables if they hold no boxes."""
        documents = (it for it in self.side_files if it.suffix.lower() == ".json")
        return [*self.tables, *(it for it in documents if not self.is_sidecar(it))]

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
        """The side files that a reading passes over."""
        used = set(source.label_files)
        names = (self.tree.name(path) for path in self.side_files if not source.knows(path))
        return [name for name in names if name not in used]

    def _bears_on_labels(self, path: Path) -> bool:
        suffix, named = path.suffix.lower(), bool(LABEL_FILE.search(path.name))
        if suffix in PACKED:
            inner = path.with_name(path.stem.removesuffix(".tar"))
            self.reasons[self.tree.name(path)] = "Unpack it first."
            holds = inner.suffix.lower() in TEXT and named
            return (holds or bool(split_named(inner.name))) and not inner.exists()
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
        # Files that are named by numbers can be listed too, as other things can be numbered.
        rows = sum(self.index.knows(line.split()[0]) for line in lines if line.strip())
        if 2 * rows > len(lines) and (
            split_mentioned(path.name) or 2 * rows > len(self.index.files)
        ):
            return True
        names_files = any(Path(word).suffix.lower() in self.tree.suffixes for word in words)
        # A column of numbers with a line for each sample, as ImageNet's validation labels are.
        bare_numbers = len(lines) > 1 and all(map(str.isdecimal, words))
        return named and (names_files or bare_numbers)

    def _are_captions(self, paths: list[Path]) -> bool:
        try:
            texts = [self.tree.read_text(path, HEAD_BYTES).split() for path in paths]
        except DataError:
            return False
        short = [tuple(words) for words in texts if len(words) <= LONGEST_LABEL]
        return len(set(short)) == len(short) and all(map(_is_prose, texts))


def _is_prose(words: list[str]) -> bool:
    return sum(word.strip(".,!?").isalpha() for word in words) > max(1, len(words) / 2)


def are_predictions(columns: list[str]) -> bool:
    """Whether these are the columns that `mixcore predict` writes."""
    return {"confidence", "error"} <= set(columns) or columns == ["file", "value", "error"]


def _words(lines: list[str]) -> Iterator[str]:
    """What could be a file's name in some lines, with and without the spaces in it."""
    for line in lines:
        for cell in re.split(r"""[,;|\t"'<>]""", line):
            before_label = cell.rpartition(" ")[0].strip() if "." in cell else ""
            yield from filter(None, (cell.strip(), before_label, *cell.split()))


def with_samples(source: Source, scan: Scan, samples: list[Sample]) -> Source:
    """Complete a source. The folder's other samples count as unlabelled."""
    used = {sample.name for sample in samples}
    for name in (name for name in map(utf8, scan.index.files) if name not in used):
        source.unlabelled.add(name)
    source.classes = sorted({label for sample in samples for label in sample.labels})
    source.samples, source.total = samples, len(samples)
    return source
