"""The table of readers.

A reader returns None if the folder is not in its layout, and raises if it is but cannot be read.
Its `Source` says which files it explains.
"""

from collections.abc import Callable
from pathlib import Path

from mixcore.data.importer.layouts import published
from mixcore.data.importer.layouts.arrays import read_arrays
from mixcore.data.importer.layouts.file_names import read_file_names
from mixcore.data.importer.layouts.folder_lists import ListedFolders
from mixcore.data.importer.layouts.folders import ClassFolders
from mixcore.data.importer.layouts.idx import find_idx, read_idx
from mixcore.data.importer.layouts.label_files import read_label_files
from mixcore.data.importer.layouts.pixel_tables import read_pixel_tables
from mixcore.data.importer.layouts.scan import GUESSES, LABEL_FILE, Scan
from mixcore.data.importer.layouts.splits import SPLIT_WORDS, split_named
from mixcore.data.importer.sample_format import sample_formats
from mixcore.data.importer.source import Source
from mixcore.errors import DataError
from mixcore.schemas.dataset import ImportOptions

Reader = Callable[[Scan], Source | None]
NOT_READ = (".zip", ".gz", ".tgz", ".7z", ".rar", ".h5", ".hdf5", ".tfrecord", ".mat", ".pkl")


def _class_folders(scan: Scan) -> Source | None:
    if folders := scan.class_folders:
        return ListedFolders(
            scan, folders, [] if scan.tree.options.format else scan.label_tables
        ).finish()
    return _any_folders(scan) if scan.tree.options.format else None


def _any_folders(scan: Scan) -> Source | None:
    """Folders with names such as `batch1` may be classes, if nothing else labels the files."""
    if isinstance(folders := scan.folders, DataError):
        raise folders
    names = folders.train_classes()
    splits = all(map(split_named, names)) and any(it.lower() in SPLIT_WORDS for it in names)
    if splits and not scan.tree.options.format:
        return None
    if len(names) < 2 and (
        scan.side_files or scan.tree.near_top(lambda it: it.endswith((*NOT_READ, ".csv")))
    ):
        return None
    source = ListedFolders(scan, folders, []).finish()
    source.reader = "class-folders"
    return source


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
        "webdataset": published.read_webdataset,
        **tasks,
        "idx": _idx,
        "arrays": read_arrays,
        "parquet": _parquet,
        "pixel-tables": read_pixel_tables,
        "class-folders": _class_folders,
        "label-files": _label_files,
        "file-names": lambda scan: (
            None if scan.class_folders and not scan.tree.options.format else read_file_names(scan)
        ),
        "any-folders": _any_folders,
    }
