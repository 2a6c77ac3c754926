"""The table of readers.

A reader returns None if the folder is not in its layout, and raises if it is but cannot be read.
Its `Source` says which files it explains.
"""

from collections.abc import Callable
from pathlib import Path

from mixcore.data.importer.layouts import published
from mixcore.data.importer.layouts.arrays import read_arrays
from mixcore.data.importer.layouts.file_names import read_file_names
from mixcore.data.importer.layouts.folder_lists import ListedSamples
from mixcore.data.importer.layouts.folders import ClassFolders, NoClassFolders
from mixcore.data.importer.layouts.idx import find_idx, read_idx
from mixcore.data.importer.layouts.label_files import read_label_files
from mixcore.data.importer.layouts.pixel_tables import read_pixel_tables
from mixcore.data.importer.layouts.scan import GUESSES, LABEL_FILE, Scan
from mixcore.data.importer.layouts.splits import SPLIT_WORDS, split_mentioned, split_named
from mixcore.data.importer.sample_format import sample_formats
from mixcore.data.importer.source import Source
from mixcore.errors import DataError
from mixcore.schemas.dataset import ImportOptions

Reader = Callable[[Scan], Source | None]


def _with_lists(scan: Scan, source: Source | None) -> Source | None:
    """Apply the tables beside a source. With `format`, lists of splits count only all together."""
    if not source:
        return None
    tables = [path for path in scan.label_tables if not source.knows(path)]
    listed = ListedSamples(scan, source, tables).finish()
    failed = {scan.tree.name(path) for path in tables} - set(listed.label_files)
    if scan.tree.options.format and any(map(split_mentioned, failed)):
        return ListedSamples(scan, source, []).finish()
    return listed


def _class_folders(scan: Scan) -> Source | None:
    if folders := scan.class_folders:
        return _with_lists(scan, folders.source)
    return _any_folders(scan) if scan.tree.options.format else None


def _any_folders(scan: Scan) -> Source | None:
    """Folders with names such as `batch1` may be classes, if nothing else labels the files."""
    if isinstance(folders := scan.folders, DataError):
        raise folders
    names = folders.train_classes()
    splits = all(map(split_named, names)) and any(it.lower() in SPLIT_WORDS for it in names)
    if len(names) < 2 or (splits and not scan.tree.options.format):
        return None
    source = ListedSamples(scan, folders.source, []).finish()
    source.reader = "class-folders"
    return source


def _file_names(scan: Scan) -> Source | None:
    loose = isinstance(scan.folders, ClassFolders | NoClassFolders) and not scan.class_folders
    if not (loose or scan.tree.options.format):
        return None
    return _with_lists(scan, read_file_names(scan))


def _label_files(scan: Scan) -> Source | None:
    tree, folders = scan.tree, scan.class_folders
    insisted = bool(tree.options.format or tree.options.names_columns)
    # A table that names no sample is opened too where nothing else could serve, to say why.
    tables = tree.near_top(
        lambda it: it.endswith((".csv", ".tsv", ".jsonl")) and not GUESSES.search(it)
    )
    if not (paths := scan.label_tables or ([] if folders and not insisted else tables)):
        return None
    source = read_label_files(scan, paths, guess=insisted or not folders)
    if folders and not insisted and not _overrules(source, folders):
        return None
    return source


def _overrules(source: Source, folders: ClassFolders) -> bool:
    """Whether files named like label files label most samples, and not by the folders' names."""
    names = {name.casefold() for name in folders.source.classes}
    related = any(name.casefold() in names for name in source.classes)
    named = all(LABEL_FILE.search(name) for name in source.label_files)
    return named and not related and source.total >= source.unlabelled.count


def _parquet(scan: Scan) -> Source | None:
    tree = scan.tree
    shards = tree.near_top(lambda name: name.endswith(".parquet"))
    if not shards or (
        not tree.options.format
        and (scan.class_folders or (tree.has_media(tree.top) and scan.tables))
    ):
        return None
    return read_parquet_files(
        {tree.name(path): tree.confined(path) for path in shards}, tree.options
    )


def read_parquet_files(files: dict[str, Path], options: ImportOptions) -> Source:
    from mixcore.data.importer.layouts import parquet  # Most imports need not wait for pyarrow.

    source = parquet.read_parquet(files, options)
    source.reader, source.knows = "parquet", lambda path: path.suffix.lower() == ".parquet"
    return source


def _idx(scan: Scan) -> Source | None:
    if not (files := find_idx(scan.tree, scan.tree.top if scan.class_folders else None)):
        return None
    return read_idx(files)


TABLE_READERS = ("parquet", "pixel-tables", "label-files")
"""Those that `columns` applies to."""


def reader_table() -> dict[str, Reader]:
    """By the name that `format` takes, in the order in which they are tried."""
    tasks = {it.layouts[0]: it.read_tree for it in sample_formats() if it.layouts}
    return {
        "imagenet": published.read_imagenet,
        "cub": published.read_cub,
        "oxford-pets": published.read_oxford_pets,
        "webdataset": lambda scan: _with_lists(scan, published.read_webdataset(scan)),
        **tasks,
        "idx": _idx,
        "arrays": read_arrays,
        "parquet": _parquet,
        "pixel-tables": read_pixel_tables,
        "class-folders": _class_folders,
        "label-files": _label_files,
        "file-names": _file_names,
        "any-folders": _any_folders,
    }
