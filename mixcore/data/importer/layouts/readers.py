"""The table of readers, and the one place that picks among them.

A reader returns None if the folder is not in its layout, and raises if it is but cannot be read.
Its `Source` lists the files that it explains. The first reading that explains them all is taken.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from mixcore.data.importer.layouts import published
from mixcore.data.importer.layouts.arrays import read_arrays
from mixcore.data.importer.layouts.file_names import read_file_names
from mixcore.data.importer.layouts.folder_lists import ListedFolders
from mixcore.data.importer.layouts.folders import ClassFolders
from mixcore.data.importer.layouts.idx import find_idx, read_idx
from mixcore.data.importer.layouts.label_files import NotLabelFile, read_label_files
from mixcore.data.importer.layouts.pixel_tables import read_pixel_tables
from mixcore.data.importer.layouts.scan import GUESSES, LABEL_FILE, Scan
from mixcore.data.importer.layouts.splits import SPLIT_WORDS, split_named
from mixcore.data.importer.sample_format import sample_formats
from mixcore.data.importer.source import Source
from mixcore.errors import DataError, suggest
from mixcore.schemas.dataset import ImportOptions

Reader = Callable[[Scan], Source | None]
NOT_READ = (".zip", ".gz", ".tgz", ".7z", ".rar", ".h5", ".hdf5", ".tfrecord", ".mat", ".pkl")


def read_folder(scan: Scan) -> Source:
    readers, options = _readers(), scan.tree.options
    if options.format:
        return _read_as(scan, readers, options.format)
    first, refusals = None, []
    for name in _TABLE_READERS if options.names_columns else readers:
        try:
            source = readers[name](scan)
        except DataError as refusal:
            if name not in _TABLE_READERS and name != "any-folders":
                raise
            refusals.append(refusal)
            continue
        if source:
            source.reader = source.reader or name
            if not scan.unexplained(source):
                return source
            first = first or source
    if first:
        raise _passed_over(scan, first, refusals)
    if options.names_columns and not refusals:
        raise DataError("columns was given, but the dataset has no label file or parquet file.")
    raise _nothing_fits(scan, refusals)


def read_named(scan: Scan, path: Path) -> Source:
    """Read the label file that the user has named. No other is looked at for labels."""
    options = scan.tree.options
    for sample_format in sample_formats():
        unasked = not (options.format or options.names_columns)
        if (unasked or options.format in sample_format.layouts) and (
            own := sample_format.read_file(scan, path)
        ):
            return own
    if pixels := read_pixel_tables(scan, path):
        return replace(pixels, reader="pixel-tables")
    return replace(read_label_files(scan, [path]), reader="label-files")


def _read_as(scan: Scan, readers: dict[str, Reader], name: str) -> Source:
    aliases = {layout: it.layouts[0] for it in sample_formats() for layout in it.layouts}
    if not (read := readers.get(aliases.get(name, name))):
        known = [*dict.fromkeys([*readers, *aliases])]
        raise DataError(
            f"Unknown format {name!r}.{suggest(name, known)} They are {', '.join(known)}."
        )
    if not (source := read(scan)):
        raise DataError(f"format is {name}, but the dataset is not laid out that way.")
    source.reader = source.reader or name
    if left := scan.unexplained(source):
        source.notes.append(f"Not used, since format is given: {', '.join(left[:10])}.")
    return source


def _passed_over(scan: Scan, source: Source, refusals: list[DataError]) -> DataError:
    name, *others = scan.unexplained(source)
    reason = scan.reasons.get(name) or next(
        (str(it) for it in refusals if it is not scan.folders), ""
    )
    more = f" and {len(others):,} more files" if others else ""
    return DataError(
        f"{name}{more} may hold labels, splits or boxes, which the reader {source.reader} would "
        f"pass over. {reason}{reason and ' '}To use one label file alone, name it in label_file. "
        f"To pass over such files, set format to {source.reader}."
    )


def _nothing_fits(scan: Scan, refusals: list[DataError]) -> DataError:
    tree, folders = scan.tree, scan.folders
    if decided := [it for it in refusals if it is not folders and not isinstance(it, NotLabelFile)]:
        return decided[0]
    said = [str(it) for it in refusals if it is not folders]
    if isinstance(folders, DataError):
        said.append(str(folders))
    else:
        places = " and ".join(map(repr, sorted(folders.train_classes())[:5])) or "no folder"
        said.append(
            f"The files lie in {places}, so nothing tells their classes. Make a folder for each "
            "class, or add a label file."
        )
    if unread := [*scan.side_files, *tree.near_top(lambda name: name.endswith(NOT_READ))]:
        name = tree.name(unread[0])
        advice = "save labels as a table, and unpack an inner archive"
        said += [] if len(said) > 1 else [scan.reasons.get(name, f"{name} was not read: {advice}.")]
    return DataError(" ".join(said))


def _class_folders(scan: Scan) -> Source | None:
    if folders := scan.class_folders:
        return ListedFolders(
            scan, folders, [] if scan.tree.options.format else scan.tables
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
    if not (paths := scan.tables or ([] if folders and not insisted else tables)):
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
    source.reader, source.explains_all = "parquet", True
    return source


def _idx(scan: Scan) -> Source | None:
    if not (files := find_idx(scan.tree, scan.tree.top if scan.class_folders else None)):
        return None
    return replace(read_idx(files), explains_all=True)


_TABLE_READERS = ("parquet", "pixel-tables", "label-files")
"""Those that `columns` applies to."""


def _readers() -> dict[str, Reader]:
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
