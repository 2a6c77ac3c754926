"""Tells how a dataset is laid out, and hands it to that layout's reader."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from mixcore.data.importer.layouts import tables
from mixcore.data.importer.layouts.archives import is_archive, unpack
from mixcore.data.importer.layouts.folders import ClassFolders, read_split_lists
from mixcore.data.importer.layouts.idx import find_idx, read_idx
from mixcore.data.importer.layouts.label_files import NotLabelFile, read_label_files
from mixcore.data.importer.layouts.splits import SPLIT_WORDS, split_named
from mixcore.data.importer.sample_format import sample_formats
from mixcore.data.importer.source import Source
from mixcore.data.importer.tree import Tree
from mixcore.data.media import SAMPLE_SUFFIXES, commonest_medium
from mixcore.errors import DataError
from mixcore.runtime.files import is_yolo_index, utf8
from mixcore.runtime.progress import OnProgress
from mixcore.schemas.dataset import Columns

MAX_LABEL_FILES = 20
"""A dataset with more tables than this is taken to have notes on single samples."""
LABEL_FILE = re.compile(r"label|train|val|test|meta|annot|class|truth|data|index|manifest", re.I)
GUESSES = re.compile(r"submission|sample.?sub|prediction|^preds?[^a-z]")
"""Names of submission files, which look like label files but hold made-up labels."""
UNREAD = (".xlsx", ".xls", ".ods", ".json", ".txt", ".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")
CONTAINER = re.compile(
    rf"(({'|'.join(SPLIT_WORDS)})[-_ ]?)?(images|imgs)|train[-_ ]?(set|data|jpe?g|png|v\d+)"
    r"|(.*[-_ ])?(images?|imgs?|part|batch|shard|fold)[-_ ]?\d+",
    re.I,
)
"""The name of a folder that only stores files, and is no class."""


@dataclass(frozen=True)
class ReadRequest:
    roots: Sequence[Path]
    columns: Columns
    progress: OnProgress

    def tree(self, top: Path, roots: Sequence[Path]) -> Tree:
        tree = Tree(top, roots, SAMPLE_SUFFIXES, lambda it: self.progress("listing", it, None))
        files = []
        with suppress(DataError):  # Raised again by a reader that needs the folder.
            for folder, (_, names, _) in islice(tree.walk(top), 50):
                files += [(it, (folder / it).read_bytes) for it in names[:: len(names) // 50 + 1]]
        tree.narrow(commonest_medium(files).suffixes)  # Files of the other kind are clutter.
        return tree

    def allows(self, path: Path) -> bool:
        return any(map(path.resolve().is_relative_to, self.roots))


@contextmanager
def open_source(path: Path, scratch: Path, request: ReadRequest) -> Iterator[Source]:
    """Read a folder or a file. An upload has no name, so a file's kind is told by its content."""
    path = path.parent if is_yolo_index(path) else path
    if path.is_dir():
        yield _read_tree(request.tree(path, request.roots), request)
        return
    name = utf8(path.name) if request.allows(path) else "upload"
    head = _head(path, name)
    if head.startswith(b"PAR1"):
        yield _read_parquet({name: path}, request)
    elif is_archive(head):
        with TemporaryDirectory(prefix="unpacked-", dir=scratch) as folder:
            top = Path(folder).resolve()
            unpack(path, head, top, request.progress)
            yield _read_tree(request.tree(top, [top]), request)
    elif not request.allows(path):
        raise DataError(
            "The upload is not a zip, a tar or a parquet file. Pack the images, with their label "
            "file if they have one, in a zip."
        )
    elif b"\0" in head and path.suffix.lower() not in tables.SUFFIXES:
        raise DataError(f"{name} is not a folder, a zip, a tar, a parquet file or a label file.")
    else:
        tree = _around(path, head, request)
        found = (it.read_file(tree, path, request.progress) for it in sample_formats())
        source = next(filter(None, found), None)
        yield source or read_label_files(tree, [path], request.columns, request.progress)


def _head(path: Path, name: str) -> bytes:
    if not path.is_file():
        raise DataError(f"{name} is neither a file nor a folder.")
    try:
        with path.open("rb") as file:
            return file.read(4096)
    except OSError as error:
        raise DataError(f"{name} cannot be read: {error.strerror}.") from error


def _around(path: Path, head: bytes, request: ReadRequest) -> Tree:
    """The folder of a label file's images: its own, or the one above if it lies apart."""
    tree, above = request.tree(path.parent, request.roots), path.parent.parent
    apart = b"../" in head or re.search("label|annot|meta|split|csv", path.parent.name, re.I)
    if apart and request.allows(above) and not any(found.media for _, found in tree.walk(tree.top)):
        return request.tree(above, request.roots)
    return tree


def _read_parquet(files: dict[str, Path], request: ReadRequest) -> Source:
    from mixcore.data.importer.layouts import parquet  # Most imports need not wait for pyarrow.

    return parquet.read_parquet(files, request.columns)


def _read_tree(tree: Tree, request: ReadRequest) -> Source:
    asked = request.columns != Columns()
    for sample_format in () if asked else sample_formats():
        if own := sample_format.read_tree(tree, lambda: _has_classes(tree), request.progress):
            return own
    try:
        folders = ClassFolders(tree)
    except DataError as error:
        try:
            if source := _read_described(tree, request):
                return source
        except NotLabelFile as refusal:
            raise DataError(f"{refusal} {error}") from refusal
        raise DataError(f"{error}{_unread(tree)}") from None
    classes = {label for split, label in folders.places.values() if split == "train"}
    if not asked and (listed := read_split_lists(folders)):
        return listed
    splits = all(map(split_named, classes)) and any(name.lower() in SPLIT_WORDS for name in classes)
    containers = splits or {"train", "test"} <= classes or any(map(CONTAINER.fullmatch, classes))
    if asked or containers or len(classes) < 2:
        try:
            source = _read_described(tree, request)
        except NotLabelFile as refusal:
            if asked or len(classes) < 2:
                raise
            source = None
            folders.source.notes.append(f"The classes are the folders' names. {refusal}")
        if asked and not source:
            raise DataError("columns was given, but the dataset has no label file or parquet file.")
        if not source and classes and (splits or (len(classes) == 1 and _unread(tree))):
            raise DataError(
                f"The files lie in {' and '.join(map(repr, sorted(classes)))}, so nothing tells "
                f"their classes. Make a folder for each class, or add a label file.{_unread(tree)}"
            )
        return source or folders.source
    if idx := find_idx(tree, tree.top):
        return read_idx(idx)
    return _better_labelled(folders, request) or folders.source


def _has_classes(tree: Tree) -> bool:
    """Whether it could be imported as a dataset without boxes."""
    with suppress(DataError):
        names = {label for _, label in ClassFolders(tree).places.values()}
        stores = {name for name in names if CONTAINER.fullmatch(name) or split_named(name)}
        if len(names) > 1 and names - stores:
            return True
    shards = tree.near_top(lambda name: name.endswith(".parquet"))
    return bool(shards or _label_files(tree) or find_idx(tree))


def _read_described(tree: Tree, request: ReadRequest) -> Source | None:
    if idx := find_idx(tree):
        return read_idx(idx)
    shards = tree.near_top(lambda name: name.endswith(".parquet"))
    paths = _label_files(tree)
    if shards and not (paths and any(found.media for _, found in tree.walk(tree.top))):
        return _read_parquet({tree.name(path): tree.confined(path) for path in shards}, request)
    return read_label_files(tree, paths, request.columns, request.progress) if paths else None


def _label_files(tree: Tree) -> list[Path]:
    paths = tree.near_top(lambda name: name.endswith(tables.SUFFIXES) and not GUESSES.search(name))
    if len(paths) > MAX_LABEL_FILES:
        paths = [path for path in paths if LABEL_FILE.search(path.name)]
    return paths if len(paths) <= MAX_LABEL_FILES else []


def _unread(tree: Tree) -> str:
    found = tree.near_top(lambda name: name.endswith(UNREAD) and not re.match("licen|readme", name))
    advice = "was not read: save labels as CSV or JSON Lines, and unpack an inner archive."
    return f" {tree.name(found[0])} {advice}" if found else ""


def _better_labelled(folders: ClassFolders, request: ReadRequest) -> Source | None:
    """The label file's source, if it should be used in place of folders that look like classes."""
    tree = folders.tree
    if not (paths := _label_files(tree)):
        return None
    reason = "It is not named like a label file."
    if named := [path for path in paths if LABEL_FILE.search(path.name)]:
        try:
            source = read_label_files(tree, named, request.columns, request.progress, guess=False)
            if _adds_to(folders, source):
                return source
            reason = "It labels only some of the files, or disagrees with their folders."
        except DataError as error:
            reason = str(error)
    folders.source.notes.append(
        f"The classes are the folders' names, and {tree.name((named or paths)[0])} was not used. "
        f"{reason} To use it, import it by its path or set columns.label."
    )
    return None


def _adds_to(folders: ClassFolders, source: Source) -> bool:
    """Whether a label file agrees with the folders on every file, or is unrelated to them."""
    places = {str(folder): place for folder, place in folders.places.items()}
    pairs, resplit = set(), False
    for sample in source.samples:
        split, folder = places.get(str(sample.content).rpartition("/")[0], ("train", None))
        pairs.add((folder, sample.labels))
        resplit |= split not in ("train", sample.split)
    if all(labels == (folder,) for folder, labels in pairs):
        return source.total >= folders.source.total and not resplit
    names = {name.casefold() for name in folders.source.classes}
    renamed = len(pairs) == len({folder for folder, _ in pairs})
    related = renamed or any(name.casefold() in names for name in source.classes)
    return not related and source.total >= folders.source.total / 2
