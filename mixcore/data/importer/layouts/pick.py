"""The one place that picks a reader: the first that fits the files, and explains them all."""

from dataclasses import replace
from pathlib import Path

from mixcore.data.importer.layouts.label_files import NotLabelFile, read_label_files
from mixcore.data.importer.layouts.pixel_tables import read_pixel_tables
from mixcore.data.importer.layouts.readers import TABLE_READERS, Reader, reader_table
from mixcore.data.importer.layouts.scan import PACKED, Scan
from mixcore.data.importer.sample_format import sample_formats
from mixcore.data.importer.source import Source
from mixcore.errors import DataError, suggest

NOT_READ = (*PACKED, ".h5", ".hdf5", ".tfrecord", ".mat", ".pkl")


def read_folder(scan: Scan) -> Source:
    readers, options = reader_table(), scan.tree.options
    if options.format:
        return _read_as(scan, options.format)
    first, refusals = None, []
    for name in TABLE_READERS if options.names_columns else readers:
        try:
            source = readers[name](scan)
        except DataError as refusal:
            if name not in TABLE_READERS and name != "any-folders":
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
    if options.format:
        _named_reader(options.format)
    for sample_format in sample_formats():
        unasked = not (options.format or options.names_columns)
        if (unasked or options.format in sample_format.layouts) and (
            own := sample_format.read_file(scan, path)
        ):
            return own
    if options.format not in (None, "label-files", "pixel-tables"):
        raise DataError(f"format is {options.format}, which does not read {scan.tree.name(path)}.")
    if pixels := read_pixel_tables(scan, path):
        return replace(pixels, reader="pixel-tables")
    return replace(read_label_files(scan, [path]), reader="label-files")


def _named_reader(name: str) -> Reader:
    readers = reader_table()
    aliases = {layout: it.layouts[0] for it in sample_formats() for layout in it.layouts}
    if not (read := readers.get(aliases.get(name, name))):
        known = [it for it in dict.fromkeys([*readers, *aliases]) if it != "any-folders"]
        raise DataError(
            f"Unknown format {name!r}.{suggest(name, known)} They are {', '.join(known)}."
        )
    return read


def _read_as(scan: Scan, name: str) -> Source:
    read = _named_reader(name)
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
    elif not folders.places:
        example = f", only files such as {scan.index.others[0]!r}" if scan.index.others else ""
        said.append(f"Training needs images or sounds, but there are none{example}.")
    else:
        places = " and ".join(map(repr, sorted(folders.train_classes())[:5])) or "no folder"
        said.append(
            f"The files lie in {places}, so nothing tells their classes. Make a folder for each "
            "of at least two classes, or add a label file."
        )
    if unread := [*scan.side_files, *tree.near_top(lambda name: name.endswith(NOT_READ))]:
        name = tree.name(unread[0])
        advice = "save labels as a table, and unpack an inner archive"
        said += [] if len(said) > 1 else [scan.reasons.get(name, f"{name} was not read: {advice}.")]
    return DataError(" ".join(said))
